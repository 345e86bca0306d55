"""Judges a result against the one expected."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._dtypes import is_bfloat16, is_float, name_of, named

# Rounding noise in a sum follows the size of its terms, not of the sum. So by default an element
# may be off by this share of itself, plus this share of the tensor's largest element.
_TOLERANCE = {"f64": 1e-12, "f32": 1e-5, "f16": 4e-3, "bf16": 3e-2}


def difference(
    got: NDArray[Any], expected: NDArray[Any], rtol: float | None, atol: float | None
) -> str | None:
    """How `got` falls outside the tolerance, or None. Integers and truth values must be equal."""
    if is_bfloat16(got.dtype) and expected.dtype == np.dtype("V2"):
        expected = expected.view(named("bf16"))
    if not (is_float(expected.dtype) or expected.dtype.kind in "biu"):
        return f"the expected array holds {expected.dtype}, not real numbers"
    if got.shape != expected.shape:
        return f"expected the shape {list(expected.shape)}, got {list(got.shape)}"

    limits = ""
    if is_float(got.dtype):
        a, b = got.astype(np.float64), expected.astype(np.float64)
        share = _TOLERANCE[name_of(got.dtype)]
        rtol = share if rtol is None else rtol
        atol = share * np.abs(b[np.isfinite(b)]).max(initial=0) if atol is None else atol
        wrong = ~np.isclose(a, b, rtol=rtol, atol=atol, equal_nan=True)
        limits = f" (rtol {rtol:.3g}, atol {atol:.3g})"
    else:
        wrong = got != expected
    if not wrong.any():
        return None
    first = tuple(map(int, np.unravel_index(np.argmax(wrong), got.shape)))
    return (
        f"{np.count_nonzero(wrong)} of {got.size} elements differ{limits}; "
        f"at {list(first)}, expected {expected[first]!s}, got {got[first]!s}"
    )
