"""sdy.manual_computation and its collectives, against NumPy on a list of devices."""

import functools
import math

import numpy as np
import pytest

import meshloom as ml

P = ml.passes
STAGES = P.PropagateSharding, P.LowerGlobalViewToLocalView, P.LegalizeRedistribute, P.LowerDistIR
CHANNEL = "channel_handle = #stablehlo.channel_handle<handle = 1, type = 1>"
ALONG_X = [[0, 4], [1, 5], [2, 6], [3, 7]]
ALONG_Y = [[0, 1, 2, 3], [4, 5, 6, 7]]
GROUPS = {
    "x": ALONG_X,
    "y": ALONG_Y,
    "y_then_x": [[0, 4, 1, 5, 2, 6, 3, 7]],
    "major_half_of_y": [[0, 2], [1, 3], [4, 6], [5, 7]],
    "minor_half_then_x": [[2, 6, 3, 7], [0, 4, 1, 5]],
    "along_no_axis": [[0, 3, 4, 7], [6, 2, 5, 1]],
}
EVERY_AXIS = '{"x", "y"}'

pytestmark = pytest.mark.filterwarnings("error::meshloom.CompileWarning")


def tensor(shape, dtype="f32"):
    return f"tensor<{'x'.join([*map(str, shape), dtype])}>"


def table(rows):
    return f"dense<{rows}> : {tensor(np.shape(rows), 'i64')}"


def reducer(op="add", dtype="f32"):
    scalar = tensor([], dtype)
    return f"""({{ ^bb0(%l: {scalar}, %r: {scalar}):
      %lr = stablehlo.{op} %l, %r : {scalar}
      stablehlo.return %lr : {scalar} }})"""


def collective(op, operand, groups, given, made, attrs="", region=""):
    key = "source_target_pairs" if op == "collective_permute" else "replica_groups"
    ids = ", use_global_device_ids" * (op in ("all_reduce", "all_gather", "reduce_scatter"))
    attrs = f"{attrs}{', ' * bool(attrs)}{CHANNEL}, {key} = {table(groups)}{ids}"
    return f'"stablehlo.{op}"({operand}) <{{{attrs}}}> {region} : ({given}) -> {made}'


def psum(operand, groups, shape):
    return collective("all_reduce", operand, groups, tensor(shape), tensor(shape), "", reducer())


def axis_index(name, stride, size):
    return f"""
      %{name}_id = stablehlo.partition_id : tensor<ui32>
      %{name}_stride = stablehlo.constant dense<{stride}> : tensor<ui32>
      %{name}_size = stablehlo.constant dense<{size}> : tensor<ui32>
      %{name}_q = stablehlo.divide %{name}_id, %{name}_stride : tensor<ui32>
      %{name}_r = stablehlo.remainder %{name}_q, %{name}_size : tensor<ui32>
      %{name} = stablehlo.convert %{name}_r : (tensor<ui32>) -> tensor<i32>"""


def spread(name, scalar, shape):
    return f"""
      %{name}_f = stablehlo.convert {scalar} : (tensor<i32>) -> tensor<f32>
      %{name} = stablehlo.broadcast_in_dim %{name}_f, dims = []
        : (tensor<f32>) -> {tensor(shape)}"""


def program(given, made, body, layout="[]", ids=None, extra=""):
    """`body` goes from %x to %y."""
    ids = f", device_ids={ids}" if ids else ""
    attrs = f"{{sdy.sharding = #sdy.sharding<@m, {layout}>}}" if layout != "[]" else ""
    return f"""sdy.mesh @m = <["x"=2, "y"=4]{ids}>
      func.func @main(%x: {given} {attrs}) -> {made} {{
        {body}
        return %y : {made}
      }}
      {extra}"""


def on_each_device(shape, made, body, dtypes=("f32", "f32"), out=EVERY_AXIS, parts=8, **options):
    """Each device gets a run of rows as %a, and gives %b."""
    wholes = [shape[0] * 8, *shape[1:]], [made[0] * parts, *made[1:]]
    given, result = map(tensor, wholes, dtypes)
    manual = f"""%y = sdy.manual_computation(%x)
        in_shardings=[<@m, [{EVERY_AXIS}{", {}" * (len(shape) - 1)}]>]
        out_shardings=[<@m, [{out}{", {}" * (len(made) - 1)}]>]
        manual_axes={EVERY_AXIS} (%a: {tensor(shape, dtypes[0])}) {{
          {body}
          sdy.return %b : {tensor(made, dtypes[1])}
        }} : ({given}) -> {result}"""
    return program(given, result, manual, **options)


