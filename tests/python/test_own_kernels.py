"""Users' kernels, ops and opaque functions, sharded and run against NumPy."""

import numpy as np
import pytest

import meshloom as ml
from meshloom import tir

TARGETS = ["interp", "cpu", "cuda-sim"]


def floats(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def build(function, arrays, layouts, **mesh):
    b = ml.Builder()
    m = b.mesh(**(mesh or {"x": 2, "y": 2}))
    params = [
        b.param(f"p{i}", array.dtype, array.shape, layout and m[layout])
        for i, (array, layout) in enumerate(zip(arrays, layouts, strict=True))
    ]
    results = function(b, *params)
    return b.finish(*results if isinstance(results, tuple) else [results])


def kinds(exe):
    return [collective["kind"] for collective in exe.report()["collectives"]]


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


@ml.register_op
def causal_attention(q, k, v, *, scale: float):
    """All of attention in one expression."""
    (n, width), d = q.shape, tir.reduce_axis(q.shape[1])
    s, t, u = (tir.reduce_axis(n) for _ in range(3))

    def score(i, j):
        return tir.where(j <= i, tir.sum(q[i, d] * k[j, d], d) * scale, -np.inf)

    def weight(i, j):
        return tir.exp(score(i, j) - tir.max(score(i, s), s))

    return tir.compute(
        (n, width), lambda i, c: tir.sum(weight(i, t) * v[t, c], t) / tir.sum(weight(i, u), u)
    )


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("layouts", [[("x", "y"), None, None], [None, ("x", None), ("x", "y")]])
def test_nested_reductions_and_masks_on_uneven_shards(target, layouts):
    q, k, v = floats(3, 11, 7)
    module = build(lambda b, *xs: b.causal_attention(*xs, scale=0.5), [q, k, v], layouts)
    expected = softmax(np.where(np.tri(11, dtype=bool), q @ k.T * 0.5, -np.inf)) @ v
    np.testing.assert_allclose(ml.compile(module, target=target)(q, k, v)[0], expected, atol=1e-5)


def test_a_repeated_reduction_is_computed_once_and_as_a_matmul():
    q = floats(16, 8)
    module = build(lambda b, *xs: b.causal_attention(*xs, scale=1), [q] * 3, [None] * 3, x=1)
    assert ml.compile(module).report()["matmul_flops_per_device"] == 2 * (2 * 16 * 16 * 8)


TWO_OUTPUTS = tir.parse("""
    kernel @moments(x: f32[5, 9]) -> (mean: f32[5], spread: f32[5]) {
      global centred: f32[5, 9]
      block mean[%i < 5] = (sum(%k < 9) x[%i, %k]) / 9.0
      block centred[%i < 5, %j < 9] = x[%i, %j] - mean[%i]
      block spread[%i < 5] = sqrt((sum(%k < 9) centred[%i, %k] * centred[%i, %k]) / 9.0)
    }""")


@pytest.mark.parametrize("target", TARGETS)
def test_a_kernel_of_several_blocks_and_outputs(target):
    x = floats(5, 9)
    exe = ml.compile(build(lambda b, p: b.call_tir(TWO_OUTPUTS, p), [x], [("x", "y")]), target)
    np.testing.assert_allclose(exe(x), [x.mean(1), x.std(1)], atol=1e-6)
    assert target == "interp" or kinds(exe) == ["all_reduce"] * 2


def test_a_kernel_fuses_with_its_neighbours():
    x, w = tir.placeholder((8, 12)), tir.placeholder((12,))
    k = tir.reduce_axis(12)
    kernel = tir.kernel([x, w], tir.compute((8,), lambda i: tir.tanh(tir.max(x[i, k] + w[k], k))))
    arrays = floats(8, 12), floats(12)
    module = build(lambda b, p, q: b.call_tir(kernel, -p, q) * 3, arrays, [("x", None), None], x=2)
    exe = ml.compile(module)
    expected = np.tanh((arrays[1] - arrays[0]).max(1)) * 3
    np.testing.assert_allclose(exe(*arrays)[0], expected, rtol=1e-5)
    assert (exe.report()["kernels"], kinds(exe)) == (1, [])


@pytest.mark.parametrize("target", TARGETS)
def test_an_op_with_a_rule_is_defined_again_for_its_shards(target):
    asked = []

    @ml.register_op(name="running_sum", rule="ij->ij whole(j)")
    def define(x):
        asked.append(x.shape)
        return tir.parse(
            """kernel @k(x: f32[{0}, {1}]) -> (y: f32[{0}, {1}]) {{
                 for %i < {0} parallel {{ for %j < {1} {{
                   y[%i, %j] = x[%i, %j] + (0 < %j ? y[%i, %j - 1] : 0.0)
                 }} }}
               }}""".format(*x.shape)
        )

    x = floats(6, 4)
    module = build(lambda b, p: b.running_sum(p), [x], [("x", "y")])
    lowered = ml.passes.Sequential(
        [ml.passes.PropagateSharding(), ml.passes.LowerGlobalViewToLocalView()]
    )(module)
    assert ml.structural_equal(ml.parse(str(lowered)), lowered)
    np.testing.assert_allclose(ml.compile(lowered, target)(x)[0], x.cumsum(1), atol=1e-6)
    assert asked == [(6, 4), (3, 4)]


def test_attributes_of_every_kind_reach_the_definition():
    seen = []

    @ml.register_op
    def probe(*xs, n: int, dtype: np.dtype, text="", dims=(), scale: "float | None" = None):
        seen.append((len(xs), n, dtype, text, dims, scale))
        return tir.compute((n,), lambda i: tir.cast(i, dtype))

    module = ml.parse("""func @main(%x: f32[]) {
        %y = probe(%x, %x, n=3, dtype=i8, text="a", dims=[1, 2], scale=0.5)
        return %y }""")
    assert np.asarray(ml.compile(module)(np.float32(0))[0]).tolist() == [0, 1, 2]
    assert seen == [(2, 3, "i8", "a", [1, 2], 0.5)]


def test_bad_definitions_are_refused():
    with pytest.raises(ml.Error, match="add is a built-in op"):
        ml.register_op(name="add")(lambda x: x)
    with pytest.raises(ml.Error, match="cannot name an op"):
        ml.register_op(lambda x: x)
    with pytest.raises(ml.Error, match="annotate the attribute n"):
        ml.register_op(name="f")(lambda x, *, n: x)

    @ml.register_op
    def faulty(x):
        raise KeyError("mine")

    with pytest.raises(KeyError, match="mine"):
        ml.parse("func @main(%x: f32[2]) { %y = faulty(%x) return %y }")


SHAPES = []


@ml.register_extern("test.matmul")
def matmul(a, b):
    SHAPES.append((a.shape, b.shape))
    return a @ b


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    ("rule", "rows", "shards"),
    [
        ("ik,kj->ij sum(k)", 6, ((3, 4), (4, 5))),
        ("ik,kj->ij", 6, ((3, 8), (8, 5))),
        ("ik,kj->ij sum(k)", 7, ((7, 4), (4, 5))),
        (None, 6, ((6, 8), (8, 5))),
    ],
)
def test_an_opaque_function_is_split_as_its_rule_allows(target, rule, rows, shards):
    a, w = floats(rows, 8), floats(8, 5)
    attrs = {"function": "test.matmul", "rule": rule, "types": ml.Type("f32", (rows, 5))}
    module = build(lambda b, *xs: b.call_extern(*xs, **attrs).tanh(), [a, w], [("x", "y"), None])
    for stage in ("PropagateSharding", "LowerGlobalViewToLocalView"):
        module = getattr(ml.passes, stage)()(module)
    SHAPES.clear()
    got = ml.compile(ml.parse(str(module)), target)(a, w)[0]
    np.testing.assert_allclose(got, np.tanh(a @ w), atol=1e-5)
    assert set(SHAPES) == {shards}


