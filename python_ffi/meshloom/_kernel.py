"""Kernels of the loop IR."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from . import _dlpack, _dtypes, _ffi
from ._dim import Dim


class Buffer(NamedTuple):
    """An input or an output of a kernel."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[Dim | int, ...]


def buffer_from(name: str, dtype: str, shape: list[Dim | int]) -> Buffer:
    return Buffer(name, _dtypes.named(dtype), tuple(shape))


class Kernel(_ffi.Object, type_name="Kernel"):
    """A kernel, scheduled or not. It never changes; `str` gives text that parses back."""

    @property
    def name(self) -> str:
        return str(_ffi.call("tir.signature", self)[0])

    @property
    def inputs(self) -> tuple[Buffer, ...]:
        return tuple(buffer_from(*buffer) for buffer in _ffi.call("tir.signature", self)[1])

    @property
    def outputs(self) -> tuple[Buffer, ...]:
        return tuple(buffer_from(*buffer) for buffer in _ffi.call("tir.signature", self)[2])

    def __call__(self, *arrays: object) -> Any:
        """Runs on the interpreter, which checks every index. Several outputs give a tuple."""
        inputs = self.inputs
        try:
            if len(arrays) != len(inputs):
                plural = "s" * (len(inputs) != 1)
                raise _ffi.Error(f"expected {len(inputs)} argument{plural}, got {len(arrays)}")
            tensors = _ffi.call("tir.run", self, list(map(_argument, arrays, inputs)))
        except _ffi.Error as error:
            raise _ffi.Error(f"kernel @{self.name}: {error}") from None
        results = tuple(map(_dlpack.from_tensor, tensors))
        return results[0] if len(results) == 1 else results

    def __str__(self) -> str:
        return str(_ffi.call("tir.print", self))

    def __repr__(self) -> str:
        return f"<meshloom.tir.Kernel {str(self).partition(' {')[0].removeprefix('kernel ')}>"

    def __eq__(self, other: object) -> bool:
        """Equality of all but the kernel's own name and its location."""
        return isinstance(other, Kernel) and bool(_ffi.call("tir.equal", self, other))

    def __hash__(self) -> int:
        return hash((self.inputs, self.outputs))


def _argument(source: object, buffer: Buffer) -> _ffi.Object:
    try:
        return _dlpack.to_tensor(_dlpack.as_argument(source, buffer.dtype))
    except _ffi.Error as error:
        raise _ffi.Error(f"{buffer.name}: {error}") from None


def parse(text: str | bytes, file: str = "<kernel>") -> Kernel:
    """Reads and verifies the text of one kernel. Its symbols need no declaration."""
    kernel: Kernel = _ffi.call("tir.parse", text, file)
    return kernel