def check(text, inputs, expected, targets=("cpu",)):
    """Runs the program at every stage, and returns the report."""
    module = whole = ml.parse(text, "p.mlir")
    for stage in (None, P.Canonicalize, *STAGES):
        module = stage()(module) if stage else module
        parsed = ml.parse(str(module))
        assert ml.structural_equal(parsed, module)
        np.testing.assert_array_equal(np.asarray(ml.compile(parsed, "interp")(inputs)[0]), expected)
    for target in targets:
        exe = ml.compile(whole, target)
        np.testing.assert_array_equal(np.asarray(exe(inputs)[0]), expected)
    return exe.report()


def traffic(report):
    return [(c["kind"], c["group_size"], c["operand_bytes"]) for c in report["collectives"]]


def numbers(*shape, dtype=np.float32):
    return np.random.default_rng(0).integers(-4, 5, shape).astype(dtype)


def by_group(x, groups, action, ids=range(8)):
    """`action` maps the values of a group's members to their results."""
    held = dict(zip(ids, np.split(x, 8), strict=True))
    made = {}
    for group in groups:
        made.update(zip(group, action([held[member] for member in group]), strict=True))
    return np.concatenate([made[device] for device in ids])


def exchange(op, n, first, second):
    """The attributes, the region and the meaning of a collective."""
    if op == "all_gather":
        return f"all_gather_dim = {first}", "", lambda xs: [np.concatenate(xs, first)] * n
    if op == "reduce_scatter":
        return f"scatter_dimension = {first}", reducer(), lambda xs: np.split(sum(xs), n, first)
    attrs = f"split_dimension = {first}, concat_dimension = {second}, split_count = {n}"
    return (
        attrs,
        "",
        lambda xs: [
            np.concatenate([np.split(x, n, first)[i] for x in xs], second) for i in range(n)
        ],
    )


@pytest.mark.parametrize("op", ["all_gather", "reduce_scatter", "all_to_all"])
@pytest.mark.parametrize(
    ("name", "first", "second"),
    [
        ("x", 0, 0),
        ("y", 1, 0),
        ("y_then_x", 2, 1),
        ("major_half_of_y", 0, 2),
        ("minor_half_then_x", 1, 1),
        ("along_no_axis", 2, 1),
    ],
)
def test_cuts_and_joins_any_dimension_in_the_order_of_the_group(op, name, first, second):
    groups, shape = GROUPS[name], (2, 4, 8)
    attrs, region, action = exchange(op, len(groups[0]), first, second)
    x = numbers(16, 4, 8)
    expected = by_group(x, groups, action)
    made = np.split(expected, 8)[0].shape
    body = "%b = " + collective(op, "%a", groups, tensor(shape), tensor(made), attrs, region)
    report = check(on_each_device(shape, made, body), x, expected)
    assert traffic(report) == [(op, len(groups[0]), 256)]


@pytest.mark.parametrize(("shape", "transposes"), [((1, 3), False), ((2, 3), True)])
def test_a_transpose_that_moves_nothing_is_left_out(shape, transposes):
    made = (shape[0], 12)
    body = collective(
        "all_gather", "%a", ALONG_Y, tensor(shape), tensor(made), "all_gather_dim = 1"
    )
    module = ml.parse(on_each_device(shape, made, "%b = " + body))
    for stage in (P.Canonicalize, *STAGES):
        module = stage()(module)
    assert ("transpose" in str(module)) == transposes


