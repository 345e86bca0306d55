import ml_dtypes
import numpy as np
import pytest

import meshloom as ml
from meshloom._compare import difference

PROGRAM = """meshloom 1
mesh @m = [model=2]
func @main(%x: f32[3, 4] on @m[_, model], %w: f32[4, 2]) {
  %y = matmul(%x, %w)
  return %y
}
"""
X = np.arange(12, dtype=np.float32).reshape(3, 4)
W = np.arange(8, dtype=np.float32).reshape(4, 2)


@pytest.fixture
def meshloom(python, tmp_path):
    (tmp_path / "p.loom").write_text(PROGRAM)
    np.savez(tmp_path / "in.npz", w=W, x=X)
    return lambda line, **options: python("-m", "meshloom", *line.split(), **options)


def assert_fails(done, message):
    assert done.returncode == 1
    assert message in done.stderr
    assert len(done.stderr.splitlines()) == 1


def test_run_writes_the_results_under_the_name_given(meshloom, tmp_path):
    done = meshloom("run p.loom --inputs in.npz --output results")
    assert (done.returncode, done.stdout, done.stderr) == (0, "out0: f32[3, 2]\n", "")
    np.testing.assert_array_equal(np.load(tmp_path / "results")["out0"], X @ W)
    assert {path.name for path in tmp_path.iterdir()} == {"p.loom", "in.npz", "results"}


def test_run_reads_any_npz_and_prints_the_results(meshloom, tmp_path):
    np.savez_compressed(tmp_path / "in.npz", arg1=W.astype(">f8"), arg0=np.asfortranarray(X))
    done = meshloom("run - --inputs in.npz --target interp", stdin=PROGRAM)
    assert done.stdout == f"out0: f32[3, 2]\n{X @ W}\n"


def test_bfloat16_is_read_as_numpy_saves_it_and_written_as_float32(meshloom, tmp_path):
    (tmp_path / "p.loom").write_text(PROGRAM.replace("f32", "bf16"))
    np.savez(tmp_path / "in.npz", x=X.astype(ml_dtypes.bfloat16), w=W)
    assert meshloom("run p.loom --inputs in.npz --output out.npz --target interp").returncode == 0
    np.testing.assert_array_equal(np.load(tmp_path / "out.npz")["out0"], X @ W, strict=True)


def test_expect_judges_the_results(meshloom, tmp_path):
    line = "run p.loom --inputs in.npz --expect expected.npz --target interp"
    np.savez(tmp_path / "expected.npz", out0=X @ W + [0, 0.01])
    assert_fails(meshloom(line), "expected.npz: out0: 3 of 6 elements differ")
    assert meshloom(f"{line} --atol 0.02").stdout == "out0: f32[3, 2] as expected\n"
    np.savez(tmp_path / "expected.npz", out0=X @ W, out1=X)
    assert_fails(meshloom(line), "out1: the program has no such result")
    np.savez(tmp_path / "expected.npz")
    assert_fails(meshloom(line), "out0: the file has no such array")


@pytest.mark.parametrize(
    ("got", "expected", "same"),
    [
        (np.float32([3, 2e-6]), np.float32([3, 0]), True),
        (np.float32([3, 1e-3]), np.float32([3, 0]), False),
        (np.float32([0, 0]), np.float32([1e-9, 2e-9]), False),
        (np.float32([np.nan, np.inf, 1]), np.float32([np.nan, np.inf, 1]), True),
        (np.float32([np.inf, 2]), np.float32([np.inf, 1]), False),
        (np.float32([np.nan]), np.float32([1]), False),
        (np.float32([1, 1]), np.float32([1]), False),
        (np.float32([]), np.float32([]), True),
        (np.array([1.01], ml_dtypes.bfloat16), np.float32([1]), True),
        (np.int64([2**60]), np.int64([2**60 + 1]), False),
        (np.array(True), np.array(False), False),
        (np.float32([1]), np.array(["1"]), False),
    ],
)
def test_default_tolerances(got, expected, same):
    assert (difference(got, expected, None, None) is None) == same


