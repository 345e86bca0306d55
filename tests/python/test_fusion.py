"""Fused and tiled programs against the same ones interpreted op by op."""

import ml_dtypes
import numpy as np
import pytest

import meshloom as ml

# None but 1 divides a vector or a tile.
SIZES = [1, 3, 7, 13, 19, 37, 53, 70, 131]


class Program:
    """Random matrices [rows, columns], each made from earlier ones and new parameters."""

    def __init__(self, seed, sizes=SIZES):
        self.sizes = sizes
        self.rng = np.random.default_rng(seed)
        self.g = ml.Builder()
        self.arrays = []
        self.n = self.g.symbol("n", typical=int(self.pick([1, 20, 500])))
        self.length = self.size()
        rows = self.n if seed % 3 == 0 else self.size()
        self.values = [self.param(rows, self.n if seed % 7 == 0 else self.size())]
        steps = [getattr(self, name) for name in dir(self) if name.startswith("step_")]
        for _ in range(self.rng.integers(3, 9)):
            self.values.append(self.pick(steps)(self.pick(self.values[-2:])))
        self.module = self.g.finish(self.values[-1], self.pick(self.values))

    def pick(self, items):
        return items[self.rng.integers(len(items))]

    def size(self):
        return self.pick(self.sizes)

    def param(self, *shape, dtype=np.float32):
        sizes = [size if isinstance(size, int) else self.length for size in shape]
        scale = 20 if dtype == np.int8 else 1
        self.arrays.append((self.rng.normal(size=sizes) * scale).astype(dtype))
        return self.g.param(f"p{len(self.arrays)}", dtype, shape)

    def operand(self, rows, columns):
        """A matrix that a matmul has to move or convert."""
        match self.rng.integers(5):
            case 0:
                return self.param(columns, rows).T
            case 1:
                return self.param(rows, columns, dtype=ml_dtypes.bfloat16).convert("f32")
            case 2:
                return self.param(rows, columns, dtype=np.int8).convert("f32") * (
                    self.param(columns) / 20
                )
        return self.param(rows, columns)

    def step_elementwise(self, x):
        return x.tanh() * self.param(*x.shape) + self.param(x.shape[1])

    def step_combine(self, x):
        return x * 0.5 + self.pick([y for y in self.values if y.shape == x.shape]).sin()

    def step_softmax(self, x):
        return x.softmax(dim=int(self.pick([0, 1, 1]))) * 3

    def step_norm(self, x):
        return x.rms_norm(self.param(x.shape[1]), epsilon=0.1)

    def step_centre(self, x):
        return x - x.mean(axis=self.pick([0, 1, None]), keepdims=True)

    def step_transpose(self, x):
        return x.T

    def step_concatenate(self, x):
        dim = int(self.rng.integers(2))
        if not isinstance(x.shape[dim], int):
            return x
        other = self.param(*(self.size() if d == dim else s for d, s in enumerate(x.shape)))
        return self.g.concatenate(x.tanh(), other * 2, dim=dim)

    def step_matmul(self, x):
        return (x @ self.operand(x.shape[1], self.size()) * 0.1).tanh()

    def step_matmul_from_the_left(self, x):
        return (self.operand(self.size(), x.shape[0]) @ x * 0.1).tanh()

    def step_attention(self, x):
        keys = self.size()
        k, v = self.operand(keys, x.shape[1]), self.operand(keys, self.size())
        return self.g.attention(x, k, v, causal=int(self.rng.integers(2)))

    def step_convolve(self, x):
        if not all(isinstance(size, int) for size in x.shape):
            return x
        image = x.reshape((1, *x.shape, 1)) * self.param(3)
        window = self.param(3, 2, 3, 5)
        stride = int(self.pick([1, 2]))
        y = self.g.convolution(
            image, window, layout="NHWC,HWIO->NHWC", stride=[stride] * 2, low=[1, 1], high=[1, 0]
        )
        return (y[0].sum(axis=2) * 0.1).tanh()


