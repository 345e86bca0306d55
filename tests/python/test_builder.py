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
        (lambda g, x: x.softmax(axis=1), "its attributes are [dim]"),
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
        (lambda g, x: x[3], "index 3 is outside dimension 0"),
        (lambda g, x: x[:, -5], "index -5 is outside dimension 1"),
        (lambda g, x: x[0, 0, 0], "too many"),
        (lambda g, x: x[..., ...], "one ellipsis"),
        (lambda g, x: x[::0], "step"),
        (lambda g, x: x[x > 0], "must be integers"),
        (lambda g, x: x[[0], [1]], "only one tensor"),
        (lambda g, x: x[[0, 3]], "index 3 is outside"),
        (lambda g, x: g.concatenate([x, x], dim=0), "given one by one"),
        (lambda g, x: x[0.5], "expected int"),
        (lambda g, x: x.sum(2), "outside a tensor of rank 2"),
        (lambda g, x: x.max(1, keepdims=True), "axis="),
        (lambda g, x: x.annotate_sharding("S[2]"), "below 2"),
        (lambda g, x: x.exp(types="f32[3]"), "declared as f32[3]"),
        (lambda g, x: g.fusion(x, lambda a: a + x), "a region sees only its parameters"),
        (lambda g, x: g.fusion(x, lambda a: None), "got None"),
        (lambda g, x: g.fusion(x), "expected 1 regions"),
        (lambda g, x: g.call_tir(x), "kernel is missing"),
        (lambda g, x: g.call_tir(x, kernel="k"), "expected Kernel"),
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


def test_numbers_alone_take_the_wider_kind():
    g = ml.Builder()
    mask = g.param("x", "f32", X.shape) > 0
    results = g.select(mask, 1, 0.5), g.select(mask, 1, 2), g.select(mask, np.float16(1), 0)
    expected = [(0.5, np.float32), (2, np.int32), (0, np.float16)]
    for got, (other, dtype) in zip(run(g.finish(*results), X), expected, strict=True):
        np.testing.assert_array_equal(got, np.where(X > 0, 1, other).astype(dtype), strict=True)


def test_a_dimension_is_a_number_beside_a_value():
    g = ml.Builder()
    n = g.symbol("n")
    x = g.param("x", "f32", (n, 4))
    np.testing.assert_allclose(run(g.finish((n + 1) * x / n), X)[0], 4 * X / 3)


CUBE = np.arange(60, dtype=np.float32).reshape(3, 4, 5)
IDS = np.array([[2, -1], [0, -3]], np.int8)


@pytest.mark.parametrize("symbolic", [False, True])
@pytest.mark.parametrize(
    "formula",
    [
        lambda x: x[1],
        lambda x: x[-1, -2, 3],
        lambda x: x[1:, ::2, :-1],
        lambda x: x[::-1, -2::-2],
        lambda x: x[..., None, 1],
        lambda x: x[None, :, 1, ...],
        lambda x: x[:, IDS, ::-1],
        lambda x: x[1:, 0, [4, 0]],
        lambda x: x[x.shape[0] - 2 :],
        lambda x: x[()],
        lambda x: x.T,
        lambda x: x.sum(),
        lambda x: x.sum(1) + x.mean(1),
        lambda x: x - x.mean(axis=(0, -1), keepdims=True),
        lambda x: x.max(axis=-1, keepdims=True) - x.min(axis=0) + x.max(),
        lambda x: (x / 16).prod(2),
        lambda x: (x > 7).sum(axis=0),
    ],
)
def test_indices_and_reductions_mean_what_they_do_in_numpy(formula, symbolic):
    g = ml.Builder()
    shape = (g.symbol("n"), g.symbol("m"), 5) if symbolic else CUBE.shape
    (got,) = ml.compile(g.finish(formula(g.param("x", "f32", shape))), "interp")(CUBE)
    assert got.shape == formula(CUBE).shape
    np.testing.assert_allclose(got, formula(CUBE), rtol=1e-6)


def test_random_slices_agree_with_numpy():
    random = np.random.default_rng(0)
    bounds = [None, *range(-7, 8)]
    steps = [None, 1, 2, 3, -1, -2, -7]
    indices = [
        tuple(slice(*random.choice(bounds, 2), random.choice(steps)) for _ in range(2))
        for _ in range(200)
    ]
    g = ml.Builder()
    x = g.param("x", "f32", CUBE.shape)
    for index, got in zip(indices, run(g.finish(*(x[i] for i in indices)), CUBE), strict=True):
        np.testing.assert_array_equal(got, CUBE[index], strict=True)


