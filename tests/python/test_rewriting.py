from pathlib import Path

import numpy as np
import pytest

import meshloom as ml
from meshloom import _ffi
from meshloom.patterns import either, match, op, rewrite, wildcard

P = ml.passes
WORKLOADS = Path(__file__).resolve().parents[1] / "workloads"
X = np.linspace(-1, 1, 32, dtype=np.float32).reshape(4, 8)
MODEL = """mesh @m = [a=2, b=2]
symbol n
func @twice(%v: f32[n, 8]) { %r = add(%v, %v) return %r }
func @main(donate %x: f32[n, 8] on @m[(a, b), _]) {
  %c = constant(value=f32(0.5))
  %h = mul(%x, %c) : f32[n, 8] on @m[a, b]
  %f = fusion(%h) { (%p: f32[n, 8]) %e = exp(%p) %s = add(%e, %e) return %s }
  %d = call(%f, callee=@twice)
  %g = call(%d, callee=@twice)
  %t = dot(%g, %h, spec="ik,jk->ij", dtype=f32)
  return %t, %h
}"""
x, y, z = wildcard("x"), wildcard("y"), wildcard("z")


def run(module, *arrays):
    return [np.asarray(result) for result in ml.compile(module, "interp")(*arrays)]


def build(formula, count=2):
    g = ml.Builder()
    return g.finish(formula(*(g.param(name, "f32", X.shape) for name in "abc"[:count])))


def ops(subject):
    return [node.op for node in subject.walk()]


def assert_same_results(a, b, *arrays):
    for got, expected in zip(run(a, *arrays), run(b, *arrays), strict=True):
        np.testing.assert_allclose(got, expected, rtol=1e-4, atol=1e-5)


@pytest.fixture
def model():
    return ml.parse(MODEL, "model.loom")


# Reading


def test_reads_a_module(model):
    main = model.entry
    assert (main.name, model.functions, model.stages) == ("main", (main,), ())
    assert model.meshes == (ml.Mesh("m", {"a": 2, "b": 2}),)
    assert ops(main) == [
        "constant",
        "broadcast",
        "mul",
        "fusion",
        "exp",
        "add",
        "call",
        "call",
        "dot",
    ]
    assert ops(model) == [*ops(main), "add"]
    assert str(main).startswith("func @twice(")

    constant, _, mul, fusion, call, _, dot = main.nodes
    (param,) = main.params
    assert (param.name, param.donated, param.producer, param.users) == ("x", True, None, (mul,))
    assert param.type == ml.Type("f32", (model.symbols["n"], 8), "@m[(a, b), _]")
    assert (param.sharding.mesh, param.sharding.dims) == ("m", (("a", "b"), ()))
    assert (str(param.location), mul.location) == ("model.loom:4:19", ("model.loom", 6, 8))
    assert mul.result.users == (fusion, dot)
    assert main.results == (dot.result, mul.result)
    assert [v.literal for v in mul.operands] == [None, 0.5]
    assert dot.attrs == {"spec": "ik,jk->ij", "dtype": np.float32}
    callee = call.attrs["callee"]
    assert (callee.name, callee.params[0].users) == ("twice", callee.nodes)
    assert fusion.regions[0].params[0] != param
    with pytest.raises(ValueError, match="read-only"):
        constant.attrs["value"][()] = 1
    with pytest.raises(ml.Error, match="never changes"):
        param + 1


def test_reads_every_stage(model):
    for step in P.default_pipeline():
        model = step(model)
        text = str(model)
        assert all(f"{node.op}(" in text for node in model.walk())
        assert all(str(v.type) in text for node in model.walk() for v in node.results)
    kernels = [node.attrs["kernel"] for node in model.walk() if node.op == "call_tir"]
    assert kernels
    assert all(isinstance(kernel, ml.tir.Kernel) for kernel in kernels)


# The mutator


def again(g, node):
    """Builds the node anew, from nothing but what can be read of it."""
    types = [result.type for result in node.results]
    return g.op(node.op, *node.operands, **node.attrs, regions=node.regions, types=types)


def test_every_node_can_be_built_again_at_every_stage(model):
    for step in P.default_pipeline():
        rebuilt = model.mutate(again)
        assert rebuilt is not model
        assert ml.structural_equal(rebuilt, model)
        assert [n.location for n in rebuilt.walk()] == [n.location for n in model.walk()]
        assert model.mutate(lambda g, node: None) is model
        model = step(model)


def double(g, node):
    if node.op == "add" and node.operands[0] == node.operands[1]:
        return node.operands[0] * 2
    return None


def test_a_mutator_reaches_regions_and_callees(model):
    mutated = model.mutate(double)
    assert "add" not in ops(mutated)
    assert_same_results(mutated, model, X)
    assert ml.structural_equal(P.function_pass(lambda f: f.mutate(double))(model), mutated)
    entry_only = model.with_functions([model.entry.mutate(double)])
    assert ops(entry_only).count("add") == 1


def test_a_replacement_keeps_the_annotation_the_name_and_the_location(model):
    (*_, h) = rewrite(model, x * 0.5, lambda g, m: m[x] / 2).entry.results
    assert (h.sharding, h.name, h.location.line) == ("@m[a, b]", "h", 6)
    assert h.producer.operands[0].producer.op == "div"


