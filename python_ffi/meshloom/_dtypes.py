"""Element types as NumPy knows them, and the conversions that lose nothing."""

from __future__ import annotations

import functools
import importlib
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ._ffi import Error

_NUMPY_NAMES = {
    "bool": "bool",
    "bf16": "bfloat16",
    **{f"f{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"i{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"u{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
}
_NAMES = {theirs: ours for ours, theirs in _NUMPY_NAMES.items()}


@functools.cache
def named(name: str) -> np.dtype[Any]:
    """NumPy's type for one of meshloom's names."""
    if name == "bf16":
        # It teaches NumPy the name, and takes several times as long to load as all the rest.
        importlib.import_module("ml_dtypes")
    return np.dtype(_NUMPY_NAMES[name])


def name_of(dtype: DTypeLike) -> str:
    """meshloom's name for a type. Its own spelling wins: "i8" has 8 bits, not NumPy's 8 bytes."""
    if isinstance(dtype, str) and (dtype in _NUMPY_NAMES or dtype in _NAMES):
        return _NAMES.get(dtype, dtype)
    try:
        return _name_of(np.dtype(dtype))
    except (KeyError, TypeError):
        raise Error(f"expected one of the types {', '.join(_NUMPY_NAMES)}; got {dtype}") from None


@functools.cache
def _name_of(dtype: np.dtype[Any]) -> str:
    return _NAMES[dtype.name]


def is_bfloat16(dtype: np.dtype[Any]) -> bool:
    return dtype.type.__name__ == "bfloat16"


def is_float(dtype: np.dtype[Any]) -> bool:
    return dtype.kind == "f" or is_bfloat16(dtype)


def convert_exactly(array: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Converts among floats or among integers, and raises an Error if an element would change."""
    if array.dtype == dtype:
        return array
    problem = f"expected {name_of(dtype)}, got {_NAMES.get(array.dtype.name, array.dtype)}"
    floats = is_float(array.dtype) and is_float(dtype)
    integers = array.dtype.kind in "iu" and dtype.kind in "iu"
    if not (floats or integers or array.dtype == dtype.newbyteorder()):
        raise Error(problem)
    with np.errstate(all="ignore"):
        converted = array.astype(dtype)
        changed = (converted.astype(array.dtype) != array) & (array == array)
        changed |= (converted < 0) != (array < 0)
    if changed.any():
        raise Error(f"{problem}, and converting would change {array[changed].flat[0]!s}")
    return converted


def convert_literal(literal: object, dtype: np.dtype[Any]) -> NDArray[Any]:
    """Python numbers have no width of their own, so they round to a float type."""
    try:
        array = np.asarray(literal)
    except ValueError as error:
        raise Error(str(error)) from None
    if array.size == 0 or (is_float(dtype) and array.dtype.kind in "fiu"):
        with np.errstate(over="ignore"):
            return array.astype(dtype)
    return convert_exactly(array, dtype)
