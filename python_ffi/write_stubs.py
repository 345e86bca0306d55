"""Writes the type stubs of the op methods and the pass constructors, from the registry."""

from __future__ import annotations

import argparse
import inspect
from collections.abc import Iterable
from inspect import Parameter, Signature
from pathlib import Path

import meshloom as ml
from meshloom import _ops

HEADER = """\
# Written by `python python_ffi/write_stubs.py`; do not edit.
# ruff: noqa
# fmt: off
"""
OP_IMPORTS = """
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from numpy.typing import ArrayLike, DTypeLike

from ._dim import Dim
from ._graph import Function
from ._types import Type
from ._value import Value

Operand: TypeAlias = Value | Dim | ArrayLike
Int: TypeAlias = int | Dim
Ints: TypeAlias = Sequence[Int] | Int
Region: TypeAlias = Callable[..., object] | Function
Types: TypeAlias = Sequence[Type | str] | Type | str
"""
ANNOTATIONS = {
    "operand": "Operand",
    "int": "Int",
    "ints": "Ints",
    "float": "float",
    "string": "str",
    "dtype": "DTypeLike",
    "tensor": "ArrayLike",
    "sharding": "str",
    "regions": "Sequence[Region] | Region",
    "types": "Types",
}


class Verbatim(str):
    """Appears in a signature without quotes."""

    def __repr__(self) -> str:
        return str(self)


def definition(name: str, parameters: Iterable[Parameter], result: str, summary: str) -> list[str]:
    signature = Signature(list(parameters), return_annotation=Verbatim(result))
    return [f"def {name}{signature}:", f'    """{summary}"""']


def annotated(op: _ops.Op, parameter: Parameter) -> Parameter:
    text = ANNOTATIONS[parameter.annotation]
    if parameter.default is None:
        text += " | None"
    if parameter.kind is Parameter.VAR_POSITIONAL and op.regions != 0:
        text += " | Region"
    return parameter.replace(annotation=Verbatim(text))


def op_methods(owner: type, operands_bound: int) -> str:
    lines = []
    for name in _ops.method_names():
        op = _ops.op_named(name.removesuffix("_"))
        # A kernel or a callee may stand anywhere among the arguments, which no signature can say.
        takes_code = not {"kernel", "function"}.isdisjoint(op.attrs.values())
        if name in vars(owner) or takes_code or 0 <= op.arity < operands_bound:
            continue
        parameters = [annotated(op, p) for p in op.signature().parameters.values()]
        own = parameters[operands_bound if op.arity > 0 else 0 :]
        result = "Any" if op.regions != 0 else "Value"  # a region may have several results
        self = Parameter("self", Parameter.POSITIONAL_ONLY)
        lines += definition(name, [self, *own], result, op.summary)
    return f"\nclass {owner.__name__}Ops:\n" + "".join(f"    {line}\n" for line in lines)


def pass_constructors() -> str:
    lines = ["", "from ._pass import Pass", ""]
    for each in ml.passes.registered():
        constructor = getattr(ml.passes, each.name)
        parameters = inspect.signature(constructor).parameters.values()
        lines += definition(each.name, parameters, "Pass", each.summary)
    return "".join(f"{line}\n" for line in lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=Path(ml.__file__).parent)
    folder = parser.parse_args().folder
    ops = OP_IMPORTS + op_methods(ml.Builder, 0) + op_methods(ml.Value, 1)
    (folder / "_op_stubs.pyi").write_text(HEADER + ops, encoding="utf-8")
    (folder / "_pass_stubs.pyi").write_text(HEADER + pass_constructors(), encoding="utf-8")


if __name__ == "__main__":
    main()
