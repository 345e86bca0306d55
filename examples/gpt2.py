"""Streams text from GPT-2, sharded over several devices from annotations on its weights alone.

    python examples/gpt2.py "The meaning of life is" --devices 2

It needs the packages huggingface_hub, safetensors and tokenizers.
"""

from __future__ import annotations

import argparse
import json
import sys
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import snapshot_download
from numpy.typing import NDArray
from safetensors.numpy import load_file
from tokenizers import Tokenizer

import meshloom as ml

Weights = Mapping[str, NDArray[Any]]
FILES = ["config.json", "model.safetensors", "tokenizer.json"]

# All that is said about sharding. The first product of each pair is split on its columns and the
# second on its rows. The layouts of activations and caches, and the collectives, follow from it.
SHARDINGS = {
    "wte.weight": ("model", None),  # 50,257 rows: a split need not be even
    "attn.c_attn.weight": (None, "model"),
    "attn.c_attn.bias": ("model",),
    "attn.c_proj.weight": ("model", None),
    "mlp.c_fc.weight": (None, "model"),
    "mlp.c_fc.bias": ("model",),
    "mlp.c_proj.weight": ("model", None),
}


@dataclass(frozen=True)
class Config:
    layers: int
    heads: int
    width: int
    context: int
    epsilon: float = 1e-5

    @property
    def head_width(self) -> int:
        return self.width // self.heads

    @property
    def caches(self) -> list[str]:
        return [f"h.{layer}.{kind}" for layer in range(self.layers) for kind in ("keys", "values")]


def build(config: Config, weights: Weights, devices: int) -> ml.Module:
    """One step: reads `n` tokens from `position` on, and gives the next logits and the caches."""
    g = ml.Builder()
    mesh = g.mesh(model=devices)
    n = g.symbol("n", max=config.context, typical=1)
    capacity = g.symbol("capacity", max=config.context)

    tokens = g.param("tokens", "i32", (n,))
    position = g.param("position", "i32", ())
    cache_shape = (config.heads, capacity, config.head_width)
    caches = {name: g.param(name, "f32", cache_shape, donate=True) for name in config.caches}
    w = {}
    for name, array in weights.items():
        split = next((mesh[dims] for end, dims in SHARDINGS.items() if name.endswith(end)), None)
        w[name] = g.param(name, "f32", array.shape, split)

    positions = g.iota("i32", (n,), dim=0) + position
    visible = g.iota("i32", (n, capacity), dim=1) <= g.reshape(positions, (n, 1))

    def linear(x: ml.Value, name: str) -> Any:
        return x @ w[f"{name}.weight"] + w[f"{name}.bias"]

    def norm(x: ml.Value, name: str) -> Any:
        return g.layer_norm(x, w[f"{name}.weight"], w[f"{name}.bias"], epsilon=config.epsilon)

    def remember(name: str, x: ml.Value) -> ml.Value:
        caches[name] = g.dynamic_update_slice(caches[name], x.transpose((1, 0, 2)), 0, position, 0)
        return caches[name]

    def attend(x: ml.Value, block: str) -> Any:
        fused = linear(x, f"{block}.attn.c_attn")
        parts = (fused.slice((0, i * config.width), (n, config.width)) for i in range(3))
        q, k, v = (part.reshape((n, config.heads, config.head_width)) for part in parts)
        keys, values = remember(f"{block}.keys", k), remember(f"{block}.values", v)
        scores = g.dot(q, keys, "nhd,hcd->hnc") * config.head_width**-0.5
        mixed = g.dot(g.select(visible, scores, -np.inf).softmax(), values, "hnc,hcd->nhd")
        return linear(mixed.reshape((n, config.width)), f"{block}.attn.c_proj")

    x = g.take(w["wte.weight"], tokens) + g.take(w["wpe.weight"], positions)
    for layer in range(config.layers):
        block = f"h.{layer}"
        x += attend(norm(x, f"{block}.ln_1"), block)
        hidden = linear(norm(x, f"{block}.ln_2"), f"{block}.mlp.c_fc").gelu()
        x += linear(hidden, f"{block}.mlp.c_proj")
    last = norm(x.slice((n - 1, 0), (1, config.width)), "ln_f")
    return g.finish(g.dot(last, w["wte.weight"], "nd,vd->nv"), *caches.values())


