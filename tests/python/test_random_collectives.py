"""Chains of collectives over random groups of random grids give what NumPy gives."""

import random

import pytest

import meshloom as ml
from collective_cases import BOTH, FLAT, PARTITIONS, REPLICAS, Program, check

GRIDS = [(1, 2), (2, 1), (2, 2), (2, 3), (3, 2), (1, 5), (1, 8), (2, 4), (4, 2)]


def random_groups(rng, count, equal=True, cover=True):
    ids = rng.sample(range(count), count if cover else rng.randint(1, count))
    if rng.random() < 0.3:
        ids.sort()
    size = rng.choice([size for size in range(1, len(ids) + 1) if len(ids) % size == 0])
    cuts = range(size, len(ids), size) if equal else rng.sample(range(1, count), count // size - 1)
    cuts = sorted(cuts)
    return [ids[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]


def add_collective(rng, p, x):
    counts = {REPLICAS: p.replicas, BOTH: p.replicas, PARTITIONS: p.partitions, FLAT: p.devices}
    wide, narrow = rng.choice([REPLICAS, BOTH, FLAT]), rng.choice([REPLICAS, PARTITIONS])
    by = rng.choice(["add", "maximum", "subtract", "xor"])
    dim, other = rng.choices(range(x.stack.ndim - 1), k=2)
    can_cut = x.stack.shape[dim + 1] % p.devices == 0
    match rng.randrange(7):
        case 0:
            p.all_reduce(x, random_groups(rng, counts[wide], equal=False), wide, by=by)
        case 1:
            rows = random_groups(rng, counts[wide], equal=False)
            roots = rng.choice([None, [min(map(len, rows)) - 1]])
            p.reduce(x, rows, wide, by=by, roots=roots)
        case 2 if can_cut:
            p.reduce_scatter(x, random_groups(rng, counts[wide]), wide, dim, by=by)
        case 3 if can_cut:
            p.all_to_all(x, random_groups(rng, counts[narrow]), narrow, dim, other)
        case 4:
            rows = random_groups(rng, counts[narrow], cover=False)
            p.broadcast(x, rows, narrow, roots=rng.choice([None, [len(rows[0]) - 1]]))
        case 5:
            size = rng.randint(1, counts[narrow])
            ends = [rng.sample(range(counts[narrow]), size) for _ in range(2)]
            p.permute(x, [list(pair) for pair in zip(*ends, strict=True)], narrow)
        case _:
            p.all_gather(x, random_groups(rng, counts[wide]), wide, dim)


@pytest.mark.parametrize(("target", "count"), [("interp", 200), ("cpu", 12)])
def test_random_chains(target, count):
    for seed in range(count):
        rng = random.Random(seed)
        p = Program(*rng.choice(GRIDS))
        shape = [rng.choice([1, p.devices, p.devices]) for _ in range(rng.randint(1, 3))]
        first = p.numbers(*shape, element=rng.choice(["i8", "i32", "ui64"]))
        for _ in range(8):
            small = [value for value in p.results if value.stack.size < 2000]
            add_collective(rng, p, rng.choice([first, *small]))
        case = p.case(f"seed {seed}")
        check(case, ml.compile(ml.parse(case.text), target)(*case.inputs))
