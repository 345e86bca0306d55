"""Kernels written as index expressions. The library builds, types and checks each expression."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any, NoReturn, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from . import _dtypes, _ffi
from ._dim import Dim
from ._ffi import Error
from ._kernel import Buffer, Kernel, buffer_from
from ._location import CallSite

Operand: TypeAlias = "Expr | Dim | float"


def located(name: str, *arguments: object) -> Any:
    """Calls the registry. Only a failure pays for finding the user's line."""
    try:
        return _ffi.call(name, *arguments)
    except Error:
        with CallSite():
            raise


def _refuse(message: str) -> NoReturn:
    with CallSite():
        raise Error(message)


def _operand(value: object) -> object:
    if isinstance(value, (bool, np.bool_)):
        return cast(int(value), bool)
    if isinstance(value, Tensor):
        _refuse(f"{value.name} is a whole tensor; index it, with [()] if it has no dimensions")
    if isinstance(value, slice):
        _refuse("an expression is one element, so it has no slices; reduce over a reduce_axis")
    if value is None:
        _refuse("expected an expression or a number, got None")
    return value


def _many(items: Any) -> list[Any]:
    return list(items) if isinstance(items, (list, tuple)) else [items]


def apply(op: str, *operands: object) -> Expr:
    result: Expr = located("tir.apply", op, [_operand(operand) for operand in operands])
    return result


def _operator(op: str) -> Callable[..., Expr]:
    return lambda *operands: apply(op, *operands)


def _both_ways(op: str) -> tuple[Callable[..., Expr], Callable[..., Expr]]:
    return _operator(op), lambda self, other: apply(op, other, self)


class Expr(_ffi.Object, type_name="Expr"):
    """An index or one element. Numbers and indices take the type of the element beside them."""

    __array_ufunc__ = None  # so that NumPy leaves `scalar * expr` to this class

    __add__, __radd__ = _both_ways("add")
    __sub__, __rsub__ = _both_ways("sub")
    __mul__, __rmul__ = _both_ways("mul")
    __truediv__, __rtruediv__ = _both_ways("div")
    __floordiv__, __rfloordiv__ = _both_ways("floordiv")
    __mod__, __rmod__ = _both_ways("mod")
    __pow__, __rpow__ = _both_ways("pow")
    __and__, __rand__ = _both_ways("and")
    __or__, __ror__ = _both_ways("or")
    __xor__, __rxor__ = _both_ways("xor")
    __lshift__, __rlshift__ = _both_ways("shift_left")
    __rshift__, __rrshift__ = _both_ways("shift_right")
    __neg__, __abs__, __invert__ = _operator("neg"), _operator("abs"), _operator("not")
    __lt__, __le__ = _operator("lt"), _operator("le")
    __gt__, __ge__ = _operator("gt"), _operator("ge")
    __eq__, __ne__ = _operator("eq"), _operator("ne")  # type: ignore[assignment]
    __hash__ = object.__hash__

    @property
    def dtype(self) -> np.dtype[Any]:
        return _dtypes.named(_ffi.call("tir.describe_expr", self)[1])

    def astype(self, dtype: DTypeLike) -> Expr:
        return cast(self, dtype)

    def __bool__(self) -> bool:
        _refuse(f"{self} is not known until the kernel runs; use where, & and |")

    def __float__(self) -> float:
        _refuse(f"{self} is not known until the kernel runs; use the functions of meshloom.tir")

    def __repr__(self) -> str:
        return str(_ffi.call("tir.describe_expr", self)[0])


class Tensor(_ffi.Object, type_name="Definition"):
    """A placeholder or a computed tensor. An index that is computed from data is clamped."""

    __iter__ = None  # indexing never runs out

    @property
    def _buffer(self) -> Buffer:
        return buffer_from(*_ffi.call("tir.describe_tensor", self))

    @property
    def name(self) -> str:
        return self._buffer.name

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._buffer.dtype

    @property
    def shape(self) -> tuple[Dim | int, ...]:
        return self._buffer.shape

    def __getitem__(self, indices: Operand | tuple[Operand, ...]) -> Expr:
        element: Expr = located("tir.load", self, [_operand(i) for i in _many(indices)])
        return element

    def __repr__(self) -> str:
        return f"<meshloom.tir.Tensor {self.name}: {_dtypes.name_of(self.dtype)}{list(self.shape)}>"


def symbol(name: str) -> Dim:
    """A size that is read from an input which has it, or else the module's symbol of that name."""
    dim: Dim = located("tir.symbol", name)
    return dim


def placeholder(shape: Sequence[Dim | int], dtype: DTypeLike = "f32", name: str = "x") -> Tensor:
    """An input of a kernel."""
    with CallSite():
        tensor: Tensor = _ffi.call("tir.placeholder", name, _dtypes.name_of(dtype), _many(shape))
    return tensor


def reduce_axis(extent: Expr | Dim | int, name: str = "k") -> Expr:
    """An index from 0 to `extent` - 1 for a reduction to run over."""
    axis: Expr = located("tir.axis", name, extent)
    return axis


def compute(
    shape: Sequence[Dim | int], element: Callable[..., Operand], name: str = "out"
) -> Tensor:
    """The tensor that holds `element(i, j, ...)`. Every load must be provably in bounds."""
    sizes = _many(shape)
    axes = list(map(reduce_axis, sizes, _axis_names(element, len(sizes))))
    tensor: Tensor = located("tir.compute", name, axes, _operand(element(*axes)))
    return tensor


def _axis_names(element: Callable[..., object], rank: int) -> list[str]:
    try:
        signature = inspect.signature(element)
        bound = signature.bind(*range(rank)).arguments
    except (TypeError, ValueError) as error:
        _refuse(f"expected a function of {rank} indices, one for each dimension: {error}")
    names = {d: name for name, d in bound.items() if name.isascii()}
    return [names.get(d, f"i{d}") for d in range(rank)]


def kernel(
    inputs: Tensor | Sequence[Tensor], outputs: Tensor | Sequence[Tensor], name: str = "kernel"
) -> Kernel:
    """The kernel that computes `outputs`. The tensors on the way become its temporaries."""
    inputs, outputs = _many(inputs), _many(outputs)
    for tensor in (*inputs, *outputs):
        if not isinstance(tensor, Tensor):
            _refuse(f"expected a tensor from tir.placeholder or tir.compute, got {tensor!r}")
    with CallSite() as where:
        made: Kernel = _ffi.call("tir.kernel", where, name, inputs, outputs)
    return made


def cast(value: Operand, dtype: DTypeLike) -> Expr:
    """`value` as another type. A number gives a constant."""
    with CallSite():
        result: Expr = _ffi.call("tir.cast", _dtypes.name_of(dtype), _operand(value))
    return result


def reduce(reducer: str, value: Operand, axis: Expr | Sequence[Expr]) -> Expr:
    result: Expr = located("tir.reduce", reducer, _many(axis), _operand(value))
    return result
