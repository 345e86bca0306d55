"""Dataflow patterns: find them with `match`, and replace them with `rewrite`."""

from __future__ import annotations

import numbers
import re
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from . import _ffi, _ops
from ._ffi import Error
from ._graph import Function, Node, Session, Subject, Var

if TYPE_CHECKING:
    from ._builder import Builder
    from ._module import Module

__all__ = ["Match", "Pattern", "either", "match", "op", "rewrite", "wildcard"]


def _operator(name: str, *, reflected: bool = False) -> Callable[..., Pattern]:
    def method(self: Pattern, *others: Pattern | float) -> Pattern:
        return op(name, *((*others, self) if reflected else (self, *others)))

    return method


class Pattern:
    """Stands for one value, so using it twice asks for the same value twice."""

    def __init__(self, term: Callable[[_Terms], list[object]], name: str | None = None) -> None:
        self._term, self._name = term, name

    __add__, __radd__ = _operator("add"), _operator("add", reflected=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", reflected=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", reflected=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", reflected=True)
    __pow__, __rpow__ = _operator("pow"), _operator("pow", reflected=True)
    __neg__, __abs__ = _operator("neg"), _operator("abs")

    def __matmul__(self, other: Pattern) -> Pattern:
        return op("dot", self, other).where(_is_matrix_product)

    def __or__(self, other: Pattern | float) -> Pattern:
        return either(self, other)

    def where(self, predicate: Callable[[Var], object]) -> Pattern:
        """This pattern, on the values for which `predicate` is true."""

        def term(terms: _Terms) -> list[object]:
            def holds(function: Function, number: int) -> bool:
                return bool(predicate(terms.session.view(function)._body.values[number]))

            return ["where", terms.add(self), _ffi.callback(holds)]

        return Pattern(term)


def wildcard(name: str | None = None) -> Pattern:
    """Any value. Wildcards of one name are the same, and a match can be indexed by that name."""
    return Pattern(lambda terms: ["wildcard"], name)


def op(name: str, /, *operands: Pattern | float, **attrs: object) -> Pattern:
    """A result of this op, with these attributes at least. With no operands given, any will do.

    A number stands for a constant of that value, broadcast or not. The operands of a commutative
    op match in either order.
    """
    packed = _ops.op_named(name).pack(attrs)
    parts = list(map(_as_pattern, operands))
    return Pattern(lambda terms: ["op", name, list(map(terms.add, parts)) or None, packed])


def either(*choices: Pattern | float) -> Pattern:
    """The first of `choices` that lets the whole pattern match. `a | b` says the same."""
    parts = list(map(_as_pattern, choices))
    return Pattern(lambda terms: ["either", list(map(terms.add, parts))])


def _is_matrix_product(result: Var) -> bool:
    """Whether the dot is what `@` would make of its operands, whatever its letters."""
    dot = result.producer
    assert dot is not None
    lhs, rhs, out = re.split(",|->", dot.attrs["spec"])
    inner, columns = (rhs[-2], rhs[-1]) if len(rhs) > 1 else (rhs, "")
    short, batch = sorted((lhs[:-2], rhs[:-2]), key=len)
    is_plain = all(operand.dtype == result.dtype for operand in dot.operands)
    is_inner = inner != "" and lhs.endswith(inner)
    return is_plain and is_inner and batch.endswith(short) and out == batch + lhs[-2:-1] + columns


def _as_pattern(item: object) -> Pattern:
    if isinstance(item, numbers.Real):
        return Pattern(lambda terms: ["number", item])
    if not isinstance(item, Pattern):
        raise Error(f"expected a pattern or a number, got {item!r}")
    return item


class _Terms:
    """A pattern as the library takes it: a list in dependency order."""

    def __init__(self, root: Pattern) -> None:
        self.session = Session()
        self.items: list[object] = []
        self.positions: dict[Pattern | str, int] = {}
        self.add(_as_pattern(root))

    def add(self, pattern: Pattern) -> int:
        key = pattern._name or pattern
        if key not in self.positions:
            self.items.append(pattern._term(self))
            self.positions[key] = len(self.items) - 1
        return self.positions[key]


class Match:
    """Where a pattern was found. Indexing by any part of the pattern gives its value."""

    def __init__(
        self, positions: Mapping[Pattern | str, int], node: Node, numbers: list[int | None]
    ) -> None:
        self.node = node  # of the whole pattern
        self._positions, self._numbers = positions, numbers

    def get(self, part: Pattern | str) -> Var | None:
        """None for a part of an alternative that was not taken."""
        key = part._name or part if isinstance(part, Pattern) else part
        if key not in self._positions:
            raise KeyError(f"{key!r} is no part of the pattern")
        number = self._numbers[self._positions[key]]
        return None if number is None else self.node.function._body.values[number]

    def __getitem__(self, part: Pattern | str) -> Var:
        if (value := self.get(part)) is None:
            raise KeyError(f"{part!r} is in an alternative that was not taken")
        return value

    def __contains__(self, part: Pattern | str) -> bool:
        return self.get(part) is not None

    def __repr__(self) -> str:
        return f"<meshloom.patterns.Match at {self.node!r}>"


def match(subject: Module | Function, pattern: Pattern) -> list[Match]:
    """A match for each node at which there is one, in regions too. Matches may overlap."""
    terms = _Terms(pattern)
    return [
        Match(terms.positions, terms.session.view(function).nodes[index], numbers)
        for function, index, numbers in _ffi.call("graph.match", subject, terms.items)
    ]


def rewrite(
    subject: Subject, pattern: Pattern, replace: Callable[[Builder, Match], object]
) -> Subject:
    """The module or function with `replace(builder, match)` in the place of each match.

    That may return None to decline. What it adds is not searched again. If nothing is replaced,
    `subject` itself comes back.
    """
    terms = _Terms(pattern)

    def visit(builder: Builder, node: Node, numbers: list[Any]) -> object:
        return replace(builder, Match(terms.positions, node, numbers))

    return terms.session.rebuild("graph.rewrite", subject, terms.items, visit=visit)
