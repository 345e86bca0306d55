"""Write a kernel, as text or as index expressions, and schedule its loops."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ._compute import Expr, Operand, Tensor, cast, compute, kernel, placeholder, reduce_axis, symbol
from ._compute import apply as _apply
from ._compute import reduce as _reduce
from ._kernel import Buffer, Kernel, parse
from ._schedule import Schedule

__all__ = [
    "Buffer", "Expr", "Kernel", "Schedule", "Tensor", "atan2", "cast", "cbrt", "ceil", "compute",
    "cos", "erf", "erfc", "exp", "expm1", "floor", "fma", "kernel", "lgamma", "log", "log1p", "max",
    "maximum", "min", "minimum", "parse", "placeholder", "prod", "reduce_axis", "round_even",
    "rsqrt", "sin", "sqrt", "sum", "symbol", "tan", "tanh", "where",
]  # fmt: skip


def sum(value: Operand, axis: Expr | Sequence[Expr]) -> Expr:
    """The sum over one or more axes from `reduce_axis`, formed in f32 for f16 and bf16."""
    return _reduce("sum", value, axis)


def prod(value: Operand, axis: Expr | Sequence[Expr]) -> Expr:
    """The product over one or more axes."""
    return _reduce("product", value, axis)


def max(value: Operand, axis: Expr | Sequence[Expr]) -> Expr:
    """The greatest value over one or more axes. `maximum` compares two values."""
    return _reduce("max", value, axis)


def min(value: Operand, axis: Expr | Sequence[Expr]) -> Expr:
    """The least value over one or more axes. `minimum` compares two values."""
    return _reduce("min", value, axis)


def maximum(a: Operand, b: Operand) -> Expr:
    """The greater of two values or indices."""
    return _apply("max", a, b)


def minimum(a: Operand, b: Operand) -> Expr:
    """The lesser of two values or indices."""
    return _apply("min", a, b)


def where(condition: Operand, then: Operand, otherwise: Operand) -> Expr:
    """Evaluates one arm only, so that the condition can guard a load."""
    return _apply("where", condition, then, otherwise)


def fma(a: Operand, b: Operand, c: Operand) -> Expr:
    """`a * b + c`, rounded once where the machine can."""
    return _apply("fma", a, b, c)


def atan2(y: Operand, x: Operand) -> Expr:
    """The angle of the point (x, y)."""
    return _apply("atan2", y, x)


def _unary(op: str) -> Callable[[Operand], Expr]:
    def function(x: Operand) -> Expr:
        return _apply(op, x)

    function.__name__ = function.__qualname__ = op
    function.__doc__ = f"The {op} of a float. A number or an index counts as f32."
    return function


exp, log, tanh, erf = map(_unary, ("exp", "log", "tanh", "erf"))
sqrt, rsqrt, sin, cos = map(_unary, ("sqrt", "rsqrt", "sin", "cos"))
expm1, log1p, erfc, lgamma = map(_unary, ("expm1", "log1p", "erfc", "lgamma"))
cbrt, tan = map(_unary, ("cbrt", "tan"))
floor, ceil, round_even = map(_unary, ("floor", "ceil", "round_even"))
