"""Collectives on a grid of replicas by partitions: what they give, and what is refused."""

import os
import signal
import threading

import numpy as np
import pytest

import meshloom as ml
from collective_cases import (
    NEW_TOKEN,
    cases,
    channel,
    check,
    recv,
    region,
    send,
    table,
    total,
)

CASES = {case.name: case for case in cases()}
F4 = "tensor<4xf32>"


@pytest.mark.parametrize("target", ["interp", "cpu", "cuda-sim"])
@pytest.mark.parametrize("name", CASES)
def test_each_case(name, target):
    case = CASES[name]
    module = ml.parse(case.text, f"{name}.mlir")
    assert ml.structural_equal(ml.parse(str(module)), module)
    check(case, ml.compile(module, target)(*case.inputs))


def module(body, counts="mhlo.num_replicas = 2, mhlo.num_partitions = 2"):
    return f"""module attributes {{{counts}}} {{
      func.func @main(%x: {F4}) -> {F4} {{
        {NEW_TOKEN} %roots = stablehlo.constant dense<0> : tensor<2xi32>
        {body}
        return %y : {F4} }} }}"""


def op(name, rows, attrs="", body="", operands="%x"):
    key = "source_target_pairs" if name == "collective_permute" else "replica_groups"
    attrs = f"{key} = {table(rows)}{', ' * bool(attrs)}{attrs}"
    return f'%y = "stablehlo.{name}"({operands}) {body} {{{attrs}}} : ({F4}) -> {F4}'


SUM, FLAT = region("add", "f32"), f"{channel(1)}, use_global_device_ids"
SPLIT = "split_dimension = 0, concat_dimension = 0, split_count = "


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (op("all_reduce", [[0, 1, 2]], "", SUM), "replica 2, .* only 2; set .* mhlo.num_replicas"),
        (op("collective_permute", [[0, 2]], channel(1)), "partition 2, .* mhlo.num_partitions"),
        (op("all_reduce", [[0, 1, 2, 4]], FLAT, SUM), "device 4, .* only 4; set .* mhlo.num_"),
        (op("all_reduce", [[0, -2]], "", SUM), "no replica -2"),
        (op("all_reduce", [[0, 1], [1]], "", SUM), "replica 1 twice"),
        (op("all_reduce", [[0, 1], []], "", SUM), "is empty"),
        (op("all_reduce", [[1]], "", SUM), "leave out replica 0"),
        (op("all_reduce", [[0, 1]], "use_global_device_ids", SUM), "needs a channel above 0"),
        (op("all_reduce", [], FLAT, SUM), "needs replica_groups"),
        (op("all_reduce", [], "", region("add", "f16")), "on f16 cannot combine elements of f32"),
        (op("all_reduce", [], "", region("add", "i64")), "on i64 cannot combine elements of f32"),
        (op("all_reduce", []), "one region that combines two scalars"),
        (op("all_reduce", [], "", SUM, operands=""), "at least one operand"),
        (op("all_gather", [[0, 1, 2], [3]], FLAT), "differ in size"),
        (op("all_gather", [], "all_gather_dim = 1"), "all_gather_dim 1 is outside"),
        (op("all_gather", [], "all_gather_dim = 0"), r"declared result type \(f32\[4\]\)"),
        (op("all_to_all", [], SPLIT + "2"), "may not be empty"),
        (op("all_to_all", [[0, 1]], SPLIT + "4"), "split_count is 4"),
        (op("all_to_all", [[0, 1]], f"{FLAT}, {SPLIT}2"), "does not take use_global_device_ids"),
        (op("all_to_all", [[0, 1]]), "needs 2 operands of one type"),
        (op("collective_permute", [[0, 1], [1, 1]]), "no target repeats"),
        (op("collective_broadcast", [], "has_dynamic_root"), "an i32 for each"),
        (op("collective_broadcast", [], "has_dynamic_root", "", "%x, %roots"), "an i32 for each"),
        (recv("%y", F4, None), "from the host is not supported"),
        (recv("%y", F4, [[0, 1]]).replace("type = 1", "type = 2"), "a channel of type 1"),
        ('%y = "mhlo.fft"(%x) : () -> ()'.replace("-> ()", f"-> {F4}"), "the op mhlo.fft"),
    ],
)
def test_mistakes_are_located(body, message):
    with pytest.raises(ml.Error, match=rf"^p.mlir:4:\d+: .*{message}"):
        ml.parse(module(body), "p.mlir")


