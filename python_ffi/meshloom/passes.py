"""Passes. Each one in the registry appears here as a constructor: `passes.PropagateSharding()`."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable
from typing import overload

from . import _ffi
from ._module import Module

__all__ = ["Pass", "Sequential", "get", "module_pass"]

_Transform = Callable[[Module], Module]


class Pass(_ffi.Object, type_name="Pass"):
    """A function from module to module, whose output is verified."""

    def __call__(self, module: Module) -> Module:
        output: Module = _ffi.call("passes.run", self, module)
        return output


def get(name: str) -> Pass:
    """The registered pass of this name."""
    found: Pass = _ffi.call("passes.get", name)
    return found


def Sequential(passes: Iterable[Pass]) -> Pass:  # noqa: N802
    """A pass that runs each of `passes` in turn."""
    pipeline: Pass = _ffi.call("passes.sequential", list(passes))
    return pipeline


@overload
def module_pass(function: _Transform, *, name: str | None = None) -> Pass: ...
@overload
def module_pass(*, name: str | None = None) -> Callable[[_Transform], Pass]: ...
def module_pass(
    function: _Transform | None = None, *, name: str | None = None
) -> Pass | Callable[[_Transform], Pass]:
    """Registers a function as a pass, under `name` or its own, in place of any of that name."""

    def register(function: _Transform) -> Pass:
        pass_name = name or function.__name__
        summary = (inspect.getdoc(function) or "").partition("\n")[0]

        def run(module: Module) -> Module | None:
            output: object = function(module)
            return output if isinstance(output, Module) else None  # the library names the pass

        registered: Pass = _ffi.call("passes.register", pass_name, summary, _ffi.callback(run))
        return registered

    return register if function is None else register(function)


def __getattr__(name: str) -> Callable[[], Pass]:
    try:
        found = get(name)
    except _ffi.Error as error:
        raise AttributeError(str(error)) from None

    def construct() -> Pass:
        return found

    construct.__name__ = construct.__qualname__ = name
    construct.__doc__ = dict(_ffi.call("passes.list"))[name]
    return construct


def __dir__() -> list[str]:
    return [*__all__, *dict(_ffi.call("passes.list"))]
