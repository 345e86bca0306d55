"""Arranges the loops of a kernel by hand."""

from __future__ import annotations

from ._compute import located
from ._kernel import Kernel


class Schedule:
    """Steps that change the order of a kernel's work, and not its result.

    A block is named by its buffer and a loop by its iterator, such as "%i". An illegal step
    raises an Error with the reason, and changes nothing.
    """

    def __init__(self, kernel: Kernel) -> None:
        self._object = located("schedule.create", kernel)

    @property
    def kernel(self) -> Kernel:
        """The kernel after the steps so far."""
        kernel: Kernel = located("schedule.kernel", self._object)
        return kernel

    @property
    def blocks(self) -> list[str]:
        """Each block, after those that it reads."""
        return list(located("schedule.blocks", self._object))

    def loops(self, block: str) -> list[str]:
        """The loops of a block, outermost first. At first, those that reduce come last."""
        return list(located("schedule.loops", self._object, block))

    def split(self, loop: str, factor: int) -> tuple[str, str]:
        """An outer loop and an inner one of `factor` iterations, which need not divide."""
        outer, inner = self._step("split", loop, factor)
        return outer, inner

    def fuse(self, *loops: str) -> str:
        """One loop in place of several, each directly inside the one before."""
        return self._step("fuse", loops)[0]

    def reorder(self, *loops: str) -> None:
        """Puts loops of one block in this order, in the places that they have between them."""
        self._step("reorder", loops)

    def inline(self, block: str) -> None:
        """Computes each element of a temporary wherever it is read."""
        self._step("inline", block)

    def compute_at(self, block: str, loop: str) -> None:
        """Computes, in each iteration of `loop`, the part of a temporary that is read there."""
        self._step("compute_at", block, loop)

    def cache_read(self, block: str, buffer: str, at: str | None = None) -> str:
        """A new block that copies `buffer` for `block` to read, in the loop `at` if given."""
        return self._step("cache_read", block, buffer, at)[0]

    def cache_write(self, block: str, at: str | None = None) -> str:
        """A new block that does the reduction of `block`, or all its work if it has none."""
        return self._step("cache_write", block, at)[0]

    def bind(self, loop: str, axis: str) -> None:
        """Spreads a loop over an axis of a GPU, such as "blockIdx.x" or "threadIdx.y"."""
        self._step("bind", loop, axis)

    def parallel(self, loop: str) -> None:
        """Spreads a loop over the threads of a CPU."""
        self._step("parallel", loop)

    def vectorize(self, loop: str) -> None:
        """Runs a loop of constant extent in the lanes of the target's vectors."""
        self._step("vectorize", loop)

    def unroll(self, loop: str) -> None:
        """Writes out each iteration of a loop of constant extent."""
        self._step("unroll", loop)

    def __str__(self) -> str:
        return str(self.kernel)

    def _step(self, name: str, *arguments: object) -> list[str]:
        self._object, *names = located(f"schedule.{name}", self._object, *arguments)
        return list(names)
