"""What each of Shardy's annotations does to the layouts."""

import re

import numpy as np
import pytest

import meshloom as ml

P = ml.passes
T = "tensor<8x8xf32>"
MESH = 'sdy.mesh @m = <["x"=2, "y"=4]>'
ROWS, COLUMNS = '<@m, [{"x"}, {}]>', '<@m, [{}, {"x"}]>'
A, B = np.random.default_rng(0).integers(-4, 5, (2, 8, 8)).astype(np.float32)


def program(body, a="", b="", header=MESH, extra=""):
    """`body` goes from %a and %b to %p and %q. It begins on line 4."""
    a, b = (s and f"{{sdy.sharding = #sdy.sharding{s}}}" for s in (a, b))
    text = f"""{header}
      func.func @main(%a: T {a},
                      %b: T {b}) -> (T, T) {{
        {body}
        return %p, %q : T, T
      }} {extra}"""
    return ml.parse(re.sub(r"\bT\b", T, text), "p.mlir")


def layouts(module, expected=(-A, -B)):
    """Those of the parameters and the results, once the values are checked."""
    placed = P.PropagateSharding()(P.Canonicalize()(ml.parse(str(module))))
    lowered = P.LowerDistIR()(P.LegalizeRedistribute()(P.LowerGlobalViewToLocalView()(placed)))
    for stage in (module, lowered):
        np.testing.assert_array_equal(
            [np.asarray(x) for x in ml.compile(stage, "interp")(A, B)], expected
        )
    values = [*placed.entry.params, *placed.entry.results]
    return " ".join(re.sub(r".* on @\w+", "", str(value.type)) for value in values)


ADD = "%p = stablehlo.add %a, %b : T\n%q = stablehlo.negate %b : T"
NEGATE = "%p = stablehlo.negate %a : T\n%q = stablehlo.negate %b : T\n"


@pytest.mark.parametrize(
    ("first", "second", "winner"), [("p1", "", "[_, x]"), ("p1", "p2", "[x, _]")]
)
def test_the_lower_priority_spreads_first(first, second, winner):
    module = program(ADD, f'<@m, [{{"x"}}{first}, {{}}]>', f'<@m, [{{}}, {{"x"}}{second}]>')
    assert layouts(module, (A + B, -B)) == f"[x, _] [_, x] {winner} [_, x]"


def test_a_replicated_axis_is_kept_out():
    module = program(ADD, '<@m, [{"x"}, {"y"}]>', '<@m, [{?}, {?}], replicated={"x"}>')
    assert layouts(module, (A + B, -B)).startswith("[x, y] [_, y]")


def test_an_unreduced_value_is_reduced_where_the_program_says():
    body = """%d = stablehlo.dot_general %a, %b, contracting_dims = [1] x [0] : (T, T) -> T
      %u = sdy.sharding_constraint %d <@m, [{}, {}], unreduced={"x"}> : T
      %p = sdy.reduce_scatter [{"x"}, {}] %u out_sharding=<@m, [{"x"}, {}]> : T
      %q = stablehlo.negate %p : T"""
    module = program(body, COLUMNS)
    assert layouts(module, (A @ B, -A @ B)) == "[_, x] [x, _] [x, _] [x, _]"
    assert [c["kind"] for c in ml.compile(module).report()["collectives"]] == ["reduce_scatter"]


def group(*members, number=0):
    return "".join(f"sdy.sharding_group %{name} group_id={number} : T\n" for name in members)


def test_a_group_binds_the_uses_before_it_too():
    assert layouts(program(NEGATE + group("a", "b"), ROWS)) == "[x, _] [x, _] [x, _] [x, _]"
    assert (
        layouts(program(NEGATE + group("a") + group("b", number=1), ROWS))
        == "[x, _] [_, _] [x, _] [_, _]"
    )


def test_a_member_that_nothing_reads_lends_its_layout():
    body = "%p = stablehlo.negate %b : T\n%q = stablehlo.negate %b : T\n" + group("a", "p")
    assert layouts(program(body, ROWS), (-B, -B)).startswith("[x, _] [x, _] [x, _]")