def test_the_attributes_say_whether_a_module_is_partitioned():
    negate, gather = f"%y = stablehlo.negate %x : {F4}", op("all_gather", [], "all_gather_dim = 0")
    assert " on @grid {" in str(ml.parse(module(negate, "mhlo.num_replicas = 2")))
    assert " on @grid {" in str(ml.parse(module(gather, "mhlo.num_partitions = 2")))
    assert "@grid" not in str(ml.parse(module(negate, "mhlo.num_partitions = 2")))
    assert "@grid" not in str(ml.parse(module(gather, "")))
    with pytest.raises(ml.Error, match=r"set the module's attribute mhlo\.num_replicas"):
        ml.parse(module(op("all_reduce", [[0, 1]], "", SUM), ""))
    marked = 'mhlo.num_partitions = 2, mhlo.spmd_output_sharding = "{replicated}"'
    assert " on @grid {" in str(ml.parse(module(negate, marked)))
    with pytest.raises(ml.Error, match=r"^p.mlir:.* devices"):
        ml.parse(
            module(negate, f"mhlo.num_replicas = {2**40}, mhlo.num_partitions = {2**40}"), "p.mlir"
        )
    with pytest.raises(ml.Error, match="to be at least 1"):
        ml.parse(module(negate, "mhlo.num_replicas = 0"))


def test_a_module_with_shardings_has_one_replica():
    body = f'%y = sdy.sharding_constraint %x <mesh<["d"=2]>, [{{}}]> : {F4}'
    with pytest.raises(ml.Error, match=r"^p.mlir:1:\d+: .* but mhlo.num_replicas is 2"):
        ml.parse(module(body), "p.mlir")


@pytest.mark.parametrize("target", ["interp", "cpu"])
def test_the_meshes_of_a_partitioned_module_only_name_groups(target):
    """As XLA's partitioner writes it, with no count of the devices."""

    def total_along(name, operand, mesh):
        axes = f'mesh = @{mesh}, axes = [#stablehlo.axis_ref<name = "a">]'
        text = total(name, operand, F4, [[0]])
        return text.replace(table([[0]]), f"#stablehlo.replica_group_mesh_axes<{axes}>")

    text = module(total_along("%s", "%x", "m") + total_along("%y", "%s", "n"), "").replace(
        "func.func", 'sdy.mesh @m = <["a"=2, "b"=3]> sdy.mesh @n = <["b"=2, "a"=3]> func.func'
    )
    x = np.arange(24, dtype=np.float32).reshape(6, 4) ** 2
    np.testing.assert_array_equal(
        np.asarray(ml.compile(ml.parse(text), target)(x)[0]), [x.sum(0)] * 6
    )


@pytest.mark.parametrize("target", ["interp", "cpu"])
def test_one_device_may_send_to_itself(target):
    text = module(f"{send('%t', '%x', F4, [[0, 0]])} {recv('%y', F4, [[0, 0]])}", "")
    x = np.float32([1, 2, 3, 4])
    np.testing.assert_array_equal(np.asarray(ml.compile(ml.parse(text), target)(x)[0]), x)


@pytest.mark.parametrize("target", ["interp", "cpu"])
@pytest.mark.parametrize("element", ["f16", "f32"])
def test_a_dynamic_root_keeps_every_bit(target, element):
    body = op("collective_broadcast", [[1, 0]], "has_dynamic_root", "", "%x, %roots")
    text = module(body, "mhlo.num_replicas = 2").replace("2xi32", "1xi32").replace("f32", element)
    bits = np.uint32([[1, 2, 3, 4], [0xFF800001, 0x80000000, 0xFC01, 0x8000]])
    bits = bits.astype(element.replace("f", "uint"))
    (got,) = ml.compile(ml.parse(text), target)(bits.view(element.replace("f", "float")))
    np.testing.assert_array_equal(np.asarray(got).view(bits.dtype), bits[[1, 1]])


def parallel(first, second, programs="[[@a], [@b]]"):
    """The two bodies begin in the lines 2 and 20."""

    def function(name, body):
        text = f"func.func @{name}(%x: {F4}) {{ {NEW_TOKEN}\n{body}\nreturn }}"
        return text + "\n" * (18 - text.count("\n"))

    return f"""{function("a", first)}{function("b", second)}
      func.func @main(%x: {F4}) {{
        "interpreter.run_parallel"(%x, %x) {{programs = {programs}}} : ({F4}, {F4}) -> ()
        return }}"""


