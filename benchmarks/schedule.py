"""Times an f32 matmul as a plain loop nest, under a hand schedule, and in NumPy.

python benchmarks/schedule.py [--size 1024]
"""

from __future__ import annotations

import argparse
import statistics
import time
from collections.abc import Callable

import numpy as np

import meshloom as ml
from meshloom import tir


def matmul(size: int) -> tir.Kernel:
    a = tir.placeholder((size, size), "f32", "a")
    b = tir.placeholder((size, size), "f32", "b")
    k = tir.reduce_axis(size)
    c = tir.compute((size, size), lambda i, j: tir.sum(a[i, k] * b[k, j], k), "c")
    return tir.kernel([a, b], [c], "matmul")


def loop_nest(kernel: tir.Kernel) -> tir.Kernel:
    """The loops i, j and k as they are, with the rows shared among the threads."""
    s = tir.Schedule(kernel)
    s.parallel("%i")
    return s.kernel


def tiled(kernel: tir.Kernel, rows: int, columns: int) -> tir.Kernel:
    """A thread packs a panel of b, and sums each tile of c along it in registers."""
    s = tir.Schedule(kernel)
    i, j, k = s.loops("c")
    (io, ii), (jo, ji) = s.split(i, rows), s.split(j, columns)
    s.reorder(jo, io, ii, ji)
    s.parallel(jo)
    tile = s.cache_write("c", at=io)
    panel = s.cache_read(tile, "b", at=jo)
    row, column, _ = s.loops(tile)
    s.reorder(k, row, column)
    for loop in (row, ii):
        s.unroll(loop)
    for loop in (column, ji, s.loops(panel)[-1]):
        s.vectorize(loop)
    return s.kernel


def compiled(kernel: tir.Kernel, a: np.ndarray, b: np.ndarray) -> Callable[[], object]:
    builder = ml.Builder()
    params = [builder.param(*buffer) for buffer in kernel.inputs]
    executable = ml.compile(builder.finish(builder.call_tir(kernel, *params)))
    placed = executable.place(a, b)
    return lambda: executable(*placed)[0]


def median_seconds(run: Callable[[], object], repeats: int) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=1024)
    parser.add_argument("--tile", type=int, nargs=2, default=(4, 16), metavar=("ROWS", "COLUMNS"))
    parser.add_argument("--repeats", type=int, default=9)
    options = parser.parse_args()

    size = options.size
    a, b = np.random.default_rng(0).normal(size=(2, size, size)).astype(np.float32)
    expected = a.astype(np.float64) @ b
    kernel = matmul(size)
    # NumPy comes last, because the threads of its BLAS spin for a while after a call.
    runs = {
        "loop nest": compiled(loop_nest(kernel), a, b),
        "hand schedule": compiled(tiled(kernel, *options.tile), a, b),
        "no schedule": compiled(kernel, a, b),
        "NumPy": lambda: a @ b,
    }
    for name, run in runs.items():
        np.testing.assert_allclose(np.asarray(run()), expected, atol=1e-6 * size, err_msg=name)
        seconds = median_seconds(run, options.repeats)
        print(f"{name:14}{seconds * 1e3:10.2f} ms{2 * size**3 / seconds / 1e9:9.1f} GFLOP/s")


if __name__ == "__main__":
    main()
