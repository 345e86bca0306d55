"""Passes written in Python, their options, pipelines, contexts and instruments."""

import inspect
import io
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import meshloom as ml

P = ml.passes

MLP = """
mesh @m = [model=2]
func @main(%x: f32[3, 4] on @m[_, model], %w: f32[4, 2]) {
  %y = matmul(%x, %w)
  %n = neg(%y)
  %z = abs(%n)
  return %z
}
"""
X = np.arange(12, dtype=np.float32).reshape(3, 4)
W = np.arange(8, dtype=np.float32).reshape(4, 2) - 4
EXPECTED = np.abs(X @ W)

TWICE = "kernel @twice(a: f32[4]) -> (out: f32[4]) { block out[%i < 4] = a[%i] * 2.0 }"
NESTED = f"""
{TWICE}
func @helper(%x: f32[4]) {{
  %y = call_tir(%x, kernel=@twice)
  return %y
}}
func @main(%x: f32[4]) {{
  %a = call(%x, callee=@helper)
  %b = call(%a, callee=@helper)
  %c = fusion(%b) {{
    (%p: f32[4])
    %q = call_tir(%p, kernel=@twice)
    return %q
  }}
  return %c
}}
"""
SHARDED = f"""
mesh @m = [data=2]
{TWICE}
func @main(%x: f32[4] on @m[data]) {{
  %y = call_tir(%x, kernel=@twice)
  return %y
}}
"""
V = np.arange(4, dtype=np.float32)
DECORATORS = [P.module_pass, P.function_pass, P.kernel_pass]


@pytest.fixture(scope="module")
def mlp():
    return ml.parse(MLP)


def names_run(action):
    timing = P.Timing()
    with P.PassContext(instruments=[timing]):
        action()
    return [name for name, _ in timing.times]


@P.kernel_pass(name="Thrice")
def thrice(kernel):
    return ml.tir.parse(str(kernel).replace("2.0", "3.0"))


def test_a_function_pass_sees_each_function_once_and_no_region():
    seen = []
    module = ml.parse(NESTED)
    output = P.function_pass(lambda function: seen.append(function) or function)(module)
    assert [function.name for function in seen] == ["helper", "main"]
    assert ml.structural_equal(output, module)


def test_a_kernel_pass_reaches_callees_and_regions():
    np.testing.assert_array_equal(ml.compile(thrice(ml.parse(NESTED)), "interp")(V)[0], 27 * V)


@pytest.mark.parametrize("after", P.default_pipeline().names)
def test_a_kernel_pass_runs_anywhere_in_compile(after):
    pipeline = P.default_pipeline().insert_after(after, thrice)
    np.testing.assert_array_equal(ml.compile(ml.parse(SHARDED), pipeline=pipeline)(V)[0], 3 * V)


@pytest.mark.parametrize("decorator", DECORATORS)
def test_an_exception_leaves_compile_as_itself(decorator):
    exception = ml.Error("mine")

    @decorator
    def failing(subject):
        raise exception

    outer = P.module_pass(lambda module: failing(module), name="Outer")
    with pytest.raises(ml.Error) as caught:
        ml.compile(ml.parse(SHARDED), pipeline=P.default_pipeline().insert_after("LowerTIR", outer))
    assert caught.value is exception
    frames = [frame.name for frame in traceback.extract_tb(exception.__traceback__)]
    assert [name for name in frames if name in ("compile", "<lambda>", "failing")] == [
        "compile",
        "<lambda>",
        "failing",
    ]


@pytest.mark.parametrize("decorator", DECORATORS)
@pytest.mark.parametrize("result", [None, "text", P.Canonicalize()])
def test_a_wrong_result_names_the_pass(decorator, result):
    with pytest.raises(ml.Error, match="the pass Careless did not return a"):
        decorator(lambda subject: result, name="Careless")(ml.parse(NESTED))


