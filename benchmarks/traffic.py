"""Prints the bytes that each workload sends, and its matmul flops, beside XLA's.

Each program is run, its results are checked, and the bytes are those that the communicator counted.
"""

from __future__ import annotations

import argparse
import json
import statistics
from pathlib import Path

import numpy as np
from rich.console import Console
from rich.table import Table

import meshloom as ml

FOLDER = Path(__file__).parents[1] / "tests" / "workloads"


def measure(name: str) -> tuple[int, int, float]:
    """Our bytes, XLA's, and the ratio of the flops."""
    xla = json.loads((FOLDER / name / "xla.json").read_text())
    inputs, expected = (np.load(FOLDER / name / file) for file in ("inputs.npz", "expected.npz"))
    exe = ml.compile(ml.load(FOLDER / name / "program.mlir"))
    for i, result in enumerate(exe(*(inputs[f"arg{i}"] for i in range(len(inputs))))):
        want = expected[f"out{i}"]
        got = np.asarray(result).astype(want.dtype)
        np.testing.assert_allclose(got, want, xla["rtol"][i], xla["atol"][i], err_msg=name)
    ours, theirs = exe.report()["matmul_flops_per_device"], xla["matmul_flops_per_device"]
    flops = ours / theirs if ours != theirs else 1.0
    return exe.counters()["bytes_per_device"], xla["bytes_per_device_fair"], flops


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    names = sorted(path.parent.name for path in FOLDER.glob("*/program.mlir"))
    parser.add_argument("names", nargs="*", default=names)
    table = Table("workload", "meshloom bytes", "XLA bytes", "ratio", "ratio of flops")
    ratios = []
    for name in parser.parse_args().names:
        ours, theirs, flops = measure(name)
        ratios.append(ours / theirs)
        table.add_row(name, f"{ours:,}", f"{theirs:,}", f"{ratios[-1]:.2f}", f"{flops:.2f}")
    table.add_row("geometric mean", "", "", f"{statistics.geometric_mean(ratios):.3f}", "")
    Console().print(table)


if __name__ == "__main__":
    main()
