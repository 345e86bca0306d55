"""Times collectives among threads beside Open MPI's among processes.

python benchmarks/collectives.py [--devices 2 8] [--rounds 7]
"""

from __future__ import annotations

import argparse
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

import meshloom as ml

OPS = {
    "all_reduce": "ccl.allreduce(%a, over=@g[d], ordered=1)",
    "all_gather": "ccl.allgather(%a, over=@g[d], dim=0, ordered=1)",
    "reduce_scatter": "ccl.reduce_scatter(%a, over=@g[d], dim=0, ordered=1)",
    "all_to_all": "ccl.all_to_all(%a, over=@g[d], from=0, to=0, ordered=1)",
}
# The floats on the larger side of a collective, and the trips of a round on two devices.
SIZES = {"3 KB": (768, 20_000), "1.5 MB": (393_216, 200)}


def on_threads(kind: str, devices: int, floats: int, trips: int) -> Callable[[], float]:
    """`ordered` keeps the collectives whose results nothing reads."""
    given = floats // devices if kind == "all_gather" else floats
    exe = ml.compile(
        ml.parse(f"""mesh @g = [d={devices}]
        func @main(%a: f32[{given}]) on @g {{
          repeat(%a, count={trips - 1}) {{
            (%a: f32[{given}])
            %b = {OPS[kind]}
            return
          }}
          %b = {OPS[kind]}
          return %b
        }}""")
    )
    x = np.random.default_rng(0).integers(100, size=(devices, given)).astype(np.float32)
    expected = {
        "all_reduce": lambda: np.tile(x.sum(0), (devices, 1)),
        "all_gather": lambda: np.tile(x.ravel(), (devices, 1)),
        "reduce_scatter": lambda: x.sum(0).reshape(devices, -1),
        "all_to_all": lambda: x.reshape(devices, devices, -1).swapaxes(0, 1).reshape(devices, -1),
    }[kind]()
    placed = exe.place(x)

    def measure() -> float:
        exe(*placed)
        start = time.perf_counter()
        (result,) = exe(*placed)
        seconds = time.perf_counter() - start
        np.testing.assert_array_equal(result, expected)
        assert exe.counters()["bytes_per_device"] >= trips * floats * 4 // 2
        return seconds / trips

    return measure


def on_mpi(peer: Path, kind: str, devices: int, floats: int, trips: int) -> float:
    command = ["mpirun", "--allow-run-as-root", "-n", devices]
    if devices > len(os.sched_getaffinity(0)):
        command += ["--oversubscribe", "--mca", "mpi_yield_when_idle", 1]
    else:
        command += ["--use-hwthread-cpus"]
    return float(subprocess.check_output(list(map(str, [*command, peer, kind, floats, trips]))))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--devices", type=int, nargs="+", default=[2, 8])
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        peer = Path(folder) / "peer"
        source = Path(__file__).with_name("collectives_mpi.c")
        subprocess.run(["mpicc", "-O2", source, "-o", peer], check=True)
        print("| Devices | Size | Collective | Threads, µs | Open MPI, µs | Speed-up |")
        print("|--:|--:|---|--:|--:|--:|")
        for devices in options.devices:
            for size, (floats, trips) in SIZES.items():
                for kind in OPS:
                    case = (kind, devices, floats, max(2, trips * 4 // devices**2))
                    measure = on_threads(*case)
                    rounds = [(measure(), on_mpi(peer, *case)) for _ in range(options.rounds)]
                    ours, theirs = (1e6 * statistics.median(t) for t in zip(*rounds, strict=True))
                    print(
                        f"| {devices} | {size} | `{kind}` | {ours:,.1f} | {theirs:,.1f} "
                        f"| {theirs / ours:.2f} |",
                        flush=True,
                    )


if __name__ == "__main__":
    main()
