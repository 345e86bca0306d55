"""Code from outside the package that registers passes, ops or functions."""

from __future__ import annotations

import importlib.util
import os
import sys
from importlib.machinery import SourceFileLoader
from pathlib import Path

from . import _ffi


def load_plugin(path: str | os.PathLike[str]) -> None:
    """Runs a .py file, or opens a shared library and calls its `meshloom_plugin_init`.

    Like a script, a .py file can import the files beside it.
    """
    file = Path(path)
    if not file.is_file():
        raise _ffi.Error(f"{file}: there is no such file")
    if file.suffix.lower() != ".py":
        _ffi.call("runtime.load_plugin", os.fspath(file))
        return
    if (folder := os.fspath(file.resolve().parent)) not in sys.path:
        sys.path.append(folder)
    loader = SourceFileLoader(f"meshloom_plugin_{file.stem}", os.path.abspath(file))
    spec = importlib.util.spec_from_loader(loader.name, loader)
    assert spec is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    loader.exec_module(module)
