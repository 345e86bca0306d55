"""Kernels written as text and as index expressions compute what NumPy does."""

import math

import ml_dtypes
import numpy as np
import pytest

import meshloom as ml
from meshloom import tir

n = tir.symbol("n")
x = tir.placeholder((n, 6), "f32", "x")
ids = tir.placeholder((4,), "i32", "ids")
k = tir.reduce_axis(6)

X = np.random.default_rng(0).normal(size=(5, 6)).astype(np.float32)
IDS = np.array([3, -7, 0, 9], np.int32)
ROW, COLUMN = np.indices(X.shape)


def prefix_sum(i, j):
    before = tir.reduce_axis(j + 1)
    return tir.sum(x[i, before], before)


def softmax(i, j):
    top = tir.max(x[i, k], k)
    return tir.exp(x[i, j] - top) / tir.sum(tir.exp(x[i, k] - top), k)


CASES = {
    "arithmetic": ((n, 6), lambda i, j: 1 - abs(x[i, j]) ** 2 / n, 1 - X**2 / 5),
    "math": ((n, 6), lambda *at: tir.fma(tir.tanh(x[at]), 2, tir.floor(x[at])),
             np.tanh(X) * 2 + np.floor(X)),
    "mask": ((n, 6), lambda i, j: tir.where(j <= i, x[i, j], -np.inf),
             np.where(COLUMN <= ROW, X, -np.inf)),
    "indices as values": ((n, 6), lambda i, j: x[i, j] * (i - j) + j / 4,
                          X * (ROW - COLUMN) + COLUMN / 4),
    "bools": ((n, 6), lambda i, j: ((x[i, j] > 0) & ~(i == j)) ^ True,
              ~((X > 0) & (ROW != COLUMN))),
    "reshape": ((6 * n,), lambda i: x[i // 6, i % 6], X.ravel()),
    "symbolic divisor": ((6 * n,), lambda i: x[i % n, i // n], X.T.ravel()),
    "reverse": ((n,), lambda i: x[n - 1 - i, 0], X[::-1, 0]),
    "pad": ((n + 2,), lambda i: tir.where((i >= 1) & (i <= n), x[i - 1, 0], 0), np.pad(X[:, 0], 1)),
    "shift": ((n,), lambda i: tir.where(i == 0, 0, x[i - 1, 0]), np.r_[0, X[:-1, 0]]),
    "last": ((n,), lambda i: tir.where(n - 1 == i, 0, x[i + 1, 0]), np.r_[X[1:, 0], 0]),
    "stretch": ((14,), lambda i: tir.where(i < 2, 0, x[0, (i - 2) // 2]),
                np.r_[0, 0, X[0].repeat(2)]),
    "clamp": ((n,), lambda i: x[tir.minimum(i + 1, n - 1), 0], X[[1, 2, 3, 4, 4], 0]),
    "gather": ((4, 6), lambda i, j: x[ids[i], j], X[IDS.clip(0, 4)]),
    "floor division": ((4,), lambda i: ids[i] // -2 * 10 + ids[i] % 4, IDS // -2 * 10 + IDS % 4),
    "shifts": ((4,), lambda i: (ids[i] << 3) + (ids[i] >> 1), (IDS << 3) + (IDS >> 1)),
    "angle": ((n,), lambda i: tir.atan2(tir.expm1(x[i, 0]), 2), np.arctan2(np.expm1(X[:, 0]), 2)),
    "cast": ((4,), lambda i: ids[i].astype("f32") / 2, IDS / 2),
    "product": ((n,), lambda i: tir.prod(x[i, k], k) - tir.min(x[i, k], k), X.prod(1) - X.min(1)),
    "prefix sum": ((n, 6), prefix_sum, X.cumsum(1)),
    "nested": ((n, 6), softmax, np.exp(X) / np.exp(X).sum(1, keepdims=True)),
    "scalar": ((), lambda: tir.sum(x[0, k], k), X[0].sum()),
}  # fmt: skip


@pytest.mark.parametrize("name", CASES)
def test_an_expression_matches_numpy_and_parses_back(name):
    shape, element, expected = CASES[name]
    kernel = tir.kernel([x, ids], [tir.compute(shape, element)])
    np.testing.assert_allclose(kernel(X, IDS), expected, rtol=1e-5, atol=1e-6)
    assert tir.parse(str(kernel)) == kernel


def test_tensors_on_the_way_become_temporaries():
    squares = tir.compute((n, 6), lambda i, j: x[i, j] * x[i, j])
    total = tir.compute((n,), lambda i: tir.sum(squares[i, k], k), "total")
    share = tir.compute((n, 6), lambda i, j: squares[i, j] / total[i])
    kernel = tir.kernel([x], [share, total], "shares")
    assert kernel.name == "shares"
    assert kernel.inputs == (("x", np.float32, (n, 6)),)
    assert [output.name for output in kernel.outputs] == ["out", "total"]
    assert "global out_1: f32[n, 6]" in str(kernel)
    got_share, got_total = kernel(X)
    np.testing.assert_allclose(got_total, (X * X).sum(1), rtol=1e-5)
    np.testing.assert_allclose(got_share, X * X / got_total[:, None], rtol=1e-5)


def test_narrow_floats_are_summed_in_f32():
    ones, along = tir.placeholder((1024,), "bf16"), tir.reduce_axis(1024)
    kernel = tir.kernel(ones, tir.compute((), lambda: tir.sum(ones[along], along)))
    assert kernel(np.ones(1024, ml_dtypes.bfloat16)) == 1024


def test_kernels_compare_by_structure():
    text = "kernel @{}(a: f32[n]) -> (b: f32[n]) {{ block b[%i < n] = a[%i] * {} }}"
    f, g, h = (tir.parse(text.format(*parts)) for parts in ("f2", "g2", "f3"))
    assert len({f, g, h}) == 2
    assert f([1, 2]).tolist() == [2, 4]


def doubled(times):
    value = x[0, 0]
    for _ in range(times):
        value = value + value
    return value


@pytest.mark.parametrize(
    ("element", "message"),
    [
        (lambda i: x[i + 1, 0], r"x\[%i \+ 1, 0\] may be out of bounds: .* below n"),
        (lambda i: x[i, -1], "at least 0"),
        (lambda i: tir.where(i > 0, x[i - 2, 0], 0), "at least 0"),
        (lambda i: tir.where((i > 0) | (x[i, 0] > 0), x[i - 1, 0], 0), "at least 0"),
        (lambda i: x[i], "an index for each dimension"),
        (lambda i: x[i, x[i, 0]], "an index must be an integer"),
        (lambda i: x[i, 0] + ids[0], "add: element types differ: f32 and i32"),
        (lambda i: ids[0] * 0.5, "the float 0.5 cannot have the type i32"),
        (lambda i: ids[0] + 2**40, "does not fit in i32"),
        (lambda i: ids[0] / 2, "divide with //"),
        (lambda i: tir.where(x[i, 0], 1, 2), "the condition must be bool"),
        (lambda i: tir.sum(x[i, k] > 0, k), "convert them to count"),
        (lambda i: x[i, k], "the axis %k is used outside its reduction"),
        (lambda i: tir.sum(x[i, k], k + 1), "expected an axis"),
        (lambda i: x[i, 0] if i < 2 else 0, "use where"),
        (lambda i: x[i, :], "it has no slices"),
        (lambda i: None, "expected an expression or a number, got None"),
        (lambda i: math.exp(x[i, 0]), "use the functions of meshloom.tir"),
        (lambda i: x, "x is a whole tensor"),
        (lambda i, j: 0, "a function of 1 indices"),
        (lambda i: doubled(40), "over 100000 operations"),
    ],
)
def test_a_bad_expression_is_refused_at_its_line(element, message):
    with pytest.raises(ml.Error, match=rf"test_tir\.py:\d+:\d+: .*{message}"):
        tir.compute((n,), element)


def test_an_expression_nests_only_as_deep_as_its_text_can():
    def horner(degree):
        def element(i):
            value = x[i, 0]
            for _ in range(degree):
                value = value * 0.5 + x[i, 1]
            return value

        return tir.kernel(x, tir.compute((n,), element), "horner")

    g = ml.Builder()
    module = g.finish(g.call_tir(horner(235), g.param("x", "f32", X.shape)))
    for stage in module, ml.passes.default_pipeline()(module):
        assert ml.structural_equal(ml.parse(str(stage)), stage)
    with pytest.raises(ml.Error, match="horner has brackets over 240 levels deep"):
        horner(300)


def test_bad_kernels_and_calls_are_refused():
    first = tir.compute((n,), lambda i: x[i, 0])
    with pytest.raises(ml.Error, match="the placeholder x is not among the inputs"):
        tir.kernel([ids], [first])
    with pytest.raises(ml.Error, match=r"tir\.compute, got x\[0, 0\]"):
        tir.kernel([x], x[0, 0])
    with pytest.raises(ml.Error, match="out is given twice"):
        tir.kernel([x], [first, first])
    with pytest.raises(ml.Error, match=r"expected f32\[n, 6\], got f32\[6, 5\]"):
        tir.kernel([x], [first])(X.T)
    with pytest.raises(ml.Error, match="expected 1 argument, got 2"):
        tir.kernel([x], [first])(X, X)
    with pytest.raises(ml.Error, match=r"k\.tir:1:1: .*b is never written"):
        tir.parse("kernel @f(a: f32[2]) -> (b: f32[2]) {}", "k.tir")
    with pytest.raises(ml.Error, match="index 2 is outside"):
        tir.parse("kernel @f(a: f32[2]) -> (b: f32[]) { block b[] = a[2] }")(X[0, :2])