class Model:
    """GPT-2, compiled once for every length, with its weights on the devices."""

    def __init__(self, config: Config, weights: Weights, devices: int, target: str = "cpu") -> None:
        self.config = config
        self.step = ml.compile(build(config, weights, devices), target)
        self.weights: dict[str, ml.ShardedTensor] = self.step.place(**weights)

    def generate(self, prompt: Sequence[int], count: int) -> Iterator[tuple[int, NDArray[Any]]]:
        """Yields the likeliest token and all the logits, `count` times."""
        config = self.config
        empty = np.zeros((config.heads, len(prompt) + count, config.head_width), np.float32)
        caches = self.step.place(**dict.fromkeys(config.caches, empty)).values()
        tokens, position = list(prompt), 0
        for _ in range(count):
            result, *caches = self.step(tokens, position, *caches, **self.weights)
            logits = np.asarray(result)[0]
            tokens, position = [int(logits.argmax())], position + len(tokens)
            yield tokens[0], logits


def locate(model: str) -> Path:
    """The folder `model`, or else a download of the model of that name."""
    folder = Path(model)
    if not folder.is_dir():
        try:
            folder = Path(snapshot_download(model, allow_patterns=FILES))
        except Exception as error:  # the hub's client has many kinds
            sys.exit(f"{model} is not a folder, and it cannot be downloaded: {error}")
    if missing := [name for name in FILES if not (folder / name).is_file()]:
        sys.exit(f"{model} has no {', '.join(missing)}")
    return folder


def load(folder: Path) -> tuple[Config, Weights]:
    settings = json.loads((folder / "config.json").read_bytes())
    if settings.get("model_type") != "gpt2":
        sys.exit(f"{folder} holds a model of type {settings.get('model_type')}, not gpt2")
    keys = ("n_layer", "n_head", "n_embd", "n_positions", "layer_norm_epsilon")
    # Checkpoints also keep causal masks, and some a second copy of the tied embedding.
    unused = (".attn.bias", ".attn.masked_bias", "lm_head.weight")
    weights = {
        name.removeprefix("transformer."): array
        for name, array in load_file(folder / "model.safetensors").items()
        if not name.endswith(unused)
    }
    return Config(*(settings[key] for key in keys)), dict(sorted(weights.items()))


def load_tokenizer(folder: Path) -> Any:
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    return getattr(tokenizer, "compile", lambda: tokenizer)()  # a step that version 1 added


def stream(tokens: Iterable[int], tokenizer: Any) -> int:
    """Prints tokens as they come, and counts them."""
    pending: list[int] = []
    count = 0
    for token in tokens:
        pending.append(token)
        count += 1
        text = tokenizer.decode(pending)
        if not text.endswith("\N{REPLACEMENT CHARACTER}"):  # a token may end inside a character
            print(text, end="", flush=True)
            pending.clear()
    print(tokenizer.decode(pending))
    return count


def main() -> None:
    parser = argparse.ArgumentParser(description="Streams text from GPT-2, sharded over devices.")
    parser.add_argument("prompt", nargs="?", default="Alan Turing theorized that computers would")
    parser.add_argument("--model", default="openai-community/gpt2", help="a hub name or a folder")
    parser.add_argument("--devices", type=int, default=2)
    parser.add_argument("--tokens", type=int, default=40, help="the most to generate")
    parser.add_argument("--target", default="cpu", choices=["cpu", "cuda", "cuda-sim", "interp"])
    options = parser.parse_args()
    if options.devices < 1 or options.tokens < 1:
        parser.error("--devices and --tokens must be positive")

    folder = locate(options.model)
    config, weights = load(folder)
    tokenizer = load_tokenizer(folder)
    end = tokenizer.token_to_id("<|endoftext|>")
    prompt = tokenizer.encode(options.prompt).ids or [end]
    count = min(options.tokens, config.context - len(prompt))
    if count < 1:
        sys.exit(f"the prompt has {len(prompt)} tokens; at most {config.context - 1} fit")

    model = Model(config, weights, options.devices, options.target)
    whole = sum(array.size * 4 for array in weights.values())
    held = sum(tensor.shard_bytes for tensor in model.weights.values())
    print(f"weights: {held:,} of {whole:,} bytes on each device", file=sys.stderr)
    del weights

    start = time.perf_counter()
    print(options.prompt, end="", flush=True)
    tokens = (token for token, _ in model.generate(prompt, count))
    made = stream(takewhile(lambda token: token != end, tokens), tokenizer)
    print(f"{made} tokens, {made / (time.perf_counter() - start):.1f} a second", file=sys.stderr)


if __name__ == "__main__":
    try:
        main()
    except ml.Error as error:
        sys.exit(str(error))
