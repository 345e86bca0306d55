"""Times the `bench` size of each workload in turns with XLA:CPU, on the same two-device mesh.

Both get the same StableHLO and arguments that are on the devices already. Every timed result of
meshloom is checked against XLA's.
"""

from __future__ import annotations

import argparse
import statistics
import time
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax.sharding import NamedSharding
from models import WORKLOADS
from rich.console import Console
from rich.table import Table

import meshloom as ml

DEFAULT = ["mlp_tp", "gpt2_tp", "llama_dp_tp"]
WARM_UP_CALLS = 3
# Of the largest element of a result. Summing in another order moves f32 by about 1e-6 of that.
TOLERANCE = {"float32": 2e-5, "bfloat16": 5e-2}


@dataclass
class Timing:
    name: str
    ours: float
    xla: float
    flops: int

    @property
    def ratio(self) -> float:
        return self.xla / self.ours


def check(name: str, results: Any, expected: list[np.ndarray]) -> None:
    for result, want in zip(results, expected, strict=True):
        wide = want.astype(np.float64)
        error = np.abs(np.asarray(result).astype(np.float64) - wide).max()
        if not error <= TOLERANCE.get(want.dtype.name, 0) * np.abs(wide).max():
            raise SystemExit(f"{name}: a result differs from XLA's by {error}")


def time_call(call: Callable[[], Any]) -> tuple[float, Any]:
    """Times the second of two calls, so that neither side finds the other's data in the caches."""
    call()
    start = time.perf_counter()
    result = call()
    return time.perf_counter() - start, result


def measure(name: str, rounds: int) -> Timing:
    workload = WORKLOADS[name]("bench")
    mesh = workload.mesh
    rng = np.random.default_rng(zlib.crc32(name.encode()))
    arrays = jax.tree.map(lambda a: np.asarray(a.draw(rng)).astype(a.dtype), workload.args)
    layouts = jax.tree.map(lambda a: NamedSharding(mesh, a.spec), workload.args)
    lowered = jax.jit(
        lambda *args: workload.fn(mesh, *args),
        in_shardings=layouts,
        out_shardings=jax.tree.map(lambda spec: NamedSharding(mesh, spec), workload.out_specs),
        keep_unused=True,
    ).lower(*arrays)

    compiled, on_xla = lowered.compile(), jax.device_put(arrays, layouts)
    exe = ml.compile(ml.parse(lowered.as_text()), target="cpu")
    placed = exe.place(*jax.tree.leaves(arrays))

    def run_xla() -> Any:
        return jax.block_until_ready(compiled(*on_xla))

    for _ in range(WARM_UP_CALLS):
        exe(*placed)
        expected = [np.asarray(out) for out in jax.tree.leaves(run_xla())]
    ours, xla = [], []
    for _ in range(rounds):
        xla.append(time_call(run_xla)[0])
        seconds, results = time_call(lambda: exe(*placed))
        ours.append(seconds)
        check(name, results, expected)
    report = exe.report()
    flops = report["matmul_flops_per_device"] * report["devices"]
    return Timing(name, statistics.median(ours), statistics.median(xla), flops)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=DEFAULT, help="workloads of models.py")
    parser.add_argument("--rounds", type=int, default=30, help="timed calls of each side")
    options = parser.parse_args()
    if unknown := set(options.names) - set(WORKLOADS):
        parser.error(f"no workload named {', '.join(sorted(unknown))}")
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", 2)

    timings = [measure(name, options.rounds) for name in options.names]
    table = Table(
        *("workload", "meshloom ms", "XLA:CPU ms", "speed-up", "meshloom GFLOP/s"),
        caption=f"medians of {options.rounds} calls; jax {jax.__version__}",
    )
    for t in timings:
        cells = (t.ours * 1e3, t.xla * 1e3, t.ratio, t.flops / t.ours / 1e9)
        table.add_row(t.name, *(f"{cell:.2f}" for cell in cells))
    mean = statistics.geometric_mean(t.ratio for t in timings)
    table.add_row("geometric mean", "", "", f"{mean:.2f}", "")
    Console().print(table)


if __name__ == "__main__":
    main()
