"""Seeded programs over every kind of op, on random meshes with random annotations.

All values are small integers, so a result is exact in any order of summation. The interpreter fills
the padding of uneven shards with NaN. As a script: `random_programs.py FIRST_SEED COUNT [TARGET]`.
"""

import math
import random
import sys
import warnings

import numpy as np

import meshloom as ml

MESHES = [
    *({"x": 2}, {"x": 3}, {"x": 4}, {"x": 6}, {"x": 8}, {"x": 1, "y": 3}),
    *({"x": 2, "y": 2}, {"x": 3, "y": 2}, {"x": 2, "y": 4}, {"x": 2, "y": 2, "z": 2}),
]
SIZES = [1, 2, 3, 4, 4, 5, 6, 7, 8, 8, 9, 12, 16]
SYMBOLS = {"n": {}, "k": {"multiple": 4}}
MAX_ELEMENTS = 600
MAX_MAGNITUDE = 2000
OPS = []


def op(*, rank=0, fixed=False, keeps_shape=False):
    """Lists a method that makes a value from one of at least `rank` dimensions.

    It returns the value, and by what factor its elements may exceed those of the operand.
    """

    def register(method):
        OPS.append((method, rank, fixed, keeps_shape))
        return method

    return register


class RandomProgram:
    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        self.b = ml.Builder()
        self.axes = rng.choice(MESHES)
        self.b.mesh("m", **self.axes)
        self.sizes = {self.b.symbol(name, **more): 0 for name, more in SYMBOLS.items()}
        self.sizes = dict(zip(self.sizes, (rng.randint(1, 7), 4 * rng.randint(1, 2)), strict=True))
        self.symbolic = rng.random() < 0.2
        self.inputs = []
        self.param(list(self.sizes))
        values = [(self.param([self.size() for _ in range(rng.randint(1, 3))]), 3)]
        for _ in range(rng.randint(2, 7)):
            self.earlier = values
            x, bound = values[-1] if rng.random() < 0.75 else rng.choice(values)
            y, growth = self.any_op(x)
            bound *= growth
            if bound > MAX_MAGNITUDE:
                y, bound = y.rem(7), 7
            if rng.random() < 0.25:
                y = self.b.annotate_sharding(y, self.layout(len(y.shape), pending=True))
            if math.prod(self.concrete(y.shape)) <= MAX_ELEMENTS:
                values.append((y, bound))
        results = [values[-1][0]] + [value for value, _ in values[:-1] if rng.random() < 0.2]
        self.module = self.b.finish(*results)

    def concrete(self, shape):
        known = {repr(symbol): size for symbol, size in self.sizes.items()}
        functions = {"floordiv": lambda a, b: a // b, "mod": lambda a, b: a % b}
        return [eval(repr(size), functions, known) for size in shape]

    def size(self):
        symbolic = self.symbolic and self.rng.random() < 0.4
        return self.rng.choice(list(self.sizes) if symbolic else SIZES)

    def dim(self, x):
        return self.rng.randrange(len(x.shape))

    def layout(self, rank, pending=False):
        rng, pieces = self.rng, []
        for name, size in self.axes.items():
            cut = rng.choice([n for n in range(1, size) if size % n == 0] or [1])
            halved = cut > 1 and rng.random() < 0.4
            pieces += [f"{name}:(1){cut}", f"{name}:({cut}){size // cut}"] if halved else [name]
        rng.shuffle(pieces)
        dims, unused = [[] for _ in range(rank)], []
        for piece in pieces:
            (rng.choice(dims) if dims and rng.random() < 0.75 else unused).append(piece)
        entries = [axes + ["?"] * (rng.random() < 0.2) for axes in dims]
        text = "@m[" + ", ".join(f"({', '.join(e)})" if e else "_" for e in entries) + "]"
        if unused and rng.random() < 0.1:
            text += f" partial(sum: {unused[0]})" if pending else f" replicated({unused[0]})"
        if rank and rng.random() < 0.1:
            text += f" priority({', '.join(str(rng.randrange(3)) for _ in dims)})"
        return text

    def param(self, shape, dtype="f32", low=-3, high=3):
        draw = np.random.default_rng(self.rng.getrandbits(32))
        array = draw.integers(low, high, self.concrete(shape), endpoint=True)
        self.inputs.append(array.astype(np.float32 if dtype == "f32" else np.int32))
        layout = self.layout(len(shape)) if self.rng.random() < 0.7 else None
        return self.b.param(f"p{len(self.inputs)}", dtype, shape, layout)

    def indices(self, shape, size):
        return self.param(shape, "i32", -2, self.concrete([size])[0] + 1)

    def any_op(self, x, keeping_shape=False):
        is_fixed = all(isinstance(size, int) for size in x.shape)
        fitting = [
            method
            for method, rank, fixed, keeps_shape in OPS
            if len(x.shape) >= rank and (is_fixed or not fixed) and keeps_shape >= keeping_shape
        ]
        return self.rng.choice(fitting)(self, x)

    # Ops that need no new parameter, and so can stand in a region.

    @op(keeps_shape=True)
    def unary(self, x):
        choices = [lambda: -x, lambda: abs(x), lambda: x * 2, lambda: x + 1, lambda: x.max(0.0)]
        return self.rng.choice(choices)(), 2

    @op(rank=1, keeps_shape=True)
    def position(self, x):
        iota = x._builder.iota("f32", x.shape, self.dim(x))
        return ((iota < 3).select(x, 0.0), 1) if self.rng.random() < 0.5 else (x + iota.rem(5), 5)

    @op(rank=1, keeps_shape=True)
    def reverse(self, x):
        return x.reverse([self.dim(x)]), 1

    @op(rank=1, keeps_shape=True)
    def centre(self, x):
        return x - x.max(axis=self.dim(x), keepdims=True), 2

    @op(rank=1, keeps_shape=True)
    def cumulative(self, x):
        d, reducer = self.dim(x), self.rng.choice(["sum", "max", "min"])
        y = x.cumulative(dim=d, reducer=reducer, reverse=self.rng.random() < 0.3)
        return y, self.concrete(x.shape)[d]

    @op(rank=1, keeps_shape=True)
    def sort(self, x):
        return x.sort(dim=self.dim(x), descending=self.rng.random() < 0.5), 1

    @op(keeps_shape=True)
    def loop(self, x):
        def body(value, first):
            return self.any_op(value, keeping_shape=True)[0].rem(7) + first

        return x.repeat(x, body, count=self.rng.randrange(4)), 8

    # The others.

    @op()
    def accumulate(self, x):
        def body(i, total, x, w):
            return i + 1, total + (x * w * i.convert("f32")).sum()

        def test(i, total, x, w):
            return i * i < 5

        return self.b.while_(0, 0.0, x, self.param(x.shape), test, body)[1] * x.rem(2), 1e4

    @op()
    def branch(self, x):
        def arm(i, x, y):
            return self.any_op(self.rng.choice([x, y]), keeping_shape=True)[0].rem(7)

        return self.b.case(self.indices([], 1), x, self.param(x.shape), arm, arm), 7

    @op()
    def binary(self, x):
        alike = [value for value, _ in self.earlier if value.shape == x.shape]
        if self.rng.random() < 0.5:
            return self.b.op(
                self.rng.choice(["add", "sub", "max"]), x, self.rng.choice(alike)
            ), 2000
        y = self.param(x.shape[self.rng.randint(0, len(x.shape)) :])
        return self.b.op(self.rng.choice(["add", "mul", "min"]), x, y), 4

    @op(rank=1)
    def dot(self, x):
        left = "abcdefgh"[: len(x.shape)]
        shared = self.rng.sample(left, self.rng.randint(1, min(2, len(left))))
        batch = shared[1:] if self.rng.random() < 0.5 else []
        result = [c for c in left if c not in shared or c in batch] + ["z"]
        self.rng.shuffle(result)
        spec = f"{left},{''.join(shared)}z->{''.join(result)}"
        shape = [*(x.shape[left.index(c)] for c in shared), self.size()]
        terms = [x.dot(self.param(shape), spec) for _ in range(self.rng.randint(1, 2))]
        return sum(terms[1:], terms[0]), 6 * math.prod(self.concrete(shape[:-1]))

    @op(rank=1)
    def reduce(self, x):
        dims = self.rng.sample(range(len(x.shape)), self.rng.randint(1, len(x.shape)))
        reducer = self.rng.choice(["sum", "sum", "max", "min", "product"])
        terms = (x > 0).select(1.0, -1.0) if reducer == "product" else x
        count = math.prod(self.concrete([x.shape[d] for d in dims]))
        return self.b.op(f"reduce_{reducer}", terms, dims), count

    @op(rank=1)
    def argmax(self, x):
        return self.b.op(self.rng.choice(["argmax", "argmin"]), x, self.dim(x)).convert("f32"), 600

    @op(rank=1, fixed=True)
    def top_k(self, x):
        values, indices = (x + 0.0).top_k(self.rng.randint(1, min(4, x.shape[-1])))
        return values + indices.convert("f32"), 600

    @op(rank=2)
    def transpose(self, x):
        return x.transpose(self.rng.sample(range(len(x.shape)), len(x.shape))), 1

    @op()
    def broadcast(self, x):
        shape, d = list(x.shape[:3]), self.rng.randint(0, min(3, len(x.shape)))
        if len(x.shape) > 3:
            return x.sum(axis=0), 600
        shape.insert(d, self.size())
        return x.broadcast(shape, [i + (i >= d) for i in range(len(x.shape))]), 1

    @op(rank=1)
    def reshape(self, x):
        factors = []
        for size in x.shape:
            for prime in (2, 2, 2, 3):
                if isinstance(size, int) and size % prime == 0:
                    size, factors = size // prime, [*factors, prime]
            factors.append(size)
        if self.rng.random() < 0.4:
            self.rng.shuffle(factors)
        cuts = sorted(self.rng.choices(range(len(factors) + 1), k=self.rng.randint(0, 2)))
        runs = zip([0, *cuts], [*cuts, len(factors)], strict=True)
        return x.reshape([math.prod(factors[begin:end]) for begin, end in runs]), 1

    @op(rank=1, fixed=True)
    def slices(self, x):
        strides = [self.rng.choice([1, 1, 1, 2, 3]) for _ in x.shape]
        most = [-(-size // stride) for size, stride in zip(x.shape, strides, strict=True)]
        shape = [self.rng.choice([size, self.rng.randint(1, size)]) for size in most]
        room = [n - (m - 1) * s for n, m, s in zip(x.shape, shape, strides, strict=True)]
        a, b = (x.slice([self.rng.randrange(n) for n in room], shape, strides) for _ in range(2))
        return a - b, 2

    @op(rank=1)
    def concatenate(self, x):
        d = self.dim(x)
        other = self.param([*x.shape[:d], self.size(), *x.shape[d + 1 :]])
        parts = [x, other, x][: self.rng.randint(2, 3)]
        self.rng.shuffle(parts)
        return self.b.concatenate(*parts, dim=d), 3

    @op(rank=1, fixed=True)
    def pad(self, x):
        low, high = ([self.rng.randint(-((n - 1) // 2), 3) for n in x.shape] for _ in range(2))
        interior = [self.rng.choice([0, 0, 0, 1, 2]) for _ in x.shape]
        return x.pad(self.rng.choice([0.0, 2.0]), low, high, interior), 2

    def window(self, sizes):
        attrs = {
            name: [] for name in ("size", "stride", "low", "high", "dilation", "base_dilation")
        }
        for n in sizes:
            base, low, high = self.rng.choice([1, 1, 1, 2]), *self.rng.choices(range(4), k=2)
            dilation, whole = self.rng.choice([1, 1, 2]), (n - 1) * base + 1 + low + high
            size = self.rng.randint(1, min(4, (whole - 1) // dilation + 1))
            drawn = size, self.rng.choice([1, 1, 2, 3]), low, high, dilation, base
            for entries, value in zip(attrs.values(), drawn, strict=True):
                entries.append(value)
        return attrs

    @op(rank=1, fixed=True)
    def pool(self, x):
        if len(x.shape) > 2:
            x = x.max(axis=tuple(range(len(x.shape) - 2)))
        windows = x.windows(-9.0, **self.window(x.shape))
        dims = list(range(len(x.shape), len(windows.shape)))
        return self.b.op(self.rng.choice(["reduce_sum", "reduce_max"]), windows, dims), 16 * 9

    @op(rank=3, fixed=True)
    def convolution(self, x):
        if len(x.shape) > 3:
            x = x.max(axis=tuple(range(len(x.shape) - 3)))
        layout = self.rng.choice(["NWC,WIO->NWC", "NHWC,HWIO->NCHW"])
        x = x if layout.startswith("NW") else x[None]
        groups = self.rng.choice([n for n in (1, 1, 2, x.shape[-1]) if x.shape[-1] % n == 0])
        attrs = self.window(x.shape[1:-1])
        shape = [*attrs.pop("size"), x.shape[-1] // groups, groups * self.rng.randint(1, 3)]
        y = x.convolution(self.param(shape), layout, feature_groups=groups, **attrs)
        return y, 3 * math.prod(shape[:-1])

    @op(rank=1)
    def take(self, x):
        d = self.dim(x)
        return x.take(self.indices([self.size()], x.shape[d]), d), 1

    @op(rank=1)
    def scatter(self, x):
        d, count = self.dim(x), self.size()
        rows = self.param([*x.shape[:d], count, *x.shape[d + 1 :]])
        indices = self.indices([count], x.shape[d])
        if self.rng.random() < 0.5:
            return x.scatter_add(indices, rows, d), 50
        combine = self.rng.choice([lambda old, new: new, lambda old, new: old.max(new)])
        others = [i for i in range(len(x.shape)) if i != d]
        dims = {"window_dims": others, "inserted_dims": [d], "start_dims": [d], "index_dim": 1}
        return x.scatter(indices, rows, combine, **dims), 3

    def block_of(self, x):
        shape = [
            self.rng.choice([n, self.rng.randint(1, n) if isinstance(n, int) else 1])
            for n in x.shape
        ]
        return shape, [self.indices([], n) for n in x.shape]

    @op(rank=1)
    def dynamic_slice(self, x):
        shape, starts = self.block_of(x)
        return x.dynamic_slice(*starts, shape=shape), 1

    @op(rank=1)
    def dynamic_update(self, x):
        shape, starts = self.block_of(x)
        return x.dynamic_update_slice(self.param(shape), *starts), 3


def check(seed, target="interp"):
    """Raises unless the partitioned program gives what the whole one does."""
    program, p = RandomProgram(seed), ml.passes
    stages = [p.LowerGlobalViewToLocalView(), p.LegalizeRedistribute()][:: 1 if seed % 2 else -1]
    first = [p.Canonicalize(), p.LegalizeOps()][: seed % 3]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ml.CompileWarning)
        lowered = p.Sequential([*first, p.PropagateSharding(), *stages, p.LowerDistIR()])(
            program.module
        )
    expected = ml.compile(program.module, "interp")(*program.inputs)
    for got, want in zip(ml.compile(lowered, target)(*program.inputs), expected, strict=True):
        np.testing.assert_array_equal(np.asarray(got), np.asarray(want), str(program.module))


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:3])
    failures = 0
    for seed in range(first, first + count):
        try:
            check(seed, *sys.argv[3:])
        except (AssertionError, ml.Error, ml.InternalError) as error:
            failures += 1
            print(f"seed {seed}: {' '.join(str(error).split())[:200]}", flush=True)
    print(f"{failures} of {count} programs failed")
    sys.exit(failures > 0)
