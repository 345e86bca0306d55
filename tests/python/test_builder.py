import inspect

import numpy as np
import pytest

import meshloom as ml

X = np.arange(-5, 7, dtype=np.float32).reshape(3, 4) / 4
ROW = np.array([1, 2, 3, 4], np.float32)


def run(module, *arrays):
    return [np.asarray(result) for result in ml.compile(module, "interp")(*arrays)]


@pytest.mark.parametrize(
    "formula",
    [
        lambda x: 1 - x * 2 + x / 4,
        lambda x: 3 / (abs(-x) + 1) ** 2,
        lambda x: ROW * x - np.float32(2),
        lambda x: (x < 0.5) & ~(x <= -1) | (x == 1) ^ (x != 0) & (x >= 0) & (x > 0),
        lambda x: x @ X.T,
        lambda x: X.T @ x,
        lambda x: x.transpose((1, 0)).reshape((2, 6)),
    ],
)
def test_operators_mean_what_they_do_in_numpy(formula):
    g = ml.Builder()
    result = formula(g.param("x", np.float32, X.shape))
    expected = formula(X)
    assert (result.dtype, result.shape) == (expected.dtype, expected.shape)
    np.testing.assert_allclose(run(g.finish(result), X)[0], expected, rtol=1e-6)


def test_ops_come_from_the_registry():
    g = ml.Builder()
    x = g.param("x", "f32", X.shape)
    assert {"matmul", "softmax", "reduce_sum"} <= set(dir(g))
    assert g.softmax.__doc__
    results = [
        g.op("reduce_max", x, dims=[0]),
        g.concatenate(x, x, dim=1),
        x.convert(np.int32),
        g.select(g.not_(x > 0), 0, x),
        g.dynamic_slice(x, 1, 2, shape=(2, 2)),
        g.iota("i32", (2, 3), 1),
        g.constant([1.5, 2]),
    ]
    expected = [
        X.max(0),
        np.hstack([X, X]),
        X.astype(np.int32),
        np.maximum(X, 0),
        X[1:, 2:],
        np.array([[0, 1, 2]] * 2, np.int32),
        np.array([1.5, 2], np.float32),
    ]
    for got, wanted in zip(run(g.finish(*results), X), expected, strict=True):
        np.testing.assert_array_equal(got, wanted, strict=True)


def test_a_constant_keeps_the_elements_that_it_was_given():
    g = ml.Builder()
    array = ROW.copy()
    module = g.finish(g.constant(array))
    array[:] = 0
    np.testing.assert_array_equal(run(module)[0], ROW)


def test_dimensions_do_arithmetic():
    n = ml.Builder().symbol("n")
    assert (n + 1) * 2 == 2 * n + 2 != n
    assert 1 - n + n == 1
    assert -n == 0 - n
    assert (4 * n + 3) // 4 == n
    assert (4 * n + 3) % 4 == 3
    assert str(2 * n - 1) == "2 * n - 1"
    with pytest.raises(ml.Error, match="positive"):
        n // 0


def test_a_call_is_held_to_the_bounds_of_a_symbol():
    g = ml.Builder()
    n = g.symbol("n", min=2, max=6, multiple=2)
    module = g.finish(g.param("x", "f32", (n, 2)).reshape((2 * n,)))
    assert run(module, np.ones((6, 2)))[0].shape == (12,)
    for size in (0, 3, 8):
        with pytest.raises(ml.Error, match="x"):
            run(module, np.ones((size, 2)))


def test_builds_what_the_text_says():
    g = ml.Builder()
    mesh = g.mesh("m", a=2, b=2)
    x = g.param("x", "f32", (8, 4), mesh[("a", "b"), None], donate=True)
    module = g.finish(x.annotate_sharding(mesh["a", None]).redistribute("@m[_, b]"))
    text = """
        meshloom 1
        mesh @m = [a=2, b=2]
        func @main(donate %x: f32[8, 4] on @m[(a, b), _]) {
          %y = annotate_sharding(%x) : f32[8, 4] on @m[a, _]
          %z = redistribute(%y) : f32[8, 4] on @m[_, b]
          return %z
        }"""
    assert ml.structural_equal(module, ml.parse(text))


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda g, x: x @ x, "matmul"),
        (lambda g, x: g.op("matmull", x, x), "did you mean matmul"),
        (lambda g, x: x.transpose(prem=(1, 0)), "no attribute named prem"),
        (lambda g, x: x.transpose((1, 0), perm=(1, 0)), "perm is given twice"),
        (lambda g, x: x.transpose(1, 0), "at most 2 arguments"),
        (lambda g, x: x.transpose((1.5, 0)), "perm: expected int"),
        (lambda g, x: x.convert("complex64"), "expected one of the types"),
        (lambda g, x: x.convert("i32") * 0.5, "expected i32"),
        (lambda g, x: x + ml.Builder().param("y", "f32", ()), "another builder"),
        (lambda g, x: x + "text", "expected one of the types"),
        (lambda g, x: bool(x > 0), "use select"),
        (lambda g, x: g.param("x", "f32", ()), "two parameters named x"),
        (lambda g, x: g.param("y", "f32", (-1,)), "-1"),
        (lambda g, x: g.param("y", "f32", (4,), "@mesh[modle]"), "modle"),
        (lambda g, x: g.param("y", "f32", (4,), "@mesh[_, model]"), "dimension"),
        (lambda g, x: g.param("y", "f32", (4, 4), "@mesh[model, model]"), "model"),
        (lambda g, x: g.mesh("other", model=0), "model"),
        (lambda g, x: g.symbol("n", min=3, max=2), "n"),
        (lambda g, x: g.symbol("a b"), "letters, digits"),
    ],
)
def test_a_mistake_is_reported_at_the_users_line(mistake, message):
    g = ml.Builder()
    g.mesh(model=2)
    x = g.param("x", "f32", X.shape)
    with pytest.raises(ml.Error) as caught:
        mistake(g, x)
    where, _, rest = str(caught.value).partition(": ")
    assert where.startswith(f"{__file__}:{mistake.__code__.co_firstlineno}:")
    assert message in rest
    assert __file__ not in rest
    np.testing.assert_array_equal(run(g.finish(x), X)[0], X)  # the builder is still sound


def test_a_collective_names_the_line_that_caused_it():
    g = ml.Builder()
    mesh = g.mesh(model=2)
    x = g.param("x", "f32", (8,), mesh["model"])
    whole, line = x.redistribute(mesh[None]), inspect.currentframe().f_lineno
    (collective,) = ml.compile(g.finish(whole)).report()["collectives"]
    assert collective["source"].startswith(f"{__file__}:{line}:")
