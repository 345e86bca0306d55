"""The context in which passes run, and the hooks that watch them."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from . import _ffi
from ._ffi import Error
from ._module import Module

if TYPE_CHECKING:
    from ._pass import Pass

OptionValue = bool | int | float | str

# The library's contexts that are open on this thread, innermost last.
_open: ContextVar[tuple[_ffi.Object | None, ...]] = ContextVar("pass_contexts", default=(None,))


def current() -> _ffi.Object | None:
    return _open.get()[-1]


@contextlib.contextmanager
def within(context: _ffi.Object | None) -> Iterator[None]:
    token = _open.set((*_open.get(), context))
    try:
        yield
    finally:
        _open.reset(token)


def current_target() -> str:
    """What passes are scheduling for, "cpu" or "cuda". Inside `compile`, that is its target."""
    return str(_ffi.call("passes.target", current()))


def name_of(given: str | _ffi.Object) -> str:
    """The name of a pass that is given as itself or by name."""
    if inspect.isfunction(given):
        raise Error(f'expected a pass or its name, got a function; write "{given.__name__}"')
    return given if isinstance(given, str) else str(_ffi.call("passes.describe", given)[0])


def option_list(options: Mapping[str, object]) -> list[tuple[str, object]]:
    """What cannot be an option's value crosses as none, which the library refuses by name."""
    plain = {k: v.item() if isinstance(v, np.generic) else v for k, v in options.items()}
    return [(k, v if isinstance(v, OptionValue) else None) for k, v in plain.items()]


@dataclass(frozen=True)
class PassRun:
    """One run of a pass. `seconds` leaves out the verifier and the instruments."""

    name: str
    input: Module
    output: Module
    seconds: float


class Instrument:
    """Watches each pass that runs. Override either method; both run outside any context."""

    def before(self, name: str, module: Module) -> None:
        pass

    def after(self, run: PassRun) -> None:
        pass


def _hooks_of(instrument: Instrument | Callable[[PassRun], object]) -> list[_ffi.Function | None]:
    if isinstance(instrument, type) or not (
        isinstance(instrument, Instrument) or callable(instrument)
    ):
        raise Error(f"expected an instance of Instrument or a function, got {instrument!r}")

    def after(name: str, before: Module, output: Module, seconds: float) -> None:
        hook = instrument.after if isinstance(instrument, Instrument) else instrument
        with within(None):
            hook(PassRun(name, before, output, seconds))

    def before(name: str, module: Module) -> None:
        if isinstance(instrument, Instrument):
            with within(None):
                instrument.before(name, module)

    return [_ffi.callback(before), _ffi.callback(after)]


class PassContext:
    """Settings for the passes that this thread runs inside a `with` block, in `compile` too.

    `options` are named as "FuseOps.max_ops". A function among `instruments` gets each `PassRun`.
    `target` is what kernel passes schedule for outside `compile`. A context adds to the one
    around it.
    """

    def __init__(
        self,
        *,
        options: Mapping[str, OptionValue] | None = None,
        disabled: Iterable[str | Pass] = (),
        instruments: Iterable[Instrument | Callable[[PassRun], object]] = (),
        target: str | None = None,
    ) -> None:
        self._settings = (
            target,
            option_list(dict(options or {})),
            [disabled] if isinstance(disabled, str) else list(map(name_of, disabled)),
            [_hooks_of(instrument) for instrument in instruments],
        )
        _ffi.call("passes.context", None, *self._settings)  # refuses bad settings where they are

    def __enter__(self) -> PassContext:
        _open.set((*_open.get(), _ffi.call("passes.context", current(), *self._settings)))
        return self

    def __exit__(self, *exception: object) -> None:
        _open.set(_open.get()[:-1])
