import numpy as np
import pytest

import meshloom as ml

P = ml.passes


def run_both_ways(text, *shapes, max_bytes=4096):
    """The reports without the pass and with it, whose results must be those of one device."""
    module = ml.parse(text)
    draw = np.random.default_rng(1)
    arrays = [draw.integers(-3, 4, shape).astype(np.float32) for shape in shapes]
    expected = ml.compile(module, target="interp")(*arrays)
    reports = []
    for limit in (0, max_bytes):
        with P.PassContext(options={"CombineCollectives.max_bytes": limit}):
            exe = ml.compile(module, target="cpu")
        for got, wanted in zip(exe(*arrays), expected, strict=True):
            np.testing.assert_array_equal(np.asarray(got), np.asarray(wanted))
        reports.append(exe.report())
    assert reports[1]["bytes_per_device"] == reports[0]["bytes_per_device"]
    return reports


def kinds(report):
    return [each["kind"] for each in report["collectives"]]


UPDATES = """mesh @m = [x=4]
    func @main(%a: f32[8, 4] on @m[x, _], %b: f32[8, 2, 2] on @m[x, _, _], %w: f32[4] on @m[_]) {
      %g = reduce_sum(%a, dims=[0]) : f32[4] on @m[_]
      %v = sub(%w, %g) : f32[4] on @m[_]
      %top = reduce_max(%a, dims=[0]) : f32[4] on @m[_]
      %h = reduce_sum(%b, dims=[0]) : f32[2, 2] on @m[_, _]
      return %v, %top, %h
    }"""


def test_independent_sums_combine_across_their_users():
    before, after = run_both_ways(UPDATES, (8, 4), (8, 2, 2), (4,))
    assert len(kinds(before)) == 3
    maximum, combined = after["collectives"]
    assert (maximum["operand_bytes"], combined["operand_bytes"]) == (16, 32)
    assert combined["source"] == before["collectives"][0]["source"]
    assert before["collectives"][0]["reason"] in combined["reason"]


def test_the_threshold_bounds_what_is_combined():
    _, after = run_both_ways(UPDATES, (8, 4), (8, 2, 2), (4,), max_bytes=31)
    assert len(kinds(after)) == 3
    with pytest.raises(ml.Error, match="max_bytes must be at least 0"):
        run_both_ways(UPDATES, (8, 4), (8, 2, 2), (4,), max_bytes=-1)


def per_device(body, results, rows=4):
    """A program on the shards %a and %b, whose results are split along their rows."""
    split = ", ".join(f"f32[{2 * size}, 3] on @m[x, _]" for size in results)
    names = ", ".join(f"%r{i}" for i in range(len(results)))
    return f"""mesh @m = [x=2]
        func @main(%p: f32[{2 * rows}, 3] on @m[x, _], %q: f32[4, 3] on @m[x, _]) {{
          {names} = local(%p, %q) : {split} {{
            (%a: f32[{rows}, 3], %b: f32[2, 3])
            {body}
            return {names}
          }}
          return {names}
        }}"""


@pytest.mark.parametrize(
    ("op", "dims", "rows"),
    [
        ("allgather", "dim=0", (8, 4)),
        ("reduce_scatter", "dim=0", (2, 1)),
        ("all_to_all", "from=0, to=0", (4, 2)),
    ],
)
def test_other_kinds_combine(op, dims, rows):
    body = f"%r0 = ccl.{op}(%a, over=@m[x], {dims}) %r1 = ccl.{op}(%b, over=@m[x], {dims})"
    _, after = run_both_ways(per_device(body, rows), (8, 3), (4, 3))
    assert len(kinds(after)) == 1


def test_a_sum_of_a_sum_stays_apart():
    body = "%s = ccl.allreduce(%b, over=@m[x]) %t = mul(%s, %b) %r0 = ccl.allreduce(%t, over=@m[x])"
    _, after = run_both_ways(per_device(body, [2]), (8, 3), (4, 3))
    assert len(kinds(after)) == 2


def test_a_large_tensor_does_not_wait():
    body = """%big = mul(%a, %a) %s = ccl.allreduce(%b, over=@m[x])
              %r0 = dot(%big, %s, spec="ij,kj->kj")
              %n = neg(%b) %r1 = ccl.allreduce(%n, over=@m[x])"""
    text = per_device(body, [2, 2], rows=64)
    assert len(kinds(run_both_ways(text, (128, 3), (4, 3), max_bytes=512)[1])) == 2
    assert len(kinds(run_both_ways(text, (128, 3), (4, 3), max_bytes=1024)[1])) == 1


def test_combines_inside_a_loop():
    body = """%r0, %r1 = repeat(%a, %b, count=3) {
                (%c: f32[4, 3], %d: f32[2, 3])
                %e = ccl.allreduce(%c, over=@m[x]) %f = ccl.allreduce(%d, over=@m[x])
                return %e, %f
              }"""
    _, after = run_both_ways(per_device(body, [4, 2]), (8, 3), (4, 3))
    assert [each["count"] for each in after["collectives"]] == [3]


@pytest.mark.parametrize("width", [16, 256])
def test_gathered_weights_do_not_pile_up(width):
    def working_bytes(depth):
        weights = ", ".join(f"%w{i}: f32[{width}, {width}] on @m[x, _]" for i in range(depth))
        layers = " ".join(
            f"%m{i} = matmul(%h{i}, %w{i}) %h{i + 1} = tanh(%m{i}) : f32[4096, {width}] on @m[x, _]"
            for i in range(depth)
        )
        module = ml.parse(f"""mesh @m = [x=4]
            func @main(%h0: f32[4096, {width}] on @m[x, _], {weights}) {{
              {layers} return %h{depth}
            }}""")
        report = ml.compile(module, target="cpu").report()
        assert kinds(report) == ["all_gather"] * depth
        return report["peak_bytes_per_device"] - report["parameter_bytes_per_device"]

    assert working_bytes(24) == working_bytes(4)
