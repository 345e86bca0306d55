"""What the benchmarks share: options, timing in turns, checks, tables and building C."""

from __future__ import annotations

import argparse
import os
import statistics
import subprocess
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

ROOT = Path(__file__).resolve().parents[1]
WARM_UP_CALLS = 3
TURN_SECONDS = 0.02
# Of the largest element of a result. Summing in another order moves f32 by about 1e-6 of that.
TOLERANCE = {"float32": 2e-5, "bfloat16": 5e-2}

Call = Callable[[], Sequence[Any]]  # returns its results, ready


def make_parser(description: str | None, rounds: int) -> argparse.ArgumentParser:
    def positive(text: str) -> int:
        if int(text) < 1:
            raise ValueError(text)
        return int(text)

    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--rounds", type=positive, default=rounds, help=f"default: {rounds}")
    return parser


def choose(parser: argparse.ArgumentParser, words: list[str], names: Iterable[str]) -> list[str]:
    """The names that contain one of the words, or all of them if there is no word."""
    names = list(names)
    for word in words:
        if not any(word in name for name in names):
            parser.error(f"{word} matches none of: {', '.join(names)}")
    return [name for name in names if not words or any(word in name for word in words)]


def check(label: str, results: Sequence[Any], expected: Sequence[np.ndarray]) -> None:
    for index, (result, want) in enumerate(zip(results, expected, strict=True)):
        got, wide = np.asarray(result).astype(np.float64), want.astype(np.float64)
        if got.shape != wide.shape:
            raise SystemExit(f"{label}: result {index} has shape {got.shape}, not {wide.shape}")
        error = np.abs(got - wide).max()
        allowed = TOLERANCE.get(want.dtype.name, 0) * np.abs(wide).max()
        if not error <= allowed:
            raise SystemExit(f"{label}: result {index} is off by {error:g}, over {allowed:g}")


def wait_until_idle() -> None:
    """Thread pools spin for a while after their work, which would slow whoever is next."""
    for _ in range(200):
        before = time.process_time()
        time.sleep(0.01)
        if time.process_time() - before < 0.001:
            return
    raise SystemExit("a thread is still spinning after two seconds, so no timing would be fair")


def take_turn(call: Call) -> tuple[float, Sequence[Any]]:
    """An untimed call wakes the threads and fills the caches. Then short calls are repeated."""
    wait_until_idle()
    call()
    times: list[float] = []
    while True:
        start = time.perf_counter()
        results = call()
        times.append(time.perf_counter() - start)
        if sum(times) >= TURN_SECONDS:
            return statistics.median(times), results
        del results


def time_in_turns(
    label: str, calls: Mapping[str, Call], expected: Sequence[np.ndarray], rounds: int
) -> dict[str, float]:
    """The median seconds of each call. The results that end each turn are checked."""
    for call in calls.values():
        for _ in range(WARM_UP_CALLS):
            call()
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(rounds):
        for name, call in calls.items():
            seconds, results = take_turn(call)
            check(f"{label}, {name}", results, expected)
            times[name].append(seconds)
    return {name: statistics.median(seconds) for name, seconds in times.items()}


def print_table(header: Sequence[str], rows: Sequence[Sequence[str | float]]) -> None:
    """Prints Markdown, if there are rows. A short row ends in empty cells."""
    if not rows:
        return
    lines = [
        [cell if isinstance(cell, str) else f"{cell:.{1 if cell >= 20 else 2}f}" for cell in row]
        + [""] * (len(header) - len(row))
        for row in (header, *rows)
    ]
    first, *others = (max(3, *map(len, column)) for column in zip(*lines, strict=True))
    lines.insert(1, ["-" * first, *("-" * (width - 1) + ":" for width in others)])
    for name, *cells in lines:
        print("|", " | ".join([name.ljust(first), *map(str.rjust, cells, others)]), "|")
    print(flush=True)


def build_native(name: str, *flags: str) -> Path:
    """Compiles a C or C++ file of this folder for this processor, once in each version."""
    source = ROOT / "benchmarks" / name
    output = ROOT / "build" / "benchmarks" / source.stem
    if not output.exists() or output.stat().st_mtime < source.stat().st_mtime:
        output.parent.mkdir(parents=True, exist_ok=True)
        compiler = os.getenv("CC", "cc") if source.suffix == ".c" else os.getenv("CXX", "c++")
        subprocess.run([compiler, "-O3", "-march=native", source, "-o", output, *flags], check=True)
    return output
