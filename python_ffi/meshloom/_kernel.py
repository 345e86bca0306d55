"""Kernels of the loop IR."""

from __future__ import annotations

from . import _ffi


class Kernel(_ffi.Object, type_name="Kernel"):
    """A kernel, scheduled or not. It never changes."""
