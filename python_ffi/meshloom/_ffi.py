"""The C API through ctypes: values, handles, calls and callbacks."""

from __future__ import annotations

import ctypes
import functools
import itertools
import numbers
import operator
import sys
import weakref
from collections.abc import Callable, Sequence
from ctypes import POINTER, byref, c_char_p, c_double, c_int, c_int64, c_void_p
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


class _Payload(ctypes.Union):
    _fields_ = (("integer", c_int64), ("real", c_double), ("pointer", c_void_p))


class _Value(ctypes.Structure):
    _anonymous_ = ("payload",)
    _fields_ = (("kind", c_int64), ("size", c_int64), ("payload", _Payload))


_Callback = ctypes.CFUNCTYPE(c_int, c_void_p, c_void_p, c_int64, POINTER(_Value))
_Finalizer = ctypes.CFUNCTYPE(None, c_void_p)
_OUT = POINTER(c_void_p)
_PROTOTYPES: dict[str, tuple[Any, ...]] = {
    "last_error": (c_char_p,),
    "fail": (c_int, c_char_p),
    "retain": (None, c_void_p),
    "release": (None, c_void_p),
    "type_name": (c_char_p, c_void_p),
    "copy_value": (c_int, POINTER(_Value), POINTER(_Value)),
    "release_value": (None, POINTER(_Value)),
    "create_function": (c_int, _Callback, c_void_p, _Finalizer, _OUT),
    "get_function": (c_int, c_char_p, _OUT),
    "call": (c_int, c_void_p, POINTER(_Value), c_int64, POINTER(_Value)),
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
        alive: list[object] = []
        values = _pack_all(arguments, alive)
        result = _Value()
        try:
            status = library.meshloom_call(self._handle, values, len(arguments), result)
            if status == _CALLBACK_ERROR and result.kind == _OBJECT and result.pointer in _causes:
                raise _causes.pop(result.pointer).exception
            check(status)
            return _unpack(result)
        finally:
            library.meshloom_release_value(result)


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
    return _function_named(name)(*arguments)


def _pack_all(items: Sequence[object], alive: list[object]) -> ctypes.Array[_Value]:
    values = (_Value * len(items))()
    for index, item in enumerate(items):
        _pack(item, values[index], alive)
    return values


def _pack(item: object, value: _Value, alive: list[object]) -> None:
    """Fills `value`, which borrows from `item` and from what is added to `alive`."""
    if isinstance(item, Object):
        value.kind, value.pointer = _OBJECT, item._handle
    elif isinstance(item, (int, numbers.Integral)):
        value.kind, value.integer = _INT, operator.index(item)
        if value.integer != item:
            raise Error(f"{item} does not fit in 64 bits")
    elif isinstance(item, (str, bytes)):
        data = item.encode(errors="surrogateescape") if isinstance(item, str) else item
        alive.append(data)
        value.kind, value.size = _STRING, len(data)
        value.pointer = ctypes.cast(c_char_p(data), c_void_p)
    elif isinstance(item, (list, tuple, range)):
        alive.append(items := _pack_all(item, alive))
        value.kind, value.size, value.pointer = _LIST, len(item), ctypes.addressof(items)
    elif isinstance(item, numbers.Real):
        value.kind, value.real = _FLOAT, float(item)
    elif item is not None:
        raise Error(f"meshloom cannot use a value of type {type(item).__name__} here")


def _unpack_all(address: int, count: int) -> list[Any]:
    return [_unpack(item) for item in (_Value * count).from_address(address)] if count else []


def _unpack(value: _Value) -> Any:
    kind = value.kind
    if kind == _OBJECT:
        handle = value.pointer
        library.meshloom_retain(handle)
        return Object._classes.get(library.meshloom_type_name(handle), Object)._adopt(handle)
    if kind == _LIST:
        return _unpack_all(value.pointer, value.size)
    if kind == _STRING:
        return ctypes.string_at(value.pointer, value.size).decode(errors="surrogateescape")
    if kind == _INT:
        return value.integer
    return value.real if kind == _FLOAT else None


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


def _give(item: object, result: ctypes._Pointer[_Value]) -> None:
    borrowed = _Value()
    alive: list[object] = []
    _pack(item, borrowed, alive)
    check(library.meshloom_copy_value(borrowed, result))


def _invoke(context: int, arguments: int, count: int, result: ctypes._Pointer[_Value]) -> Any:
    try:
        _give(_callbacks[context](*_unpack_all(arguments, count)), result)
    except BaseException as exception:
        _give(_cause_for(exception), result)
        message = f"{type(exception).__name__}: {exception}"
        return library.meshloom_fail(message.encode(errors="backslashreplace"))
    return _OK


def _cause_for(exception: BaseException) -> Function:
    cause = _Cause(exception)
    function = callback(cause)
    _causes[function._handle] = cause
    return function


_ENTRY_POINTS = _Callback(_invoke), _Finalizer(_callbacks.__delitem__)
