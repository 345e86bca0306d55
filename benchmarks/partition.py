"""Times the four sharding passes on a GPT-3-sized transformer, for a mesh of 1,024 devices.

Each depth has a process of its own, so that the peak memory is that of one partitioning.
"""

from __future__ import annotations

import multiprocessing
import resource
import statistics
import time

from rich.console import Console
from rich.table import Table

import meshloom as ml

BATCH, LENGTH, WIDTH, HEADS, VOCABULARY = 1024, 2048, 12288, 96, 50304
ROUNDS = 5


def transformer(layers: int) -> ml.Module:
    """Data parallel, with weights split for tensor parallelism and FSDP."""
    b = ml.Builder()
    mesh = b.mesh(data=16, fsdp=8, model=8)

    def norm(x: ml.Value, name: str) -> ml.Value:
        gain, bias = (b.param(f"{name}.{part}", "bf16", (WIDTH,)) for part in ("gain", "bias"))
        return b.layer_norm(x, gain, bias)

    def dense(x: ml.Value, name: str, width: int, *axes: str) -> ml.Value:
        weight = b.param(f"{name}.w", "bf16", (x.shape[-1], width), mesh[axes])
        return x @ weight + b.param(f"{name}.b", "bf16", (width,))

    def heads(x: ml.Value) -> ml.Value:
        return x.reshape((BATCH, LENGTH, HEADS, WIDTH // HEADS)).transpose((0, 2, 1, 3))

    rows = mesh[("data", "fsdp"), None, None]
    tokens = b.param("tokens", "i32", (BATCH, LENGTH), mesh[("data", "fsdp"), None])
    table = b.param("table", "bf16", (VOCABULARY, WIDTH), mesh["model", "fsdp"])
    x = b.take(table, tokens)
    for i in range(layers):
        x = b.annotate_sharding(x, rows)
        h = norm(x, f"{i}.norm1")
        q, k, v = (heads(dense(h, f"{i}.{name}", WIDTH, "fsdp", "model")) for name in "qkv")
        mixed = b.attention(q, k, v, causal=True).transpose((0, 2, 1, 3)).reshape(x.shape)
        x = x + dense(mixed, f"{i}.out", WIDTH, "model", "fsdp")
        h = dense(norm(x, f"{i}.norm2"), f"{i}.up", 4 * WIDTH, "fsdp", "model").gelu()
        x = x + dense(h, f"{i}.down", WIDTH, "model", "fsdp")
    return b.finish(norm(x, "norm") @ table.T)


def measure(layers: int) -> tuple[int, int, float, float]:
    """The ops, the collectives, the seconds and the megabytes."""
    p = ml.passes
    stages = (
        p.PropagateSharding,
        p.LowerGlobalViewToLocalView,
        p.LegalizeRedistribute,
        p.LowerDistIR,
    )
    partition = p.Sequential([stage() for stage in stages])
    module = transformer(layers)
    seconds = []
    for _ in range(ROUNDS):
        start = time.perf_counter()
        partition(module)
        seconds.append(time.perf_counter() - start)
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    collectives = str(partition(module)).count(" = ccl.")
    return len(module.entry.nodes), collectives, statistics.median(seconds), megabytes


def main() -> None:
    table = Table("layers", "ops", "collectives", "seconds", "peak MB of the process")
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for layers in (24, 48, 96, 192):
            ops, collectives, seconds, megabytes = pool.apply(measure, (layers,))
            table.add_row(
                *map(str, (layers, ops, collectives)), f"{seconds:.2f}", f"{megabytes:.0f}"
            )
    Console().print(table)


if __name__ == "__main__":
    main()
