"""Python functions as passes."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar, overload

from . import _ffi, _pass_context
from ._ffi import Error
from ._graph import Function
from ._kernel import Kernel
from ._module import Module
from ._pass import OPTION_TYPES, Pass

_T = TypeVar("_T")
_P = ParamSpec("_P")


def _options_of(function: Callable[..., object], name: str) -> list[tuple[str, str, object, str]]:
    """The keyword-only parameters whose annotation, or else default, has the type of an option."""
    options = []
    for parameter in inspect.signature(function).parameters.values():
        if parameter.kind is not parameter.KEYWORD_ONLY or parameter.default is None:
            continue
        required = parameter.default is parameter.empty
        kind = str(getattr(parameter.annotation, "__name__", parameter.annotation))
        if kind not in OPTION_TYPES:
            kind = type(parameter.default).__name__
        if kind in OPTION_TYPES:
            options.append((parameter.name, kind, None if required else parameter.default, ""))
        elif required:
            raise Error(f"{name}: annotate the option {parameter.name} as bool, int, float or str")
    return options


class _Decorator(Generic[_T]):
    def __init__(self, level: str, subject: type[_T], doc: str) -> None:
        self._level, self._subject = level, subject
        self.__doc__ = f"""{doc}

        It is registered under `name` or its own, in place of any of that name. The first line of
        its docstring describes it, and its keyword-only parameters are its options. `needs` names
        the stages that must have run.
        """

    @overload
    def __call__(
        self,
        function: Callable[Concatenate[_T, _P], _T],
        *,
        name: str | None = None,
        needs: Iterable[str] = (),
    ) -> Pass: ...
    @overload
    def __call__(
        self, *, name: str | None = None, needs: Iterable[str] = ()
    ) -> Callable[[Callable[Concatenate[_T, ...], _T]], Pass]: ...
    def __call__(
        self, function: Any = None, *, name: str | None = None, needs: Iterable[str] = ()
    ) -> Any:
        stages = [needs] if isinstance(needs, str) else list(needs)
        if function is None:
            return lambda function: self._define(function, name, stages)
        return self._define(function, name, stages)

    def _define(self, function: Callable[..., object], name: str | None, needs: list[str]) -> Pass:
        if not callable(function):
            raise Error(f"{self._level}_pass takes a function, got {function!r}; a name is name=")
        name = name or getattr(function, "__name__", type(function).__name__)
        summary = (inspect.getdoc(function) or "").partition("\n")[0]
        options = _options_of(function, name)
        types = {option: OPTION_TYPES[kind] for option, kind, _, _ in options}

        def run(subject: _T, given: list[tuple[str, object]], context: _ffi.Object) -> _T | None:
            with _pass_context.within(context):
                output = function(subject, **{key: types[key](value) for key, value in given})
            return output if isinstance(output, self._subject) else None  # the library says so

        defined: Pass = _ffi.call(
            "passes.define", name, summary, self._level, options, needs, _ffi.callback(run)
        )
        return defined


module_pass = _Decorator("module", Module, "Makes a pass of a function from module to module.")
function_pass = _Decorator(
    "function", Function, "Makes a pass that maps each function of a module, callees first."
)
kernel_pass = _Decorator(
    "kernel", Kernel, "Makes a pass that maps each kernel that `call_tir` calls, in regions too."
)