def test_groups_with_a_value_in_common_are_one():
    body = NEGATE + group("a", "p") + group("p", "b", number=7)
    with pytest.raises(
        ml.Error, match=r"^p.mlir:3:23: .*@m\[_, x\] contradicts @m\[x, _\] at p.mlir:2:23"
    ):
        ml.compile(program(body, ROWS, COLUMNS))


def test_each_call_has_its_own_groups():
    callee = f"""func.func private @f(%v: T) -> T {{
      %z = sdy.constant dense<1.0> : T
      {group("v", "z")} return %z : T }}"""
    body = "%p = call @f(%a) : (T) -> T\n%q = call @f(%b) : (T) -> T"
    module = program(body, ROWS, COLUMNS, extra=callee)
    assert layouts(module, np.ones((2, 8, 8))) == "[x, _] [_, x] [x, _] [_, x]"


def test_a_constraint_that_nothing_uses_binds_its_operand():
    body = NEGATE + f"%unused = sdy.sharding_constraint %b {COLUMNS} : T"
    assert layouts(program(body)) == "[_, _] [_, x] [_, _] [_, x]"
    assert layouts(program(body, b='<@m, [{?}, {"x", ?}]>')) == "[_, _] [_, x] [_, _] [_, x]"
    with pytest.raises(
        ml.Error, match=r"^p.mlir:6:11: .*@m\[_, x\] contradicts @m\[x, _\] at p.mlir:3:23"
    ):
        ml.compile(program(body, b=ROWS))


@pytest.mark.parametrize(
    ("direction", "forward", "backward"),
    [
        ("FORWARD", "[x, _]", "[_, _]"),
        ("BACKWARD", "[_, _]", "[_, x]"),
        ("NONE", "[_, _]", "[_, _]"),
    ],
)
def test_a_barrier_lets_layouts_pass_one_way(direction, forward, backward):
    body = f"""%s = sdy.propagation_barrier %a allowed_direction={direction} : T
      %p = stablehlo.negate %s : T
      %t = sdy.propagation_barrier %b allowed_direction={direction} : T
      %n = stablehlo.negate %t : T
      %q = sdy.sharding_constraint %n {COLUMNS} : T"""
    assert layouts(program(body, ROWS)) == f"[x, _] {backward} {forward} [_, x]"


PER_VALUE = f"{{sdy.sharding = #sdy.sharding_per_value<[{ROWS}]>}}"
BODY = "(%v: T) { %w = stablehlo.negate %v : T sdy.return %w : T } : (T) -> T"
NEVER = """%s = stablehlo.slice %b [0:1, 0:1] : (T) -> tensor<1x1xf32>
  %r = stablehlo.reshape %s : (tensor<1x1xf32>) -> tensor<f32>
  %never = stablehlo.compare NE, %r, %r : (tensor<f32>, tensor<f32>) -> tensor<i1>"""


@pytest.mark.parametrize(
    "body",
    [
        f'%p = sdy.named_computation<"f">(%a) in_shardings=[{ROWS}] {BODY}',
        f'%p = sdy.named_computation<"f">(%a) out_shardings=[{ROWS}] {BODY}',
        f"%e = sdy.data_flow_edge %a sharding={ROWS} : T\n%p = stablehlo.negate %e : T",
        f"""{NEVER} %n = stablehlo.negate %a : T
        %p = stablehlo.while(%v = %n) : T attributes {PER_VALUE}
        cond {{ stablehlo.return %never : tensor<i1> }}
        do {{ %w = stablehlo.abs %v : T stablehlo.return %w : T }}""",
        f"""{NEVER} %p = "stablehlo.if"(%never) ({{ stablehlo.return %a : T }},
        {{ %n = stablehlo.negate %a : T stablehlo.return %n : T }})
        {PER_VALUE} : (tensor<i1>) -> T""",
    ],
    ids=["in", "out", "edge", "while", "if"],
)
def test_shardings_on_regions_and_edges_reach_the_parameter(body):
    assert (
        layouts(program(body + "\n%q = stablehlo.negate %b : T")) == "[x, _] [_, _] [x, _] [_, _]"
    )


