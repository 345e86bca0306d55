"""Builds a module op by op. The ops, their checks and their types all come from the library."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike

from . import _dtypes, _ffi, _ops
from ._dim import Dim
from ._ffi import Error
from ._location import CallSite
from ._types import Mesh, Type, pack_type
from ._value import Value

if TYPE_CHECKING:
    from ._graph import Function
    from ._module import Module
    from ._op_stubs import BuilderOps
else:
    BuilderOps = object


class Builder(BuilderOps):
    """Builds a module of one function. Every op is a method: `builder.matmul(x, w)`."""

    _source: Function | None = None  # in a mutation, the function that is being rebuilt

    def __init__(self, name: str = "main", *, like: Module | None = None) -> None:
        """The module starts with the meshes and symbols of `like`."""
        if like is None:
            self._object = _ffi.call("builder.create", name)
        else:
            self._object = _ffi.call("builder.create_like", name, like)

    @classmethod
    def _of(cls, handle: _ffi.Object, source: Function | None = None) -> Builder:
        self = cls.__new__(cls)
        self._object, self._source = handle, source
        return self

    def mesh(self, name: str = "mesh", /, **axes: int) -> Mesh:
        """Declares a mesh, with its axes from major to minor."""
        with CallSite() as where:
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
        with CallSite() as where:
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
        with CallSite() as where:
            spec = name, _dtypes.name_of(dtype), shape, sharding, donate
            return Value(self, *_ffi.call("builder.param", self._object, where, *spec))

    def op(self, name: str, /, *arguments: object, **attrs: object) -> Any:
        """Adds an op. Its attributes follow its operands, in order or by name.

        `types` declares the results. A region is a function of the values that the op gives it.
        """
        try:
            op = _ops.op_named(name)
        except Error:
            with CallSite():
                raise
        return self._add(op, arguments, attrs)

    def call_tir(self, /, *arguments: object, **attrs: object) -> Any:
        """Calls a kernel of the loop IR: `call_tir(kernel, x, y)`."""
        return self.op("call_tir", *arguments, **attrs)

    def call(self, /, *arguments: object, **attrs: object) -> Any:
        """Calls a function, or the entry of a module: `call(callee, x, y)`."""
        return self.op("call", *arguments, **attrs)

    def annotate_sharding(self, value: Value, sharding: str) -> Value:
        """`value`, with a layout for propagation to start from."""
        return self._lay_out("annotate_sharding", value, sharding)

    def redistribute(self, value: Value, sharding: str) -> Value:
        """`value`, moved to this layout."""
        return self._lay_out("redistribute", value, sharding)

    def attention(
        self,
        q: object,
        k: object,
        v: object,
        mask: object = None,
        *,
        causal: bool = False,
        scale: float | None = None,
    ) -> Value:
        """softmax(scale * q @ k.T) @ v, over the last two dimensions.

        A mask of bools says which keys a query sees, and one of floats is added to the scores.
        """
        operands = (q, k, v) if mask is None else (q, k, v, mask)
        result: Value = self.op("attention", *operands, causal=causal, scale=scale)
        return result

    def rope(
        self,
        x: object,
        positions: object = None,
        *,
        base: float | None = None,
        interleaved: bool = False,
    ) -> Value:
        """Turns pairs of the last dimension by angles that grow with the position.

        `positions` broadcasts to the other dimensions. By default it counts along the last one.
        """
        operands = (x,) if positions is None else (x, positions)
        result: Value = self.op("rope", *operands, base=base, interleaved=interleaved)
        return result

    def top_k(self, x: object, k: Dim | int) -> tuple[Value, Value]:
        """The `k` largest elements along the last dimension, in order, and their indices."""
        results: tuple[Value, Value] = self.op("top_k", x, k)
        return results

    def finish(self, *results: Value) -> Module:
        """The verified module that returns `results`."""
        with CallSite() as where:
            numbers = self._numbers(results)
            module: Module = _ffi.call("builder.finish", self._object, where, numbers)
        return module

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name.startswith("_"):
            raise AttributeError(name)
        return _ops.Method(name, self._add)

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *_ops.method_names()})

    def _add(self, op: _ops.Op, arguments: Sequence[object], named: Mapping[str, object]) -> Any:
        with CallSite():
            call = op.bind(arguments, named)
            operands = self._typed(call.operands) if op.elementwise else call.operands
            numbers = self._numbers(operands)
        regions = [self._region(op, numbers, body) for body in call.regions]
        with CallSite() as where:
            spec = op.name, numbers, call.attrs, list(map(pack_type, call.types)), regions
            results = [
                Value(self, *r) for r in _ffi.call("builder.node", self._object, where, *spec)
            ]
        return results[0] if len(results) == 1 else tuple(results)

    def _lay_out(self, name: str, operand: object, sharding: str) -> Value:
        value = self._value(operand)
        result: Value = self.op(name, value, types=Type(value.dtype, value.shape, sharding))
        return result

    def _region(self, op: _ops.Op, operands: list[int], body: object) -> object:
        if isinstance(body, _ffi.Object) or not callable(body):
            return body
        with CallSite() as where:
            handle, params = _ffi.call(
                "builder.begin_region", self._object, where, op.name, operands
            )
        inner = Builder._of(handle)
        results = body(*(Value(inner, *param) for param in params))
        with CallSite() as where:
            return _ffi.call("builder.finish_region", handle, where, inner._results(results))

    def _subscript(self, value: Value, index: Sequence[object]) -> Value:
        def pack(item: object) -> object:
            if isinstance(item, slice):
                return item.start, item.stop, item.step
            if isinstance(item, (Value, list, np.ndarray, bool)):
                return self._numbers([item])
            return "..." if item is Ellipsis else item

        with CallSite() as where:
            spec = value._number_in(self), list(map(pack, index))
            return Value(self, *_ffi.call("builder.subscript", self._object, where, *spec))

    def _value(self, operand: object) -> Value:
        """Makes a constant of what is not a value."""
        value: Value = operand if isinstance(operand, Value) else self.op("constant", operand)
        return value

    def _numbers(self, operands: Sequence[object]) -> list[int]:
        return [self._value(operand)._number_in(self) for operand in operands]

    def _results(self, returned: object) -> list[int]:
        """What a region or a visitor returned: one value, or several."""
        if returned is None:
            raise Error("expected a value or a list of values, got None")
        return self._numbers(returned if isinstance(returned, (list, tuple)) else [returned])

    def _typed(self, operands: Sequence[object]) -> Sequence[object]:
        """Python numbers and dimensions take the type of the tensors beside them, masks apart."""
        operands = [x if type(x) in (int, float, Dim) else self._value(x) for x in operands]
        dtypes = [x.dtype for x in operands if isinstance(x, Value) and x.dtype != bool]
        alone = _dtypes.named("f32" if float in map(type, operands) else "i32")
        dtype = dtypes[0] if dtypes else alone

        def typed(x: object) -> object:
            if isinstance(x, Dim):
                return self.op("dim_value", x, dtype)
            return x if isinstance(x, Value) else _dtypes.convert_literal(x, dtype)

        return list(map(typed, operands))