BOTH = total("%y", "%x", F4, [[0, 1]])
POST, TAKE = send("%t", "%x", F4, [[0, 1]], 0), recv("%r", F4, [[0, 1]], 0)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (parallel("", "", "[[@a, @b], [@a]]"), "rows of programs of one length"),
        (parallel("", "", "[]"), "rows of programs of one length"),
        (parallel("", "", "[[@a]]"), "take 1 tensors, but it has 2"),
        (parallel("", "", "[[@a], [@c]]"), "a function of this module"),
        (parallel("", "", "[[@a], [@main]]"), "calls itself|its use in manual code"),
        (parallel(send("%t", "%x", F4, None), ""), r"\[0\] send on channel 1 and \[\] receive"),
        (parallel(total("%y", "%x", F4, [[0, 1, 2]]), ""), "list more programs"),
    ],
    ids=range(7),
)
def test_mistakes_in_parallel_runs_are_located(text, message):
    with pytest.raises(ml.Error, match=rf"^p.mlir:\d+:\d+: .*({message})"):
        ml.parse(text, "p.mlir")


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        (BOTH, BOTH.replace("add", "maximum"), "0 calls .* sum .*:2:.* 1 calls .* max .*:20:"),
        (BOTH, "", "0 waits in all_reduce .*:2:.* device 1, which has come to its end"),
        (BOTH + POST, TAKE + BOTH, "0 waits in all_reduce .*:2:.* 1, which waits in recv .*:20:"),
        (POST, "", "device 0 calls send .*:2:.* device 1 never receives it"),
        (POST, TAKE.replace("f32", "i32"), "1 calls recv of i32.*:20:.* 0 calls send of f32.*:2:"),
    ],
    ids=["mismatch", "absent", "deadlock", "unreceived", "wrong_type"],
)
def test_the_interpreter_names_the_devices_that_disagree(first, second, message):
    with pytest.raises(ml.Error, match=rf"^p.mlir:\d+:\d+: .*{message}"):
        ml.compile(ml.parse(parallel(first, second), "p.mlir"), "interp")(np.zeros(4, np.float32))


def on_three(body, params="%x: f32[2]"):
    return ml.parse(f"mesh @g = [d=3] func @main({params}) on @g {{ {body} }}", "p.loom")


def test_a_device_in_a_branch_meets_those_that_have_left_it():
    """Device 0 receives inside the branch what device 1 sends after it. Device 2 permutes alone."""
    pair, swap = "over=@g[d], sources=[1], targets=[0], channel=1", "[0, 1], targets=[1, 0]"
    permute = f"ccl.permute(%a, over=@g[d], sources={swap}, ordered=1)"
    body = f"""%y = case(%i, %x) {{ (%j: i32[], %a: f32[2])
          %p = {permute} %r = ccl.receive({pair}) : f32[2] %s = add(%p, %r) return %s }}
        {{ (%j: i32[], %a: f32[2]) %p = {permute} return %p }}
        {{ (%j: i32[], %a: f32[2]) return %a }}
      ccl.send(%y, {pair})
      return %y"""
    x = np.float32([[1, 2], [10, 20], [100, 200]])
    (got,) = ml.compile(on_three(body, "%i: i32[], %x: f32[2]"), "interp")(np.int32([0, 1, 2]), x)
    np.testing.assert_array_equal(np.asarray(got), [x[0] + x[1], x[0], x[2]])


@pytest.mark.parametrize("target", ["interp", "cpu"])
def test_code_for_each_device_has_its_bounds_checked(target):
    body = "%y = slice(%x, start=[rank], shape=[2]) return %y"
    exe = ml.compile(on_three(body, "%x: f32[n]"), target)
    x = np.arange(12, dtype=np.float32).reshape(3, 4)
    np.testing.assert_array_equal(np.asarray(exe(x)[0]), [[0, 1], [5, 6], [10, 11]])
    with pytest.raises(ml.Error, match="on device 2"):
        exe(np.zeros((3, 3), np.float32))


def test_ctrl_c_stops_devices_that_loop_for_ever():
    body = """%y = while(%x) { (%a: f32[2]) %t = constant(value=bool[](true)) return %t }
      { (%a: f32[2]) %s = ccl.allreduce(%a, over=@g[d]) return %s }
      return %y"""
    exe = ml.compile(on_three(body), "interp")
    timer = threading.Timer(0.1, os.kill, [os.getpid(), signal.SIGINT])
    timer.start()
    with pytest.raises(KeyboardInterrupt):
        exe(np.zeros((3, 2), np.float32))
    timer.join()
