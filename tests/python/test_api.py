"""Modules, passes and executables, as Python callers use them."""

from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest

import meshloom as ml

P = ml.passes

PRODUCT = """
meshloom 1
mesh @m = [model=2]
func @main(%x: f32[3, 4] on @m[_, model], %w: f32[4, 4] on @m[model, _]) {
  %y = matmul(%x, %w)
  %z = redistribute(%y) : f32[3, 4] on @m[_, _]
  return %z
}
"""
X = np.arange(12, dtype=np.float32).reshape(3, 4)
W = np.arange(16, dtype=np.float32).reshape(4, 4) % 3


@pytest.fixture(scope="module", params=["interp", "cpu"])
def product(request):
    return ml.compile(ml.parse(PRODUCT), request.param)


def doubling(dtype, target="interp", donate=False):
    g = ml.Builder()
    x = g.param("x", dtype, (g.symbol("n", min=0),), g.mesh(d=2)["d"], donate=donate)
    return ml.compile(g.finish(x + x), target)


class OnlyDLPack:
    def __init__(self, source):
        self.__dlpack__ = source.__dlpack__


def test_a_module_prints_and_parses_back(tmp_path):
    module = ml.parse(PRODUCT)
    (tmp_path / "product.loom").write_text(str(module), encoding="utf-16")
    assert ml.structural_equal(ml.load(tmp_path / "product.loom"), module)
    assert not ml.structural_equal(ml.parse(PRODUCT.replace("[3,", "[5,")), module)


def test_errors_begin_with_their_place(tmp_path):
    with pytest.raises(ml.Error, match=r"^p\.loom:5:\d+: .*did you mean matmul"):
        ml.parse(PRODUCT.replace("matmul", "matmull"), "p.loom")
    with pytest.raises(ml.Error, match=r"absent\.loom: No such file"):
        ml.load(tmp_path / "absent.loom")


def test_a_python_pass_runs_among_the_built_in_ones():
    seen = []

    @P.module_pass(name="Spy")
    def spy(module):
        """Keeps what it sees."""
        seen.append(str(module))
        return module

    lowering = [P.LowerGlobalViewToLocalView(), P.LegalizeRedistribute(), P.LowerDistIR()]
    module = P.Sequential([P.PropagateSharding(), spy, *lowering, P.Spy()])(ml.parse(PRODUCT))
    assert ["ccl.allreduce" in text for text in seen] == [False, True]
    assert P.Spy.__doc__ == "Keeps what it sees."
    np.testing.assert_array_equal(ml.compile(module)(X, W)[0], X @ W)


def test_an_exception_in_a_pass_arrives_as_itself():
    exception = KeyError("lost")

    @P.module_pass
    def failing(module):
        raise exception

    with pytest.raises(KeyError) as caught:
        P.Sequential([P.Sequential([failing])])(ml.parse(PRODUCT))
    assert caught.value is exception
    assert caught.traceback[-1].name == "failing"


@pytest.mark.parametrize("result", [None, {}])
def test_a_pass_that_returns_no_module_is_named(result):
    with pytest.raises(ml.Error, match="Forgetful did not return a module"):
        P.module_pass(lambda module: result, name="Forgetful")(ml.parse(PRODUCT))


def test_passes_come_from_the_registry():
    assert "LegalizeOps" in dir(P)
    with pytest.raises(AttributeError, match="did you mean LegalizeOps"):
        P.LegaliseOps()


def test_python_exits_cleanly_with_a_pass_still_registered(python):
    done = python("-c", "import meshloom as ml; kept = ml.passes.module_pass(lambda m: m)")
    assert (done.returncode, done.stderr) == (0, "")


def test_arguments_go_in_order_by_name_or_placed(product):
    for (result,) in [
        product(X, W),
        product(w=W, arg0=X),
        product(*product.place(X, W)),
        product(X, **product.place(w=W)),
    ]:
        assert (result.dtype, result.shape) == (np.float32, (3, 4))
        np.testing.assert_array_equal(result, X @ W)


