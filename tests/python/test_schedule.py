"""Hand schedules keep a kernel's result on every target, and illegal steps are refused."""

import contextlib
import random

import numpy as np
import pytest

import meshloom as ml
from meshloom import tir
from test_docs import code_in
from test_workloads import SHARDING

# Every value is a small integer, so that no order of a sum changes it.
KERNELS = {
    "matmul": """(a: f32[13, 10], b: f32[10, 19]) -> (c: f32[13, 19]) {
        block c[%i < 13, %j < 19] = sum(%k < 10) a[%i, %k] * b[%k, %j] }""",
    "symbolic": """(a: f32[n, m], b: f32[m, 16], bias: f32[16]) -> (c: f32[n, 16]) {
        block c[%i < n, %j < 16] = max((sum(%k < m) a[%i, %k] * b[%k, %j]) + bias[%j], 0) }""",
    "narrow": """(a: f16[6, 9], b: f16[9, 8]) -> (c: f16[6, 8]) {
        block c[%i < 6, %j < 8] = f16(sum(%k < 9) f32(a[%i, %k]) * f32(b[%k, %j])) }""",
    "convolution": """(x: f32[n, 11], w: f32[3, 3]) -> (y: f32[n, 11]) {
        global padded: f32[n + 2, 13]
        block padded[%i < n + 2, %j < 13] =
          0 < %i & %i <= n & 0 < %j & %j < 12 ? x[%i - 1, %j - 1] : 0
        block y[%i < n, %j < 11] = sum(%r < 3, %s < 3) padded[%i + %r, %j + %s] * w[%r, %s] }""",
    "stencils": """(x: i32[12, m]) -> (z: i32[23, m]) {
        global t: i32[12, m]
        global u: i32[12, m]
        block t[%i < 12, %j < m] = x[%i, %j] * 3 + i32(%j)
        block u[%i < 12, %j < m] = t[max(%i - 1, 0), %j] - t[max(%i - 1, 0), m - 1 - %j]
        block z[%i < 23, %j < m] = u[floordiv(%i, 2), %j] + t[11 - floordiv(%i + 1, 2), %j] }""",
    "two outputs": """(x: f32[n, 20]) -> (y: f32[n, 20], all: f32[]) {
        global top: f32[n]
        block top[%i < n] = max(%k < 20) x[%i, %k]
        block y[%i < n, %j < 20] = x[%i, %j] - top[%i]
        block all[] = sum(%i < n, %j < 20) y[%i, %j] }""",
    "gather": """(table: f32[7, 18], ids: i32[n]) -> (y: bool[n, 18]) {
        global t: f32[7, 18]
        block t[%i < 7, %j < 18] = sum(%k < %j + 1) table[%i, %k]
        block y[%i < n, %j < 18] = { let %at = i64(ids[%i]); t[mod(%at, 7), %j] > 0 } }""",
}
SIZES = {tir.symbol("n"): 7, tir.symbol("m"): 5}


def kernel_named(name):
    return tir.parse(f"kernel @k{KERNELS[name]}")


def inputs_for(kernel):
    rng = np.random.default_rng(0)
    return [
        rng.integers(-3, 4, [SIZES.get(size, size) for size in shape]).astype(dtype)
        for _, dtype, shape in kernel.inputs
    ]


def as_tuple(results):
    return results if isinstance(results, tuple) else (results,)


def module_of(kernels):
    """Calls each of the kernels, which have one signature, and returns all their results."""
    builder = ml.Builder()
    for symbol in SIZES:
        if any(symbol in buffer.shape for buffer in kernels[0].inputs):
            builder.symbol(str(symbol))
    params = [builder.param(*buffer) for buffer in kernels[0].inputs]
    return builder.finish(*(y for k in kernels for y in as_tuple(builder.call_tir(k, *params))))


def check(original, scheduled, targets=()):
    inputs = inputs_for(original)
    expected = as_tuple(original(*inputs))
    for kernel in scheduled:
        assert tir.parse(str(kernel)) == kernel
        for got, want in zip(as_tuple(kernel(*inputs)), expected, strict=True):
            np.testing.assert_array_equal(got, want, str(kernel))
    for target in targets:
        for index, got in enumerate(ml.compile(module_of(scheduled), target)(*inputs)):
            which, output = divmod(index, len(expected))
            np.testing.assert_array_equal(got, expected[output], f"{target}: {scheduled[which]}")


