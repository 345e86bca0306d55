"""Builds a module op by op. The ops, their checks and their types all come from the library."""

from __future__ import annotations

import functools
import inspect
import itertools
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from numpy.typing import DTypeLike

from . import _dlpack, _dtypes, _ffi
from ._dim import Dim
from ._ffi import Error
from ._module import Module

_Location = tuple[str, int, int]


class _Op(NamedTuple):
    name: str
    summary: str
    arity: int  # negative for any number
    elementwise: bool
    attrs: dict[str, str]  # the kind of each, in order


@functools.cache
def _ops() -> dict[str, _Op]:
    return {
        name: _Op(name, summary, arity, elementwise, {attr: kind for attr, kind, _ in attrs})
        for name, summary, arity, elementwise, attrs in _ffi.call("ir.list_ops")
    }


def _user_location() -> _Location | None:
    """The innermost frame outside this package."""
    package = os.path.dirname(__file__) + os.sep
    frame = inspect.currentframe()
    while frame is not None and frame.f_code.co_filename.startswith(package):
        frame = frame.f_back
    if frame is None:
        return None
    positions: Any = getattr(frame.f_code, "co_positions", tuple)()  # none in Python 3.10
    position = next(itertools.islice(positions, frame.f_lasti // 2, None), None)
    column = position[2] if position else None
    return frame.f_code.co_filename, frame.f_lineno, (column or 0) + 1


class _CallSite:
    """A context that gives the user's location, and puts it on any Error that lacks it."""

    def __enter__(self) -> _Location | None:
        self._where = _user_location()
        return self._where

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        if isinstance(error, Error) and self._where is not None:
            prefix = "{}:{}:{}: ".format(*self._where)
            error.args = (prefix + str(error).removeprefix(prefix),)


@dataclass(frozen=True)
class Mesh:
    """Named axes of devices. Indexing gives a sharding: `mesh["data", None, ("x", "y")]`."""

    name: str
    axes: Mapping[str, int]

    def __getitem__(self, dims: str | tuple[str | tuple[str, ...] | None, ...] | None) -> str:
        def spell(axes: str | tuple[str, ...] | None) -> str:
            if not axes:
                return "_"
            return axes if isinstance(axes, str) else f"({', '.join(axes)})"

        entries = dims if isinstance(dims, tuple) else (dims,)
        return f"@{self.name}[{', '.join(map(spell, entries))}]"


def _operator(name: str, *, reflected: bool = False) -> Callable[..., Value]:
    def method(self: Value, *others: object) -> Value:
        operands = (*others, self) if reflected else (self, *others)
        result: Value = self._builder.op(name, *operands)
        return result

    return method


def _both_ways(name: str) -> tuple[Callable[..., Value], Callable[..., Value]]:
    return _operator(name), _operator(name, reflected=True)


class Value:
    """A tensor in a function under construction. Every op is a method: `x.reshape((n, 4))`."""

    __array_ufunc__ = None  # so that NumPy leaves `array * value` to this class

    def __init__(self, builder: Builder, number: int, dtype: str, shape: list[Dim | int]) -> None:
        self._builder = builder
        self._number = number
        self.dtype = _dtypes.BY_NAME[dtype]
        self.shape = tuple(shape)

    __add__, __radd__ = _both_ways("add")
    __sub__, __rsub__ = _both_ways("sub")
    __mul__, __rmul__ = _both_ways("mul")
    __truediv__, __rtruediv__ = _both_ways("div")
    __pow__, __rpow__ = _both_ways("pow")
    __matmul__, __rmatmul__ = _both_ways("matmul")
    __and__, __rand__ = _both_ways("and")
    __or__, __ror__ = _both_ways("or")
    __xor__, __rxor__ = _both_ways("xor")
    __neg__, __abs__, __invert__ = _operator("neg"), _operator("abs"), _operator("not")
    __lt__, __le__ = _operator("lt"), _operator("le")
    __gt__, __ge__ = _operator("gt"), _operator("ge")
    __eq__, __ne__ = _operator("eq"), _operator("ne")  # type: ignore[assignment]
    __hash__ = object.__hash__

    def __bool__(self) -> bool:
        with _CallSite():
            raise Error("a value is not known until the program runs; use select")

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name.startswith("_"):
            raise AttributeError(name)
        return functools.partial(getattr(self._builder, name), self)

    def __repr__(self) -> str:
        return f"<meshloom.Value {_dtypes.name_of(self.dtype)}{list(self.shape)}>"


class Builder:
    """Builds a module of one function. Every op is a method: `builder.matmul(x, w)`."""

    def __init__(self, name: str = "main") -> None:
        self._object = _ffi.call("builder.create", name)

    def mesh(self, name: str = "mesh", /, **axes: int) -> Mesh:
        """Declares a mesh, with its axes from major to minor."""
        with _CallSite() as where:
            _ffi.call("builder.mesh", self._object, where, name, list(axes.items()))
        return Mesh(name, axes)

    def symbol(
        self,
        name: str,
        *,
        min: int | None = None,
        max: int | None = None,
        multiple: int | None = None,
        typical: int | None = None,
    ) -> Dim:
        """Declares a dimension that each call sets. Costs and reports take it at `typical`."""
        with _CallSite() as where:
            bounds = min, max, multiple, typical
            symbol: Dim = _ffi.call("builder.symbol", self._object, where, name, *bounds)
        return symbol

    def param(
        self,
        name: str,
        dtype: DTypeLike,
        shape: Sequence[Dim | int],
        sharding: str | None = None,
        *,
        donate: bool = False,
    ) -> Value:
        """Adds a parameter. A call may reuse the memory of a donated one, and so consumes it."""
        with _CallSite() as where:
            spec = name, _dtypes.name_of(dtype), shape, sharding, donate
            return Value(self, *_ffi.call("builder.param", self._object, where, *spec))

    def op(self, name: str, /, *arguments: object, **attrs: object) -> Any:
        """Adds an op. Its attributes follow its operands, in order or by name."""
        return self._add(name, arguments, attrs)

    def annotate_sharding(self, value: Value, sharding: str) -> Value:
        """`value`, with a layout for propagation to start from."""
        result: Value = self._add("annotate_sharding", (value,), {}, sharding)
        return result

    def redistribute(self, value: Value, sharding: str) -> Value:
        """`value`, moved to this layout."""
        result: Value = self._add("redistribute", (value,), {}, sharding)
        return result

    def finish(self, *results: Value) -> Module:
        """The verified module that returns `results`."""
        with _CallSite() as where:
            numbers = self._numbers(results)
            module: Module = _ffi.call("builder.finish", self._object, where, numbers)
        return module

    def __getattr__(self, name: str) -> Callable[..., Any]:
        op = _ops().get(name.removesuffix("_"))  # `and_`, `or_` and `not_` dodge keywords
        if op is None:
            raise AttributeError(f"there is no op named {name}", name=name, obj=self)
        method = functools.partial(self.op, op.name)
        method.__doc__ = op.summary
        return method

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *filter(str.isidentifier, _ops())})

    def _add(
        self,
        name: str,
        arguments: Sequence[object],
        named: Mapping[str, object],
        sharding: str | None = None,
    ) -> Any:
        op = _ops().get(name, _Op(name, "", -1, False, {}))  # the library suggests a near name
        with _CallSite() as where:
            operands, attrs = _split_arguments(op, arguments, named)
            if op.elementwise:
                operands = _give_numbers_a_type(operands)
            spec = name, self._numbers(operands), attrs, sharding
            results = [Value(self, *r) for r in _ffi.call("builder.op", self._object, where, *spec)]
        return results[0] if len(results) == 1 else tuple(results)

    def _numbers(self, operands: Sequence[object]) -> list[int]:
        """Makes constants of the operands that are not values."""
        values = [x if isinstance(x, Value) else self.op("constant", x) for x in operands]
        if any(value._builder is not self for value in values):
            raise Error("a value comes from another builder")
        return [value._number for value in values]