def test_a_mutator_can_add_change_and_drop_annotations(model):
    def layouts(module):
        return [n.result.sharding for n in module.walk() if n.op == "annotate_sharding"]

    added = rewrite(model, op("dot"), lambda g, m: m.node.result.annotate_sharding("b, _"))
    annotation = op("annotate_sharding", x)
    assert layouts(added) == ["@m[b, _]"]
    changed = rewrite(added, annotation, lambda g, m: m[x].annotate_sharding("S[1], R"))
    assert layouts(changed) == ["@m[_, a]"]
    assert ml.structural_equal(rewrite(added, annotation, lambda g, m: m[x]), model)


def test_a_mutator_takes_values_from_an_earlier_analysis():
    module = build(lambda a, b: a.exp() + b)
    first, second = module.entry.params
    mutated = module.mutate(lambda g, node: g.sin(second) if node in first.users else None)
    np.testing.assert_allclose(run(mutated, X, X / 2)[0], np.sin(X / 2) + X / 2, rtol=1e-6)


@pytest.mark.parametrize(
    ("replace", "message"),
    [
        (lambda g, m: m[x].T, r"^model.loom:6:8: mul: .* f32\[n, 8\], but .* is f32\[8, n\]"),
        (lambda g, m: m[x].convert("f16"), "its replacement is f16"),
        (lambda g, m: (m[x], m[x]), "has 1 results, but its replacement has 2"),
        (lambda g, m: m.node.function.results[0], "before the node that defines it"),
        (lambda g, m: m.node.function.nodes[3].regions[0].params[0], "another function"),
        (lambda g, m: ml.Builder().param("w", "f32", ()), "another builder"),
        (lambda g, m: g.param("w", "f32", ()), "cannot add a parameter"),
        (lambda g, m: g.mesh(c=4), "cannot declare"),
        (lambda g, m: g.finish(m[x]), "by returning its values"),
        (lambda g, m: m[x] @ m[x], r"test_rewriting.py:\d+:\d+: model.loom:6:8: matmul"),
    ],
)
def test_a_bad_replacement_is_refused(model, replace, message):
    with pytest.raises(ml.Error, match=message):
        rewrite(model, x * 0.5, replace)


def test_a_replacement_must_have_its_layout_after_propagation(model):
    with pytest.raises(ml.Error, match="rewrite before PropagateSharding"):
        rewrite(P.PropagateSharding()(model), op("dot"), lambda g, m: m.node.result * 1)


def test_a_builder_is_closed_once_the_mutation_is_over(model):
    kept = []
    model.mutate(lambda g, node: kept.append(g))
    with pytest.raises(ml.Error, match="only while a node is visited"):
        kept[0].constant(1)


def test_exceptions_come_out_as_themselves(model):
    with pytest.raises(ZeroDivisionError):
        model.mutate(lambda g, node: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        match(model, x.where(lambda value: 1 / 0))


# Patterns


@pytest.mark.parametrize(
    ("formula", "pattern", "bound"),
    [
        (lambda a, b: a - b, x - y, {"x": "a", "y": "b"}),
        (lambda a, b: a - b, x - x, None),
        (lambda a, b: b - b, wildcard("x") - wildcard("x"), {"x": "b"}),
        (lambda a, b: a * b.exp(), op("exp", x) * y, {"x": "b", "y": "a"}),
        (lambda a, b: a / b.exp(), op("exp", x) / y, None),
        (lambda a, b: (a + b) - a, (x + y) - y, {"x": "b", "y": "a"}),
        (lambda a, b: 0.1 * a, x * 0.1, {"x": "a"}),
        (lambda a, b: 0.1 * a, x * 0.2, None),
        (lambda a, b: a * X, x * -1, None),
        (lambda a, b: a.convert("i32") * 0, x * 0.5, None),
        (lambda a, b: a.cos(), op("sin", x) | op("cos", y), {"x": None, "y": "a"}),
        (lambda a, b: (a - b) / b, either(x - y, y - x) / x, {"x": "b", "y": "a"}),
        (lambda a, b: a + b, x.where(lambda v: v.name == "b") + y, {"x": "b", "y": "a"}),
        (lambda a, b: a + b, (x + y).where(lambda v: v.ndim == 1), None),
        (lambda a, b: a @ b.T, x @ op("transpose", y), {"x": "a", "y": "b"}),
        (lambda a, b: a.dot(b[0], "pq,q->p"), x @ y, {"x": "a"}),
        (lambda a, b: a[None] @ b.T, y @ op("transpose", x), {"x": "b"}),
        (lambda a, b: a.dot(b, "ik,jk->ij"), x @ y, None),
        (lambda a, b: a.dot(b.T, "ik,kj->ji"), x @ y, None),
        (lambda a, b: a.matmul(b.T, "f64"), x @ y, None),
        (lambda a, b: a.T, op("transpose", x, perm=(1, 0)), {"x": "a"}),
        (lambda a, b: a.T, op("transpose", x, perm=(0, 1)), None),
        (lambda a, b: a.concatenate(b, a, dim=0), op("concatenate", x, y), None),
    ],
)
def test_what_a_pattern_matches(formula, pattern, bound):
    module = build(formula)
    found = match(module, pattern)
    assert len(found) == (bound is not None)
    for name, expected in (bound or {}).items():
        assert found[0].node == module.entry.nodes[-1]
        assert (found[0][name].name if name in found[0] else None) == expected


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        (lambda: op("expp", x), "did you mean exp"),
        (lambda: op("gelu", x), "composition"),
        (lambda: op("exp", x, y), "expected 1 operands"),
        (lambda: op("transpose", x, prem=(1, 0)), "no attribute named prem"),
        (lambda: op("exp", "x"), "expected a pattern"),
        (lambda: op("concatenate", *[x] * 501), "at most 500"),
    ],
)
def test_a_pattern_that_could_never_match_is_refused(model, pattern, message):
    with pytest.raises(ml.Error, match=message):
        match(model, pattern())


