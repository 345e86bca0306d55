"""MatchCollectives: what it proves, refutes and leaves open."""

import itertools
import random
import re
import warnings

import numpy as np
import pytest

import meshloom as ml
from device_code import ALL, RING, P, X, branches, counted, device_code, lowered, pair, run

TOTAL = np.tile(X.sum(0), (4, 1))
SUM = f"%w = ccl.allreduce(%v, {ALL})"
KEEP = "%w = neg(%v)"
STEP = f"%n = ccl.allreduce(%c, {ALL})"
ROW_STEP = "%n = ccl.allreduce(%c, over=@m[y])"


def refusal(body):
    with pytest.raises(ml.Error, match=r"^p.loom:\d+:\d+: the collectives do not match") as caught:
        lowered(device_code(body), "MatchCollectives")
    return str(caught.value)


def direct_channels(module):
    lines = str(lowered(module, "MatchCollectives")).splitlines()
    marks = {(int(m[1]), "direct=1" in s) for s in lines if (m := re.search(r"channel=(\d+)", s))}
    assert len(marks) == len({channel for channel, _ in marks})
    return {channel for channel, is_direct in marks if is_direct}


def test_the_error_names_two_ranks_and_both_collectives():
    message = refusal(branches("%rank", SUM, f'\n%w = ccl.allreduce(%v, {ALL}, reducer="max")'))
    among = r"of 4 x f32 among ranks \[0, 1, 2, 3\]"
    assert re.search(
        rf"rank 0 issues all_reduce \(sum\) {among} at p.loom:10:\d+, "
        rf"where rank 1 issues all_reduce \(max\) {among} at p.loom:11:\d+$",
        message,
    )


@pytest.mark.parametrize(
    ("other", "words"),
    [
        (KEEP, "rank 0 waits in all_reduce .* for rank 3, which finishes without it"),
        (f"%w = ccl.broadcast(%v, {ALL})", "where rank 1 issues collective_broadcast"),
        (f"%h = convert(%v, dtype=i32) %t = ccl.allreduce(%h, {ALL}) {KEEP}", "4 x i32"),
        (f"%h = slice(%v, start=[0], shape=[2]) %t = ccl.allreduce(%h, {ALL}) {KEEP}", "2 x f32"),
        ("%w = ccl.allreduce(%v, over=@m[(y, x)])", r"\[0, 2, 1, 3\] .* which waits in"),
    ],
)
def test_any_difference_is_refused(other, words):
    assert re.search(words, refusal(branches("%rank", SUM, other)))


def test_permutes_must_have_the_same_pairs():
    backwards = f"%w = ccl.permute(%v, {ALL}, sources=[1, 2, 3, 0], targets=[0, 1, 2, 3])"
    message = refusal(branches("%rank", f"%w = ccl.permute(%v, {RING})", backwards))
    assert "from rank 3 to rank 1" in message
    assert "from rank 2 to rank 0" in message


def test_groups_may_be_taken_in_any_orders_that_form_no_cycle():
    def both(first, second):
        return f"%t = ccl.allreduce(%v, over=@m[{first}]) %w = ccl.allreduce(%t, over=@m[{second}])"

    xy, yx = both("x", "y"), both("y", "x")
    rows = np.array([[1, 1, 1, 1], [1, 1, 2, 2], [1, 0, 1, 1], [1, 1, 2, 2]])
    np.testing.assert_array_equal(run(device_code(branches("%rank", xy, yx))), rows @ X)
    message = refusal(branches("%rank", xy, yx, yx, xy))
    assert re.search(r"rank \d waits in all_reduce .* for rank \d, which waits in all_r", message)


def test_trips_that_are_counted_by_rank_are_followed():
    assert "which finishes without it" in refusal(counted("%rank", STEP))
    module = device_code(f"%x = div(%rank, %two) {counted('%x', ROW_STEP)}")
    np.testing.assert_array_equal(run(module), [X[0], X[1], X[2] + X[3], X[2] + X[3]])


def test_a_mismatch_under_a_common_condition_is_refused():
    inner = branches("%r", SUM, f"%w = ccl.broadcast(%v, {ALL})", given="%c", result="%n")
    assert "collective_broadcast" in refusal(counted("%same", inner))


