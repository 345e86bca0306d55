"""The C API through ctypes: values, handles, calls and callbacks."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import itertools
import numbers
import operator
import signal
import struct
import sys
import threading
import weakref
from collections.abc import Callable, Sequence
from ctypes import POINTER, byref, c_char_p, c_int, c_int64, c_void_p
from pathlib import Path
from typing import Any, ClassVar, NoReturn, TypeVar


class Error(Exception):
    """Bad input, or something missing from the machine. Begins with the location, if known."""

    __module__ = "meshloom"


class InternalError(Exception):
    """A fault in meshloom itself."""

    __module__ = "meshloom"


_OK, _ERROR, _INTERNAL_ERROR, _CALLBACK_ERROR = range(4)
_NONE, _INT, _FLOAT, _STRING, _LIST, _OBJECT = range(6)

# A MeshloomValue is a kind, a size and a word. `struct` handles it much faster than ctypes would.
_VALUE, _REAL_VALUE, _HEAD = struct.Struct("qqq"), struct.Struct("qqd"), struct.Struct("qq")
_Slot = ctypes.c_char * _VALUE.size

_Callback = ctypes.CFUNCTYPE(c_int, c_void_p, c_void_p, c_int64, c_void_p)
_Finalizer = ctypes.CFUNCTYPE(None, c_void_p)
_OUT = POINTER(c_void_p)
_PROTOTYPES: dict[str, tuple[Any, ...]] = {
    "last_error": (c_char_p,),
    "fail": (c_int, c_char_p),
    "retain": (None, c_void_p),
    "release": (None, c_void_p),
    "type_name": (c_char_p, c_void_p),
    "copy_value": (c_int, c_void_p, c_void_p),
    "release_value": (None, c_void_p),
    "create_function": (c_int, _Callback, c_void_p, _Finalizer, _OUT),
    "get_function": (c_int, c_char_p, _OUT),
    "register_function": (c_int, c_char_p, c_void_p),
    "call": (c_int, c_void_p, c_char_p, c_int64, c_char_p),
    "from_dlpack": (c_int, c_void_p, _OUT),
    "to_dlpack": (c_int, c_void_p, _OUT),
}


def _load_library() -> ctypes.CDLL:
    """Opens the library inside an installed package, or else in the build folder of a checkout."""
    package = Path(__file__).resolve().parent
    for folder in (package / "lib", package.parents[1] / "build"):
        if (path := folder / "libmeshloom.so").exists():
            # Global, so that a plugin finds the C API even if it was not linked against it.
            loaded = ctypes.CDLL(str(path), ctypes.RTLD_GLOBAL)
            for name, (result, *arguments) in _PROTOTYPES.items():
                entry = getattr(loaded, f"meshloom_{name}")
                entry.restype, entry.argtypes = result, arguments
            return loaded
    raise ImportError("libmeshloom.so is missing: run `./dev build`, or install the package again")


library = _load_library()
_T = TypeVar("_T", bound="Object")


class Object:
    """Owns one reference to an immutable object of the library.

    A subclass that gives a `type_name` wraps every object of that type that comes from C.
    """

    _classes: ClassVar[dict[bytes, type[Object]]] = {}
    _handle: int | None = None

    def __init_subclass__(cls, type_name: str | None = None) -> None:
        if type_name is not None:
            Object._classes[type_name.encode()] = cls

    @classmethod
    def _adopt(cls: type[_T], handle: int | None) -> _T:
        self = cls.__new__(cls)
        self._handle = handle
        return self

    def _share(self, other: Object) -> None:
        """Makes a new instance refer to the same object as `other`."""
        library.meshloom_retain(other._handle)
        self._handle = other._handle

    def __del__(self, finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        if not finalizing():  # by then, this module's globals may be gone
            library.meshloom_release(self._handle)

    # Copying the handle itself would release it twice.
    def __copy__(self) -> Object:
        return self

    def __deepcopy__(self, memo: object) -> Object:
        return self

    def __reduce__(self) -> NoReturn:
        raise TypeError(f"cannot pickle a meshloom {type(self).__name__}")


class Function(Object, type_name="Function"):
    """A function of the registry, or a callback."""

    def __call__(self, *arguments: object) -> Any:
        return _apply(self._handle, arguments)


def check(status: int) -> None:
    """Raises the library's latest error, unless `status` is success."""
    if status != _OK:
        message = library.meshloom_last_error().decode(errors="backslashreplace")
        raise (InternalError if status == _INTERNAL_ERROR else Error)(message)


def output_of(entry: Callable[..., int], *arguments: object) -> int:
    """Calls a C function whose last parameter receives a pointer, and returns that."""
    out = c_void_p()
    check(entry(*arguments, byref(out)))
    assert out.value is not None
    return out.value


@functools.cache
def _function_named(name: str) -> Function:
    return Function._adopt(output_of(library.meshloom_get_function, name.encode()))


def call(name: str, *arguments: object) -> Any:
    """Calls a function of the registry."""
    return _apply(_function_named(name)._handle, arguments)