def _give_numbers_a_type(operands: Sequence[object]) -> Sequence[object]:
    """Python numbers take the type of the values beside them, masks apart."""
    dtypes = [x.dtype for x in operands if isinstance(x, Value) and x.dtype != bool]
    return [
        _dtypes.convert_literal(x, dtypes[0]) if dtypes and type(x) in (int, float) else x
        for x in operands
    ]


def _split_arguments(
    op: _Op, arguments: Sequence[object], named: Mapping[str, object]
) -> tuple[Sequence[object], list[tuple[str, object]]]:
    count = op.arity if op.arity >= 0 else len(arguments)
    operands, extra = arguments[:count], arguments[count:]
    if len(extra) > len(op.attrs):
        most = count + len(op.attrs)
        raise Error(f"{op.name}: expected at most {most} arguments, got {len(arguments)}")
    attrs = dict(zip(op.attrs, extra, strict=False))
    if twice := attrs.keys() & named.keys():
        raise Error(f"{op.name}: {twice.pop()} is given twice")
    given = {name: value for name, value in {**attrs, **named}.items() if value is not None}
    return operands, [(name, _attr(op.attrs.get(name), value)) for name, value in given.items()]


def _attr(kind: str | None, value: Any) -> object:
    if kind == "dtype":
        return _dtypes.name_of(value)
    if kind != "tensor":
        return value
    if isinstance(value, Dim):
        raise Error(f"the dimension {value} is not a tensor")
    array = _dlpack.as_array(value)
    if type(value) in (int, float, list, tuple) and array.dtype.kind in "if":
        narrow = _dtypes.BY_NAME["i32" if array.dtype.kind == "i" else "f32"]
        array = _dtypes.convert_literal(value, narrow)
    return _dlpack.to_tensor(array)
