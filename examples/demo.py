"""Shards a small transformer over a 2x2 mesh, shows its collectives, and checks the result."""

from __future__ import annotations

import argparse
import linecache
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np
from rich import box
from rich.console import Console
from rich.table import Table

import meshloom as ml

LAYERS, HEADS, HEAD_WIDTH, WIDTH, HIDDEN, VOCABULARY = 2, 4, 16, 64, 256, 101
BATCH, LENGTH = 4, 24

# Each weight's shape, and the mesh axis that splits each dimension.
BLOCK = {
    "query": ((WIDTH, HEADS, HEAD_WIDTH), (None, "model", None)),
    "key": ((WIDTH, HEADS, HEAD_WIDTH), (None, "model", None)),
    "value": ((WIDTH, HEADS, HEAD_WIDTH), (None, "model", None)),
    "out": ((HEADS, HEAD_WIDTH, WIDTH), ("model", None, None)),
    "up": ((WIDTH, HIDDEN), (None, "model")),
    "down": ((HIDDEN, WIDTH), ("model", None)),
}
WEIGHTS = {"embedding": ((VOCABULARY, WIDTH), ("model", None))} | {
    f"{name}{layer}": weight for layer in range(LAYERS) for name, weight in BLOCK.items()
}


def norm(x: ml.Value) -> Any:
    mean_square = (x * x).reduce_sum(dims=(2,)).reshape((*x.shape[:2], 1)) / WIDTH
    return x * (mean_square + 1e-5).rsqrt()


def transformer(*, sharded: bool) -> ml.Module:
    g = ml.Builder()
    mesh = g.mesh(data=2, model=2) if sharded else None
    n = g.symbol("n", typical=LENGTH)
    tokens = g.param("tokens", "i32", (BATCH, n), mesh["data", None] if mesh else None)
    w = {
        name: g.param(name, "f32", shape, mesh[split] if mesh else None)
        for name, (shape, split) in WEIGHTS.items()
    }

    causal = g.iota("i32", (n, n), dim=1) <= g.iota("i32", (n, n), dim=0)
    x = g.take(w["embedding"], tokens)
    for i in range(LAYERS):
        h = norm(x)
        q, k, v = (g.dot(h, w[f"{name}{i}"], "bnw,whd->bhnd") for name in ("query", "key", "value"))
        scores = g.dot(q, k, "bhnd,bhmd->bhnm") * HEAD_WIDTH**-0.5
        heads = g.select(causal, scores, -np.inf).softmax() @ v
        x += g.dot(heads, w[f"out{i}"], "bhnd,hdw->bnw")
        x += g.gelu(norm(x) @ w[f"up{i}"]) @ w[f"down{i}"]
    return g.finish(g.dot(norm(x), w["embedding"], "bnw,vw->bnv"))


def collectives_table(report: Mapping[str, Any]) -> Table:
    table = Table("Collective", "Devices", "Bytes", "Where and why", box=box.SIMPLE_HEAD)
    for collective in report["collectives"]:
        file, line, _ = collective["source"].rsplit(":", 2)
        code = linecache.getline(file, int(line)).strip()
        table.add_row(
            collective["kind"],
            str(collective["group_size"]),
            f"{collective['operand_bytes']:,}",
            f"line {line}: {code}\n  {collective['reason']}",
        )
    return table


def costs_table(alone: Mapping[str, Any], sharded: Mapping[str, Any]) -> Table:
    table = Table("On each device", "One device", "2x2 mesh", box=box.SIMPLE_HEAD)
    for title, key in [
        ("Kernel launches", "kernels"),
        ("Matmul flops", "matmul_flops_per_device"),
        ("Peak bytes", "peak_bytes_per_device"),
        ("Bytes sent", "bytes_per_device"),
    ]:
        table.add_row(title, f"{alone[key]:,.0f}", f"{sharded[key]:,.0f}")
    return table


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", default="cpu", choices=["cpu", "cuda", "cuda-sim"])
    target = parser.parse_args().target

    console = Console(markup=False, highlight=False)
    console.print(f"A transformer of {LAYERS} layers on the mesh [data=2, model=2]", style="bold")
    with console.status("Compiling"):
        sharded = ml.compile(transformer(sharded=True), target)
        alone = ml.compile(transformer(sharded=False), target)
    console.print(collectives_table(sharded.report()))
    console.print(costs_table(alone.report(), sharded.report()))

    random = np.random.default_rng(0)
    weights = {
        name: random.standard_normal(shape, np.float32) / 8 for name, (shape, _) in WEIGHTS.items()
    }
    agreed = True
    for length in (LENGTH, 7):  # one compilation serves both
        tokens = random.integers(VOCABULARY, size=(BATCH, length))
        got, expected = (np.asarray(run(tokens, **weights)[0]) for run in (sharded, alone))
        close = np.allclose(got, expected, rtol=1e-4, atol=1e-4)
        console.print(
            f"{length} tokens: the mesh {'agrees' if close else 'DISAGREES'} with one device;"
            f" the largest difference is {np.abs(got - expected).max():.1e}",
            style="green" if close else "bold red",
        )
        agreed &= close
    return 0 if agreed else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except ml.Error as error:
        sys.exit(str(error))