@pytest.mark.parametrize(
    "text",
    [
        TWICE.replace("a: f32[4]", "a: f32[4], b: f32[4]"),
        TWICE.replace("a: f32[4]", "a: f32[5]"),
        TWICE.replace("f32", "f64"),
        TWICE.replace("2.0", "f32(index(n))").replace("a: f32[4]", "a: f32[n]"),
    ],
)
def test_a_kernel_that_does_not_fit_names_the_pass(text):
    kernel = ml.tir.parse(text)
    with pytest.raises(ml.Error, match=r"^p\.loom:\d+:\d+: the pass Swap changed the buffers"):
        P.kernel_pass(lambda _: kernel, name="Swap")(ml.parse(SHARDED, "p.loom"))


def test_an_invalid_module_names_the_pass(mlp):
    functions = []
    P.function_pass(lambda function: functions.append(function) or function)(mlp)
    with pytest.raises(ml.Error, match=r"mesh @m is not defined .* the pass Smuggle returned"):
        P.function_pass(lambda _: functions[0], name="Smuggle")(ml.parse(NESTED))


def test_a_pass_states_what_it_needs(mlp):
    late = P.module_pass(lambda module: module, name="Late", needs=["PropagateSharding"])
    with pytest.raises(ml.Error, match="Late needs PropagateSharding to have run first"):
        late(mlp)
    assert "after PropagateSharding" in str(late(P.PropagateSharding()(mlp)))
    with pytest.raises(ml.Error, match="Canonicalize, which is not a stage"):
        P.module_pass(lambda module: module, needs=["Canonicalize"])


given = []


@P.module_pass(name="Tunable")
def tunable(module, *, label: str, scale: float = 1, count=2, loud: "bool" = False):
    """Notes its options."""
    given.append((label, scale, count, loud))
    return module


def test_options_are_listed_with_their_types():
    assert str(inspect.signature(P.Tunable)).startswith(
        "(*, label: str, scale: float = 1.0, count: int = 2, loud: bool = False)"
    )
    assert "max_ops: int = 128" in P.FuseOps.__doc__
    assert (tunable.summary, tunable.options[3].default) == ("Notes its options.", False)


def test_an_option_comes_from_the_pass_then_the_context_then_the_default(mlp):
    outer = P.PassContext(options={"Tunable.label": "outer", "Tunable.scale": 2})
    with outer, P.PassContext(options={"Tunable.scale": 3, "Tunable.loud": False}):
        P.Tunable(loud=True)(mlp)
    assert repr(given[-1]) == "('outer', 3.0, 2, True)"


def test_options_have_a_text(mlp):
    text = r'Tunable(count=-3, label="a, \"b\"", loud=true, scale=-1e-05), Canonicalize'
    pipeline = P.parse_pipeline(text)
    assert str(pipeline) == text
    pipeline(mlp)
    assert given[-1] == ('a, "b"', -1e-5, -3, True)


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda _: P.FuseOps(max_op=1), "FuseOps: there is no option named max_op; did you mean"),
        (lambda _: P.Canonicalize(level=1), "no option named level; it has none"),
        (lambda _: P.FuseOps(max_ops=1.5), "option max_ops: expected int, got the float 1.5"),
        (lambda _: P.FuseOps(max_ops={}), "FuseOps: option max_ops: expected"),
        (lambda _: P.Tunable(loud=2), "expected bool, got the int 2"),
        (lambda m: P.Tunable()(m), "Tunable: the option label must be given"),
        (lambda m: ml.compile(m, pipeline=[P.FuseOps()]), "FuseOps needs LowerDistIR"),
        (lambda m: ml.compile(m, pipeline=[]), "compile needs PropagateSharding to have run"),
        (lambda m: P.FuseOps(m), r"write FuseOps\(\)\(module\)"),
        (lambda _: P.PassContext(options={"FuseOps.max_ops": "1"}), "expected int, got the str"),
        (lambda _: P.PassContext(options={"max_ops": 1}), "named as Pass.option"),
        (lambda _: P.PassContext(disabled=["Canonicalise"]), "did you mean Canonicalize"),
        (lambda _: P.PassContext(instruments=[P.Timing]), "an instance of Instrument"),
        (lambda _: P.PassContext(target="tpu"), "not for tpu"),
        (lambda _: P.Sequential([P.Canonicalize]), r"its constructor; write Canonicalize\(\)"),
        (lambda _: P.Sequential([print]), "make one of print with passes.module_pass"),
        (lambda _: P.default_pipeline().drop("FuseOp"), "no pass named FuseOp; did you mean"),
        (lambda _: P.default_pipeline().drop(P.FuseOps), 'write "FuseOps"'),
        (lambda _: P.parse_pipeline("FuseOps(max_ops 1)"), "<passes>:1:17: expected"),
        (lambda _: P.module_pass(lambda m, *, k: m), "annotate the option k"),
        (lambda _: P.module_pass(lambda m: m, name="FuseOps"), "FuseOps is a built-in pass"),
        (lambda _: ml.compile("x"), "compile takes a Module, got str; read text with"),
        (lambda _: P.Canonicalize()(None), "a pass takes a Module, got NoneType"),
    ],
)
def test_misuse_is_explained(mlp, action, message):
    with pytest.raises(ml.Error, match=message):
        action(mlp)


