"""What passes may not do to sends, receives and ordered collectives; and collectives' layout."""

import re

import numpy as np
import pytest

import meshloom as ml
from device_code import ALL, RING, P, X, branches, counted, device_code, lowered, pair, run

TOTAL = np.tile(X.sum(0), (4, 1))


def communication(module):
    return re.findall(r"ccl\.(?!wait)(\w+)", str(module))


def check(module, expected, **arguments):
    """With and without Canonicalize, and through the text after the last pass."""
    np.testing.assert_array_equal(run(module, **arguments), expected)
    bare = P.default_pipeline().drop("Canonicalize")
    np.testing.assert_array_equal(run(ml.parse(str(bare(module))), **arguments), expected)


def test_equal_sends_and_receives_are_neither_merged_nor_dropped():
    send, receive = f"ccl.send(%b, {RING}, channel=1)", f"ccl.receive({RING}, channel=1) : f32[4]"
    body = f"""ccl.send(%a, {RING}, channel=1) %b = neg(%a) {send} {send}
        %ignored = {receive} %c = {receive} %d = {receive} %out = add(%c, %d)"""
    check(device_code(body), -2 * np.roll(X, 1, 0))


def test_a_loop_a_branch_and_a_call_may_have_no_results():
    sender = f"func @give(%g: f32[4]) {{ ccl.send(%g, {pair(0, 3)}) return }}"
    body = f"""repeat(%a, count=2) {{ (%c: f32[4]) call(%c, callee=@give) return }}
        {branches("%rank", "%u = neg(%v) call(%u, callee=@give)", "", result="")}
        %out = repeat(%a, count=3) {{
          (%c: f32[4]) %got = ccl.receive({pair(0, 3)}) : f32[4] %n = add(%c, %got) return %n
        }}"""
    check(device_code(body, sender), X + np.outer([0, 0, 0, 1], X[0]))


def test_a_local_may_have_no_results_or_no_operands():
    module = ml.parse(f"""mesh @m = [x=2, y=2]
        func @main(%p: f32[16] on @m[(x, y)], %q: i32[], %s: i32[4]) {{
          %last = repeat(%p, %p, count=2) {{
            (%c: f32[16], %fixed: f32[16])
            %split = annotate_sharding(%fixed) : f32[16] on @m[(x, y)]
            local(%split) {{ (%a: f32[4]) ccl.send(%a, {RING}, channel=1) return }}
            %got = local() : f32[16] on @m[(x, y)] {{
              () %r = ccl.receive({RING}, channel=1) : f32[4] return %r
            }}
            %all = redistribute(%got) : f32[16] on @m[_]
            %n = add(%c, %all)
            return %n
          }}
          return %last
        }}""")
    check(module, X + 2 * np.roll(X, 1, 0))


def test_the_condition_of_a_counted_loop_keeps_its_effects():
    body = f"""%k = while(%zero, %two, %a) {{
          (%i: i32[], %n: i32[], %v: f32[4])
          ccl.send(%v, {RING}, channel=1) %go = lt(%i, %n) return %go
        }} {{
          (%i: i32[], %n: i32[], %v: f32[4])
          %one = constant(value=i32(1)) %j = add(%i, %one) return %j
        }}
        %out = repeat(%a, count=3) {{
          (%c: f32[4]) %got = ccl.receive({RING}, channel=1) : f32[4] %n = add(%c, %got) return %n
        }}"""
    check(device_code(body), X + 3 * np.roll(X, 1, 0))


def test_a_device_that_ignores_a_collective_still_takes_part():
    total = f"ccl.allreduce(%v, {ALL})"
    ignores = f"%t = {total} %u = {total} %w = neg(%v)"
    uses = f"%t = {total} %n = neg(%v) %u = ccl.allreduce(%n, {ALL}) %w = sub(%t, %u)"
    expected = np.vstack([-X[:1], 2 * TOTAL[1:] - 2 * X[0]])
    check(device_code(branches("%rank", ignores, uses)), expected)


def test_the_partitioners_branches_are_not_ordered():
    module = ml.parse("""mesh @m = [x=4]
        func @main(%i: i32[], %p: f32[8] on @m[x], %q: f32[4] on @m[x]) {
          %s, %t = case(%i, %p, %q) {
            (%j: i32[], %a: f32[8], %b: f32[4])
            %c = reduce_sum(%a, dims=[0]) : f32[] on @m[]
            %d = reduce_sum(%b, dims=[0]) : f32[] on @m[]
            return %c, %d
          } { (%j: i32[], %a: f32[8], %b: f32[4]) %z = constant(value=f32(0)) return %z, %z }
          return %s, %t
        }""")
    text = str(lowered(module, "CombineCollectives"))
    assert "lockstep=1" in text
    assert "ordered" not in text
    assert communication(text) == ["allreduce"]


