"""A quick share of the random programs. `random_programs.py` runs any number."""

import pytest

from random_programs import check


@pytest.mark.parametrize("first", range(0, 400, 100))
def test_sharding_changes_no_answer(first):
    for seed in range(first, first + 100):
        check(seed)


@pytest.mark.parametrize("target", ["cpu", "cuda-sim"])
def test_compiled_shards_give_the_same_answers(target):
    for seed in range(400, 412):
        check(seed, target)