@pytest.mark.parametrize(
    ("op", "dtypes", "combine"),
    [
        ("multiply", ("f32", "f32"), np.multiply),
        ("maximum", ("i32", "i32"), np.maximum),
        ("minimum", ("f32", "f32"), np.minimum),
        ("and", ("i1", "i1"), np.logical_and),
        ("or", ("i1", "i1"), np.logical_or),
        ("xor", ("i32", "i32"), np.bitwise_xor),
        ("add", ("i8", "i32"), np.add),
    ],
)
@pytest.mark.parametrize("scatters", [False, True])
def test_reducers(op, dtypes, combine, scatters):
    narrow, wide = (
        {"f32": np.float32, "i32": np.int32, "i8": np.int8, "i1": bool}[d] for d in dtypes
    )
    x = (numbers(64, dtype=np.int32) // 3 * 63).astype(narrow)
    made = [2 if scatters else 8]
    name, attrs = ("reduce_scatter", "scatter_dimension = 0") if scatters else ("all_reduce", "")
    types = map(tensor, ([8], made), dtypes)
    body = "%b = " + collective(name, "%a", ALONG_Y, *types, attrs, reducer(op, dtypes[1]))

    def action(xs):
        total = functools.reduce(combine, [x.astype(wide) for x in xs])
        return np.split(total, 4) if scatters else [total] * 4

    check(on_each_device([8], made, body, dtypes), x, by_group(x, ALONG_Y, action))


def test_all_reduce_takes_several_operands_and_unsorted_groups():
    groups, both = [[3, 1, 0, 2], [4, 7, 6, 5]], "tensor<2xf32>, tensor<1xf32>"
    body = f"""%h = stablehlo.slice %a [1:2] : (tensor<2xf32>) -> tensor<1xf32>
      %s:2 = {collective("all_reduce", "%a, %h", groups, both, f"({both})", "", reducer())}
      %b = stablehlo.concatenate %s#0, %s#1, dim = 0 : ({both}) -> tensor<3xf32>"""
    x = numbers(16)
    check(
        on_each_device([2], [3], body), x, by_group(x, groups, lambda xs: [sum(xs)[[0, 1, 1]]] * 4)
    )


@pytest.mark.parametrize(
    "pairs", [[[0, 1], [1, 3], [4, 5], [5, 7]], [[0, 5], [5, 0], [2, 2]], [[0, 4]]]
)
def test_a_permute_gives_zeros_to_those_that_get_nothing(pairs):
    x, expected = numbers(8, 3), np.zeros((8, 3))
    for source, target in pairs:
        expected[target] = x[source]
    body = "%b = " + collective("collective_permute", "%a", pairs, *[tensor([1, 3])] * 2)
    report = check(on_each_device([1, 3], [1, 3], body), x, expected, ("cuda-sim", "cpu"))
    assert traffic(report) == [("collective_permute", 2, 12)]


def test_a_broadcast_is_from_the_first_of_each_group_and_keeps_every_bit():
    groups, x = [[2, 0, 1, 3], [6, 4, 5, 7]], numbers(32)
    x[8:11] = -0.0, np.inf, np.nan
    body = "%b = " + collective("collective_broadcast", "%a", groups, *[tensor([4])] * 2)
    text = on_each_device([4], [4], body)
    check(text, x, by_group(x, groups, lambda xs: xs[:1] * 4))
    assert np.signbit(np.asarray(ml.compile(ml.parse(text))(x)[0])[0])


def test_devices_go_by_their_ids():
    ids = [3, 0, 6, 5, 2, 7, 1, 4]
    groups = [ids[:4], ids[4:]]
    body = f"""{axis_index("i", 1, 8)} {spread("id", "%i", [1])}
      %replica = stablehlo.replica_id : tensor<ui32>
      %s = stablehlo.add %a, %id : tensor<1xf32>
      %b = """
    body += collective("all_gather", "%s", groups, tensor([1]), tensor([4]), "all_gather_dim = 0")
    x = numbers(8)
    expected = by_group(x + ids, groups, lambda xs: [np.concatenate(xs)] * 4, ids)
    check(on_each_device([1], [4], body, ids=ids), x, expected)


TOTAL_OVER_Y = f"""func.func private @total(%v: tensor<2xf32>) -> tensor<2xf32> {{
  %t = {psum("%v", ALONG_Y, [2])}
  return %t : tensor<2xf32>
}}"""


def repeated(times, start, step, shape):
    """%looped is `start` after `step`, which goes from %v to %w, `times` times."""
    return f"""%zero = stablehlo.constant dense<0> : tensor<i32>
      %one = stablehlo.constant dense<1> : tensor<i32>
      %end, %looped = stablehlo.while(%n = %zero, %v = {start}) : tensor<i32>, {tensor(shape)}
      cond {{
        %goes = stablehlo.compare LT, %n, {times} : (tensor<i32>, tensor<i32>) -> tensor<i1>
        stablehlo.return %goes : tensor<i1>
      }} do {{
        {step}
        %m = stablehlo.add %n, %one : tensor<i32>
        stablehlo.return %m, %w : tensor<i32>, {tensor(shape)}
      }}"""


CALL_TOTAL = "%w = func.call @total(%v) : (tensor<2xf32>) -> tensor<2xf32>"
BRANCH = f"""%looped = "stablehlo.case"(%i) ({{ stablehlo.return %a : tensor<2xf32> }}, {{
  {CALL_TOTAL.replace("%v", "%a")}
  stablehlo.return %w : tensor<2xf32> }}) : (tensor<i32>) -> tensor<2xf32>"""


@pytest.mark.parametrize(
    "control", [BRANCH, repeated("%i", "%a", CALL_TOTAL, [2])], ids=["case", "while"]
)
def test_only_some_groups_may_run_a_collective(control):
    body = f"{axis_index('i', 4, 2)} {control} %b = {psum('%looped', ALONG_X, [2])}"
    x = numbers(2, 4, 2)
    expected = np.tile(x[0] + x[1].sum(0), (2, 1)).ravel()
    check(on_each_device([2], [2], body, extra=TOTAL_OVER_Y), x.ravel(), expected)


def test_the_interpreter_tells_when_a_group_has_parted():
    body = f"{axis_index('i', 1, 2)} {BRANCH} %b = stablehlo.abs %looped : tensor<2xf32>"
    module = ml.parse(on_each_device([2], [2], body, extra=TOTAL_OVER_Y), "p.mlir")
    with pytest.raises(ml.Error, match=r"^p.mlir:\d+:.* device 1 waits in .* for device 0"):
        ml.compile(module, "interp")(numbers(16))


def plus_index(stride, size):
    return f"""%t = {psum("%a", ALONG_Y, [2])} {axis_index("i", stride, size)}
      {spread("f", "%i", [2])}
      %b = stablehlo.add %t, %f : tensor<2xf32>"""


@pytest.mark.parametrize(
    ("body", "meaning", "collectives"),
    [
        ("%b = stablehlo.negate %a : tensor<2xf32>", lambda x: -x[:, 0], 1),
        (f"%b = {psum('%a', ALONG_Y, [2])}", lambda x: x.sum(1), 1),
        (f"%b = {psum('%a', GROUPS['major_half_of_y'], [2])}", lambda x: x[:, ::2].sum(1), 2),
        (plus_index(4, 2), lambda x: x.sum(1) + np.array([[0], [1]]), 1),
        (plus_index(1, 4), lambda x: x.sum(1), 2),
        (
            f"""%t = {psum("%a", ALONG_Y, [2])} %two = stablehlo.constant dense<2> : tensor<i32>
            {repeated("%two", "%t", "%w = stablehlo.add %v, %a : tensor<2xf32>", [2])}
            %b = stablehlo.negate %looped : tensor<2xf32>""",
            lambda x: -x.sum(1) - 2 * x[:, 0],
            2,
        ),
    ],
    ids=["own", "sum", "half_sum", "other_index", "own_index", "loop"],
)
def test_a_result_said_to_be_replicated_is_the_first_devices(body, meaning, collectives):
    x = numbers(2, 4, 2)
    report = check(
        on_each_device([2], [2], body, out='{"x"}', parts=2), x.ravel(), meaning(x).ravel()
    )
    assert len(report["collectives"]) == collectives


def manual_over_x(shape, made, body, layout='[{"x"}, {"y"}]', border='[{"x", ?}, {?}]'):
    given, result = (tensor([2 * rows, columns]) for rows, columns in (shape, made))
    manual = f"""%y = sdy.manual_computation(%x) in_shardings=[<@m, {border}>]
        out_shardings=[<@m, [{{"x", ?}}, {{?}}]>] manual_axes={{"x"}} (%a: {tensor(shape)}) {{
          {body}
          sdy.return %b : {tensor(made)}
        }} : ({given}) -> {result}"""
    return program(given, result, manual, layout)


@pytest.mark.parametrize("columns", [8, 5])
@pytest.mark.parametrize(
    "op", ["all_gather", "reduce_scatter", "all_to_all", "all_reduce", "collective_permute"]
)
def test_free_axes_stay_split_across_a_collective(op, columns):
    attrs, region, action = {
        "all_reduce": ("", reducer(), lambda xs: [sum(xs)] * 2),
        "collective_permute": ("", "", lambda xs: [0 * xs[0], xs[0]]),
    }.get(op) or exchange(op, 2, 0, 0)
    x, shape = numbers(8, columns), (4, columns)
    parts = action(np.split(x, 2))
    made = parts[0].shape
    body = "%b = " + collective(op, "%a", ALONG_X, tensor(shape), tensor(made), attrs, region)
    report = check(manual_over_x(shape, made, body), x, np.concatenate(parts))
    assert traffic(report) == [(op, 2, 4 * 4 * math.ceil(columns / 4))]


def test_free_axes_are_partitioned_inside_and_propagate_out_to_the_parameter():
    body = """%c = sdy.sharding_constraint %a <@m, [{}, {"y"}]> : tensor<3x8xf32>
      %b = stablehlo.dot_general %c, %c, contracting_dims = [1] x [1]
        : (tensor<3x8xf32>, tensor<3x8xf32>) -> tensor<3x3xf32>"""
    x, text = numbers(6, 8), manual_over_x([3, 8], [3, 3], body, layout="[]")
    report = check(text, x, np.concatenate([a @ a.T for a in np.split(x, 2)]), ("cuda-sim", "cpu"))
    assert traffic(report) == [("all_reduce", 4, 36)]
    assert "%arg0: f32[6, 8] on @m[x, y]" in str(P.PropagateSharding()(ml.parse(text)))


@pytest.mark.parametrize("rows", [8, 5])
def test_a_free_axis_may_follow_a_manual_one(rows):
    body = f"""%i = stablehlo.iota dim = 0 : {tensor([rows, 3])}
      %c = sdy.sharding_constraint %a <@m, [{{"y"}}, {{}}]> : {tensor([rows, 3])}
      %b = stablehlo.add %c, %i : {tensor([rows, 3])}"""
    x, both = numbers(2 * rows, 3), '[{"x", "y"}, {}]'
    expected = x + np.tile(np.arange(rows), 2)[:, None]
    report = check(manual_over_x([rows, 3], [rows, 3], body, both, both), x, expected)
    assert rows % 4 or not report["collectives"]


def test_nested_computations_and_trips_that_differ_between_instances():
    step = f"""%w = sdy.manual_computation(%v) in_shardings=[<@m, [{{?}}, {{"y", ?}}]>]
        out_shardings=[<@m, [{{?}}, {{"y", ?}}]>] manual_axes={{"y"}} (%p: tensor<3x2xf32>) {{
          %t = {psum("%p", ALONG_Y, [3, 2])} {axis_index("j", 1, 4)} {spread("f", "%j", [3, 2])}
          %q = stablehlo.add %t, %f : tensor<3x2xf32>
          sdy.return %q : tensor<3x2xf32>
        }} : (tensor<3x8xf32>) -> tensor<3x8xf32>"""
    body = f"""%i = sdy.manual_computation() in_shardings=[] out_shardings=[<@m, []>]
        manual_axes={{"y"}} () {{ {axis_index("k", 4, 2)}
        sdy.return %k : tensor<i32> }} : () -> tensor<i32>
      {repeated("%i", "%a", step, [3, 8])}
      %b = stablehlo.negate %looped : tensor<3x8xf32>"""
    x = numbers(6, 8)
    stepped = np.tile(x[3:].reshape(3, 4, 2).sum(1), 4) + np.arange(8) // 2
    report = check(manual_over_x([3, 8], [3, 8], body), x, -np.concatenate([x[:3], stepped]))
    assert traffic(report) == [("all_reduce", 4, 24)]


def test_a_reducer_may_hold_constraints_and_no_move_borrows_a_manual_axis():
    region = reducer().replace(
        "stablehlo.return %lr",
        "%c = sdy.sharding_constraint %lr <@m, []> : tensor<f32> stablehlo.return %c",
    )
    square = tensor([8, 8])
    body = f"""%d = stablehlo.dot_general %a, %a, contracting_dims = [1] x [1]
        : ({square}, {square}) -> {square}
      %w = sdy.sharding_constraint %d <@m, [{{}}, {{}}]> : {square}
      %b = {collective("all_reduce", "%w", ALONG_X, square, square, "", region)}"""
    x = numbers(16, 8)
    check(
        manual_over_x([8, 8], [8, 8], body),
        x,
        np.tile(sum(a @ a.T for a in np.split(x, 2)), (2, 1)),
    )


def test_a_program_for_one_device_needs_no_manual_computation():
    text = f"""module attributes {{mhlo.num_partitions = 1 : i32}} {{
      func.func @main(%a: tensor<2xf32>) -> tensor<2xf32> {{
        %t = {psum("%a", [[0]], [2])} {axis_index("i", 1, 4)} {spread("f", "%i", [2])}
        %b = stablehlo.add %t, %f : tensor<2xf32>
        return %b : tensor<2xf32> }} }}"""
    check(text, numbers(2), numbers(2))
    with pytest.raises(ml.Error, match="leave out device 1"):
        ml.parse(text.replace("= 1 : i32", "= 2 : i32"))


def test_partly_manual_code_knows_its_position():
    body = f"""{axis_index("i", 4, 2)} {spread("f", "%i", [1, 4])}
      %b = stablehlo.add %a, %f : tensor<1x4xf32>"""
    x = numbers(2, 4)
    assert not check(manual_over_x([1, 4], [1, 4], body), x, x + np.array([[0], [1]]))[
        "collectives"
    ]


SEND_ON = f""""stablehlo.send"(%a) {{{CHANNEL}, source_target_pairs = {table([[0, 4], [5, 1]])}}}
  : (tensor<2xf32>) -> !stablehlo.token"""


def test_a_message_and_its_token_go_from_one_computation_to_the_next():
    layout, token = f"<@m, [{EVERY_AXIS}]>", "!stablehlo.token"
    receive = SEND_ON.replace('send"(%a)', 'recv"(%u)').partition(" : (tensor<2xf32>)")[0]
    body = f"""%t = sdy.manual_computation(%x) in_shardings=[{layout}] out_shardings=[<@m, []>]
        manual_axes={EVERY_AXIS} (%a: tensor<2xf32>) {{
        %s = {SEND_ON}
        sdy.return %s : {token} }} : (tensor<16xf32>) -> {token}
      %y = sdy.manual_computation(%t) in_shardings=[<@m, []>] out_shardings=[{layout}]
        manual_axes={EVERY_AXIS} (%u: {token}) {{
        %b, %v = {receive} : ({token}) -> (tensor<2xf32>, {token})
        sdy.return %b : tensor<2xf32> }} : ({token}) -> tensor<16xf32>"""
    x, expected = numbers(8, 2), np.zeros((8, 2))
    expected[[4, 1]] = x[[0, 5]]
    check(program(tensor([16]), tensor([16]), body), x.ravel(), expected.ravel())


@pytest.mark.parametrize(
    ("op", "groups", "action"),
    [
        ("all_gather", [[4, 0], [5, 1], [6, 2], [7, 3]], lambda a, b: [b, a, b, a]),
        ("collective_broadcast", [[4, 0], [5, 1], [6, 2], [7, 3]], lambda a, b: [b, b]),
        ("collective_broadcast", [[4], [5], [6], [7]], lambda a, b: [0 * a, b]),
        ("collective_reduce", [[4, 0], [5, 1], [6, 2], [7, 3]], lambda a, b: [0 * a, a + b]),
    ],
)
def test_partly_manual_code_takes_any_groups_of_its_instances(op, groups, action):
    x = numbers(4, 8)
    expected = np.concatenate(action(*np.split(x, 2)))
    made = (len(expected) // 2, 8)
    attrs, region = {
        "all_gather": ("all_gather_dim = 0", ""),
        "collective_reduce": ("use_global_device_ids", reducer()),
    }.get(op, ("", ""))
    body = "%b = " + collective(op, "%a", groups, tensor([2, 8]), tensor(made), attrs, region)
    assert traffic(check(manual_over_x([2, 8], made, body), x, expected))[0][2] == 2 * 2 * 4


@pytest.mark.parametrize(
    "axes",
    [
        '#stablehlo.axis_ref<name = "y", sub_axis_info = (2)2>, #stablehlo.axis_ref<name = "x">',
        '#sdy<axis_ref"y":(2)2>, #sdy<axis_ref"x">',
    ],
)
def test_groups_may_be_written_as_axes(axes):
    groups, x = GROUPS["minor_half_then_x"], numbers(8)
    body = collective("all_gather", "%a", groups, tensor([1]), tensor([4]), "all_gather_dim = 0")
    body = body.replace(
        table(groups), f"#stablehlo.replica_group_mesh_axes<mesh = @m, axes = [{axes}]>"
    )
    expected = by_group(x, groups, lambda xs: [np.concatenate(xs)] * 4)
    check(on_each_device([1], [4], "%b = " + body), x, expected)


def test_devices_in_different_branches_meet():
    branch = f"""{{ %n = stablehlo.OP %a : tensor<2xf32>
      %s = {psum("%n", ALONG_Y, [2])}
      stablehlo.return %s : tensor<2xf32> }}"""
    body = f"""{axis_index("i", 1, 2)} %b = "stablehlo.case"(%i)
      ({branch.replace("OP", "negate")}, {branch.replace("OP", "abs")})
      : (tensor<i32>) -> tensor<2xf32>"""
    x = numbers(2, 4, 2)
    expected = np.tile(abs(x[:, 1::2]).sum(1) - x[:, ::2].sum(1), 4)
    check(on_each_device([2], [2], body), x.ravel(), expected.ravel())


def test_a_pending_sum_crosses_the_border_in_both_directions():
    pending, both = (
        '<@m, [{"x"}], unreduced={"y"}>',
        f"manual_axes={EVERY_AXIS} (%a: tensor<2xf32>)",
    )
    body = f"""%p = sdy.manual_computation(%x) in_shardings=[<@m, [{EVERY_AXIS}]>]
        out_shardings=[{pending}] {both} {{ sdy.return %a : tensor<2xf32> }}
        : (tensor<16xf32>) -> tensor<4xf32>
      %y = sdy.manual_computation(%p) in_shardings=[{pending}]
        out_shardings=[<@m, [{{"x"}}]>] {both} {{
        %b = {psum("%a", ALONG_Y, [2])}
        sdy.return %b : tensor<2xf32> }} : (tensor<4xf32>) -> tensor<4xf32>"""
    x = numbers(2, 4, 2)
    report = check(program(tensor([16]), tensor([4]), body), x.ravel(), x.sum(1).ravel())
    assert traffic(report) == [("all_reduce", 4, 8)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            manual_over_x([2, 4], [2, 4], "%b = " + SEND_ON.replace("2xf32", "2x4xf32")),
            "only partly manual",
        ),
        (on_each_device([2], [2], "%b = " + psum("%a", ALONG_Y[:1], [2])), "leave out device 4"),
        (
            on_each_device([2], [2], "%b = " + psum("%a", [[0, 9]], [2])),
            r"\[0, 9\] are not all devices",
        ),
        (
            manual_over_x([2, 4], [2, 4], "%b = " + psum("%a", ALONG_Y, [2, 4])),
            "along y, which is not manual",
        ),
        (
            program(tensor([2]), tensor([2]), "%y = " + psum("%x", ALONG_Y, [2]), "[{}]"),
            "outside sdy.manual_computation",
        ),
        (
            manual_over_x([4, 4], [4, 4], "", border='[{"y", "x"}, {}]'),
            "manual axes must come first",
        ),
        (on_each_device([2], [2], "").replace("16xf32", "15xf32"), "must divide evenly"),
        (
            manual_over_x(
                [2, 4],
                [2, 4],
                '%b = sdy.sharding_constraint %a <@m, [{"x"}, {}]> : tensor<2x4xf32>',
            ),
            "an axis that is manual here",
        ),
    ],
    ids=range(8),
)
def test_mistakes_are_located(text, message):
    with pytest.raises(ml.Error, match=rf"^p.mlir:\d+:\d+: .*{message}"):
        ml.parse(text, "p.mlir")
