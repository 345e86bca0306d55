"""StableHLO's control flow, symbolic shapes and sources, against NumPy."""

import itertools
import re
from pathlib import Path

import numpy as np
import pytest

import meshloom as ml

EXPORTS = Path(__file__).parents[1] / "exports"
TARGETS = ["interp", "cpu"]


def mlir(text):
    """Spells out `<4xf32>` as a tensor type, and `= add` as an op of StableHLO."""
    text = re.sub(r"(?<![\w#])<((?:[\d?]+x)*[a-z]+\d+)>", r"tensor<\1>", text)
    return re.sub(r'(?m)^(\s*%[\w:, %]+ = "?)(?!call\b)(\w+\b)(?!\.)', r"\1stablehlo.\2", text)


def floats(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def compiled(text, target="interp"):
    return ml.compile(ml.parse(mlir(text)), target)


def check(exe, inputs, expected):
    for got, want in zip(exe(*inputs), expected, strict=True):
        assert np.asarray(got).shape == np.shape(want)
        np.testing.assert_allclose(np.asarray(got), want, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("target", TARGETS)
def test_a_branch_in_a_loop_sees_the_values_around_both(target):
    exe = compiled(
        """func.func @main(%x: <3xf32>, %y: <3xf32>, %n: <i32>) -> <3xf32> {
          %one = constant dense<1> : <i32>
          %r:2 = while(%i = %n, %s = %x) : <i32>, <3xf32> attributes {unknown}
          cond {
            %go = compare GT, %i, %one : (<i32>, <i32>) -> <i1>
            stablehlo.return %go : <i1>
          } do {
            %bit = and %i, %one : <i32>
            %odd = convert %bit : (<i32>) -> <i1>
            %t = "if"(%odd) ({
              %u = add %s, %y : <3xf32>
              stablehlo.return %u : <3xf32>
            }, {
              %u = multiply %s, %x : <3xf32>
              stablehlo.return %u : <3xf32>
            }) : (<i1>) -> <3xf32>
            %j = subtract %i, %one : <i32>
            stablehlo.return %j, %t : <i32>, <3xf32>
          }
          return %r#1 : <3xf32>
        }""",
        target,
    )
    x, y = floats(2, 3)
    check(exe, [x, y, np.int32(4)], [(x * x + y) * x])
    check(exe, [x, y, np.int32(0)], [x])


def test_tuples_are_their_leaves_and_tokens_are_nothing():
    pair = "tuple<<2xf32>, tuple<!stablehlo.token, <i32>>>"
    exe = compiled(f"""
        func.func @main(%t: !stablehlo.token, %p: {pair}) -> (tuple<<i32>, <2xf32>>) {{
          %u = after_all %t, %t : !stablehlo.token
          %q, %v = optimization_barrier %p, %u : {pair}, !stablehlo.token
          %a = get_tuple_element %q[0] : ({pair}) -> <2xf32>
          %b = get_tuple_element %q[1] : ({pair}) -> tuple<!stablehlo.token, <i32>>
          %c = get_tuple_element %b[1] : (tuple<!stablehlo.token, <i32>>) -> <i32>
          %d = composite "my.twice" %a {{decomposition = @twice}} : (<2xf32>) -> <2xf32>
          %r = tuple %c, %d : tuple<<i32>, <2xf32>>
          return %r : tuple<<i32>, <2xf32>>
        }}
        func.func private @twice(%x: <2xf32>) -> <2xf32> {{
          %y = add %x, %x : <2xf32>
          %z = custom_call @Sharding(%y) {{mhlo.sharding = "{{replicated}}"}} : (<2xf32>) -> <2xf32>
          return %z : <2xf32>
        }}""")
    check(exe, [floats(2), np.int32(7)], [7, 2 * floats(2)])


def test_older_ops_agree_with_numpy():
    exe = compiled("""
        func.func @main(%a: <2x3xf32>, %v: <3xf32>, %i: <2x2xi32>, %p: <2x3xi1>)
            -> (<2xf32>, <3x3xf32>, <4x3xf32>, <2x2xf32>, <2x2xi1>) {
          %0 = dot %a, %v, precision = [DEFAULT, HIGHEST] : (<2x3xf32>, <3xf32>) -> <2xf32>
          %1 = einsum %a, %a, config = "ki,kj->ij" : (<2x3xf32>, <2x3xf32>) -> <3x3xf32>
          %2 = broadcast %v, sizes = [4] : (<3xf32>) -> <4x3xf32>
          %3 = "torch_index_select"(%a, %i) {dim = 1 : i64, batch_dims = 1 : i64}
              : (<2x3xf32>, <2x2xi32>) -> <2x2xf32>
          %4 = dot_general %p, %p, contracting_dims = [1] x [1] : (<2x3xi1>, <2x3xi1>) -> <2x2xi1>
          return %0, %1, %2, %3, %4 : <2xf32>, <3x3xf32>, <4x3xf32>, <2x2xf32>, <2x2xi1>
        }""")
    a, v, i = floats(2, 3), floats(3), np.int32([[2, 0], [1, 1]])
    p = np.array([[1, 1, 0], [0, 0, 1]], bool)
    expected = [a @ v, a.T @ a, np.tile(v, (4, 1)), np.take_along_axis(a, i, 1), p @ p.T]
    check(exe, [a, v, i, p], expected)


def test_batch_norm_and_its_gradient_by_differences():
    m, v, attrs = "<5x3xf64>", "<3xf64>", "{epsilon = 0.25 : f32, feature_index = 1 : i64}"
    exe = compiled(f"""
        func.func @main(%x: {m}, %s: {v}, %o: {v}, %g: {m}) -> ({m}, {m}, {m}, {v}, {v}) {{
          %y, %m, %v = "batch_norm_training"(%x, %s, %o) {attrs} : () -> ({m}, {v}, {v})
          %z = "batch_norm_inference"(%x, %s, %o, %m, %v) {attrs} : () -> {m}
          %d:3 = "batch_norm_grad"(%x, %s, %m, %v, %g) {attrs} : () -> ({m}, {v}, {v})
          return %y, %z, %d#0, %d#1, %d#2 : {m}, {m}, {m}, {v}, {v}
        }}""")
    (x, g), (s, o) = floats(2, 5, 3).astype(float), floats(2, 3).astype(float)

    def unit(x):
        return (x - x.mean(0)) / np.sqrt(x.var(0) + 0.25)

    steps = 1e-6 * np.eye(15).reshape(15, 5, 3)
    dx = [np.sum((unit(x + step) - unit(x - step)) * s * g) / 2e-6 for step in steps]
    y = unit(x) * s + o
    check(exe, [x, s, o, g], [y, y, np.reshape(dx, (5, 3)), (unit(x) * g).sum(0), g.sum(0)])


@pytest.mark.parametrize("lower", [True, False])
def test_cholesky_reads_one_triangle(lower):
    exe = compiled(f"""func.func @main(%a: <2x4x4xf32>) -> <2x4x4xf32> {{
          %0 = cholesky %a, lower = {str(lower).lower()} : <2x4x4xf32>
          return %0 : <2x4x4xf32>
        }}""")
    a = floats(2, 4, 9) @ floats(2, 4, 9).swapaxes(1, 2)
    factor = np.linalg.cholesky(a)
    check(exe, [np.tril(a) if lower else np.triu(a)], [factor if lower else factor.swapaxes(1, 2)])


@pytest.mark.parametrize("flags", list(itertools.product([False, True], repeat=4)))
def test_a_triangular_solve_agrees_with_the_inverse(flags):
    left, lower, unit, transpose = flags
    b = floats(3, 2) if left else floats(2, 3)
    t = "<{}x{}xf32>".format(*b.shape)
    attrs = f"left_side = {left}, lower = {lower}, unit_diagonal = {unit}".lower()
    exe = compiled(f"""func.func @main(%a: <3x3xf32>, %b: {t}) -> {t} {{
          %0 = "triangular_solve"(%a, %b) {{{attrs},
              transpose_a = #stablehlo<transpose {"NO_" * (not transpose)}TRANSPOSE>}} : () -> {t}
          return %0 : {t}
        }}""")
    a = floats(3, 3) + 4 * np.eye(3, dtype=np.float32)
    used = np.tril(a) if lower else np.triu(a)
    if unit:
        np.fill_diagonal(used, 1)
    inverse = np.linalg.inv(used.T if transpose else used)
    check(exe, [a, b], [inverse @ b if left else b @ inverse])


def test_ops_make_unknown_sizes_equal():
    exe = compiled("""func.func @main(%x: <?x?xf32>, %w: <?x2xf32>, %b: <?x2xf32>) -> <?x2xf32> {
          %0 = dot_general %x, %w, contracting_dims = [1] x [0] : () -> <?x2xf32>
          %1 = add %0, %b : <?x2xf32>
          return %1 : <?x2xf32>
        }""")
    x, w, b = floats(3, 4), floats(4, 2), floats(3, 2)
    check(exe, [x, w, b], [x @ w + b])
    with pytest.raises(ml.Error, match=r"argument 2 \(arg2\).* is 3 \(from arg0\)"):
        exe(x, w, w)


@pytest.mark.parametrize("target", TARGETS)
def test_two_formulas_for_one_size_are_matched(target):
    exe = compiled(
        """func.func @main(%x: <?xi32>) -> <?xi32> {
          %zero = constant dense<0> : <1xi32>
          %two = constant dense<2> : <1xi32>
          %size = get_dimension_size %x, dim = 0 : (<?xi32>) -> <i32>
          %n = reshape %size : (<i32>) -> <1xi32>
          %even = real_dynamic_slice %x, %zero, %n, %two : () -> <?xi32>
          %half = divide %n, %two : <1xi32>
          %rest = subtract %n, %half : <1xi32>
          %count = dynamic_iota %rest, dim = 0 : (<1xi32>) -> <?xi32>
          %0 = add %even, %count : <?xi32>
          return %0 : <?xi32>
        }""",
        target,
    )
    for n in (1, 6, 9):
        x = np.arange(n, dtype=np.int32) ** 2
        check(exe, [x], [x[::2] + np.arange(len(x[::2]))])


def mixed(x, y):
    sums = np.cumsum(x[1:], axis=0) - x[1:]
    return [sums / len(y), x[: len(y)] * y, np.concatenate([x, y]).ravel()[::3]]


@pytest.mark.parametrize("target", TARGETS)
def test_an_export_runs_at_any_size(target):
    module = ml.load(EXPORTS / "mixed.mlir")
    assert "%arg0: f32[2 * a + 1, 2], %arg1: f32[b, 2]" in str(module)
    assert ml.structural_equal(ml.parse(str(module)), module)
    exe = ml.compile(module, target)
    for rows, others in [(3, 1), (9, 4), (21, 7)]:
        x, y = floats(rows, 2), floats(others, 2)
        check(exe, [x, y], mixed(x, y))


@pytest.mark.parametrize(
    ("rows", "others", "message"),
    [
        (4, 1, r"argument 0 \(arg0\).*no whole a"),
        (3, 0, r"argument 1 \(arg1\).*b is 0, but must be at least 1"),
        (5, 3, "the shape of arg0 or arg1 is out of range"),
    ],
)
def test_a_call_checks_an_exports_assertions(rows, others, message):
    with pytest.raises(ml.Error, match=message):
        ml.compile(ml.load(EXPORTS / "mixed.mlir"), "interp")(floats(rows, 2), floats(others, 2))


def test_a_symbolic_batch_is_split_and_its_collective_cites_python():
    exe = ml.compile(ml.load(EXPORTS / "mean.mlir"), "cpu")
    for rows in (2, 6, 50):
        x = floats(rows, 2, 4)
        check(exe, [x], [np.tanh(x.reshape(-1, 4)).mean(0)])
    (collective,) = exe.report()["collectives"]
    assert re.fullmatch(r"make\.py:\d+:\d+", collective["source"])


def test_an_export_for_several_platforms_says_which_is_read():
    with pytest.warns(ml.CompileWarning, match="several platforms"):
        ml.load(EXPORTS / "mixed.mlir")


@pytest.mark.parametrize(
    ("target", "k"), [("ApproxTopK", ""), ("stablehlo.dynamic_approx_top_k", ", %k")]
)
def test_an_approximate_top_k_is_exact(target, k):
    exe = compiled(f"""func.func @less(%a: <f32>, %b: <f32>, %i: <i32>, %j: <i32>) -> <i1> {{
          %0 = compare LT, %a, %b : (<f32>, <f32>) -> <i1>
          stablehlo.return %0 : <i1>
        }}
        func.func @main(%x: <7x3xf32>) -> (<2x3xf32>, <2x3xi32>) {{
          %at = iota dim = 0 : <7x3xi32>
          %worst = constant dense<0x7F800000> : <f32>
          %k = constant dense<2> : <i32>
          %0:2 = custom_call @{target}(%x, %at, %worst, %k{k}) {{called_computations = [@less],
              mhlo.backend_config = {{reduction_dim = 0 : i64}}}} : () -> (<2x3xf32>, <2x3xi32>)
          return %0#0, %0#1 : <2x3xf32>, <2x3xi32>
        }}""")
    x = floats(7, 3)
    check(exe, [x], [np.sort(x, axis=0)[:2], np.argsort(x, axis=0)[:2]])


@pytest.mark.parametrize("target", TARGETS)
def test_fma_keeps_the_whole_product_and_a_float_is_its_real_part(target):
    exe = compiled(
        """func.func @main(%x: <5xf32>, %y: <5xf32>) -> (<5xf32>, <5xf32>, <5xf32>) {
          %0 = fma %x, %x, %y : <5xf32>
          %1 = real %x : <5xf32>
          %2 = imag %x : <5xf32>
          return %0, %1, %2 : <5xf32>, <5xf32>, <5xf32>
        }""",
        target,
    )
    x = floats(5)
    np.testing.assert_array_equal(exe(x, -x * x), [np.float64(x) ** 2 - x * x, x, np.zeros(5)])


def test_all_that_is_not_supported_is_listed_at_once():
    text = """func.func @main(%x: <4xf32>, %q: tensor<4xf8E5M2>) {
          %0 = fft %x, type = RFFT, length = [4]
              : (<4xf32>) -> tensor<3xcomplex<f32>> loc(#call)
          %1 = custom_call @my_kernel(%x) : (<4xf32>) -> <4xf32>
          %2 = other.wrapper(%x) mode={"a"} (%y: <4xf32>) {
            other.inner %y {a.b = 1}
          } : (<4xf32>) -> <4xf32>
          %3 = fft %x : <4xf32>
          return
        }
        #inner = loc("layer"("model.py":12:8 to :30))
        #call = loc(fused<"meta">[unknown, callsite(#inner at "train.py":3:1)])"""
    with pytest.raises(ml.Error) as error:
        ml.parse(mlir(text))
    assert re.sub(r"[^ (\n]*>:(\d+):\d+", r"\1", str(error.value)).splitlines() == [
        "1: the element type 'f8E5M2' is not supported",
        "model.py:12:8: the op stablehlo.fft is not supported (2)",
        "model.py:12:8: the element type 'complex' is not supported (3)",
        "4: the custom call @my_kernel is not supported",
        "5: the op other.wrapper is not supported",
        "6: the op other.inner is not supported",
    ]


def test_a_shape_that_depends_on_the_data_is_refused():
    with pytest.raises(ml.Error, match=r":2:\d+: .*dynamic_iota.* depends on the data"):
        compiled("""func.func @main(%n: <1xi32>) -> <?xf32> {
          %0 = dynamic_iota %n, dim = 0 : (<1xi32>) -> <?xf32>
          return %0 : <?xf32>
        }""")


def test_a_dots_algorithm_may_name_only_supported_types():
    text = """func.func @main(%x: <3xf32>) -> <f32> {
          %0 = dot_general %x, %x, contracting_dims = [0] x [0],
              algorithm = <lhs_precision_type = f32, rhs_precision_type = TYPE> : () -> <f32>
          return %0 : <f32>
        }"""
    check(compiled(text.replace("TYPE", "f32")), [floats(3)], [floats(3) @ floats(3)])
    with pytest.raises(ml.Error, match="an algorithm in 'tf32' is not supported"):
        compiled(text.replace("TYPE", "tf32"))