def test_conditions_that_the_members_share_are_proved():
    np.testing.assert_array_equal(run(device_code(counted("%same", STEP)), same=2), 4 * TOTAL)
    np.testing.assert_array_equal(run(device_code(branches("%same", SUM, KEEP))), TOTAL)
    agreed = f'%most = ccl.allreduce(%own, over=@m[y], reducer="max") {counted("%most", ROW_STEP)}'
    expected = [X[0], X[1], 2 * (X[2] + X[3]), 2 * (X[2] + X[3])]
    np.testing.assert_array_equal(run(device_code(agreed), own=(0, 0, 1, 2)), expected)


@pytest.mark.parametrize(
    ("body", "op"), [(branches("%own", SUM, KEEP), "case"), (counted("%own", STEP), "while")]
)
def test_a_condition_on_a_devices_own_data_gets_a_warning(body, op):
    words = rf"p.loom:10:\d+: .*cannot prove .* ranks 0 and 1 may go different ways at this {op}"
    with pytest.warns(ml.CompileWarning, match=words):
        exe = ml.compile(device_code(body), "cpu")
    own = np.full(4, op == "while", np.int32)
    np.testing.assert_array_equal(np.asarray(exe(X.ravel(), own[0], own)[0]), TOTAL.ravel())


def test_counters_that_start_equal_and_drift_apart_are_not_trusted():
    params = "(%c: f32[4], %k: i32[], %by: i32[], %limit: i32[], %mine: i32[])"
    body = f"""%out, %k, %by = while(%a, %zero, %two, %same, %own)
        {{ {params} %go = lt(%k, %limit) return %go }}
        {{ {params} {STEP} %j = add(%k, %by) return %n, %j, %mine }}"""
    with pytest.warns(ml.CompileWarning, match="may go different ways at this while"):
        lowered(device_code(body), "MatchCollectives")


def test_transfers_must_pair_up():
    send, receive = f"ccl.send(%a, {pair(0, 1)})", f"%out = ccl.receive({pair(0, 1)}) : f32[4]"
    assert "rank 1 finishes without receiving it" in refusal(f"{send} {send} {receive}")
    assert re.search("rank 1 waits in recv .* for rank 0, which finishes", refusal(receive))
    assert "recv of 4 x i32" in refusal(
        f"{send} %r = ccl.receive({pair(0, 1)}) : i32[4] %out = neg(%a)"
    )
    early = f"%out = ccl.receive({RING}, channel=1) : f32[4] ccl.send(%a, {RING}, channel=1)"
    assert re.search("waits in recv .* which waits in recv", refusal(early))


def test_a_channel_is_direct_if_its_sends_can_wait():
    def send(route):
        return f"ccl.send(%a, {route})"

    def receive(name, route):
        return f"%{name} = ccl.receive({route}) : f32[4]"

    one, two, ring = pair(0, 1, 1), pair(0, 1, 2), f"{RING}, channel=3"
    in_order = f"{send(one)} {send(two)} {receive('b', one)} {receive('out', two)}"
    crossed = f"{send(one)} {send(two)} {receive('b', two)} {receive('out', one)}"
    around = f"{send(ring)} {receive('r', ring)}"
    meeting = f"{send(one)} %s = ccl.allreduce(%a, {ALL}, ordered=1) {receive('out', one)}"
    to_itself = f"{send(pair(1, 1))} {receive('out', pair(1, 1))}"
    assert direct_channels(device_code(in_order)) == {1, 2}
    assert direct_channels(device_code(crossed)) == {2}
    assert direct_channels(device_code(f"{around} {in_order}")) == {1, 2}
    assert (
        direct_channels(device_code(meeting.replace("channel=1", "channel=1, direct=1"))) == set()
    )
    assert direct_channels(device_code(to_itself)) == set()


