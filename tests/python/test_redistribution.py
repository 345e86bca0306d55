"""Moves between layouts: their values, their memory, and their cost against a plain search."""

import heapq
import itertools
import math
import random
import re
from typing import NamedTuple

import numpy as np
import pytest

import meshloom as ml

P = ml.passes
CUBE = {"x": 2, "y": 2, "z": 2}


class Layout(NamedTuple):
    dims: tuple
    partial: tuple = ()

    def __str__(self):
        dims = ", ".join(f"({', '.join(axes)})" if axes else "_" for axes in self.dims)
        pending = f" partial(sum: {', '.join(self.partial)})" if self.partial else ""
        return f"@m[{dims}]{pending}"

    def counts(self, mesh):
        return [math.prod(mesh[axis] for axis in axes) for axes in self.dims]

    def elements(self, mesh, shape):
        return math.prod(-(-size // n) for size, n in zip(shape, self.counts(mesh), strict=True))


def layouts_of(axes, rank, partial=()):
    found = {((),) * rank}
    for axis in set(axes) - set(partial):
        found |= {
            (*dims[:d], (*held[:i], axis, *held[i:]), *dims[d + 1 :])
            for dims in found
            for d, held in enumerate(dims)
            for i in range(len(held) + 1)
        }
    return [Layout(dims, partial) for dims in sorted(found)]


def program(mesh, shape, source, targets, header=""):
    tensor = f"f32[{', '.join(map(str, shape))}]"
    moves = [f"%b{i} = redistribute(%a) : {tensor} on {to}" for i, to in enumerate(targets)]
    return ml.parse(f"""
        mesh @m = [{", ".join(f"{axis}={size}" for axis, size in mesh.items())}] {header}
        after PropagateSharding
        func @main(%a: {tensor} on {source}) {{
          {" ".join(moves)}
          return {", ".join(f"%b{i}" for i in range(len(targets)))}
        }}""")


def lowered(module):
    stages = [P.LegalizeRedistribute(), P.LowerGlobalViewToLocalView(), P.LowerDistIR()]
    return P.Sequential(stages)(module)


def check_values(module, shape, target="interp"):
    whole = np.arange(math.prod(shape), dtype=np.float32).reshape(shape)
    for result in ml.compile(module, target=target)(whole):
        np.testing.assert_array_equal(np.asarray(result), whole)


class Usage(NamedTuple):
    sent: float  # elements, by the report's model
    collectives: int
    largest: int


def usages(module, mesh):
    """Of each move in a lowered `program`, read from its text."""
    found = []
    sent = collectives = largest = 0
    for line in str(module).split("func @main")[1].splitlines()[1:]:
        if not (node := re.match(r"\s*(%\w+) = ([\w.]+)\((.*)\) : f32\[(.*?)\]", line)):
            continue
        name, op, arguments, shape = node.groups()
        size = math.prod(map(int, re.findall(r"\d+", shape)))
        if op != "concatenate":  # a shard beside its halo, each of which has been counted
            largest = max(largest, size)
        if op.startswith("ccl."):
            over = re.search(r"over=@m\[(.*?)\]", arguments)[1]
            parts = re.findall(r"([a-z]+)(?::\(\d+\)(\d+))?", over)
            n = math.prod(int(part or mesh[axis]) for axis, part in parts)
            share = {"permute": 1, "allreduce": 2 - 2 / n, "reduce_scatter": n - 1}
            sent += size * share.get(op[4:], 1 - 1 / n)
            collectives += 1
        if name.startswith("%b"):
            found.append((int(name[2:]), Usage(sent, collectives, largest)))
            sent = collectives = largest = 0
    return dict(found)


def step_cost(a, b, mesh, shape):
    """Of the one step that goes from `a` to `b`, if there is one."""
    size = a.elements(mesh, shape)
    reduced = set(a.partial) - set(b.partial)
    if not set(b.partial) <= set(a.partial):
        return None
    pairs = list(zip(a.dims, b.dims, strict=True))
    if all(p[: len(q)] == q[: len(p)] for p, q in pairs):
        lost = {axis for p, q in pairs for axis in p[len(q) :]}
        gained = {axis for p, q in pairs for axis in q[len(p) :]}
        n = math.prod(mesh[axis] for axis in lost | reduced)
        if not lost and not reduced:
            return 0
        if not gained and not (lost and reduced):
            return size * (n - 1) * (2 / n if reduced else 1)
        if gained == lost | reduced and not (lost and reduced):
            return size * (n - 1) / n
    return size if not reduced and a.counts(mesh) == b.counts(mesh) else None


def cheapest(edges, sizes, source, target):
    limit = max(sizes[source], sizes[target])
    queue, seen = [(0, source)], set()
    while (entry := heapq.heappop(queue))[1] != target:
        cost, layout = entry
        if layout not in seen:
            seen.add(layout)
            for following, step in edges[layout]:
                if sizes[following] <= limit and following not in seen:
                    heapq.heappush(queue, (cost + step, following))
    return entry[0]


def check_costs(mesh, shape, layouts, sources, targets):
    sizes = {layout: layout.elements(mesh, shape) for layout in layouts}
    edges = {
        a: [(b, cost) for b in layouts if (cost := step_cost(a, b, mesh, shape)) is not None]
        for a in layouts
    }
    for source in sources:
        found = usages(lowered(program(mesh, shape, source, targets)), mesh)
        for i, target in enumerate(targets):
            usage = found.get(i, Usage(0, 0, 0))
            move = f"{source} to {target}"
            assert usage.largest <= max(sizes[source], sizes[target]), move
            assert usage.sent == pytest.approx(cheapest(edges, sizes, source, target)), move


@pytest.mark.parametrize("shape", [(8, 8), (5, 10)])
def test_every_pair_of_layouts_keeps_the_values_in_bounded_memory(shape):
    layouts = layouts_of(CUBE, 2)
    assert len(layouts) == 49
    padded = [-(-size // 8) * 8 for size in shape]
    for source in layouts:
        module = lowered(program(CUBE, shape, source, layouts))
        check_values(module, shape)
        for i, usage in usages(module, CUBE).items():
            ends = source, layouts[i]
            assert usage.largest <= max(end.elements(CUBE, padded) for end in ends), ends


def test_no_path_is_cheaper():
    pending = [(), ("x",), ("y",), ("x", "y")]
    layouts = [layout for partial in pending for layout in layouts_of(CUBE, 2, partial)]
    # The other sources differ from these in the names of the axes alone.
    sources = [
        layout
        for layout in layouts
        if (used := (*layout.partial, *sum(layout.dims, ()))) == tuple(CUBE)[: len(used)]
    ]
    check_costs(CUBE, (8, 8), layouts, sources, layouts_of(CUBE, 2))


def test_no_path_is_cheaper_in_three_dimensions():
    layouts = layouts_of(CUBE, 3)
    check_costs(CUBE, (8, 8, 8), layouts, random.Random(1).sample(layouts, 6), layouts)


@pytest.mark.parametrize("seed", range(8))
def test_odd_meshes_sizes_and_pending_sums(seed):
    draw = random.Random(seed)
    mesh = dict(zip("xyz", draw.choice([(2, 3, 2), (6, 2), (4, 3), (3, 3), (12,)]), strict=False))
    shape = [draw.choice([1, 2, 5, 6, 12, 13]) for _ in range(draw.randint(1, 3))]
    pending = [(), *itertools.combinations(mesh, 1)]
    layouts = [layout for partial in pending for layout in layouts_of(mesh, len(shape), partial)]
    for source in draw.choices(layouts, k=3):
        module = program(mesh, shape, source, draw.choices(layouts, k=6))
        check_values(ml.parse(str(P.LegalizeRedistribute()(module))), shape)
        check_values(ml.parse(str(lowered(module))), shape)


@pytest.mark.parametrize(("source", "target"), [("x", "(x, y)"), ("(x, y)", "x")])
def test_repacks_a_symbolic_size_with_a_halo(source, target):
    header = "symbol n (typical=1001)"
    module = program({"x": 4, "y": 2}, ["n"], f"@m[{source}]", [f"@m[{target}]"], header)
    exe = ml.compile(module, target="cpu")
    for n in [*range(1, 20), 1001]:
        whole = np.arange(n, dtype=np.float32)
        np.testing.assert_array_equal(np.asarray(exe(whole)[0]), whole)
    gathered = 126 if target == "x" else 0
    assert exe.counters()["bytes_per_device"] == 4 * (gathered + 3)


def test_axes_change_dimensions_without_a_gather():
    mesh = {"x": 2, "y": 4}
    module = program(mesh, (8, 8, 8), "@m[_, x, y]", ["@m[(y, x), _, _]"])
    assert usages(lowered(module), mesh) == {0: Usage(sent=56, collectives=1, largest=64)}
    check_values(module, (8, 8, 8), "cpu")


def test_a_device_may_keep_its_shard_in_a_permute():
    module = program(CUBE, (4, 4), "@m[x, y]", ["@m[y, x]"])
    assert usages(lowered(module), CUBE) == {0: Usage(sent=4, collectives=1, largest=4)}
    check_values(module, (4, 4), "cpu")


def test_a_split_becomes_a_pending_sum_without_traffic():
    module = lowered(program(CUBE, (4, 4), "@m[(x, y), _]", ["@m[x, _] partial(sum: y, z)"]))
    assert "ccl." not in str(module)
    check_values(module, (4, 4))