def test_a_symbolic_slice_is_checked_at_the_call():
    g = ml.Builder()
    n = g.symbol("n")
    module = g.finish(g.param("x", "f32", (n,)) + g.constant(ROW)[:n])
    np.testing.assert_array_equal(run(module, ROW[:3])[0], 2 * ROW[:3])
    with pytest.raises(ml.Error, match="slice"):
        run(module, np.ones(5, np.float32))


@pytest.mark.parametrize("spelling", ["@m[R, S[0]]", "R, S[0]", "b, _", "@m[b, _]"])
def test_a_sharding_has_several_spellings(spelling):
    g = ml.Builder()
    mesh = g.mesh("m", a=2, b=2)
    x = g.param("x", "f32", (8, 4), spelling)
    values = x, x.annotate_sharding(spelling), x.redistribute(mesh["R", "S[0]"])
    for value in (*values, x.exp(types=ml.Type("f32", (8, 4), spelling))):
        assert value.type == ml.Type(np.float32, (8, 4), mesh["b", None])
        assert value.type.sharding.dims == (("b",), ())


def test_builds_regions_calls_and_collectives():
    half = ml.Builder("half")
    callee = half.finish(half.param("a", "f32", (4, 2)) / 2)
    g = ml.Builder()
    mesh = g.mesh("m", d=2)
    x = g.param("x", "f32", (4, 2), mesh["d", None])
    y = g.local(x, regions=[lambda shard: -shard], types=[x.type])
    g.op("ccl.allgather", y, over=mesh["d"], dim=0)
    module = g.finish(*g.fusion(x, g.call(callee, x), lambda a, b: (a * b, b)))
    text = """
        mesh @m = [d=2]
        func @half(%a: f32[4, 2]) { %two = constant(value=f32(2)) %h = div(%a, %two) return %h }
        func @main(%x: f32[4, 2] on @m[d, _]) {
          %y = local(%x) : f32[4, 2] on @m[d, _] { (%s: f32[2, 2]) %n = neg(%s) return %n }
          %all = ccl.allgather(%y, over=@m[d], dim=0)
          %h = call(%x, callee=@half)
          %p, %q = fusion(%x, %h) { (%a: f32[4, 2], %b: f32[4, 2]) %c = mul(%a, %b) return %c, %b }
          return %p, %q
        }"""
    assert ml.structural_equal(module, ml.parse(text))


def test_calls_a_kernel():
    kernel = ml.tir.parse("""
        kernel @flip(a: f32[3, 4]) -> (out: f32[4, 3]) { block out[%j < 4, %i < 3] = a[%i, %j] }""")
    g = ml.Builder()
    x = g.param("x", "f32", X.shape)
    for got in run(g.finish(g.call_tir(kernel, x), x.call_tir(kernel=kernel)), X):
        np.testing.assert_array_equal(got, X.T)


def test_finds_an_op_that_is_registered_late():
    g = ml.Builder()
    x = g.param("x", "f32", X.shape)
    assert not hasattr(g, "late_scale")

    @ml.register_op
    def late_scale(x, *, by: float):
        return ml.tir.compute(x.shape, lambda i, j: x[i, j] * by)

    assert "late_scale" in dir(g)
    np.testing.assert_array_equal(run(g.finish(x.late_scale(2.0)), X)[0], 2 * X)


def test_ops_have_signatures():
    g = ml.Builder()
    x = g.param("x", "f32", X.shape)
    assert list(inspect.signature(g.slice).parameters) == ["x", "start", "shape", "stride", "types"]
    assert list(inspect.signature(x.softmax).parameters) == ["dim", "types"]
    assert all(inspect.signature(getattr(g, name)) for name in dir(g) if name[0] != "_")
    with pytest.raises(AttributeError, match="did you mean softmax"):
        x.sofmax()


def test_one_size_of_a_reshape_may_be_left_open():
    g = ml.Builder()
    n = g.symbol("n")
    x = g.param("x", "f32", (n, 6, 4))
    assert x.reshape((-1, 8)).shape == (3 * n, 8)
    assert x.reshape((n, -1)).shape == (n, 24)
    with pytest.raises(ml.Error, match="do not determine its -1"):
        x.reshape((-1, -1))
    with pytest.raises(ml.Error, match="elements"):
        x.reshape((n, 5, -1))
