"""Programs, read from text and printed back."""

from __future__ import annotations

import os
from pathlib import Path

from . import _ffi


class Module(_ffi.Object, type_name="Module"):
    """A program at any stage of lowering. It never changes; `str` gives text that parses back."""

    def __str__(self) -> str:
        return str(_ffi.call("ir.print", self, False))


def expect_module(value: object, taker: str) -> None:
    if not isinstance(value, Module):
        is_source = isinstance(value, (str, bytes, os.PathLike))
        hint = "; read text with meshloom.parse, or a file with meshloom.load" * is_source
        raise _ffi.Error(f"{taker} takes a Module, got {type(value).__name__}{hint}")


def parse(text: str | bytes, file: str = "<text>") -> Module:
    """Reads meshloom text or StableHLO. Locations name `file`."""
    module: Module = _ffi.call("ir.parse", text, file)
    return module


def load(path: str | os.PathLike[str]) -> Module:
    """Reads a file of meshloom text or StableHLO, told apart by content."""
    try:
        text = Path(path).read_bytes()
    except OSError as error:
        raise _ffi.Error(f"{os.fspath(path)}: {error.strerror}") from None
    return parse(text, os.fspath(path))


def structural_equal(a: Module, b: Module) -> bool:
    """Equality up to source locations and local names. Floats are compared bit for bit."""
    return bool(_ffi.call("ir.structural_equal", a, b))
