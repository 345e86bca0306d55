"""Places in source files, and the place in the user's code that is calling the package."""

from __future__ import annotations

import inspect
import itertools
import os
from typing import Any, NamedTuple

from ._ffi import Error


class Location(NamedTuple):
    file: str
    line: int
    column: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}:{self.column}"


def _user_location() -> Location | None:
    """The innermost frame outside this package."""
    package = os.path.dirname(__file__) + os.sep
    frame = inspect.currentframe()
    while frame is not None and frame.f_code.co_filename.startswith(package):
        frame = frame.f_back
    if frame is None:
        return None
    positions: Any = getattr(frame.f_code, "co_positions", tuple)()  # none in Python 3.10
    position = next(itertools.islice(positions, frame.f_lasti // 2, None), None)
    column = position[2] if position else None
    return Location(frame.f_code.co_filename, frame.f_lineno, (column or 0) + 1)


class CallSite:
    """A context that gives the user's location, and puts it on any Error that lacks it."""

    def __enter__(self) -> Location | None:
        self._where = _user_location()
        return self._where

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        if isinstance(error, Error) and self._where is not None:
            prefix = f"{self._where}: "
            error.args = (prefix + str(error).removeprefix(prefix),)
