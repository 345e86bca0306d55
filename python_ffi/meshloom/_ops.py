"""The ops of the registry as Python methods. Nothing is cached, as ops may come at any time."""

from __future__ import annotations

import keyword
from collections.abc import Callable, Mapping, Sequence
from inspect import Parameter, Signature
from typing import Any, NamedTuple

from . import _ffi
from ._dim import Dim
from ._ffi import Error
from ._types import pack_attr

_CODE = ("kernel", "function")


class Op(NamedTuple):
    name: str
    summary: str
    arity: int  # negative for any number
    elementwise: bool
    attrs: dict[str, str]  # the kind of each, in order
    optional: frozenset[str]
    regions: int  # negative for any number

    def signature(self) -> Signature:
        """The parameters of the builder's method. Each is annotated with its kind."""
        only, either = Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD
        names = "xyz"[: self.arity] if self.arity <= 3 else [f"x{i}" for i in range(self.arity)]
        parameters = [Parameter(name, only, annotation="operand") for name in names]
        if self.arity < 0:
            parameters = [Parameter("operands", Parameter.VAR_POSITIONAL, annotation="operand")]
        taken = {parameter.name for parameter in parameters}
        by_name = self.arity < 0
        for name, kind in self.attrs.items():
            spelled = name + "_" * (keyword.iskeyword(name) or name in taken)
            default = None if name in self.optional else Parameter.empty
            by_name |= name not in self.optional and any(p.default is None for p in parameters)
            how = Parameter.KEYWORD_ONLY if by_name else either
            parameters.append(Parameter(spelled, how, default=default, annotation=kind))
        extras = {"regions": self.regions != 0, "types": True}
        for name in (name for name, has in extras.items() if has and name not in self.attrs):
            parameters.append(Parameter(name, Parameter.KEYWORD_ONLY, default=(), annotation=name))
        return Signature(parameters)

    def bind(self, arguments: Sequence[object], named: Mapping[str, Any]) -> Call:
        """Sorts the arguments of a call. Kernels, callees and regions may stand anywhere."""
        named = {self._unescaped(name): value for name, value in named.items()}
        types, regions = (
            [] if name in self.attrs else _listed(named.pop(name, ()))
            for name in ("types", "regions")
        )
        wanted = [name for name, kind in self.attrs.items() if kind in _CODE and name not in named]
        plain = []
        for argument in arguments:
            is_object = isinstance(argument, _ffi.Object) and not isinstance(argument, Dim)
            if is_object and wanted:
                named[wanted.pop(0)] = argument
            elif self.regions != 0 and (is_object or callable(argument)):
                regions.append(argument)
            else:
                plain.append(argument)
        count = self.arity if self.arity >= 0 else len(plain)
        operands, extra = plain[:count], plain[count:]
        positional = [name for name, kind in self.attrs.items() if kind not in _CODE]
        if len(extra) > len(positional):
            most = count + len(self.attrs)
            raise Error(f"{self.name}: expected at most {most} arguments, got {len(arguments)}")
        attrs = dict(zip(positional, extra, strict=False))
        if twice := attrs.keys() & named.keys():
            raise Error(f"{self.name}: {twice.pop()} is given twice")
        return Call(operands, self.pack({**attrs, **named}), types, regions)

    def pack(self, attrs: Mapping[str, object]) -> list[tuple[str, object]]:
        given = ((self._unescaped(name), v) for name, v in attrs.items() if v is not None)
        return [(name, pack_attr(self.attrs.get(name), value)) for name, value in given]

    def _unescaped(self, name: str) -> str:
        return name[:-1] if name.endswith("_") and name[:-1] in self.attrs else name


class Call(NamedTuple):
    operands: Sequence[object]
    attrs: list[tuple[str, object]]
    types: Sequence[Any]
    regions: Sequence[Any]


def _listed(items: object) -> list[Any]:
    return list(items) if isinstance(items, (list, tuple)) else [items]


def op_named(name: str) -> Op:
    (name, summary, arity, elementwise, attrs), regions = _ffi.call("ir.get_op", name)
    kinds = {attr: kind for attr, kind, _ in attrs}
    optional = frozenset(attr for attr, _, is_optional in attrs if is_optional)
    return Op(name, summary, arity, elementwise, kinds, optional, regions)


def method_names() -> list[str]:
    """`and_`, `or_` and `not_` dodge keywords."""
    names = (name for name, *_ in _ffi.call("ir.list_ops") if name.isidentifier())
    return [name + "_" * keyword.iskeyword(name) for name in names]


class Method:
    """An op, bound to a builder and perhaps to its first operand."""

    def __init__(self, name: str, add: Callable[..., Any], *bound: object) -> None:
        bare = name.removesuffix("_")
        try:
            self._op = op_named(bare if keyword.iskeyword(bare) else name)
        except Error as error:
            raise AttributeError(str(error)) from None
        self._add, self._bound = add, bound
        self.__name__, self.__doc__ = name, self._op.summary

    def __call__(self, /, *arguments: object, **named: object) -> Any:
        return self._add(self._op, (*self._bound, *arguments), named)

    @property
    def __signature__(self) -> Signature:
        whole = self._op.signature()
        skipped = len(self._bound) if self._op.arity > 0 else 0
        return Signature(list(whole.parameters.values())[skipped:])