def compare(seed):
    program = Program(seed)
    expected = ml.compile(program.module, "interp")(*program.arrays)
    exe = ml.compile(program.module, vector_bytes=[16, 32, 64][seed // 3 % 3])
    placed = exe.place(*program.arrays)
    for _ in range(3):  # the last uses weights that are packed already
        for got, want in zip(exe(*placed), expected, strict=True):
            np.testing.assert_allclose(got, want, rtol=2e-4, atol=2e-4, err_msg=f"seed {seed}")


@pytest.mark.parametrize("seed", range(36))
def test_fused_programs_agree_with_unfused_ones(seed):
    compare(seed)


@pytest.mark.parametrize("seed", range(12))
def test_scheduled_kernels_print_parse_and_stay_in_bounds(seed):
    program = Program(seed, sizes=[1, 3, 7, 19, 37])
    expected = ml.compile(program.module, "interp")(*program.arrays)
    module = program.module
    for step in ml.passes.default_pipeline():
        module = step(module)
        if step.name not in ("EmitKernels", "LowerTIR"):
            continue
        parsed = ml.parse(str(module))
        assert ml.structural_equal(parsed, module)
        for got, want in zip(ml.compile(parsed, "interp")(*program.arrays), expected, strict=True):
            np.testing.assert_allclose(got, want, rtol=2e-4, atol=2e-4)


@pytest.mark.parametrize(
    ("op", "count"), [("softmax", 0), ("log_softmax", 0), ("rms_norm", 1), ("layer_norm", 2)]
)
@pytest.mark.parametrize("symbolic", [False, True])
def test_softmax_and_the_norms_are_one_kernel(op, count, symbolic):
    g = ml.Builder()
    x = g.param("x", "f32", (3, g.symbol("n") if symbolic else 500, 300))
    weights = [g.param(f"w{i}", "f32", (300,)) for i in range(count)]
    report = ml.compile(g.finish(g.op(op, x, *weights))).report()
    assert report["kernels"] == 1
    assert report["peak_bytes_per_device"] <= 2 * report["parameter_bytes_per_device"]


def test_a_fusion_may_have_several_results():
    g = ml.Builder()
    w, m, grad = (g.param(name, "f32", (300, 301)) for name in ("w", "m", "grad"))
    moment = 0.9 * m + grad.tanh()
    exe = ml.compile(g.finish(moment, w - moment))
    assert exe.report()["kernels"] == 1
    w, m, grad = np.random.default_rng(0).normal(size=(3, 300, 301)).astype(np.float32)
    expected = 0.9 * m + np.tanh(grad)
    np.testing.assert_allclose(exe(w, m, grad), [expected, w - expected], atol=1e-5)


NESTED = """
func @main(%x: f32[19, 37], %w: f32[5, 37]) {
  %y, %s, %same = fusion(%x, %w) {
    (%x: f32[19, 37], %w: f32[5, 37])
    %e, %n = fusion(%x) {
      (%x: f32[19, 37])
      %t = fusion(%x) { (%x: f32[19, 37]) %t = tanh(%x) return %t }
      %e = exp(%t)
      %n = neg(%t)
      return %e, %n
    }
    %s = reduce_sum(%n, dims=[1])
    %y = dot(%e, %w, spec="ik,jk->ij")
    return %y, %s, %w
  }
  return %y, %s, %same
}"""


@pytest.mark.parametrize("target", ["interp", "cpu", "cuda-sim"])
def test_fusions_in_text_nest_to_any_depth(target):
    rng = np.random.default_rng(0)
    x, w = (rng.normal(size=(rows, 37)).astype(np.float32) for rows in (19, 5))
    module = ml.parse(NESTED)
    assert ml.structural_equal(ml.parse(str(module)), module)
    expected = [np.exp(np.tanh(x)) @ w.T, -np.tanh(x).sum(1), w]
    for got, want in zip(ml.compile(module, target)(x, w), expected, strict=True):
        np.testing.assert_allclose(got, want, atol=2e-5)


@pytest.mark.parametrize("rows", [1, 40])
def test_weights_are_dequantised_inside_the_matmul(rows):
    g = ml.Builder()
    w = (g.param("w", "i8", (600, 333)).convert("f32") - 3) * g.param("scale", "f32", (333,))
    exe = ml.compile(g.finish(g.param("x", "f32", (rows, 600)) @ w))
    assert len(exe.sources()) == 1
    rng = np.random.default_rng(0)
    w, scale = rng.integers(-128, 128, (600, 333), np.int8), rng.random(333, np.float32)
    x = rng.normal(size=(rows, 600)).astype(np.float32)
    np.testing.assert_allclose(exe(w, scale, x)[0], x @ ((w - 3.0) * scale), atol=1e-2)


@pytest.mark.parametrize(("m", "k", "n"), [(37, 70, 53), (9, 601, 19), (300, 1030, 131)])
def test_products_of_bfloat16(m, k, n):
    rng = np.random.default_rng(0)
    a, b = (rng.normal(size=shape).astype(ml_dtypes.bfloat16) for shape in [(m, k), (n, k)])
    g = ml.Builder()
    x, y = g.param("a", "bf16", a.shape), g.param("b", "bf16", b.shape)
    exe = ml.compile(g.finish(g.dot(x, y, spec="ik,jk->ij", dtype="f32")))
    np.testing.assert_allclose(exe(a, b)[0], a.astype(float) @ b.astype(float).T, atol=2e-4)


@pytest.mark.parametrize("target", ["cpu", "cuda-sim"])
def test_an_optimizer_works_in_the_memory_that_is_donated(target):
    g = ml.Builder()
    w, m, v = (g.param(name, "f32", (70, 131), donate=True) for name in "wmv")
    grad = g.param("grad", "f32", (70, 131))
    m, v = 0.9 * m + grad, 0.5 * v + grad * grad
    exe = ml.compile(g.finish(w - m / (v + 1).sqrt(), m, v), target)
    assert exe.report()["peak_bytes_per_device"] == exe.report()["parameter_bytes_per_device"]
    w, m, v, grad = arrays = np.random.default_rng(0).random((4, 70, 131), np.float32)
    m, v = 0.9 * m + grad, 0.5 * v + grad * grad
    np.testing.assert_allclose(exe(*exe.place(*arrays)), [w - m / np.sqrt(v + 1), m, v], atol=1e-6)


@pytest.mark.parametrize(
    "step",
    [
        lambda x, y: [x + x.T],
        lambda x, y: [x - y.T],
        lambda x, y: [x - y @ y],
        lambda x, y: [x - x @ y],
        lambda x, y: [x + 1, x * 2],
        lambda x, y: [x + 1, x],
        lambda x, y: [x + x.sum(axis=0), x[::-1] * y],
    ],
)
def test_what_is_donated_is_overwritten_only_once_it_is_read(step):
    g = ml.Builder()
    module = g.finish(
        *step(g.param("x", "f32", (300, 300), donate=True), g.param("y", "f32", (300, 300)))
    )
    x, y = np.random.default_rng(0).integers(9, size=(2, 300, 300)).astype(np.float32)
    np.testing.assert_array_equal(ml.compile(module)(x, y), step(x, y))


@pytest.mark.parametrize("vector_bytes", [16, 32, 64])
def test_a_strip_that_is_small_enough_for_the_stack(vector_bytes):
    g = ml.Builder()
    x, w = g.param("x", "f32", (1, 28, 1)), g.param("w", "f32", (3, 1, 16))
    module = g.finish(g.convolution(x, w, layout="NWC,WIO->NWC", low=[1], high=[1]))
    x, w = (np.arange(np.prod(a.shape), dtype=np.float32).reshape(a.shape) for a in (x, w))
    expected = np.lib.stride_tricks.sliding_window_view(np.pad(x[0, :, 0], 1), 3) @ w[:, 0]
    np.testing.assert_array_equal(
        ml.compile(module, vector_bytes=vector_bytes)(x, w)[0], [expected]
    )