@pytest.mark.parametrize(
    "terms",
    [[], [[]], [["any"]], [["op", "neg", [0], []]], [["either", [-1]]], [["where", 2**32, None]]],
)
def test_malformed_terms_from_c_are_refused(model, terms):
    with pytest.raises(ml.Error):
        _ffi.call("graph.match", model, terms)


def test_a_function_can_be_wrapped_in_one_with_other_parameters(model):
    g = ml.Builder(like=model)
    narrow = g.param("narrow", "f16", model.entry.params[0].shape)
    wrapper = g.finish(*g.call(model.entry, narrow.convert("f32"))).entry
    assert_same_results(model.with_functions([wrapper]), model, X.astype(np.float16))


def test_a_value_that_is_still_needed_stays():
    module = build(lambda a, b: (e := a.exp()).log() + e)
    assert ops(rewrite(module, op("log", op("exp", x)), lambda g, m: m[x])) == ["exp", "add"]


def test_random_programs_keep_their_results_under_overlapping_rewrites():
    rules = [
        (op("neg", -x), lambda g, m: m[x]),
        (x + -y, lambda g, m: m[x] - m[y]),
        (x * y + z, lambda g, m: g.fma(m[x], m[y], m[z])),
        (x * y + x * z, lambda g, m: m[x] * (m[y] + m[z])),
        (op("tanh", -x), lambda g, m: -m[x].tanh()),
    ]
    steps = [lambda a, b: -a, lambda a, b: a + b, lambda a, b: a * b, lambda a, b: a.tanh()]
    random = np.random.default_rng(0)

    def program(*values):
        values = list(values)
        for _ in range(20):
            a, b = (values[-1 - i] for i in random.integers(3, size=2))
            values.append(steps[random.integers(len(steps))](a, b))
        return sum(values[-4:])

    changes = 0
    for _ in range(30):
        module = build(program, 3)
        for pattern, replace in rules:
            rewritten = rewrite(module, pattern, replace)
            changes += rewritten is not module
            assert_same_results(rewritten, module, X, X[::-1] / 2, X**2)
    assert changes > 50


# Shardings by name


def test_shards_parameters_by_pattern():
    g = ml.Builder()
    names = "x", "mlp.up", "mlp.down", "w[0]"
    a, up, down, w = (g.param(name, "f32", (8, 8)) for name in names)
    module = g.finish((a @ up).relu() @ down + w)
    sharded = module.shard({"*.up": "S[1]", "mlp.*": "model, _", "w[0]": "R"}, mesh={"model": 2})
    layouts = [param.sharding for param in sharded.entry.params]
    assert layouts == [None, "@mesh[_, model]", "@mesh[model, _]", "@mesh[_, _]"]
    assert len(ml.compile(sharded).report()["collectives"]) == 1
    assert sharded.shard({"arg1": None}).entry.params[1].sharding is None


def test_shards_stablehlo():
    folder = WORKLOADS / "mlp_tp"
    module = ml.load(next(folder.glob("*.mlir"))).shard({"arg4": "S[0]", "arg[0-3]": "R"})
    assert module.entry.params[4].sharding.dims == (("model",), ())
    (got,) = ml.compile(module)(**np.load(folder / "inputs.npz"))
    np.testing.assert_allclose(got, np.load(folder / "expected.npz")["out0"], rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda m: m.shard({"x": "a, _", "w*": "a"}), r"w\* matches none of the parameters \[x\]"),
        (lambda m: m.shard({"*": "a"}), r"\* matches %x: f32\[n, 8\]: .* 1 dimensions"),
        (lambda m: m.shard({"x": "c, _"}), "no axis c"),
        (lambda m: m.shard({"x": "c, _"}, mesh={"c": 4}), "exactly one"),
        (lambda m: m.shard({}, mesh=ml.Mesh("m", {"a": 4})), "defined twice"),
        (lambda m: P.PropagateSharding()(m).shard({"x": "a, _"}), "PropagateSharding has run"),
    ],
)
def test_a_bad_sharding_rule_is_refused(model, mistake, message):
    with pytest.raises(ml.Error, match=message):
        mistake(model)