def extern(name, target="cpu"):
    text = f"""mesh @m = [x=2] func @main(%x: f32[4] on @m[x]) {{
        %y = call_extern(%x, function="{name}", rule="i->i")
        %s = reduce_sum(%y, dims=[0])
        return %s }}"""
    return ml.compile(ml.parse(text), target)


@pytest.mark.parametrize("target", TARGETS)
def test_what_an_opaque_function_raises_reaches_the_caller(target):
    @ml.register_extern("test.picky")
    def picky(x):
        if (x == 2).any():
            raise KeyError("mine")
        return x

    exe = extern("test.picky", target)
    with pytest.raises(KeyError, match="mine"):
        exe(np.arange(4, dtype=np.float32))
    assert np.asarray(exe(np.ones(4, np.float32))[0]) == 4


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x[:1], r"returned float32\[1\], not f32\[2\]"),
        (lambda x: (x, x), "returned 2 results, not 1"),
        (lambda x: extern("test.wrong")(floats(4)), "cannot be called from a function"),
    ],
)
def test_a_wrong_opaque_function_is_an_error(function, message):
    ml.register_extern("test.wrong")(function)
    with pytest.raises(ml.Error, match=message):
        extern("test.wrong")(floats(4))


def test_a_missing_function_is_named():
    with pytest.raises(ml.Error, match=r"test\.matmull.*did you mean test\.matmul"):
        extern("test.matmull")(floats(4))


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ("ij", "expected one such as"),
        ("i->i", r'"i" does not fit f32\[2, 3\]'),
        ("ij,j->i", "it has 2 operands, but there are 1"),
        ("ii->i", "different letters"),
        ("ij->ij sum(j)", "a result has the reduced j"),
        ("ij->i sum(k)", "no operand has k"),
        ("ij->i mean(j)", "expected whole, sum"),
        ("ij->i sum(j", "a clause such as"),
        ("ij-> sum(i) max(j)", "of one kind"),
        ("ij->k", "declare the results"),
    ],
)
def test_a_bad_rule_is_refused_where_it_stands(rule, message):
    node = f'%y = call_extern(%x, function="f", rule="{rule}")'
    with pytest.raises(ml.Error, match=rf":2:6: call_extern: the rule .*{message}"):
        ml.parse(f"func @main(%x: f32[2, 3]) {{\n{node} return %y }}")