def test_built_in_options_change_the_kernels_and_not_the_result():
    module = ml.parse(MLP.replace(" on @m[_, model]", ""))
    executables = []
    for options in [{}, {"FuseOps.max_ops": 1}, {"EmitKernels.tile": False}]:
        with P.PassContext(options=options):
            executables.append(ml.compile(module))
        np.testing.assert_array_equal(executables[-1](X, W)[0], EXPECTED)
    assert [len(executable.sources()) for executable in executables] == [1, 3, 1]
    assert executables[0].sources() != executables[2].sources()


def test_compile_runs_the_default_pipeline_from_where_the_module_is(mlp):
    names = P.default_pipeline().names
    assert names_run(lambda: ml.compile(mlp)) == names
    for done in range(2, names.index("VerifyDistribution")):
        module = P.Sequential(list(P.default_pipeline())[:done])(mlp)
        rest = names_run(lambda module=module: ml.compile(module))
        repeated = {  # these are no stages
            "Canonicalize": 1,
            "CombineCollectives": 2,
            "MatchCollectives": 3,
            "LegalizeReductions": 4,
            "StreamReductions": 5,
            "OverlapCollectives": 1,
        }
        assert rest == names[done - repeated.get(names[done - 1], 0) :]


def test_edits_make_a_new_pipeline():
    pipeline = P.parse_pipeline("Canonicalize LegalizeOps Canonicalize")
    assert str(pipeline.insert_before("LegalizeOps", P.Sequential([thrice, thrice]))) == (
        "Canonicalize, Thrice, Thrice, LegalizeOps, Canonicalize"
    )
    assert pipeline.insert_after("Canonicalize", thrice)[1].name == "Thrice"
    assert pipeline.replace("Canonicalize", thrice).names == ["Thrice", "LegalizeOps", "Thrice"]
    assert pipeline.drop("Canonicalize").names == ["LegalizeOps"]
    assert pipeline.drop(P.LegalizeOps()).names == ["Canonicalize"] * 2
    assert (len(pipeline), "LegalizeOps" in pipeline, thrice in pipeline) == (3, True, False)


def test_a_replacement_counts_as_the_stage(mlp):
    idle = P.module_pass(lambda module: module, name="Idle")
    both = P.Sequential([P.FuseOps(max_ops=1), idle])
    pipeline = P.default_pipeline().replace("FuseOps", both).replace("LowerTIR", idle)
    assert names_run(lambda: pipeline(mlp)).count("Idle") == 2
    assert "FuseOps, EmitKernels, FallbackDistribute, LowerTIR\n" in str(pipeline(mlp))