def test_a_result_feeds_the_next_call_in_any_layout(product):
    np.testing.assert_array_equal(product(*product(X, W), W)[0], X @ W @ W)


@pytest.mark.parametrize(
    "x",
    [
        np.asfortranarray(X),
        np.repeat(X, 2, axis=1)[:, ::2],
        X[::-1].copy()[::-1],
        X.astype(">f4"),
        X.astype(np.float64),
        np.frombuffer(X.tobytes(), np.float32).reshape(3, 4),
        np.frombuffer(b"." + X.tobytes(), np.float32, offset=1).reshape(3, 4),
        X.tolist(),
        OnlyDLPack(X),
    ],
    ids=["fortran", "strided", "reversed", "big", "f64", "frozen", "unaligned", "list", "dlpack"],
)
def test_takes_any_form_of_array(product, x):
    np.testing.assert_array_equal(product(x, W)[0], X @ W)


@pytest.mark.parametrize(
    ("arrays", "named", "message"),
    [
        ((X,), {}, "missing w"),
        ((X, W, W), {}, "expected 2 arguments, got 3"),
        ((X, W), {"v": W}, "no parameter named v"),
        ((X, W), {"x": X}, "x is given twice"),
        ((X, X), {}, r"\bw\b.*\[3, 4\]"),
        ((X.astype(np.float64) + 0.1, W), {}, "parameter x: expected f32, got f64.* 0.1"),
        ((X.astype(np.int32), W), {}, "parameter x: expected f32, got i32"),
        ((None, W), {}, "parameter x"),
        ((OnlyDLPack(X.astype(">f4")), W), {}, "parameter x: expected an array in host memory"),
    ],
)
def test_a_wrong_argument_is_named(product, arrays, named, message):
    with pytest.raises(ml.Error, match=message):
        product(*arrays, **named)


def test_results_leave_by_dlpack(product):
    np.testing.assert_array_equal(np.from_dlpack(product(X, W)[0]), X @ W)


def test_bfloat16_comes_from_float32_and_crosses_dlpack():
    double = doubling("bf16")
    (result,) = double(OnlyDLPack(double(np.float32([1.5, -3, 0]))[0]))
    np.testing.assert_array_equal(result, np.array([6, -12, 0], ml_dtypes.bfloat16), strict=True)


def test_an_empty_array_goes_in_and_out():
    assert np.asarray(doubling("i32")(np.zeros(0, np.int64))[0]).shape == (0,)


def test_donation_consumes_a_placed_tensor_but_never_the_callers_array():
    double = doubling("i32", "cpu", donate=True)
    array = np.arange(5, dtype=np.int32)
    (once,) = double(array)
    (twice,) = double(once)
    np.testing.assert_array_equal(array, np.arange(5))
    np.testing.assert_array_equal(twice, 4 * array)
    with pytest.raises(ml.Error, match="donated"):
        np.asarray(once)


def test_several_threads_call_one_executable(product):
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda scale: product(X * scale, W)[0], range(32)))
    np.testing.assert_array_equal(results, [X * scale @ W for scale in range(32)])


def test_an_executable_describes_itself():
    exe = ml.compile(ml.parse(PRODUCT, "p.loom"), vector_bytes=16)
    exe(X, W)
    report = exe.report()
    assert exe.local_devices == [0, 1]
    assert exe.counters()["bytes_per_device"] == report["bytes_per_device"] == X.nbytes
    assert report["collectives"][0]["source"].startswith("p.loom:")
    assert exe.sources()
    assert all(name in source for name, source in exe.sources().items())
    assert exe.place(X)[0].shard_bytes == X.nbytes // 2


def test_an_unknown_target_is_refused():
    with pytest.raises(ml.Error, match="tpu"):
        ml.compile(ml.parse(PRODUCT), "tpu")
