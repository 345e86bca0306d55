"""StableHLO's reductions over windows with random attributes, against loops in NumPy."""

import functools

import ml_dtypes
import numpy as np
import pytest

import meshloom as ml
from test_windows import PARTITION, Cases, ints, random_window, small, windows

F32 = "tensor<f32>"
OPERATORS = {"add": np.add, "maximum": np.maximum, "subtract": np.subtract}
DIRECTIONS = {"GE": np.greater_equal, "GT": np.greater, "LE": np.less_equal}


def tensor(x):
    return "tensor<" + "".join(f"{n}x" for n in x.shape) + "f32>"


def region(op, result=F32):
    return f"""{{ ^bb0(%a: {F32}, %b: {F32}):
      %c = stablehlo.{op} %a, %b : ({F32}, {F32}) -> {result}
      stablehlo.return %c : {result} }}"""


def attributes(size, stride, low, high, dilation=None, base_dilation=None):
    lists = {"window_dimensions": size, "window_strides": stride}
    lists |= {"window_dilations": dilation, "base_dilations": base_dilation}
    text = "".join(f"{k} = array<i64: {str(v)[1:-1]}>, " for k, v in lists.items() if v)
    pairs = np.transpose([low, high]).tolist()
    return f"{{{text}padding = dense<{pairs}> : tensor<{len(low)}x2xi64>}}"


def read(op, arrays, init, regions, attrs, expected, sharded):
    """A module that applies the op to the arrays and a constant."""
    types = [tensor(x) for x in arrays]
    axes = ", ".join(['{"a"}', '{"b"}', "{}"][: expected.ndim])
    sharding = f"{{sdy.sharding = #sdy.sharding<@m, [{axes}]>}}" * sharded
    params = ", ".join(f"%x{i}: {t} {sharding}" for i, t in enumerate(types))
    operands = "".join(f"%x{i}, " for i in range(len(arrays)))
    module = ml.parse(f"""module {{
      {'sdy.mesh @m = <["a"=2, "b"=3]>' * sharded}
      func.func @main({params}) -> {tensor(expected)} {{
        %init = stablehlo.constant dense<0x{np.float32(init).view(np.uint32):08X}> : {F32}
        %y = "stablehlo.{op}"({operands}%init) ({", ".join(regions)}) {attrs}
          : ({", ".join(types)}, {F32}) -> {tensor(expected)}
        return %y : {tensor(expected)}
      }} }}""")
    assert ml.structural_equal(ml.parse(str(module)), module)
    return PARTITION(module) if sharded else module


def check(target, op, arrays, init, regions, attrs, expected, sharded=False):
    module = read(op, arrays, init, regions, attrs, expected, sharded)
    np.testing.assert_array_equal(np.asarray(ml.compile(module, target)(*arrays)[0]), expected)
    return module


def reduce_window(x, init, op, size, **attrs):
    patches = windows(x, init, size, **attrs)
    terms = (patches[(..., *k)] for k in np.ndindex(*size))
    return functools.reduce(OPERATORS[op], terms, np.full(patches.shape[: x.ndim], init))


RUNS = [("interp", seed) for seed in range(30)] + [("cpu", seed) for seed in range(3)]
RUNS += [("cuda-sim", 5)]


@pytest.mark.parametrize(("target", "seed"), RUNS)
def test_reduce_window(target, seed):
    rng = np.random.default_rng(seed)
    x = small(rng, [*ints(rng, 3, 7, rng.integers(3)), 19])
    op, size, attrs = [*OPERATORS][seed % 3], ints(rng, 1, 4, x.ndim), random_window(rng, x.ndim)
    expected = reduce_window(x, 1, op, size, **attrs)
    text = attributes(size, **attrs)
    check(target, "reduce_window", [x], 1, [region(op)], text, expected, seed % 2)


@pytest.mark.parametrize(("target", "seed"), RUNS)
def test_select_and_scatter(target, seed):
    rng = np.random.default_rng(seed)
    x = small(rng, [*ints(rng, 3, 7, rng.integers(3)), 19])
    x[rng.random(x.shape) < 0.05] = np.nan
    op, direction = [*OPERATORS][seed % 3], rng.choice([*DIRECTIONS])
    size, ones = ints(rng, 1, 4, x.ndim), [1] * x.ndim
    attrs = random_window(rng, x.ndim) | {"dilation": ones, "base_dilation": ones}
    places = windows(np.arange(x.size).reshape(x.shape), -1, size, **attrs)
    source, expected = small(rng, places.shape[: x.ndim]), np.ones_like(x)
    for at in np.ndindex(source.shape):
        if inside := [p for p in places[at].flat if p >= 0]:
            holds = DIRECTIONS[direction]
            p = functools.reduce(lambda a, b, f=holds: a if f(x.flat[a], x.flat[b]) else b, inside)
            expected.flat[p] = OPERATORS[op](expected.flat[p], source[at])
    regions = [region(f"compare {direction},", "tensor<i1>"), region(op)]
    text = attributes(size, attrs["stride"], attrs["low"], attrs["high"])
    check(target, "select_and_scatter", [x, source], 1, regions, text, expected, seed % 2)


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize(
    ("op", "init", "in_one_pass"), [("add", 0, True), ("maximum", 2, True), ("add", 1, False)]
)
def test_windows_as_long_as_a_dimension(op, init, in_one_pass, reverse):
    x = small(np.random.default_rng(0), (5, 7))
    low, high = ([0, 0], [4, 0]) if reverse else ([4, 0], [0, 0])
    attrs = {"stride": [1, 1], "low": low, "high": high, "dilation": [1, 1]}
    expected = reduce_window(x, init, op, [5, 1], base_dilation=[1, 1], **attrs)
    text = attributes([5, 1], **attrs)
    module = check("interp", "reduce_window", [x], init, [region(op)], text, expected)
    assert ("cumulative" in str(module)) == in_one_pass


@pytest.mark.parametrize("op", OPERATORS)
def test_pooling_is_one_kernel(op):
    attrs = attributes([3, 3, 1], [2, 2, 1], [1, 1, 0], [0, 0, 0])
    x, y = np.empty((16, 16, 8)), np.empty((8, 8, 8))
    module = read("reduce_window", [x], 0, [region(op)], attrs, y, False)
    assert ml.compile(module, "cpu").report()["kernels"] == 1


@pytest.mark.parametrize("target", ["interp", "cpu", "cuda-sim"])
def test_cumulative(target):
    cases = Cases(1, sharded=True)
    x = small(cases.rng, (5, 4, 37))
    value = cases.param(x)
    cases.expect(value.cumulative(), np.cumsum(x, -1))
    cases.expect(
        value.cumulative(dim=1, reducer="min", reverse=True),
        np.minimum.accumulate(x[:, ::-1], 1)[:, ::-1],
    )
    cases.expect(value.cumulative(0.0, lambda a, b: a - b, dim=0), -np.cumsum(x, 0))
    cases.check(target)


def test_a_narrow_cumulative_sum_of_any_length_is_formed_in_f32():
    g = ml.Builder()
    exe = ml.compile(g.finish(g.param("x", "bf16", (g.symbol("n"),)).cumulative()), "cpu")
    assert np.asarray(exe(np.ones(1 << 20, ml_dtypes.bfloat16))[0])[-1] == 1 << 20