@pytest.mark.parametrize(
    ("op", "layout", "spelled", "kinds"),
    [
        ('all_gather [{"x"}, {}]', "[{}, {}]", "[_, _]", ["all_gather"]),
        ('all_slice [{}, {"y"}]', '[{"x"}, {"y"}]', "[x, y]", []),
        ('all_to_all [{"x"}: 0->1]', '[{}, {"x"}]', "[_, x]", ["all_to_all"]),
        ("collective_permute", '[{"y":(1)2}, {}]', "[y:(1)2, _]", ["collective_permute"]),
        ("all_reduce {}", '[{"x"}, {}]', "[x, _]", []),
    ],
)
def test_explicit_collectives_change_the_layout(op, layout, spelled, kinds):
    module = program(
        f"%p = sdy.{op} %a out_sharding=<@m, {layout}> : T\n%q = stablehlo.negate %b : T", ROWS
    )
    assert layouts(module, (A, -B)) == f"[x, _] [_, _] {spelled} [_, _]"
    assert [c["kind"] for c in ml.compile(module).report()["collectives"]] == kinds


def test_generic_forms_mean_the_same():
    pretty = f"""%s = sdy.propagation_barrier %a allowed_direction=BACKWARD : T
      %p = sdy.manual_computation(%s) in_shardings=[{ROWS}] out_shardings=[{ROWS}]
        manual_axes={{"x"}} (%v: tensor<4x8xf32>) {{ sdy.return %v : tensor<4x8xf32> }} : (T) -> T
      %q = sdy.all_to_all [{{"x"}}: 0->1] %p out_sharding={COLUMNS} : T"""
    rows = f"#sdy.sharding_per_value<[{ROWS}]>"
    generic = f"""%s = "sdy.propagation_barrier"(%a) <{{allowed_direction = 2 : i32}}> : (T) -> T
      %p = "sdy.manual_computation"(%s) <{{in_shardings = {rows},
        manual_axes = #sdy<manual_axes{{"x"}}>,
        out_shardings = {rows}}}> ({{ ^bb0(%v: tensor<4x8xf32>):
        "sdy.return"(%v) : (tensor<4x8xf32>) -> () }}) : (T) -> T
      %q = "sdy.all_to_all"(%p) <{{out_sharding = #sdy.sharding{COLUMNS},
        params = #sdy<all_to_all_param_list[{{"x"}}: 0->1]>}}> : (T) -> T"""
    assert ml.structural_equal(program(pretty), program(generic))


@pytest.mark.parametrize(
    ("other", "spelled"),
    [
        ('mesh<["c"=8]>, [{"c"}, {}]', "[(x, y), _]"),
        ('mesh<["c"=4, "d"=2]>, [{"c"}, {"d"}]', "[(x, y:(1)2), y:(2)2]"),
        ('mesh<["c"=4, "d"=2], device_ids=[0, 4, 1, 5, 2, 6, 3, 7]>, [{"c"}, {"d"}]', "[y, x]"),
        ("mesh<[], device_ids=[5]>, []", "[x, _]"),
    ],
)
def test_several_meshes_are_spelled_on_one(other, spelled):
    assert layouts(program(ADD, ROWS, f"<{other}>"), (A + B, -B)).startswith(f"[x, _] {spelled}")


def test_manual_code_may_be_on_the_coarser_mesh():
    c = '<@c, [{"c", ?}, {?}]>'
    body = f"""%p = sdy.manual_computation(%a) in_shardings=[{c}] out_shardings=[{c}]
      manual_axes={{"c"}} (%v: tensor<2x8xf32>) {{
        %w = stablehlo.reverse %v, dims = [0] : tensor<2x8xf32>
        sdy.return %w : tensor<2x8xf32> }} : (T) -> T
      %q = stablehlo.negate %b : T"""
    module = program(
        body, '<@m, [{"x", "y"}, {}]>', header=MESH + ' sdy.mesh @c = <["c"=4, "d"=2]>'
    )
    layouts(module, (A.reshape(4, 2, 8)[:, ::-1].reshape(8, 8), -B))


def test_meshes_with_nothing_in_common_are_named_with_their_places():
    header = 'sdy.mesh @m = <["x"=2, "y"=3]> sdy.mesh @n = <["c"=3, "d"=2]>'
    with pytest.raises(ml.Error, match=r"^p.mlir:3:23: the meshes @m and @n .* at p.mlir:2:23"):
        ml.compile(program(ADD, ROWS, '<@n, [{"c"}, {}]>', header))
