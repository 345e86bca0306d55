"""OverlapCollectives: what lies between a collective's start and its wait."""

import random
import re

import numpy as np
import pytest

import meshloom as ml
from device_code import ALL, RING, P, X, device_code, kernels_beside, lowered, run

TOTAL = np.tile(X.sum(0), (4, 1))
APART = {"FuseOps.max_ops": 1, "CombineCollectives.max_bytes": 0}
ROOMY = {**APART, "OverlapCollectives.memory_growth": 10}


def schedule(module, options=ROOMY):
    """Starts, waits and kernels, in order."""
    with P.PassContext(options=options):
        text = str(lowered(module, "OverlapCollectives"))
    main = text[text.index("func @main") :].partition("\n}")[0]
    main = main.replace("call_tir(", "ccl.kernel(")
    return " ".join(re.findall(r"ccl\.(\w+)\(", main))


def check(module, expected, target="cpu"):
    with P.PassContext(options=ROOMY):
        np.testing.assert_array_equal(run(module, target=target), expected)


LATE_WORK = f"%s = ccl.allreduce(%a, {ALL}) %t = neg(%s) %m = mul(%a, %a) %out = add(%t, %m)"


def test_a_later_kernel_comes_before_the_wait():
    assert schedule(device_code(LATE_WORK)) == "allreduce kernel wait kernel kernel"
    check(device_code(LATE_WORK), X * X - TOTAL)


def test_a_collective_starts_before_the_kernels_that_it_does_not_need():
    module = device_code(f"%m = mul(%a, %a) %s = ccl.allreduce(%a, {ALL}) %out = add(%s, %m)")
    assert schedule(module) == "allreduce kernel wait kernel"
    check(module, X * X + TOTAL)


def test_a_chain_has_no_waits():
    module = device_code(f"%m = mul(%a, %a) %s = ccl.allreduce(%m, {ALL}) %out = neg(%s)")
    assert schedule(module) == "kernel allreduce kernel"


def test_the_limits_are_kept():
    module = device_code(LATE_WORK)
    assert "wait" not in schedule(module, {**ROOMY, "OverlapCollectives.look_ahead": 0})
    large = device_code(f"""%s = ccl.allreduce(%a, {ALL})
        %b = broadcast(%s, shape=[64, 4], dims=[1]) %t = reduce_sum(%b, dims=[0])
        %c = broadcast(%a, shape=[64, 4], dims=[1]) %u = reduce_sum(%c, dims=[0])
        %out = add(%t, %u)""")
    assert "wait" in schedule(large)
    assert "wait" not in schedule(large, APART)
    for option in ("look_ahead", "memory_growth"):
        with pytest.raises(ml.Error, match=f"{option} must be at least 0"):
            schedule(module, {f"OverlapCollectives.{option}": -1})


def test_an_update_waits_for_the_collective_that_reads_its_operand():
    module = device_code(f"""%m = mul(%a, %a) %row = slice(%a, start=[0], shape=[1])
        %s = ccl.allreduce(%m, {ALL}) %new = dynamic_update_slice(%m, %row, %two)
        %out = add(%s, %new)""")
    assert schedule(module).endswith("wait kernel kernel")
    updated = X * X
    updated[:, 2] = X[:, 0]
    check(module, (X * X).sum(0) + updated)


def test_a_second_run_changes_nothing():
    with P.PassContext(options=ROOMY):
        once = lowered(device_code(LATE_WORK), "OverlapCollectives")
        assert kernels_beside(str(once)) == [1]
        assert ml.structural_equal(P.OverlapCollectives()(once), once)


def random_steps(seed):
    """Lines of code, each of which uses earlier values, and what they give in all."""
    choose, lines, values = random.Random(seed).choice, [], {"%a": X}
    for i in range(40):
        (a, x), (b, y) = choose(list(values.items())), choose(list(values.items()))
        updated = np.hstack([x[:, :2], y[:, :1], x[:, 3:]])
        line, values[f"%v{i}"] = choose(
            [
                (f"%v{i} = sub({a}, {b})", x - y),
                (f"%v{i} = max({a}, {b})", np.maximum(x, y)),
                (f"%v{i} = ccl.allreduce({a}, over=@m[y])", x + x[[1, 0, 3, 2]]),
                (f"%v{i} = ccl.all_to_all({a}, {ALL}, from=0, to=0)", x.T),
                (f"%v{i} = ccl.permute({a}, {RING})", np.roll(x, 1, 0)),
                (f"%v{i} = ccl.broadcast({a}, {ALL}, ordered=1)", x[[0] * 4]),
                (
                    f"""ccl.send({a}, {RING}, channel=1)
                    %v{i} = ccl.receive({RING}, channel=1) : f32[4]""",
                    np.roll(x, 1, 0),
                ),
                (
                    f"""%r{i} = slice({b}, start=[0], shape=[1])
                    %v{i} = dynamic_update_slice({a}, %r{i}, %two)""",
                    updated,
                ),
            ]
        )
        lines.append(line)
    lines += [f"%s{i} = add({f'%s{i - 1}' if i else '%a'}, %v{i})" for i in range(40)]
    return "\n".join([*lines, "%out = neg(%s39)"]), -sum(values.values())


@pytest.mark.parametrize("target", ["cpu", "cuda-sim"])
def test_random_programs_keep_their_order_and_their_results(target):
    for seed in range(8):
        body, expected = random_steps(seed)
        module = device_code(body)
        before = schedule(module, {**ROOMY, "OverlapCollectives.look_ahead": 0})
        after = schedule(module)
        assert "wait" in after
        assert re.sub("kernel|wait", "", after).split() == before.replace("kernel", "").split()
        check(module, expected, target)


def test_more_collectives_than_may_be_under_way():
    starts = " ".join(f"%p{i} = ccl.allreduce(%a, {ALL}, ordered=1)" for i in range(20))
    sums = " ".join(f"%s{i + 1} = add(%s{i}, %p{i})" for i in range(20))
    check(device_code(f"{starts} %s0 = neg(%a) {sums} %out = neg(%s20)"), X - 20 * TOTAL)