@pytest.mark.parametrize("name", sorted(set(P.default_pipeline().names)))
@pytest.mark.parametrize("how", ["drop", "disable", "replace"])
def test_without_a_pass_compile_is_right_or_refuses(mlp, name, how):
    pipeline = {
        "drop": P.default_pipeline().drop(name),
        "replace": P.default_pipeline().replace(name, P.Sequential([])),
    }.get(how)
    try:
        with P.PassContext(disabled=[name] if how == "disable" else []):
            executable = ml.compile(mlp, pipeline=pipeline)
    except ml.Error as error:
        refusal = str(error)
    else:
        np.testing.assert_array_equal(executable(X, W)[0], EXPECTED)
        return
    assert name not in ("Canonicalize", "VerifyDistribution", "PlanMemory")
    assert how == "replace" or f"needs {name} to have run" in refusal


def test_a_pass_inside_a_pass_inherits_the_target_of_compile(mlp):
    targets = []

    @P.module_pass
    def wrapper(module):
        targets.append(P.current_target())
        return P.FallbackDistribute()(module)

    pipeline = P.default_pipeline().replace("FallbackDistribute", wrapper)
    executable = ml.compile(mlp, "cuda-sim", pipeline=pipeline)
    np.testing.assert_array_equal(executable(X, W)[0], EXPECTED)
    assert (targets, P.current_target()) == (["cuda"], "cpu")


def test_a_context_belongs_to_its_block_and_its_thread(mlp):
    outer, inner = [], []
    both = P.Sequential([P.Canonicalize(), P.LegalizeOps()])
    with P.PassContext(instruments=[outer.append], disabled=["Canonicalize"]):
        with pytest.raises(KeyError), P.PassContext(instruments=[inner.append, {}.__getitem__]):
            both(mlp)
        with ThreadPoolExecutor(1) as pool:
            pool.submit(both, mlp).result()
        both(mlp)
    both(mlp)
    assert [run.name for run in outer] == ["LegalizeOps"] * 2
    assert [run.name for run in inner] == ["LegalizeOps"]


def test_hooks_surround_each_pass_and_may_run_passes(mlp):
    events = []

    class Log(P.Instrument):
        def before(self, name, module):
            events.append((name, "call_tir" in str(P.Canonicalize()(module))))

        def after(self, run):
            events.append((run.name, "call_tir" in str(P.Canonicalize()(run.output))))

    with P.PassContext(instruments=[Log()]):
        P.Sequential([P.LegalizeOps()])(mlp)
    assert events == [("LegalizeOps", False), ("LegalizeOps", True)]


def test_dump_diff_and_verify_watch_the_whole_pipeline(mlp, tmp_path):
    changes = io.StringIO()
    with P.PassContext(instruments=[P.Dump(tmp_path), P.Diff(changes), P.Verify(X, w=W)]):
        lowered = P.default_pipeline()(mlp)
    files = sorted(tmp_path.iterdir())
    assert [file.stem[4:] for file in files] == P.default_pipeline().names
    assert ml.structural_equal(ml.load(files[-1]), lowered)
    assert "VerifyDistribution changed nothing" in changes.getvalue()
    assert "+after PropagateSharding\n" in changes.getvalue()


def test_verify_names_the_pass_that_changes_a_result():
    with P.PassContext(instruments=[P.Verify(V)]), pytest.raises(ml.Error) as caught:
        P.Sequential([P.PropagateSharding(), thrice])(ml.parse(SHARDED))
    assert str(caught.value).startswith("the pass Thrice changed out0: 3 of 4 elements differ")


def test_threads_register_list_and_run_passes_at_once(mlp):
    start = threading.Barrier(4)

    def work(index):
        start.wait()
        seen = []
        for count in range(40):
            P.module_pass(lambda module: module, name="much-contended")
            P.module_pass(lambda module: module, name=f"Own{index}")
            with P.PassContext(instruments=[lambda run, count=count: seen.append(count)]):
                P.parse_pipeline(f"much-contended, Own{index}, PropagateSharding")(mlp)
            assert f"Own{index}" in dir(P)
        return seen

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(4))) == [sorted([*range(40)] * 3)] * 4
