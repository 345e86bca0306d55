"""Times the compilation of GPT-2, from the same StableHLO text to an executable, beside XLA:CPU.

Each compilation has a fresh process, whose imports are not timed. meshloom's kernel cache is first
empty, then warm. Each executable is run on real weights, and checked against JAX's results.
"""

from __future__ import annotations

import multiprocessing
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import jax
import jax.extend
import numpy as np
from gpt2_jax import lower, on_xla
from gpt2_step import CASES, MODEL, example, load_step
from harness import check, choose, make_parser, print_table, wait_until_idle

import meshloom as ml

Outcome = tuple[float, list[np.ndarray]]  # the seconds taken to compile, and a call's results


def with_meshloom(text: str, folder: Path, case: str) -> Outcome:
    start = time.perf_counter()
    exe = ml.compile(ml.parse(text))
    seconds = time.perf_counter() - start
    return seconds, [np.asarray(result) for result in exe(*load_step(folder, case).arguments)]


def with_xla(text: str, folder: Path, case: str) -> Outcome:
    backend = jax.extend.backend.get_backend()
    options = jax.extend.backend.get_compile_options(num_replicas=1, num_partitions=1)
    start = time.perf_counter()
    exe = backend.compile_and_load(text, backend.devices()[:1], options)
    seconds = time.perf_counter() - start
    arguments = [jax.numpy.array(array) for array in load_step(folder, case).arguments]
    return seconds, [np.asarray(result) for result in exe.execute(arguments)]


def in_fresh_process(compiler: Callable[..., Outcome], *arguments: object) -> Outcome:
    wait_until_idle()
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(compiler, *arguments).result()


def measure(case: str, folder: Path, rounds: int) -> list[str | float]:
    step = load_step(folder, case)
    text, expected = lower(step).as_text(), [np.array(result) for result in on_xla(step)()]
    turns = {"XLA": with_xla, "cold": with_meshloom, "warm": with_meshloom}
    times: dict[str, list[float]] = {name: [] for name in turns}
    for _ in range(rounds):
        with tempfile.TemporaryDirectory() as cache:
            os.environ["MESHLOOM_CACHE_DIR"] = cache
            for name, compiler in turns.items():
                seconds, results = in_fresh_process(compiler, text, folder, case)
                check(f"{case}, {name}", results, expected)
                times[name].append(seconds)
    xla, cold, warm = (statistics.median(seconds) * 1e3 for seconds in times.values())
    return [case, xla, cold, cold / xla, warm]


def main() -> None:
    parser = make_parser(__doc__, rounds=3)
    parser.add_argument("names", nargs="*", help="parts of the names of cases; default: all")
    parser.add_argument("--model", default=MODEL, help="a hub name or a folder")
    options = parser.parse_args()
    cases = choose(parser, options.names, CASES)
    folder = example.locate(options.model)
    print_table(
        ("GPT-2", "XLA:CPU, ms", "meshloom cold, ms", "Share of XLA's", "meshloom warm, ms"),
        [measure(case, folder, options.rounds) for case in cases],
    )


jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_enable_compilation_cache", False)

if __name__ == "__main__":
    main()
