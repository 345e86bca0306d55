"""LegalizeReductions: on a GPU, every reduction is one that NCCL does rightly."""

import itertools
import re

import ml_dtypes
import numpy as np
import pytest

import meshloom as ml
from device_code import P, lowered

FLOATS = {"f16": np.float16, "bf16": ml_dtypes.bfloat16, "f32": np.float32, "f64": np.float64}


def reductions(element, width, reducers):
    """On two devices: an all-reduce for each reducer, and then a reduce for each."""
    ops = itertools.product(["allreduce", "reduce"], reducers)
    lines = [f'%r{i} = ccl.{op}(%x, over=@m[x], reducer="{r}")' for i, (op, r) in enumerate(ops)]
    results = ", ".join(f"%r{i}" for i in range(len(lines)))
    return ml.parse(f"""mesh @m = [x=2]
        func @main(%x: {element}[{width}]) on @m {{ {" ".join(lines)} return {results} }}""")


def carried(module, target):
    with P.PassContext(target=target):
        text = str(lowered(module, "LegalizeReductions"))
    return set(re.findall(r"ccl\..* : (\w+)\[", text))


def check(module, x, totals):
    expected = [[total, total] for total in totals]
    expected += [[total, np.zeros_like(total)] for total in totals]
    for got, want in zip(ml.compile(module, "cuda-sim")(x), expected, strict=True):
        wide, exact = np.asarray(got).astype(np.float64), np.array(want, np.float64)
        np.testing.assert_array_equal(wide, exact)
        np.testing.assert_array_equal(np.signbit(wide[exact == 0]), np.signbit(exact[exact == 0]))


@pytest.mark.parametrize("element", FLOATS)
def test_extremes_of_floats_keep_nan_and_the_sign_of_zero(element):
    tiny = float(ml_dtypes.finfo(FLOATS[element]).smallest_subnormal)
    rising = [-np.inf, -2, -1.5, -tiny, -0.0, 0.0, tiny, 1.5, 2, np.inf]
    values = np.array([*rising, np.nan, -np.nan])
    places = np.array(list(itertools.product(range(len(values)), repeat=2))).T
    has_nan = places.max(0) >= len(rising)
    totals = [np.where(has_nan, np.nan, values[p]) for p in (places.max(0), places.min(0))]
    module = reductions(element, places.shape[1], ["max", "min"])
    assert carried(module, "cuda") == {"i64" if element == "f64" else "i32"}
    assert carried(module, "cpu") == {element}
    check(module, values[places].astype(FLOATS[element]), totals)


@pytest.mark.parametrize(("element", "dtype"), [("i16", np.int16), ("u16", np.uint16)])
def test_short_integers_wrap_as_they_would(element, dtype):
    x = np.random.default_rng(0).integers(0, 1 << 16, (2, 50)).astype(dtype)
    module = reductions(element, 50, ["sum", "product", "max", "min"])
    assert carried(module, "cuda") == {"i32"}
    check(module, x, [x[0] + x[1], x[0] * x[1], x.max(0), x.min(0)])


def test_sums_of_floats_are_left_alone():
    assert carried(reductions("bf16", 4, ["sum", "product"]), "cuda") == {"bf16"}
