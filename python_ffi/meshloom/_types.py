"""Meshes, shardings, the types of tensors, and attributes, as they cross the C API."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from . import _dlpack, _dtypes
from ._dim import Dim
from ._ffi import Error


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


class Sharding(str):
    """The text of a sharding that was read from a module, with its parts."""

    mesh: str
    dims: tuple[tuple[str, ...], ...]  # the axes that split each dimension, major to minor
    partial: tuple[str, ...]  # the axes over which a reduction is pending


@dataclass(frozen=True, init=False)
class Type:
    """The type of a tensor. With a sharding, the shape is the global one."""

    dtype: np.dtype[Any]
    shape: tuple[Dim | int, ...]
    sharding: str | None

    def __init__(
        self, dtype: DTypeLike, shape: Sequence[Dim | int], sharding: str | None = None
    ) -> None:
        numpy_type = _dtypes.named(_dtypes.name_of(dtype))
        vars(self).update(dtype=numpy_type, shape=tuple(shape), sharding=sharding)

    def __repr__(self) -> str:
        tensor = f"{_dtypes.name_of(self.dtype)}{list(self.shape)}"
        return f"{tensor} on {self.sharding}" if self.sharding else tensor


def pack_type(type: Type | str) -> object:
    if not isinstance(type, Type):
        return type
    return _dtypes.name_of(type.dtype), type.shape, type.sharding


def unpack_type(dtype: str, shape: list[Dim | int], sharding: list[Any] | None) -> Type:
    return Type(dtype, shape, _unpack_sharding(*sharding) if sharding else None)


def _unpack_sharding(text: str, mesh: str, dims: list[list[str]], partial: list[str]) -> Sharding:
    sharding = Sharding(text)
    sharding.mesh, sharding.dims, sharding.partial = mesh, tuple(map(tuple, dims)), tuple(partial)
    return sharding


def pack_attr(kind: str | None, value: Any) -> object:
    if kind == "dtype":
        return _dtypes.name_of(value)
    if kind != "tensor":
        return value
    if isinstance(value, Dim):
        raise Error(f"the dimension {value} is not a tensor; use dim_value")
    array = _dlpack.as_array(value)
    if array.dtype == object:
        hint = "; operands are given one by one, as in `*values`" * isinstance(value, (list, tuple))
        raise Error(f"expected a value, an array or a number, got {value!r}{hint}")
    if type(value) in (int, float, list, tuple) and array.dtype.kind in "if":
        narrow = _dtypes.named("i32" if array.dtype.kind == "i" else "f32")
        array = _dtypes.convert_literal(value, narrow)
    return _dlpack.to_tensor(array)


def unpack_attr(kind: str, value: Any) -> Any:
    if kind == "tensor":
        array = _dlpack.from_tensor(value)
        array.flags.writeable = False  # it is the module's own memory
        return array
    if kind == "sharding":
        return _unpack_sharding(*value)
    if kind == "dtype":
        return _dtypes.named(value)
    return tuple(value) if kind == "ints" else value
