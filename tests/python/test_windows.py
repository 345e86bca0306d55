"""Padding, windows and convolutions with random attributes, against loops in NumPy."""

import numpy as np
import pytest

import meshloom as ml

STAGES = "PropagateSharding", "LowerGlobalViewToLocalView", "LegalizeRedistribute", "LowerDistIR"
PARTITION = ml.passes.Sequential(map(ml.passes.get, STAGES))
SAME = {"low": [1, 1], "high": [1, 1]}


def span(count, step):
    return max((count - 1) * step + 1, 0)


def pad(x, fill, low, high, step):
    shape = [lo + span(n, s) + hi for n, lo, hi, s in zip(x.shape, low, high, step, strict=True)]
    result = np.full(np.maximum(shape, 0), fill, x.dtype)
    for at in np.ndindex(x.shape):
        to = np.multiply(at, step) + low
        if all(to >= 0) and all(to < shape):
            result[tuple(to)] = x[at]
    return result


def windows(x, fill, size, stride, low, high, dilation, base_dilation):
    """Indexed by the window and then by the offset in it."""
    x = pad(x, fill, low, high, base_dilation)
    counts = [
        max((n - span(k, d)) // s + 1, 0) if n else 0
        for n, k, d, s in zip(x.shape, size, dilation, stride, strict=True)
    ]
    result = np.empty((*counts, *size), x.dtype)
    for k in np.ndindex(*size):
        starts = np.multiply(k, dilation)
        cuts = (slice(a, a + span(n, s), s) for a, n, s in zip(starts, counts, stride, strict=True))
        result[(..., *k)] = x[tuple(cuts)]
    return result


def convolution(x, w, feature_groups=1, batch_groups=1, **given):
    """With the layout NC..., OI... -> NC..."""
    rank = x.ndim - 2
    neutral = {"stride": 1, "low": 0, "high": 0, "dilation": 1, "base_dilation": 1}
    attrs = {name: [v, v, *given.get(name, [v] * rank)] for name, v in neutral.items()}
    xs = np.split(x, batch_groups) if batch_groups > 1 else np.split(x, feature_groups, 1)
    parts = []
    for part, kernel in zip(xs, np.split(w, len(xs)), strict=True):
        patches = windows(part, 0, [1, 1, *w.shape[2:]], **attrs).squeeze((x.ndim, x.ndim + 1))
        summed = [1, *range(x.ndim, x.ndim + rank)], [*range(1, w.ndim)]
        parts.append(np.moveaxis(np.tensordot(patches, kernel, summed), -1, 1))
    return np.concatenate(parts, 1)


def ints(rng, low, high, count):
    return rng.integers(low, high + 1, count).tolist()


def small(rng, shape, dtype=np.float32):
    """Whole numbers, so that sums are exact in any order."""
    return rng.integers(-4, 5, shape).astype(dtype)


def random_window(rng, rank):
    ranges = {"stride": (1, 3), "low": (-1, 3), "high": (-1, 3), "dilation": (1, 2)}
    return {name: ints(rng, *r, rank) for name, r in {**ranges, "base_dilation": (1, 2)}.items()}


def reorder(x, letters, wanted):
    return np.ascontiguousarray(np.einsum(f"{letters}->{wanted}", x))


class Cases:
    """Many ops in one module, so that it is compiled once. With a mesh, operands are split."""

    def __init__(self, seed, sharded=False):
        self.rng, self.g, self.sharded = np.random.default_rng(seed), ml.Builder(), sharded
        self.arrays, self.values, self.expected = [], [], []
        if sharded:
            self.g.mesh(a=2, b=3)

    def param(self, array):
        axes = self.rng.permutation(["a", "b"] + ["_"] * array.ndim)[: array.ndim]
        self.arrays.append(array)
        sharding = ", ".join(axes) if self.sharded else None
        return self.g.param(f"x{len(self.arrays)}", array.dtype, array.shape, sharding)

    def expect(self, value, expected):
        self.values.append(value)
        self.expected.append(expected)

    def check(self, target):
        module = self.g.finish(*self.values)
        assert ml.structural_equal(ml.parse(str(module)), module)
        exe = ml.compile(PARTITION(module) if self.sharded else module, target)
        for got, expected in zip(exe(*self.arrays), self.expected, strict=True):
            np.testing.assert_array_equal(np.asarray(got), expected, strict=True)

    def add_moves(self):
        rng = self.rng
        rank = rng.integers(1, 4)
        x = small(
            rng, [*ints(rng, 0, 5, rank - 1), rng.integers(20)], rng.choice(["f4", "i4", "i1"])
        )
        value, attrs, size = self.param(x), random_window(rng, rank), ints(rng, 0, 3, rank)
        unit = tuple(rank + d for d in range(rank) if size[d] == 1)
        self.expect(value.windows(7, size, **attrs), windows(x, 7, size, **attrs).squeeze(unit))
        low, step = attrs["low"], attrs["stride"]
        high = [max(hi, -lo - n) for n, lo, hi in zip(x.shape, low, attrs["high"], strict=True)]
        self.expect(value.pad(9, low, high, [s - 1 for s in step]), pad(x, 9, low, high, step))
        dims = np.flatnonzero(rng.integers(2, size=rank)).tolist()
        self.expect(value.reverse(dims), np.flip(x, dims))

    def add_convolution(self, x, w, layouts, **attrs):
        spatial = "HWD"[: x.ndim - 2]
        order = [spatial.index(letter) for letter in layouts[0] if letter in spatial]
        ours = {k: [v[s] for s in order] if isinstance(v, list) else v for k, v in attrs.items()}
        value = self.param(reorder(x, "NC" + spatial, layouts[0])).convolution(
            self.param(reorder(w, "OI" + spatial, layouts[1])), "{},{}->{}".format(*layouts), **ours
        )
        self.expect(value, reorder(convolution(x, w, **attrs), "NC" + spatial, layouts[2]))

    def add_random_convolution(self):
        rng = self.rng
        rank, groups = int(rng.integers(4)), int(rng.integers(1, 4))
        features, batches = (groups, 1) if rng.random() < 0.7 else (1, groups)
        n, c, o = ints(rng, 1, 3, 3)
        dtype = rng.choice(["f4", "f4", "f4", "i4"])
        x = small(rng, [n * batches, c * features, *ints(rng, 2, 16 // max(rank, 1), rank)], dtype)
        w = small(rng, [o * groups, c, *ints(rng, 1, 3, rank)], dtype)
        layouts = ["".join(rng.permutation([*two, *"HWD"[:rank]])) for two in ("NC", "OI", "NC")]
        attrs = random_window(rng, rank)
        self.add_convolution(x, w, layouts, feature_groups=features, batch_groups=batches, **attrs)


RUNS = [("interp", False, 30), ("interp", True, 20), ("cpu", False, 5), ("cpu", True, 2)]
RUNS += [("cuda-sim", True, 2)]


@pytest.mark.parametrize(("target", "sharded", "count"), RUNS)
def test_random_moves_and_convolutions(target, sharded, count):
    cases = Cases(count, sharded)
    for _ in range(count):
        cases.add_moves()
        cases.add_random_convolution()
    cases.check(target)


def test_convolutions_of_several_blocks():
    cases = Cases(0)
    for features in 3, 37:
        x, w = small(cases.rng, (2, features, 13, 19)), small(cases.rng, (21, features, 3, 3))
        cases.add_convolution(x, w, ("NHWC", "HWIO", "NHWC"), **SAME)
        cases.add_convolution(x, w, ("NCHW", "OIHW", "NCHW"), stride=[1, 1 + features % 3], **SAME)
    cases.check("cpu")


@pytest.mark.parametrize("layout", ["NHWC,HWIO->NHWC", "NCHW,OIHW->NCHW"])
def test_the_windows_of_a_convolution_are_never_stored(layout):
    g = ml.Builder()
    x = g.param("x", "f32", (4, 32, 32, 32))
    w = g.param("w", "f32", (3, 3, 32, 32) if "HWIO" in layout else (32, 32, 3, 3))
    report = ml.compile(g.finish(x.convolution(w, layout, **SAME).relu()), "cpu").report()
    assert report["matmul_flops_per_device"] == 2 * 4 * 32**4 * 9
    assert report["peak_bytes_per_device"] < 3 * 4 * 32**3 * 4


def test_a_pointwise_convolution_is_a_dot():
    g = ml.Builder()
    x, w = g.param("x", "i8", (2, 5, 3)), g.param("w", "i8", (1, 3, 4))
    module = g.finish(x.convolution(w, "NWC,WIO->NWC", dtype="i32"))
    assert "windows" not in str(module)
    arrays = np.full((2, 5, 3), 100, np.int8), np.full((1, 3, 4), 100, np.int8)
    assert (np.asarray(ml.compile(module, "interp")(*arrays)[0]) == 30_000).all()


@pytest.mark.parametrize("target", ["interp", "cpu"])
def test_symbolic_sizes(target):
    g = ml.Builder()
    n, h, k = map(g.symbol, "nhk")
    x, w = g.param("x", "f32", (n, 2, h)), g.param("w", "f32", (3, 2, k))
    y = x.convolution(w, "NCH,OIH->NCH", stride=[2], low=[k - 1])
    same = x + x.windows(0, [1, 1, 3], low=[0, 0, 1], high=[0, 0, 1]).reduce_sum([3])
    exe = ml.compile(g.finish(y, same, x.pad(0, [0, 0, -2], [0, 0, 0])), target)
    rng = np.random.default_rng(0)
    for n, h, k in (1, 2, 1), (3, 21, 4):
        x, w = small(rng, (n, 2, h)), small(rng, (3, 2, k))
        y, _, cut = map(np.asarray, exe(x, w))
        np.testing.assert_array_equal(y, convolution(x, w, stride=[2], low=[k - 1]))
        np.testing.assert_array_equal(cut, x[..., 2:])
    with pytest.raises(ml.Error, match="size of the result in dimension 2"):
        exe(x[..., :1], w)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda x: x.pad(0, [1], [1]), "pad: expected 3 entries in low"),
        (lambda x: x.pad(0, [0, 0, -5], [0, 0, 0]), "pad: the padding leaves -1 elements"),
        (lambda x: x.pad(0, [0] * 3, [0] * 3, [0, 0, -1]), "pad: interior padding"),
        (lambda x: x.pad(x, [0] * 3, [0] * 3), "pad: the fill value must be a scalar"),
        (lambda x: x.windows(0, [1, 1, 2], stride=[1, 1, 0]), "windows: strides and dilations"),
        (lambda x: x.windows(0, [1, 1, -1]), "windows: a window cannot have the size -1"),
        (lambda x: x.convolution(x, "NCH,OIW->NCH"), "convolution: expected a layout"),
        (lambda x: x.convolution(x, "NCHW,OIHW->NCHW"), "convolution: expected a layout"),
        (lambda x: x.convolution(x, "NCH,IOH->NCH"), "convolution: .* takes 2 features"),
        (lambda x: x.convolution(x, "NCH,OIH->NCH", batch_groups=3), "3 groups do not divide"),
        (lambda x: x.convolution(x, "NCH,OIH->NCH", feature_groups=0), "must be positive"),
    ],
)
def test_a_mistake_names_the_op(mistake, message):
    with pytest.raises(ml.Error, match=message):
        mistake(ml.Builder().param("x", "f32", (2, 3, 4)))