def test_nothing_is_combined_across_a_send_or_with_other_groups():
    def sums(between="", first="", second=""):
        return device_code(f"""%s = ccl.allreduce(%a, {ALL}{first}) {between}
            %n = neg(%a) %t = ccl.allreduce(%n, {ALL}{second}) %out = sub(%s, %t)""")

    transfer = f"ccl.send(%a, {RING}, channel=1) %r = ccl.receive({RING}, channel=1) : f32[4]"
    apart = communication(lowered(sums(transfer), "CombineCollectives"))
    assert (apart[0], apart[-1], apart.count("allreduce")) == ("allreduce", "allreduce", 2)
    halves, crossed = ", groups=i64[2, 2](1, 0, 2, 3)", ", groups=i64[2, 2](0, 3, 2, 1)"
    for second, partners, count in [(halves, [1, 0, 3, 2], 1), (crossed, [3, 2, 1, 0], 2)]:
        module = sums("", halves, second)
        assert len(communication(lowered(module, "CombineCollectives"))) == count
        check(module, 2 * X + X[[1, 0, 3, 2]] + X[partners])


def test_combined_scatters_count_the_members_of_their_groups():
    scatter = f"{ALL}, dim=0, groups=i64[2, 2](3, 0, 1, 2)"
    body = f"""%n = mul(%a, %a) %s = ccl.reduce_scatter(%a, {scatter})
        %t = ccl.reduce_scatter(%n, {scatter}) %out = concatenate(%s, %t, dim=0)"""
    assert communication(lowered(device_code(body), "CombineCollectives")) == ["reduce_scatter"]
    sums = [(v + v[[3, 2, 1, 0]]).reshape(4, 2, 2)[range(4), [1, 0, 1, 0]] for v in (X, X * X)]
    check(device_code(body), np.hstack(sums))


def test_an_update_is_not_delayed_past_other_communication():
    update = """%row = slice(%v, start=[0], shape=[1]) %b = mul(%v, %v)
        %at = constant(value=i32(3)) %new = dynamic_update_slice(%b, %row, %at)"""
    first = f"""{update} %s = ccl.allreduce(%new, {ALL})
        %t = ccl.allreduce(%b, {ALL}, reducer="max") %w = add(%s, %t)"""
    other = f"""%s = ccl.allreduce(%v, {ALL})
        %t = ccl.allreduce(%v, {ALL}, reducer="max") %w = add(%s, %t)"""
    total = X[1:].sum(0) + np.array([1, 4, 9, 1]) + np.maximum(X[3], X[0] ** 2)
    check(device_code(branches("%rank", first, other)), np.tile(total, (4, 1)))


def test_a_loop_whose_results_are_unused_still_sends():
    body = f"""{counted("%two", f"ccl.send(%c, {RING}, channel=1) %n = neg(%c)", result="%unused")}
        %b = ccl.receive({RING}, channel=1) : f32[4] %c = ccl.receive({RING}, channel=1) : f32[4]
        %out = sub(%b, %c)"""
    check(device_code(body), 2 * np.roll(X, 1, 0))


def on_blocks(op, shape, result):
    """Each of the four devices applies `op` to a block of `shape`."""
    whole, split = f"f32{[4, *shape]}", f"f32{[4, *result]}"
    layout = "@m[(x, y), _, _, _]"
    return ml.parse(f"""mesh @m = [x=2, y=2]
        func @main(%p: {whole} on {layout}) {{
          %r = local(%p) : {split} on {layout} {{
            (%row: f32{[1, *shape]})
            %a = reshape(%row, shape={list(shape)}) %b = {op}
            %out = reshape(%b, shape={[1, *result]})
            return %out
          }}
          return %r
        }}""")


@pytest.mark.parametrize(
    ("op", "cut", "join"),
    [
        *(("allgather", None, d) for d in (1, -1)),
        *(("reduce_scatter", d, None) for d in (1, 2)),
        *(("all_to_all", *dims) for dims in [(0, 2), (2, 0), (1, 2), (1, 1)]),
    ],
)
def test_a_collective_may_cut_and_join_any_dimension(op, cut, join):
    x = np.arange(4 * 2 * 4 * 6, dtype=np.float32).reshape(4, 2, 4, 6)
    expected = [None] * 4
    for group in [(2, 0), (1, 3)]:
        for place, rank in enumerate(group):
            parts = [x[r] if cut is None else np.split(x[r], 2, cut)[place] for r in group]
            expected[rank] = sum(parts) if join is None else np.concatenate(parts, join)
    dims = f"to={cut}, from={join}" if op == "all_to_all" else f"dim={cut or join}"
    call = f"ccl.{op}(%a, {ALL}, {dims}, groups=i64[2, 2](2, 0, 1, 3))"
    module = on_blocks(call, x.shape[1:], expected[0].shape)
    np.testing.assert_array_equal(np.asarray(ml.compile(module, "cpu")(x)[0]), expected)


def test_a_transpose_that_moves_nothing_is_left_out():
    for shape, result, count in [((1, 1, 3), (1, 1, 12), 0), ((1, 2, 3), (1, 2, 12), 1)]:
        module = on_blocks(f"ccl.allgather(%a, {ALL}, dim=2)", shape, result)
        assert str(lowered(module, "LowerDistIR")).count("transpose(") == count


def test_another_dimension_is_refused_after_lowering():
    module = on_blocks(f"ccl.allgather(%a, {ALL}, dim=0)", (1, 1, 3), (4, 1, 3))
    text = (
        str(lowered(module, "LowerDistIR"))
        .replace("dim=0", "dim=1")
        .replace("[4, 1, 3]", "[1, 4, 3]")
    )
    with pytest.raises(ml.Error, match=r"^p.loom:\d+:\d+: ccl.allgather: .* LowerDistIR rewrites"):
        ml.compile(ml.parse(text, "p.loom"), "cpu")
