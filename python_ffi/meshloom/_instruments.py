"""Instruments that time, record and check passes."""

from __future__ import annotations

import difflib
import itertools
import os
import sys
from pathlib import Path
from typing import Any, TextIO

import numpy as np
from numpy.typing import NDArray

from . import _compare
from ._executable import compile
from ._ffi import Error
from ._module import Module, parse, structural_equal
from ._pass_context import Instrument, PassRun


class Timing(Instrument):
    """Keeps the name and the seconds of each pass in `times`. `str` gives a table."""

    def __init__(self) -> None:
        self.times: list[tuple[str, float]] = []

    def after(self, run: PassRun) -> None:
        self.times.append((run.name, run.seconds))

    def __str__(self) -> str:
        return "\n".join(f"{1000 * seconds:9.2f} ms  {name}" for name, seconds in self.times)


class Dump(Instrument):
    """Writes the module after each pass to a numbered file in `folder`, or to standard error."""

    def __init__(self, folder: str | os.PathLike[str] | None = None) -> None:
        self._folder = None if folder is None else Path(folder)
        self._numbers = itertools.count()

    def after(self, run: PassRun) -> None:
        if self._folder is None:
            print(f"// after {run.name}\n{run.output}", file=sys.stderr)
            return
        self._folder.mkdir(parents=True, exist_ok=True)
        path = self._folder / f"{next(self._numbers):03}-{run.name.replace('/', '_')}.loom"
        path.write_bytes(str(run.output).encode(errors="surrogateescape"))


class Diff(Instrument):
    """Prints what each pass changed, as a unified diff, to `file` or standard error."""

    def __init__(self, file: TextIO | None = None) -> None:
        self._file = file

    def after(self, run: PassRun) -> None:
        before, after = (str(module).splitlines(True) for module in (run.input, run.output))
        lines = difflib.unified_diff(before, after, f"before {run.name}", f"after {run.name}")
        (self._file or sys.stderr).write("".join(lines) or f"{run.name} changed nothing\n")


class Verify(Instrument):
    """Checks that the output of each pass prints as text that parses back equal.

    Given arguments, it also interprets the module before and after each pass, and names the first
    that changes a result. The structure of every output is verified with or without this.
    """

    def __init__(self, /, *arrays: object, **named: object) -> None:
        self._arrays, self._named = arrays, named

    def after(self, run: PassRun) -> None:
        if not structural_equal(parse(str(run.output), f"<after {run.name}>"), run.output):
            raise Error(f"the module that the pass {run.name} returned does not parse back equal")
        if (self._arrays or self._named) and not structural_equal(run.input, run.output):
            self._compare_results(run)

    def _compare_results(self, run: PassRun) -> None:
        expected = self._results(run.input)
        try:
            results = self._results(run.output)
        except Error as error:
            raise Error(f"{error} (in the module that the pass {run.name} returned)") from None
        if len(results) != len(expected):
            raise Error(f"the pass {run.name} changed the number of results")
        for index, (result, wanted) in enumerate(zip(results, expected, strict=True)):
            if problem := _compare.difference(result, wanted, None, None):
                raise Error(f"the pass {run.name} changed out{index}: {problem}")

    def _results(self, module: Module) -> list[NDArray[Any]]:
        return [np.asarray(out) for out in compile(module, "interp")(*self._arrays, **self._named)]