ROW_MEANS = tir.parse("""
    kernel @means(x: f32[rows, width], scale: f32[width]) -> (y: f32[rows]) {
      block y[%i < rows] = (sum(%k < width) x[%i, %k] * scale[%k]) / f32(width)
    }""")


@pytest.mark.parametrize("target", TARGETS)
def test_a_kernel_takes_its_symbols_from_each_call(target):
    b = ml.Builder()
    mesh = b.mesh(x=2, y=2)
    crossed = b.param("a", "f32", (b.symbol("width"), b.symbol("rows")), mesh["x", "y"])
    fixed = b.param("b", "f32", (3, 7), mesh[None, "y"])
    module = b.finish(*(b.call_tir(ROW_MEANS, p, p[0]) for p in (crossed, fixed)))
    assert ml.structural_equal(ml.parse(str(module)), module)
    arrays = floats(5, 9), floats(3, 7)
    for got, array in zip(ml.compile(module, target)(*arrays), arrays, strict=True):
        np.testing.assert_allclose(got, (array * array[0]).mean(axis=1), atol=1e-5)


def test_a_symbol_has_one_size_in_a_call():
    with pytest.raises(ml.Error, match=r"takes \(f32\[3, 7\], f32\[7\]\), not .* f32\[6\]"):
        build(lambda b, p, q: b.call_tir(ROW_MEANS, p, q), [floats(3, 7), floats(6)], [None] * 2)


def test_an_op_with_a_rule_may_be_a_kernel_with_symbols():
    ml.register_op(name="row_means", rule="ik,k->i whole(k)")(lambda x, scale: ROW_MEANS)
    x, scale = floats(6, 7), floats(7)
    exe = ml.compile(build(lambda b, p, q: p.row_means(q), [x, scale], [("x", None), None]))
    np.testing.assert_allclose(exe(x, scale)[0], (x * scale).mean(axis=1), atol=1e-5)
    assert kinds(exe) == []


def test_a_misused_decorator_is_refused():
    with pytest.raises(ml.Error, match="takes a name"):
        ml.register_extern(np.sort)
    with pytest.raises(ml.Error, match="a name is name="):
        ml.register_op("mine")


@pytest.mark.parametrize("target", ["cpu", "cuda-sim"])
def test_text_that_only_claims_to_be_lowered_is_refused(target):
    module = ml.parse("""after LowerTIR
        kernel @k(x: f32[2, 3]) -> (y: f32[2, 3]) { block y[%i < 2, %j < 3] = -x[%i, %j] }
        func @main(%x: f32[2, 3]) { %y = call_tir(%x, kernel=@k) return %y }""")
    with pytest.raises(ml.Error, match=r"<text>:3:.* has 2 dimensions, but must have one"):
        ml.compile(module, target)
