"""Passes. Each one in the registry appears here as a constructor: `passes.FuseOps(max_ops=4)`."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING

from . import _ffi
from ._instruments import Diff, Dump, Timing, Verify
from ._pass import Option, Pass, Sequential, default_pipeline, get, parse_pipeline, registered
from ._pass_context import Instrument, OptionValue, PassContext, PassRun, current_target
from ._pass_decorators import function_pass, kernel_pass, module_pass

if TYPE_CHECKING:
    from ._pass_stubs import *  # noqa: F403

__all__ = [
    "Diff",
    "Dump",
    "Instrument",
    "Option",
    "Pass",
    "PassContext",
    "PassRun",
    "Sequential",
    "Timing",
    "Verify",
    "current_target",
    "default_pipeline",
    "function_pass",
    "get",
    "kernel_pass",
    "module_pass",
    "parse_pipeline",
    "registered",
]


def _parameter(option: Option) -> inspect.Parameter:
    default = inspect.Parameter.empty if option.default is None else option.default
    return inspect.Parameter(
        option.name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=option.type
    )


def __getattr__(name: str) -> Callable[..., Pass]:
    try:
        found = get(name)
    except _ffi.Error as error:
        raise AttributeError(str(error)) from None

    def construct(*unexpected: object, **options: OptionValue) -> Pass:
        if unexpected:
            raise _ffi.Error(f"{name} takes options by name; to run it, write {name}()(module)")
        return found.with_options(**options)

    lines = "\n".join(f"{option}  {option.summary}".rstrip() for option in found.options)
    construct.__name__ = construct.__qualname__ = name
    construct.__doc__ = f"{found.summary}\n\n{lines}".strip()
    construct.__dict__["__signature__"] = inspect.Signature(
        [_parameter(option) for option in found.options], return_annotation=Pass
    )
    return construct


def __dir__() -> list[str]:
    return [*__all__, *dict(_ffi.call("passes.list"))]
