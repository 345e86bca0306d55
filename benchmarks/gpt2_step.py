"""The work that every implementation of GPT-2 does in a call.

It reads tokens from a position on, writes their keys and values into caches in place, and gives
the last token's logits and the caches. A repeated call does the same again.
"""

from __future__ import annotations

import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from harness import ROOT

sys.path.append(str(ROOT))
from examples import gpt2 as example

MODEL = "openai-community/gpt2"
# Tokens, position and the caches' capacity. Decoding fills the last slot, so that those who mask
# the empty slots and those who skip them do the same work.
CASES = {"prefill 128": (128, 0, 256), "prefill 512": (512, 0, 640), "decode": (1, 255, 256)}


@dataclass(frozen=True)
class Step:
    config: example.Config
    weights: dict[str, np.ndarray]
    history: np.ndarray  # the tokens before the position
    tokens: np.ndarray
    caches: list[np.ndarray]  # each layer's keys and values, as [heads, capacity, head width]

    @property
    def position(self) -> np.ndarray:
        return np.array(len(self.history), np.int32)

    @property
    def is_prefill(self) -> bool:
        """Whether the new tokens have only each other to attend to."""
        return len(self.history) == 0

    @property
    def arguments(self) -> list[np.ndarray]:
        return [self.tokens, self.position, *self.caches, *self.weights.values()]


def load_step(folder: Path, case: str) -> Step:
    """Real weights, seeded tokens and empty caches."""
    config, weights = example.load(folder)
    count, position, capacity = CASES[case]
    rng = np.random.default_rng(0)
    tokens = rng.integers(len(weights["wte.weight"]), size=position + count, dtype=np.int32)
    shape = (config.heads, capacity, config.head_width)
    caches = [np.zeros(shape, np.float32) for _ in config.caches]
    return Step(config, weights, tokens[:position], tokens[position:], caches)
