"""Compiled programs, and the tensors that lie on their devices."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from . import _dlpack, _dtypes, _ffi, _pass_context
from ._ffi import Error
from ._module import Module, expect_module
from ._pass import Pass, Sequential


class ShardedTensor(_ffi.Object, type_name="ShardedTensor"):
    """A global tensor with a shard on each device. Calls take it as it is; NumPy gathers it."""

    @property
    def dtype(self) -> np.dtype[Any]:
        return _dtypes.named(_ffi.call("runtime.describe", self)[0])

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(_ffi.call("runtime.describe", self)[1])

    @property
    def shard_bytes(self) -> int:
        """The memory that it takes on each device."""
        return int(_ffi.call("runtime.describe", self)[2])

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("gathering a sharded tensor makes a copy")
        return np.asarray(_dlpack.from_tensor(_ffi.call("runtime.gather", self)), dtype)

    def __dlpack__(self, **options: Any) -> Any:
        if options.get("copy") is False:
            raise BufferError("gathering a sharded tensor makes a copy")
        return _dlpack.to_capsule(np.asarray(self), **options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return _dlpack.CPU

    def __repr__(self) -> str:
        return f"<meshloom.ShardedTensor {_dtypes.name_of(self.dtype)}{list(self.shape)}>"


class Executable:
    """A compiled program. Several threads may call it at once."""

    def __init__(self, handle: _ffi.Object, sources: Mapping[str, str]) -> None:
        self._object = handle
        self._sources = sources
        parameters = _ffi.call("runtime.parameters", handle)
        self._names = [name or f"arg{index}" for index, (name, _) in enumerate(parameters)]
        self._dtypes = [_dtypes.named(dtype) for _, dtype in parameters]
        self._positions = {f"arg{index}": index for index in range(len(parameters))}
        self._positions.update((name, index) for index, name in enumerate(self._names))

    def __call__(self, /, *arrays: object, **named: object) -> tuple[ShardedTensor, ...]:
        """Runs on global arrays, given in order, by name or as `argN`. Returns once it is done."""
        given = self._match(arrays, named)
        if len(given) < len(self._names):
            missing = [name for index, name in enumerate(self._names) if index not in given]
            raise Error(f"{self._miscount(len(given))}: missing {_shorten(missing)}")
        arguments = [self._argument(index, given[index]) for index in range(len(given))]
        return tuple(_ffi.call("runtime.call", self._object, arguments))

    def place(self, /, *arrays: object, **named: object) -> Any:
        """Shards and uploads arguments once, so that calls copy nothing.

        Arrays in order, for the first parameters, give a tuple. Arrays by name give a dict.
        """
        if arrays and named:
            raise Error("place takes arrays in order or by name, not both")
        placed = [
            _ffi.call("runtime.place", self._object, index, self._argument(index, array))
            for index, array in self._match(arrays, named).items()
        ]
        return dict(zip(named, placed, strict=True)) if named else tuple(placed)

    def sources(self) -> dict[str, str]:
        """The source of each kernel, which cc or NVRTC compiles alone."""
        return dict(self._sources)

    def report(self) -> dict[str, Any]:
        """What a call does on each device, with every symbol at its typical value."""
        return dict(json.loads(_ffi.call("runtime.report", self._object)))

    def counters(self) -> dict[str, Any]:
        """What the last call did."""
        return dict(json.loads(_ffi.call("runtime.counters", self._object)))

    @property
    def local_devices(self) -> list[int]:
        """The devices that this process runs, by position in the mesh."""
        return list(_ffi.call("runtime.local_devices", self._object))

    def _miscount(self, count: int) -> str:
        return f"expected {len(self._names)} argument{'s' * (len(self._names) != 1)}, got {count}"

    def _match(self, arrays: Sequence[object], named: Mapping[str, object]) -> dict[int, object]:
        if len(arrays) > len(self._names):
            raise Error(self._miscount(len(arrays)))
        given = dict(enumerate(arrays))
        for name, array in named.items():
            index = self._positions.get(name)
            if index is None:
                known = _shorten(self._names) or "none"
                raise Error(f"there is no parameter named {name}; the program has {known}")
            if index in given:
                raise Error(f"parameter {self._names[index]} is given twice")
            given[index] = array
        return given

    def _argument(self, index: int, source: object) -> _ffi.Object:
        if isinstance(source, ShardedTensor):
            return source
        try:
            return _dlpack.to_tensor(_dlpack.as_argument(source, self._dtypes[index]))
        except Error as error:
            raise Error(f"parameter {self._names[index]}: {error}") from None


def _shorten(names: Sequence[str], most: int = 8) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def compile(
    module: Module,
    target: str = "cpu",
    *,
    arch: str | None = None,
    vector_bytes: int | None = None,
    pipeline: Pass | Iterable[Pass] | None = None,
) -> Executable:
    """Runs the stages that remain and builds for "cpu", "cuda", "cuda-sim" or "interp".

    `arch`, such as "sm_90", lets "cuda" compile with no GPU. `vector_bytes` (16, 32 or 64) makes
    "cpu" use other vectors than the host's widest. `pipeline` runs in place of
    `passes.default_pipeline()`; "interp" runs no pass unless it is given one.
    """
    expect_module(module, "compile")
    passes = None if pipeline is None else Sequential(pipeline)
    handle, sources = _ffi.call(
        "codegen.compile_with", module, target, arch, vector_bytes, passes, _pass_context.current()
    )
    return Executable(handle, dict(sources))
