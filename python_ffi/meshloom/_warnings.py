"""The library's warnings, as Python's."""

import warnings

from . import _ffi


class CompileWarning(UserWarning):
    """The program works, but probably not as meant. Begins with the location, if known."""

    __module__ = "meshloom"


def _warn(text: str) -> None:
    warnings.warn_explicit(text, CompileWarning, "meshloom", 0)


_ffi.call("core.on_warning", _ffi.callback(_warn))
