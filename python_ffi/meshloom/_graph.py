"""Read-only views of a module's functions, and the mutator that makes new ones from them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from types import MappingProxyType
from typing import Any, NamedTuple, TypeVar

from . import _ffi
from ._builder import Builder
from ._ffi import Error
from ._location import CallSite, Location
from ._types import Sharding, Type, unpack_attr, unpack_type
from ._value import Value

Subject = TypeVar("Subject", bound=_ffi.Object)  # a Module or a Function
Visitor = Callable[[Builder, "Node"], object]


class Var(Value):
    """A parameter of a function, or a result of one of its nodes.

    While the function is being rebuilt, it is also the `Value` that it has become. Between two
    of these, `==` asks whether they are the same one.
    """

    def __init__(self, function: Function, number: int, name: str, type: Type) -> None:
        self.function = function
        self.name = name  # may be empty
        self.dtype, self.shape = type.dtype, type.shape
        self.producer: Node | None = None  # None for a parameter
        self.users: tuple[Node, ...] = ()  # each once, in order
        self.donated = False
        self._number, self._type = number, type
        self._declared_at: Location | None = None

    @property
    def type(self) -> Type:
        return self._type

    @property
    def sharding(self) -> Sharding | None:
        sharding = self._type.sharding
        return sharding if isinstance(sharding, Sharding) else None

    @property
    def location(self) -> Location | None:
        return self.producer.location if self.producer else self._declared_at

    @property
    def literal(self) -> float | int | None:
        """The one value of all the elements, if this is a constant or a broadcast of one."""
        return self.function._literals[self._number]

    @property
    def builder(self) -> Builder:
        if self.function._builder is None:
            with CallSite():
                raise Error("a function never changes; add ops to the values that a mutator gives")
        return self.function._builder

    def __eq__(self, other: object) -> Any:
        if isinstance(other, Var):
            return self._number == other._number and self.function == other.function
        return NotImplemented if other is None else super().__eq__(other)

    def __ne__(self, other: object) -> Any:
        return (
            not self == other if other is None or isinstance(other, Var) else super().__ne__(other)
        )

    def __hash__(self) -> int:
        return self._number

    def __bool__(self) -> bool:
        with CallSite():
            raise Error("a value is not known until the program runs; use `is None`, or `literal`")

    def __repr__(self) -> str:
        return f"<meshloom.Var %{self.name or self._number}: {self._type}>"

    def _number_in(self, builder: Builder) -> int:
        if builder._source != self.function:
            raise Error("a value comes from another function than the one that is being rebuilt")
        return int(_ffi.call("builder.counterpart", builder._object, self._number))


class Node:
    """An op applied to operands."""

    def __init__(
        self,
        function: Function,
        index: int,
        op: str,
        operands: tuple[Var, ...],
        results: tuple[Var, ...],
        regions: tuple[Function, ...],
    ) -> None:
        self.function, self.index, self.op = function, index, op
        self.operands, self.results, self.regions = operands, results, regions

    @property
    def result(self) -> Var:
        """The only result."""
        if len(self.results) != 1:
            raise Error(f"{self.op} has {len(self.results)} results here; use `results`")
        return self.results[0]

    @property
    def attrs(self) -> Mapping[str, Any]:
        attrs = self.function._attributes[self.index]
        return MappingProxyType({name: unpack_attr(kind, value) for name, kind, value in attrs})

    @property
    def location(self) -> Location | None:
        return _location(self.function._locations[self.index])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Node) and (self.index, self.function) == (
            other.index,
            other.function,
        )

    def __hash__(self) -> int:
        return self.index

    def __repr__(self) -> str:
        return f"<meshloom.Node {self.op} : {', '.join(repr(r.type) for r in self.results)}>"


class _Body(NamedTuple):
    values: list[Var]
    params: tuple[Var, ...]
    nodes: tuple[Node, ...]
    results: tuple[Var, ...]


class Function(_ffi.Object, type_name="GraphFunction"):
    """A function of a module, or a region of one of its nodes. It never changes."""

    _builder: Builder | None = None  # on the view that a mutator hands out

    @property
    def name(self) -> str:
        return str(self._identity[0])

    @property
    def location(self) -> Location | None:
        return _location(self._identity[2])

    @property
    def params(self) -> tuple[Var, ...]:
        return self._body.params

    @property
    def nodes(self) -> tuple[Node, ...]:
        """In dependency order."""
        return self._body.nodes

    @property
    def results(self) -> tuple[Var, ...]:
        return self._body.results

    def walk(self) -> Iterator[Node]:
        """Each node, followed by those of its regions. Callees are not entered."""
        for node in self.nodes:
            yield node
            for region in node.regions:
                yield from region.walk()

    def mutate(self, visit: Visitor) -> Function:
        """Rebuilds the function and its regions, calling `visit(builder, node)` for each node.

        That returns what replaces the node's results, or None to keep them.
        """
        return mutate(self, visit)

    def __eq__(self, other: object) -> bool:
        """Whether the two are views of one function."""
        return isinstance(other, Function) and self._identity[1] == other._identity[1]

    def __hash__(self) -> int:
        return hash(self._identity[1])

    def __str__(self) -> str:
        return str(_ffi.call("graph.print", self))

    def __repr__(self) -> str:
        return f"<meshloom.Function @{self.name}>"

    # Each of these is fetched for the whole function at its first use.

    @cached_property
    def _identity(self) -> list[Any]:
        return list(_ffi.call("graph.identify", self))

    @cached_property
    def _attributes(self) -> list[Any]:
        return list(_ffi.call("graph.attributes", self))

    @cached_property
    def _locations(self) -> list[Any]:
        return list(_ffi.call("graph.locations", self))

    @cached_property
    def _literals(self) -> list[float | int | None]:
        return list(_ffi.call("graph.literals", self))

    @cached_property
    def _body(self) -> _Body:
        types, type_indices, names, params, rows, results = _ffi.call("graph.read", self)
        types = [unpack_type(*each) for each in types]
        values = [Var(self, i, name, types[type_indices[i]]) for i, name in enumerate(names)]

        def numbered(numbers: list[int]) -> tuple[Var, ...]:
            return tuple(map(values.__getitem__, numbers))

        for number, donated, where in params:
            values[number].donated, values[number]._declared_at = bool(donated), _location(where)
        nodes = []
        users: list[list[Node]] = [[] for _ in values]
        for index, (op, used, defined, regions) in enumerate(rows):
            nodes.append(Node(self, index, op, numbered(used), numbered(defined), tuple(regions)))
            for number in defined:
                values[number].producer = nodes[-1]
            for number in set(used):
                users[number].append(nodes[-1])
        for value, its_users in zip(values, users, strict=True):
            value.users = tuple(its_users)
        return _Body(values, numbered([p[0] for p in params]), tuple(nodes), numbered(results))


def _location(parts: list[Any] | None) -> Location | None:
    return Location(*parts) if parts else None


class Session:
    """One run of the library over a module or a function, which calls back with the same handle
    for as long as it is in the same function. What has been read of that is kept here."""

    def __init__(self) -> None:
        self._views: dict[int | None, Function] = {}

    def view(self, function: Function) -> Function:
        return self._views.setdefault(function._handle, function)

    def rebuild(
        self, entry: str, subject: Subject, *arguments: object, visit: Callable[..., object]
    ) -> Subject:
        """Calls `entry` of the registry, which calls `visit(builder, node, *details)`."""

        def answer(handle: _ffi.Object, function: Function, index: int, *details: object) -> object:
            view = self.view(function)
            if view._builder is None:
                view._builder = Builder._of(handle, source=view)
            node = view.nodes[index]
            replacement = visit(view._builder, node, *details)
            if replacement is None:
                return None
            with CallSite():
                return view._builder._results(replacement)

        try:
            result: Subject | None = _ffi.call(entry, subject, *arguments, _ffi.callback(answer))
        finally:
            for view in self._views.values():
                view._builder = None
        return subject if result is None else result


def mutate(subject: Subject, visit: Visitor) -> Subject:
    return Session().rebuild("graph.mutate", subject, visit=visit)
