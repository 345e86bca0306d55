"""New ops, and functions for `call_extern`."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from inspect import Parameter
from typing import Any, TypeVar, overload

import numpy as np

from . import _dlpack, _dtypes, _ffi, tir
from ._ffi import Error

_F = TypeVar("_F", bound=Callable[..., Any])

_KINDS = {"int": "int", "bool": "int", "Dim": "int", "float": "float", "str": "string"}
_KINDS |= dict.fromkeys(("tuple", "list", "Sequence"), "ints")
_KINDS |= dict.fromkeys(("dtype", "DTypeLike"), "dtype")


@overload
def register_op(define: _F, /) -> _F: ...
@overload
def register_op(*, name: str | None = None, rule: str | None = None) -> Callable[[_F], _F]: ...
def register_op(
    define: _F | None = None, /, *, name: str | None = None, rule: str | None = None
) -> _F | Callable[[_F], _F]:
    """Makes an op, for the builder and the text format, of a function over `tir` tensors.

    The function takes a placeholder for each operand, and its keyword-only parameters are the
    attributes. It returns computed tensors or a kernel. With a `rule`, the op is split as that
    says, and the function is asked again for the shapes of the shards.
    """

    def register(function: _F) -> _F:
        if not callable(function):
            raise Error(f"register_op takes a function, got {function!r}; a name is name=")
        parameters = inspect.signature(function).parameters.values()
        named = [p for p in parameters if p.kind is Parameter.KEYWORD_ONLY]
        operands = [p for p in parameters if p.kind < Parameter.VAR_POSITIONAL]
        if any(p.default is not Parameter.empty for p in operands):
            raise Error("an operand cannot have a default; put attributes after a `*`")
        variadic = any(p.kind is Parameter.VAR_POSITIONAL for p in parameters)
        attrs = [(p.name, _kind_of(p), p.default is not Parameter.empty) for p in named]

        def kernel_for(types: list[Any], given: list[Any]) -> tir.Kernel:
            names = [p.name if p.name.isascii() else "x" for p in operands] + ["x"] * len(types)
            inputs = [tir.placeholder(s, d, n) for (d, s), n in zip(types, names, strict=False)]
            made = function(*inputs, **dict(given))
            return made if isinstance(made, tir.Kernel) else tir.kernel(inputs, made)

        summary = (inspect.getdoc(function) or "").partition("\n")[0]
        spec = name or function.__name__, summary, -1 if variadic else len(operands), attrs, rule
        _ffi.call("ir.register_op", *spec, _ffi.callback(kernel_for))
        return function

    return register if define is None else register(define)


def _kind_of(parameter: Parameter) -> str:
    """By the annotation, which may be a string, or else by the default."""
    hint = parameter.annotation
    if hint is Parameter.empty:
        hint = np.dtype if isinstance(parameter.default, np.dtype) else type(parameter.default)
    spelled = hint.__name__ if type(hint) is type else str(hint)
    kind = _KINDS.get(spelled.partition("[")[0].partition(" |")[0].rpartition(".")[2])
    if kind is None and (hint is np.dtype or hint is np.typing.DTypeLike):
        return "dtype"
    if kind is None:
        raise Error(
            f"annotate the attribute {parameter.name} as int, float, str, tuple or np.dtype"
        )
    return kind


def register_extern(name: str) -> Callable[[_F], _F]:
    """Lets `call_extern` call a function from NumPy arrays to one array, or a tuple of them.

    It is called on each device's shards, perhaps from several threads at once.
    """
    if not isinstance(name, str):
        raise Error('register_extern takes a name: write @register_extern("my.function")')

    def register(function: _F) -> _F:
        def fill(inputs: list[_ffi.Object], outputs: list[_ffi.Object]) -> None:
            returned = function(*map(_dlpack.from_tensor, inputs))
            results = returned if isinstance(returned, tuple) else (returned,)
            if len(results) != len(outputs):
                raise Error(f"{name} returned {len(results)} results, not {len(outputs)}")
            for result, output in zip(results, outputs, strict=True):
                _store(name, _dlpack.as_array(result), _dlpack.from_tensor(output))

        wrapped = _ffi.callback(fill)
        _ffi.check(_ffi.library.meshloom_register_function(name.encode(), wrapped._handle))
        return function

    return register


def _store(name: str, result: np.ndarray[Any, Any], output: np.ndarray[Any, Any]) -> None:
    fits = np.can_cast(result.dtype, output.dtype, "same_kind") or (
        _dtypes.is_float(result.dtype) and _dtypes.is_float(output.dtype)
    )
    if result.shape != output.shape or not fits:
        wanted = f"{_dtypes.name_of(output.dtype)}{list(output.shape)}"
        raise Error(f"{name} returned {result.dtype}{list(result.shape)}, not {wanted}")
    output[...] = result
