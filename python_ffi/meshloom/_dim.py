"""Dimensions that are known only at a call."""

from __future__ import annotations

import numbers
from collections.abc import Callable
from typing import Any

from . import _ffi


def _operator(name: str, *, reflected: bool = False) -> Callable[[Dim, Dim | int], Dim | int]:
    def method(self: Dim, other: object) -> Any:
        if not isinstance(other, (Dim, numbers.Integral)):
            return NotImplemented
        return _ffi.call("dim.combine", name, *((other, self) if reflected else (self, other)))

    return method


class Dim(_ffi.Object, type_name="Dim"):
    """An expression in a builder's symbols. Arithmetic that cancels them all gives an int."""

    __add__ = __radd__ = _operator("add")
    __mul__ = __rmul__ = _operator("mul")
    __sub__, __rsub__ = _operator("sub"), _operator("sub", reflected=True)
    __floordiv__, __rfloordiv__ = _operator("floordiv"), _operator("floordiv", reflected=True)
    __mod__, __rmod__ = _operator("mod"), _operator("mod", reflected=True)

    def __neg__(self) -> Dim | int:
        return 0 - self

    def __repr__(self) -> str:
        return str(_ffi.call("dim.print", self))

    # The text is canonical.
    def __eq__(self, other: object) -> bool:
        return repr(self) == repr(other) if isinstance(other, Dim) else NotImplemented

    def __hash__(self) -> int:
        return hash(repr(self))