def random_step(s, rng):
    block = rng.choice(s.blocks)
    loops = s.loops(block) or ["none"]
    loop, first = rng.choice(loops), rng.randrange(len(loops))
    anywhere = rng.choice([name for other in s.blocks for name in s.loops(other)])
    buffer = rng.choice([*s.blocks, *(buffer.name for buffer in s.kernel.inputs)])
    axis = f"{rng.choice(['block', 'thread'])}Idx.{rng.choice('xy')}"
    steps = [
        (6, s.split, loop, rng.choice([1, 2, 3, 4, 8, 16])),
        (3, s.fuse, *loops[first : first + 2]),
        (4, s.reorder, *rng.sample(loops, len(loops))),
        (1, s.inline, block),
        (8, s.compute_at, block, anywhere),
        (3, s.cache_read, block, buffer, rng.choice([loop, None])),
        (1, s.cache_write, block, rng.choice([loop, loop, None])),
        (1, s.bind, loop, axis),
        (1, s.parallel, loop),
        (2, s.vectorize, loops[-1]),
        (1, s.vectorize, loop),
        (1, s.unroll, loop),
    ]
    _, step, *arguments = rng.choices(steps, [step[0] for step in steps])[0]
    step(*arguments)


def random_schedule(kernel, seed):
    rng, s = random.Random(seed), tir.Schedule(kernel)
    for _ in range(rng.randrange(4, 20)):
        with contextlib.suppress(ml.Error):
            random_step(s, rng)
    return s.kernel


@pytest.mark.parametrize("name", KERNELS)
def test_random_schedules_keep_the_result(name):
    kernel = kernel_named(name)
    scheduled = [random_schedule(kernel, f"{name} {seed}") for seed in range(30)]
    assert len(set(scheduled)) > 25
    check(kernel, scheduled)
    check(kernel, scheduled[:3], ["cpu", "cuda-sim"])


def tiled(name, rows, columns):
    s = tir.Schedule(kernel_named(name))
    i, j, k = s.loops("c")
    (io, ii), (jo, ji) = s.split(i, rows), s.split(j, columns)
    s.reorder(jo, io, *s.split(k, 4), ii, ji)
    return s, (io, ii, jo, ji)


@pytest.mark.parametrize("name", ["matmul", "symbolic"])
def test_cpu_and_gpu_schedules_run_on_every_target(name):
    cpu, (io, _, jo, _) = tiled(name, 4, 16)
    cpu.parallel(jo)
    tile = cpu.cache_write("c", at=io)
    i, j, ko, ki = cpu.loops(tile)
    cpu.reorder(ko, ki, i, j)
    cpu.cache_read(tile, "b", at=ko)
    cpu.unroll(i)
    cpu.vectorize(j)
    assert "register c_cache: f32[4, 16]" in str(cpu)
    assert "local b_cache: f32[4, 16]" in str(cpu)

    gpu, loops = tiled(name, 4, 8)
    axes = "blockIdx.y", "threadIdx.y", "blockIdx.x", "threadIdx.x"
    for loop, axis in zip(loops, axes, strict=True):
        gpu.bind(loop, axis)
    assert "threads(32)" in str(gpu)

    scheduled = [cpu.kernel, gpu.kernel]
    check(kernel_named(name), scheduled, ["interp", "cpu", "cuda-sim"])
    assert "ml_load_" in "".join(ml.compile(module_of([cpu.kernel])).sources().values())


def test_compute_at_keeps_the_window_alone():
    s = tir.Schedule(kernel_named("convolution"))
    assert s.kernel == kernel_named("convolution")
    rows, _ = s.split(s.loops("y")[0], 2)
    s.compute_at("padded", rows)
    assert "local padded: f32[4, 13]" in str(s)
    s.inline("padded")
    assert s.blocks == ["y"]
    assert "padded" not in str(s)


def threads_of(kernel):
    """The top-level loops of the kernel, once it is distributed."""
    module = module_of([kernel])
    for name in [*SHARDING, "FuseOps", "EmitKernels", "FallbackDistribute"]:
        module = getattr(ml.passes, name)()(module)
    return [int(line.split()[3]) for line in str(module).splitlines() if "parallel {" in line]


def test_the_fallback_spreads_only_independent_loops():
    s = tir.Schedule(kernel_named("matmul"))
    s.reorder("%k", "%j")
    assert threads_of(s.kernel) == [13]
    s.reorder("%k", "%i")
    clear, add = threads_of(s.kernel)
    assert clear >= 13
    assert add == 1
    scan = """kernel @k(x: f32[9]) -> (y: f32[9]) {
        for %i < 9 { y[%i] = x[%i] + (0 < %i ? y[%i - 1] : 0) } }"""
    assert threads_of(tir.parse(scan)) == [1]


