"""Times real GPT-2 on every core, in turns with XLA:CPU, PyTorch and ONNX Runtime.

meshloom compiles the StableHLO that XLA gets. Logits and caches are checked against those of the
transformers library. compile_time.py times the compilers.
"""

from __future__ import annotations

import dataclasses
import sys
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jax
import numpy as np
import torch
from gpt2_jax import lower, on_xla
from gpt2_onnx import on_onnx_runtime
from gpt2_step import CASES, MODEL, Step, example, load_step
from gpt2_torch import on_torch
from harness import Call, choose, make_parser, print_table, time_in_turns

import meshloom as ml

# transformers imports a package named kernels, which this folder's kernels.py must not hide.
sys.path.append(sys.path.pop(0))
from transformers import GPT2LMHeadModel

OURS = {"meshloom, one device": 1, "meshloom, two devices": 2}
PEERS = {
    "XLA:CPU": on_xla,
    "PyTorch eager": lambda step: on_torch(step, compiled=False),
    "torch.compile": lambda step: on_torch(step, compiled=True),
    "ONNX Runtime": on_onnx_runtime,
}


def from_stablehlo(step: Step, devices: int) -> ml.Module:
    module = ml.parse(lower(step).as_text())
    shardings = {
        f"arg{index}": ", ".join(axis or "_" for axis in axes)
        for index, name in enumerate(step.weights, start=2 + len(step.caches))
        for end, axes in example.SHARDINGS.items()
        if name.endswith(end)
    }
    return module.shard(shardings, mesh={"model": devices}) if devices > 1 else module


def on_meshloom(step: Step, module: ml.Module) -> Call:
    exe = ml.compile(module)
    arguments = list(exe.place(*step.arguments))

    def call() -> tuple[Any, ...]:
        results = exe(*arguments)
        arguments[2 : 2 + len(step.caches)] = results[1:]
        return results

    return call


@torch.no_grad()
def with_reference(step: Step, folder: Path) -> tuple[Step, list[np.ndarray]]:
    """The step with its history in the caches, and the results that it should give."""
    tokens = torch.tensor(np.concatenate([step.history, step.tokens]))
    output = GPT2LMHeadModel.from_pretrained(folder)(tokens[None], use_cache=True)
    filled = [x[0] for layer in output.past_key_values.layers for x in (layer.keys, layer.values)]

    def caches_of(length: int) -> list[np.ndarray]:
        empty = step.caches[0].shape[1] - length
        return [np.pad(x[:, :length], ((0, 0), (0, empty), (0, 0))) for x in filled]

    expected = [output.logits[0, -1:].numpy(), *caches_of(len(tokens))]
    return dataclasses.replace(step, caches=caches_of(len(step.history))), expected


def measure(case: str, folder: Path, symbolic: bool, rounds: int) -> dict[str, float]:
    step, expected = with_reference(load_step(folder, case), folder)
    calls = {name: make(step) for name, make in PEERS.items()}
    for name, devices in OURS.items():
        if symbolic:
            calls[name] = on_meshloom(step, example.build(step.config, step.weights, devices))
        else:
            calls[name] = on_meshloom(step, from_stablehlo(step, devices))
    return time_in_turns(case, calls, expected, rounds)


def main() -> None:
    parser = make_parser(__doc__, rounds=11)
    parser.add_argument("names", nargs="*", help="parts of the names of cases; default: all")
    parser.add_argument("--model", default=MODEL, help="a hub name or a folder")
    parser.add_argument(
        "--symbolic", action="store_true", help="give meshloom examples/gpt2.py's module instead"
    )
    options = parser.parse_args()
    cases = choose(parser, options.names, CASES)
    folder = example.locate(options.model)
    jax.config.update("jax_platforms", "cpu")

    times = [measure(case, folder, options.symbolic, options.rounds) for case in cases]
    print(*(f"{name} {version(name)}" for name in ("jax", "torch", "onnxruntime")), sep="; ")
    print()
    print_table(("ms", *cases), [(who, *(t[who] * 1e3 for t in times)) for who in (*OURS, *PEERS)])
    groups = {"XLA and PyTorch": PEERS.keys() - {"ONNX Runtime"}, "all peers": PEERS.keys()}
    for label, peers in groups.items():
        rows = [(who, *(min(t[peer] for peer in peers) / t[who] for t in times)) for who in OURS]
        print_table((f"Speed-up over the best of {label}", *cases), rows)


if __name__ == "__main__":
    main()
