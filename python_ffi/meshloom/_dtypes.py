"""Element types as NumPy knows them, and the conversions that lose nothing."""

from __future__ import annotations

from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike, NDArray

from ._ffi import Error

BFLOAT16: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
BY_NAME: dict[str, np.dtype[Any]] = {
    "bool": np.dtype(bool),
    "bf16": BFLOAT16,
    **{f"f{bits}": np.dtype(f"float{bits}") for bits in (16, 32, 64)},
    **{f"i{bits}": np.dtype(f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"u{bits}": np.dtype(f"uint{bits}") for bits in (8, 16, 32, 64)},
}
_NAMES = {dtype: name for name, dtype in BY_NAME.items()}


def name_of(dtype: DTypeLike) -> str:
    """meshloom's name for a type. Its own spelling wins: "i8" has 8 bits, not NumPy's 8 bytes."""
    if isinstance(dtype, str) and dtype in BY_NAME:
        return dtype
    try:
        return _NAMES[np.dtype(dtype).newbyteorder("=")]
    except (KeyError, TypeError):
        raise Error(f"expected one of the types {', '.join(BY_NAME)}; got {dtype}") from None


def is_float(dtype: np.dtype[Any]) -> bool:
    return dtype.kind == "f" or dtype == BFLOAT16


def convert_exactly(array: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Converts among floats or among integers, and raises an Error if an element would change."""
    if array.dtype == dtype:
        return array
    problem = f"expected {name_of(dtype)}, got {_NAMES.get(array.dtype, array.dtype)}"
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