def call_interruptibly(name: str, *arguments: object) -> Any:
    """The same, for a function that may run long. Ctrl-C stops it, if it would stop Python."""
    would_stop = (
        threading.current_thread() is threading.main_thread()
        and signal.getsignal(signal.SIGINT) is signal.default_int_handler
    )
    return call(f"{name}_interruptibly" if would_stop else name, *arguments)


def _apply(function: int | None, arguments: Sequence[object]) -> Any:
    alive: list[bytes] = []
    result = _Slot()
    status = library.meshloom_call(function, _pack(arguments, alive), len(arguments), result)
    kind, size, word = _VALUE.unpack(result)
    if status == _OK:  # the commonest results need no release
        if kind == _INT:
            return word
        if kind == _OBJECT:
            return _wrap(word)
    try:
        if status == _CALLBACK_ERROR and kind == _OBJECT and word in _causes:
            raise _causes.pop(word).exception
        check(status)
        return _unpack(kind, size, word)
    finally:
        library.meshloom_release_value(result)


def _pack(items: Sequence[object], alive: list[bytes]) -> bytes:
    """An array of values, which borrows from `items` and from what is added to `alive`."""
    values = []
    for item in items:
        if isinstance(item, Object):
            value = _VALUE.pack(_OBJECT, 0, item._handle or 0)
        elif isinstance(item, int):
            value = _pack_integer(item)
        elif isinstance(item, (str, bytes)):
            data = item.encode("utf-8", "surrogateescape") if isinstance(item, str) else item
            value = _pack_pointer(_STRING, len(data), data, alive)
        elif item is None:
            value = _VALUE.pack(_NONE, 0, 0)
        elif isinstance(item, (list, tuple, range)):
            value = _pack_pointer(_LIST, len(item), _pack(item, alive), alive)
        elif isinstance(item, numbers.Integral):
            value = _pack_integer(operator.index(item))
        elif isinstance(item, numbers.Real):
            value = _REAL_VALUE.pack(_FLOAT, 0, float(item))
        else:
            raise Error(f"meshloom cannot use a value of type {type(item).__name__} here")
        values.append(value)
    return b"".join(values)


def _pack_integer(integer: int) -> bytes:
    try:
        return _VALUE.pack(_INT, 0, integer)
    except struct.error:
        raise Error(f"{integer} does not fit in 64 bits") from None


def _pack_pointer(kind: int, size: int, data: bytes, alive: list[bytes]) -> bytes:
    alive.append(data)
    return _HEAD.pack(kind, size) + c_char_p(data)  # whose buffer holds the address of `data`


def _wrap(handle: int) -> Object:
    return Object._classes.get(library.meshloom_type_name(handle), Object)._adopt(handle)


def _unpack_all(address: int, count: int) -> list[Any]:
    values = _VALUE.iter_unpack(ctypes.string_at(address, count * _VALUE.size) if count else b"")
    return [word if kind == _INT else _unpack(kind, size, word) for kind, size, word in values]


def _unpack(kind: int, size: int, word: int) -> Any:
    if kind == _STRING:
        return ctypes.string_at(word, size).decode("utf-8", "surrogateescape")
    if kind == _LIST:
        return _unpack_all(word, size)
    if kind == _OBJECT:
        library.meshloom_retain(word)
        return _wrap(word)
    if kind == _FLOAT:
        return _REAL_VALUE.unpack(_VALUE.pack(kind, size, word))[2]
    return word if kind == _INT else None


class _Cause:
    """An exception on its way through C++ frames, which hold it as they would any callback."""

    def __init__(self, exception: BaseException) -> None:
        self.exception = exception

    def __call__(self) -> NoReturn:
        raise self.exception


_contexts = itertools.count(1)
_callbacks: dict[int, Callable[..., object]] = {}  # by context, until the library finalizes them
_causes: weakref.WeakValueDictionary[int | None, _Cause] = weakref.WeakValueDictionary()


def callback(function: Callable[..., object]) -> Function:
    """Makes `function` callable by the library. What it raises reaches the caller as itself."""
    context = next(_contexts)
    _callbacks[context] = function
    invoke, finalize = _ENTRY_POINTS
    return Function._adopt(output_of(library.meshloom_create_function, invoke, context, finalize))


def _give(item: object, result: int) -> None:
    alive: list[bytes] = []
    check(library.meshloom_copy_value(_pack([item], alive), result))


def _invoke(context: int, arguments: int, count: int, result: int) -> Any:
    try:
        _give(_callbacks[context](*_unpack_all(arguments, count)), result)
    except BaseException as exception:
        _give(_cause_for(exception), result)
        message = type(exception).__name__
        with contextlib.suppress(Exception):  # its __str__ may fail too
            message += f": {exception}"
        return library.meshloom_fail(message.encode(errors="backslashreplace"))
    return _OK


def _cause_for(exception: BaseException) -> Function:
    cause = _Cause(exception)
    function = callback(cause)
    _causes[function._handle] = cause
    return function


_ENTRY_POINTS = _Callback(_invoke), _Finalizer(_callbacks.__delitem__)