@pytest.mark.parametrize(
    ("old", "new", "place"),
    [("matmul(", "matmul[", "4"), ("[4, 2]", "[5, 2]", "4"), ("_, model", "_, data", "3")],
    ids=["syntax", "shape", "mesh"],
)
def test_a_bad_program_gives_one_located_message(meshloom, tmp_path, old, new, place):
    (tmp_path / "p.loom").write_text(PROGRAM.replace(old, new))
    done = meshloom("run p.loom --inputs in.npz")
    assert_fails(done, "")
    assert done.stderr.startswith(f"p.loom:{place}:")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("absent.loom", "absent.loom: No such file"),
        ("p.loom", "missing x, w"),
        ("p.loom --inputs absent.npz", "absent.npz: No such file"),
        ("p.loom --inputs p.loom", "p.loom: expected an .npz file"),
        ("p.loom --inputs in.npz --output absent/out.npz", "absent/out.npz: No such file"),
    ],
)
def test_a_bad_file_is_named(meshloom, line, message):
    assert_fails(meshloom(f"run --target interp {line}"), message)


def test_a_pickle_is_never_loaded(meshloom, tmp_path):
    class Marker:
        def __reduce__(self):
            return open, (str(tmp_path / "loaded"), "w")

    np.savez(tmp_path / "in.npz", x=np.array([Marker()]), w=W)
    assert_fails(meshloom("run p.loom --inputs in.npz"), "in.npz: x: expected an array of numbers")
    assert not (tmp_path / "loaded").exists()


@pytest.mark.parametrize(
    "line",
    ["", "run", "run p.loom --target tpu", "run p.loom --rtol nan", "opt p.loom --passes X", "opt"],
)
def test_bad_usage_has_status_two(meshloom, line):
    done = meshloom(line)
    assert done.returncode == 2
    assert done.stderr.startswith("usage: meshloom")


def test_opt_prints_the_module_after_its_passes(meshloom):
    done = meshloom("opt p.loom --passes PropagateSharding,LegalizeOps")
    pipeline = ml.passes.Sequential([ml.passes.PropagateSharding(), ml.passes.LegalizeOps()])
    assert ml.structural_equal(ml.parse(done.stdout), pipeline(ml.parse(PROGRAM)))


def test_opt_names_the_pass_that_must_come_first(meshloom):
    assert_fails(meshloom("opt p.loom --passes LowerGlobalViewToLocalView"), "PropagateSharding")


PLUGIN = """
import meshloom as ml

@ml.passes.module_pass
def Swap(module, *, old: str, new: str = "w"):
    '''Renames a value.'''
    return ml.parse(str(module).replace(f"%{old}", f"%{new}"))
"""


def test_opt_runs_and_watches_a_pass_from_a_file(meshloom, tmp_path):
    (tmp_path / "mine.py").write_text(PLUGIN)
    done = meshloom(
        "opt p.loom --load mine.py --passes Swap(old=y,new=product),LegalizeOps"
        " --time --diff --dump steps --verify in.npz"
    )
    assert "return %product" in done.stdout, done.stderr
    assert "+  return %product" in done.stderr
    assert done.stderr.endswith(" ms  LegalizeOps\n")
    assert (tmp_path / "steps" / "001-LegalizeOps.loom").read_text() == done.stdout


def test_opt_lists_every_pass(meshloom, tmp_path):
    (tmp_path / "mine.py").write_text(PLUGIN)
    listed = " ".join(meshloom("opt --list --load mine.py").stdout.split())
    assert "Swap Renames a value. old: str new: str = 'w'" in listed
    assert all(f"{step.name} {step.summary}" in listed for step in ml.passes.default_pipeline())


def test_a_plugin_imports_the_files_beside_it(meshloom, tmp_path):
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib" / "my_passes.py").write_text(PLUGIN)
    (tmp_path / "lib" / "ALL.PY").write_text("import my_passes")
    done = meshloom("opt --list --load lib/ALL.PY")
    assert "Renames a value." in done.stdout, done.stderr


def test_a_plugin_that_cannot_be_loaded_is_named(meshloom):
    assert_fails(meshloom("opt --list --load absent.py"), "absent.py: there is no such file")
    assert_fails(meshloom("run p.loom --load in.npz"), "cannot load the plugin ./in.npz")
