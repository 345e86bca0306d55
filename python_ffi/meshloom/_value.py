"""The tensors that a builder hands out, with NumPy's operators, indexing and reductions."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from . import _dtypes, _ffi, _ops
from ._dim import Dim
from ._ffi import Error
from ._location import CallSite
from ._types import Type, unpack_type

if TYPE_CHECKING:
    from ._builder import Builder
    from ._op_stubs import ValueOps
else:
    ValueOps = object

_Dims = int | Sequence[int] | None


def _operator(name: str, *, reflected: bool = False) -> Callable[..., Value]:
    def method(self: Value, *others: object) -> Value:
        operands = (*others, self) if reflected else (self, *others)
        result: Value = self.builder.op(name, *operands)
        return result

    return method


def _both_ways(name: str) -> tuple[Callable[..., Value], Callable[..., Value]]:
    return _operator(name), _operator(name, reflected=True)


class Value(ValueOps):
    """A tensor in a function under construction. Every op is a method: `x.reshape((n, 4))`."""

    __array_ufunc__ = None  # so that NumPy leaves `array * value` to this class
    __iter__ = None  # or else Python would iterate by indexing

    def __init__(self, builder: Builder, number: int, dtype: str, shape: list[Dim | int]) -> None:
        self._builder = builder
        self._number = number
        self.dtype = _dtypes.named(dtype)
        self.shape = tuple(shape)

    @property
    def builder(self) -> Builder:
        """The builder that ops on this value go to."""
        return self._builder

    @property
    def type(self) -> Type:
        return unpack_type(*_ffi.call("builder.type", self._builder._object, self._number))

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def T(self) -> Value:  # noqa: N802
        """The value with its dimensions reversed."""
        result: Value = self.builder.op("transpose", self, range(self.ndim)[::-1])
        return result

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

    def __getitem__(self, index: object) -> Value:
        return self.builder._subscript(self, index if isinstance(index, tuple) else (index,))

    def sum(self, dims: _Dims = None, *, axis: _Dims = None, keepdims: bool = False) -> Value:
        """The sum over `dims`, which NumPy calls `axis`, or over all. Masks are counted in i32."""
        terms: Value = self.builder.op("convert", self, "i32") if self.dtype == bool else self
        return terms._reduce("reduce_sum", dims, axis, keepdims)

    def prod(self, dims: _Dims = None, *, axis: _Dims = None, keepdims: bool = False) -> Value:
        """The product over `dims`, or over all."""
        return self._reduce("reduce_product", dims, axis, keepdims)

    def mean(self, dims: _Dims = None, *, axis: _Dims = None, keepdims: bool = False) -> Value:
        """The mean over `dims`, or over all."""
        return self._reduce("mean", dims, axis, keepdims)

    def max(
        self, y: object = None, /, *, dims: _Dims = None, axis: _Dims = None, keepdims: bool = False
    ) -> Value:
        """The maximum over `dims`, or over all. Given `y`, the larger of each pair of elements."""
        return self._extreme("max", y, dims, axis, keepdims)

    def min(
        self, y: object = None, /, *, dims: _Dims = None, axis: _Dims = None, keepdims: bool = False
    ) -> Value:
        """The minimum over `dims`, or over all. Given `y`, the smaller of each pair of elements."""
        return self._extreme("min", y, dims, axis, keepdims)

    def annotate_sharding(self, sharding: str) -> Value:
        """The value, with a layout for propagation to start from."""
        return self.builder.annotate_sharding(self, sharding)

    def redistribute(self, sharding: str) -> Value:
        """The value, moved to this layout."""
        return self.builder.redistribute(self, sharding)

    def top_k(self, k: Dim | int) -> tuple[Value, Value]:
        """`Builder.top_k` of this value."""
        return self.builder.top_k(self, k)

    def attention(self, k: object, v: object, mask: object = None, **attrs: Any) -> Value:
        """`Builder.attention`, with these queries."""
        return self.builder.attention(self, k, v, mask, **attrs)

    def rope(self, positions: object = None, **attrs: Any) -> Value:
        """`Builder.rope` of this value."""
        return self.builder.rope(self, positions, **attrs)

    def __bool__(self) -> bool:
        with CallSite():
            raise Error("a value is not known until the program runs; use select")

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name.startswith("_"):
            raise AttributeError(name)
        return _ops.Method(name, self._add, self)

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *_ops.method_names()})

    def __repr__(self) -> str:
        return f"<meshloom.Value {_dtypes.name_of(self.dtype)}{list(self.shape)}>"

    def _add(self, op: _ops.Op, arguments: Sequence[object], named: Mapping[str, object]) -> Any:
        return self.builder._add(op, arguments, named)

    def _number_in(self, builder: Builder) -> int:
        if builder is not self._builder:
            raise Error("a value comes from another builder; a region sees only its parameters")
        return self._number

    def _extreme(self, name: str, y: object, dims: _Dims, axis: _Dims, keepdims: bool) -> Value:
        if y is None:
            return self._reduce(f"reduce_{name}", dims, axis, keepdims)
        if dims is not None or axis is not None or keepdims:
            with CallSite():
                raise Error(f"{name}: an operand makes it elementwise; write {name}(axis=...)")
        result: Value = self.builder.op(name, self, y)
        return result

    def _reduce(self, name: str, dims: _Dims, axis: _Dims, keepdims: bool) -> Value:
        if dims is not None and axis is not None:
            with CallSite():
                raise Error(f"{name}: dims and axis are the same; give one")
        chosen = next(each for each in (dims, axis, range(self.ndim)) if each is not None)
        result: Value = self.builder.op(name, self, chosen)
        if keepdims:
            gone = {d % self.ndim for d in (chosen if isinstance(chosen, Sequence) else [chosen])}
            shape = [1 if d in gone else size for d, size in enumerate(self.shape)]
            result = self.builder.op("reshape", result, shape)
        return result
