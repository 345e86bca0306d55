"""Each composition against NumPy in f64: whole, split over devices, and in narrow floats."""

import math

import numpy as np
import pytest

import meshloom as ml


def softmax(x, axis=-1):
    weights = np.exp(x - x.max(axis, keepdims=True))
    return weights / weights.sum(axis, keepdims=True)


def rms(x, epsilon):
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + epsilon)


def rope(x, positions, base=10000, interleaved=False):
    half = x.shape[-1] // 2
    real, imaginary = (np.s_[::2], np.s_[1::2]) if interleaved else (np.s_[:half], np.s_[half:])
    angles = positions[..., None] / base ** (np.arange(half) / half)
    turned = (x[..., real] + 1j * x[..., imaginary]) * np.exp(1j * angles)
    result = np.empty_like(x)
    result[..., real], result[..., imaginary] = turned.real, turned.imag
    return result


def attention(q, k, v, bias=0, scale=8**-0.5):
    return softmax(np.einsum("...nd,...md->...nm", q, k) * scale + bias) @ v


def hide(mask):
    return np.where(mask, 0, -np.inf)


STAGES = "PropagateSharding", "LowerGlobalViewToLocalView", "LegalizeRedistribute", "LowerDistIR"
PARTITION = ml.passes.Sequential(map(ml.passes.get, STAGES))
SHAPE = (4, 5, 8)
POSITIONS = np.array([[3], [0], [9], [1]], np.int32)
MASK = np.array([True, False, True, True, False])
BIAS = np.linspace(-1, 1, 25, dtype=np.float32).reshape(5, 5)
CASES = {
    "relu": (lambda x, y: x.relu(), lambda x, y: np.maximum(x, 0)),
    "sigmoid": (lambda x, y: x.sigmoid(), lambda x, y: 1 / (1 + np.exp(-x))),
    "silu": (lambda x, y: x.silu(), lambda x, y: x / (1 + np.exp(-x))),
    "gelu": (
        lambda x, y: x.gelu(),
        lambda x, y: x / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3))),
    ),
    "exact gelu": (
        lambda x, y: x.gelu(exact=True),
        lambda x, y: x / 2 * (1 + np.vectorize(math.erf)(x / 2**0.5)),
    ),
    "mean": (lambda x, y: x.mean((0, 1)), lambda x, y: x.mean((0, 1))),
    "softmax": (lambda x, y: x.softmax(1), lambda x, y: softmax(x, 1)),
    "log_softmax": (lambda x, y: (x * 64).log_softmax(), lambda x, y: np.log(softmax(x * 64))),
    "rms_norm": (lambda x, y: x.rms_norm(y[0, 0], 0.1), lambda x, y: rms(x, 0.1) * y[0, 0]),
    "layer_norm": (
        lambda x, y: x.layer_norm(y[0, 0], y[0, 1]),
        lambda x, y: rms(x - x.mean(-1, keepdims=True), 1e-5) * y[0, 0] + y[0, 1],
    ),
    "rope": (lambda x, y: x.rope(), lambda x, y: rope(x, np.arange(5))),
    "rope at positions": (
        lambda x, y: x.rope(POSITIONS, base=50, interleaved=True),
        lambda x, y: rope(x, POSITIONS, 50, True),
    ),
    "attention": (lambda x, y: x.attention(y, -x), lambda x, y: attention(x, y, -x)),
    "causal attention": (
        lambda x, y: x.attention(y, y, causal=True, scale=0.5),
        lambda x, y: attention(x, y, y, hide(np.tri(5)), 0.5),
    ),
    "masked attention": (
        lambda x, y: x[:, :2].attention(y[0], y[1], mask=MASK),
        lambda x, y: attention(x[:, :2], y[0], y[1], hide(MASK)),
    ),
    "biased attention": (
        lambda x, y: x.attention(y, y, BIAS, causal=True),
        lambda x, y: attention(x, y, y, BIAS + hide(np.tri(5))),
    ),
}


def check(names, dtype, target, sharding, tolerance):
    g = ml.Builder()
    if sharding:
        g.mesh(a=2, b=2)
    x, y = (g.param(name, dtype, SHAPE, sharding) for name in "xy")
    cases = [CASES[name] for name in names]
    arrays = np.random.default_rng(0).standard_normal((2, *SHAPE)).astype(x.dtype)
    module = g.finish(*(ours(x, y) for ours, _ in cases))
    results = ml.compile(PARTITION(module), target)(*arrays)
    for got, (_, reference) in zip(results, cases, strict=True):
        assert got.dtype == x.dtype
        expected = reference(*arrays.astype(np.float64))
        np.testing.assert_allclose(np.asarray(got).astype(float), expected, tolerance, tolerance)


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize(("dtype", "tolerance"), [("f64", 1e-12), ("f32", 1e-5), ("bf16", 3e-2)])
def test_agrees_with_numpy(name, dtype, tolerance):
    check([name], dtype, "interp", None, tolerance)


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("sharding", ["a, b, _", "_, a, b"])
def test_agrees_with_numpy_when_sharded(name, sharding):
    check([name], "f32", "interp", sharding, 1e-5)


def test_agrees_with_numpy_when_compiled():
    check(["log_softmax", "rope at positions", "biased attention"], "f32", "cpu", "a, _, _", 1e-4)


def test_a_long_mean_does_not_overflow_f16():
    g = ml.Builder()
    module = g.finish(g.param("x", "f16", (g.symbol("n"),)).mean())
    assert np.asarray(ml.compile(module, "interp")(np.full(70_000, 3, np.float16))[0]) == 3


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda x: x.convert("i32").mean(), "mean: expected floats"),
        (lambda x: x[..., :3].rope(), "rope: .* even width"),
        (lambda x: x.rope(np.arange(3)), "rope: .* cannot become"),
        (lambda x: x.attention(x[0, 0], x), "attention: expected floats"),
        (lambda x: x.attention(x[..., :4], x), "attention: .* sizes differ"),
        (lambda x: x.attention(x, x, np.ones((2, 4, 5, 5), bool)), "attention: "),
        (lambda x: x.builder.op("attention", x), "attention: expected 3 operands"),
    ],
)
def test_a_mistake_names_the_composition(mistake, message):
    with pytest.raises(ml.Error, match=message):
        mistake(ml.Builder().param("x", "f32", SHAPE))
