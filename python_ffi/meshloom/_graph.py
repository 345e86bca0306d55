"""Read-only views of a module's functions."""

from __future__ import annotations

from . import _ffi


class Function(_ffi.Object, type_name="GraphFunction"):
    """A function of a module, or a region of one of its nodes."""
