"""Arrays that stay in a .safetensors file until parts of them are needed."""

from __future__ import annotations

import os
from typing import Any, Protocol, runtime_checkable

from . import _dtypes
from ._ffi import Error


@runtime_checkable
class Sliceable(Protocol):
    """What `safe_open(...).get_slice(name)` gives."""

    def get_shape(self) -> list[int]: ...
    def __getitem__(self, slices: tuple[slice, ...], /) -> Any: ...


def open_safetensors(path: str | os.PathLike[str]) -> dict[str, Sliceable]:
    """The arrays of a file, by name, for `Executable.place` or a call.

    Each process then reads only the parts that its own devices hold.
    """
    import safetensors

    _dtypes.named("bf16")
    try:
        with open(path, "rb"):  # for the system's own words on a file that cannot be read
            file: Any = safetensors.safe_open(os.fspath(path), "numpy")
        return {name: file.get_slice(name) for name in file.keys()}  # noqa: SIM118
    except OSError as error:
        raise Error(f"{path}: {error.strerror or error}") from None
    except safetensors.SafetensorError as error:
        raise Error(f"{path}: expected a .safetensors file: {error}") from None


def read_block(array: Sliceable, start: list[int], shape: list[int]) -> Any:
    try:
        return array[tuple(slice(first, first + n) for first, n in zip(start, shape, strict=True))]
    except Exception as error:  # such as a type that NumPy lacks
        raise Error(f"cannot read it: {error}") from None