def test_two_programs_may_talk_in_loops_of_any_length():
    def loop(body):
        return f"%w = repeat(%v, count=1000000000) {{ (%c: f32[4]) {body} return %n }}"

    sender = loop(f"ccl.send(%c, {pair(0, 1)}) %n = neg(%c)")
    receiver = loop(f"%n = ccl.receive({pair(0, 1)}) : f32[4]")
    with warnings.catch_warnings():
        warnings.simplefilter("error", ml.CompileWarning)
        assert direct_channels(device_code(branches("%rank", sender, receiver, KEEP))) == {1}
    shorter = receiver.replace("1000000000", "999999999")
    with pytest.warns(ml.CompileWarning, match="cannot prove"):
        assert direct_channels(device_code(branches("%rank", sender, shorter, KEEP))) == set()


class RandomCode:
    """Nested loops and branches, on conditions of each sort, around a few kinds of collective."""

    def __init__(self, seed):
        self.random, self.names = random.Random(seed), itertools.count()

    def block(self, depth):
        """Reads %v, %r, %s and %o: a tensor, the rank, a shared and an own scalar."""
        return " ".join(self.statement(depth) for _ in range(self.random.randint(1, 2)))

    def statement(self, depth):
        choose, t = self.random.choice, f"%t{next(self.names)}"
        route = choose([pair(0, 1), pair(1, 0), pair(0, 1, 2), f"{RING}, channel=3"])
        send, receive = f"ccl.send(%v, {route})", f"{t} = ccl.receive({route}) : f32[4]"
        if depth == 0 or self.random.random() < 0.4:
            over = choose(["x", "y", "y", "(x, y)"])
            total = f"{t} = ccl.allreduce(%v, over=@m[{over}], ordered=1)"
            return choose([total] * 5 + [f"{send} {receive}"] * 3 + [send, receive])
        made = choose(
            [
                "max(%r, %r)",
                f"div(%r, {t}two)",
                f"div(%r, {t}two)",
                "max(%s, %s)",
                f"sub({t}two, %s)",
                "max(%o, %o)",
                'ccl.allreduce(%o, over=@m[y], reducer="max", ordered=1)',
            ]
        )
        start = f"{t}two = constant(value=i32(2)) {t} = {made}"
        params, given = "%v: f32[4], %r: i32[], %s: i32[], %o: i32[]", "%v, %r, %s, %o"
        if self.random.random() < 0.6:
            first = self.block(depth - 1)
            second = choose([first, self.block(depth - 1), ""])
            regions = (f"{{ (%i: i32[], {params}) {body} return }}" for body in (first, second))
            return f"{start} case({t}, {given}) {' '.join(regions)}"
        head = f"(%k: i32[], {params})"
        return f"""{start} {t}end = while({t}, {given})
            {{ {head} %z = constant(value=i32(0)) %go = gt(%k, %z) return %go }}
            {{ {head} {self.block(depth - 1)} %u = constant(value=i32(1)) %j = sub(%k, %u)
               return %j }}"""

    def module(self):
        names = "%v = neg(%a) %r = max(%rank, %rank) %s = max(%same, %same) %o = max(%own, %own)"
        return device_code(f"{names} {self.block(2)} %out = neg(%v)")


def ends_well(exe, same, own):
    try:
        exe(X.ravel(), np.array(same, np.int32), np.array(own, np.int32))
    except ml.Error:
        return False
    return True


def test_the_verdicts_on_random_programs_agree_with_the_interpreter():
    owns = [(0, 0, 0, 0), (1, 1, 1, 1), (0, 1, 2, 0), (2, 0, 0, 0)]
    verdicts = []
    for seed in range(300):
        module = lowered(RandomCode(seed).module(), "CombineCollectives")
        exe = ml.compile(module, "interp")
        runs = (ends_well(exe, same, own) for same in range(3) for own in owns)
        with warnings.catch_warnings():
            warnings.simplefilter("error", ml.CompileWarning)
            try:
                P.MatchCollectives()(module)
            except ml.CompileWarning:
                verdicts.append("open")
            except ml.Error:
                verdicts.append("refuted")
                assert not all(runs), seed
            else:
                verdicts.append("proved")
                assert all(runs), seed
    assert min(verdicts.count("proved"), verdicts.count("refuted")) > 50
