"""Measures this host's f32 FMA peak, with its widest vectors, and its read bandwidth."""

import os
import subprocess
from typing import NamedTuple

from harness import build_native, make_parser, print_table, wait_until_idle


class Limits(NamedTuple):
    core_flops: float
    flops: float
    core_bandwidth: float
    bandwidth: float


def measure_limits(block_bytes: int = 1 << 20, rounds: int = 20) -> Limits:
    """Rates a second. Bandwidth is that of whichever cache or memory holds `block_bytes`."""
    command = [build_native("limits.c", "-fopenmp", "-ffp-contract=fast"), rounds, block_bytes]
    wait_until_idle()
    output = subprocess.check_output(
        list(map(str, command)), env=os.environ | {"OMP_PROC_BIND": "true"}
    )
    return Limits(*map(float, output.split()))


def main() -> None:
    rounds = make_parser(__doc__, rounds=20).parse_args().rounds
    found = {size: measure_limits(size << 20, rounds) for size in (1, 16, 64, 1024)}
    peak = Limits(*map(max, *found.values()))
    rows = [("FMA, GFLOP/s", peak.core_flops / 1e9, peak.flops / 1e9)]
    for size, limits in found.items():
        rows += [(f"Reading {size} MiB, GB/s", limits.core_bandwidth / 1e9, limits.bandwidth / 1e9)]
    print_table(("Limit", "One core", "All cores"), rows)


if __name__ == "__main__":
    main()