@pytest.mark.parametrize(
    ("name", "steps", "message"),
    [
        ("matmul", "parallel %k", "%k reduces, so its iterations would race"),
        ("matmul", "vectorize %k", "would race"),
        ("matmul", "split %k 2; bind %ko threadIdx.x", "would race"),
        ("matmul", "split %i 2; unroll %i", "%i is gone: it was split into %io and %ii"),
        ("matmul", "fuse %i %j; split %j 2", "%j is gone: it was fused into %i_j"),
        ("matmul", "unroll i", "no loop named i; the loops are %i, %j, %k"),
        ("matmul", "split %i 0", "the factor must be from 1"),
        ("matmul", "fuse %j %i", "%i is not directly inside %j"),
        ("matmul", "fuse %j %k", "only one of %j and %k reduces"),
        ("matmul", "reorder %i %j %i", "%i is given twice"),
        ("matmul", "unroll %i; split %i 2", "%i is already unrolled"),
        ("matmul", "vectorize %j; vectorize %i", "would lie inside another"),
        ("matmul", "split %i 2000; unroll %ii", "copied 2000 times"),
        ("matmul", "split %i 64; bind %ii threadIdx.y; bind %j threadIdx.x", "1216 threads"),
        ("matmul", "bind %i blockIdx.x; bind %j blockIdx.x", "already bound to blockIdx.x"),
        ("matmul", "bind %i blockIdx.x; parallel %j", "parallel and one bound"),
        ("matmul", "bind %i warp", "expected one of blockIdx.z"),
        ("matmul", "inline c", "c is an output"),
        ("matmul", "compute_at c %i", "c is an output"),
        ("matmul", "cache_read c c", "c does not read c"),
        ("matmul", "cache_write c %i; parallel %jc", "within one thread"),
        ("matmul", "cache_write c %i; fuse %i %j", "c_cache is computed at %i"),
        ("matmul", "cache_write c; compute_at c_cache %k", "part of computing c_cache"),
        ("matmul", "cache_read c a %j; vectorize %j", "inside the vector loop %j"),
        ("symbolic", "unroll %i", "%i needs a constant extent to be unrolled, but has n"),
        ("symbolic", "vectorize %i", "constant extent to be vectorized"),
        ("symbolic", "bind %i threadIdx.x", "constant extent to be bound"),
        ("symbolic", "cache_read c a %i", r"%i needs a_cache\[1, m\]"),
        ("symbolic", "cache_read c bias %k", "bias_cache is not read inside the loop %k"),
        ("stencils", "compute_at t %j_2", "t is also read outside the loop %j_2"),
        ("stencils", "compute_at u %i", "u is not read inside the loop %i"),
        ("stencils", "reorder %i %i_1", "different blocks"),
        ("stencils", "inline t; cache_write t", "t is gone: it was inlined"),
    ],
)
def test_an_illegal_step_is_refused_and_changes_nothing(name, steps, message):
    def take(step):
        method, *words = step.split()
        getattr(s, method)(*(int(word) if word.isdigit() else word for word in words))

    s = tir.Schedule(kernel_named(name))
    *legal, illegal = steps.split(";")
    for step in legal:
        take(step)
    before = s.kernel, [s.loops(block) for block in s.blocks]
    with pytest.raises(ml.Error, match=rf"test_schedule\.py:.*: {illegal.split()[0]}: .*{message}"):
        take(illegal)
    assert (s.kernel, [s.loops(block) for block in s.blocks]) == before


def test_a_schedule_starts_from_blocks():
    s = tir.Schedule(kernel_named("matmul"))
    s.unroll("%k")
    with pytest.raises(ml.Error, match="a schedule starts from blocks alone"):
        tir.Schedule(s.kernel)


def test_a_gpu_refuses_too_much_memory_for_a_thread():
    x = tir.placeholder((2, 200_000))
    s = tir.Schedule(tir.kernel(x, tir.compute(x.shape, lambda i, j: x[i, j] + 1)))
    s.cache_read("out", "x", at="%i")
    with pytest.raises(ml.Error, match="each thread 800000 bytes of its own"):
        ml.compile(module_of([s.kernel]), "cuda-sim")


def test_a_kernel_pass_schedules_the_shards():
    shapes = []

    @ml.passes.kernel_pass(name="UnrollInnermost")
    def unroll_innermost(kernel):
        shapes.append(kernel.outputs[0].shape)
        s = tir.Schedule(kernel)
        s.unroll(s.loops(s.blocks[0])[-1])
        return s.kernel

    kernel, builder = kernel_named("matmul"), ml.Builder()
    a = builder.param(*kernel.inputs[0], builder.mesh(rows=2)["rows", None])
    module = builder.finish(builder.call_tir(kernel, a, builder.param(*kernel.inputs[1])))
    for name in SHARDING:
        module = getattr(ml.passes, name)()(module)
    inputs = inputs_for(kernel)
    np.testing.assert_array_equal(ml.compile(unroll_innermost(module))(*inputs)[0], kernel(*inputs))
    assert shapes == [(7, 19)]


def test_the_page_runs(python):
    done = python("-c", code_in("schedules.md", "python"))
    assert "local b_cache: f32[256, 16]" in done.stdout, done.stderr
    assert done.stdout.endswith("would race for one element of c_cache\n"), done.stderr
