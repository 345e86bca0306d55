from pathlib import Path

PYTHON_FFI = Path(__file__).resolve().parents[2] / "python_ffi"


def test_the_stubs_say_what_the_registry_holds(python, tmp_path):
    # In another process, whose registry has none of the ops and passes that tests define.
    done = python(PYTHON_FFI / "write_stubs.py", tmp_path)
    assert done.returncode == 0, done.stderr
    for name in ("_op_stubs.pyi", "_pass_stubs.pyi"):
        kept, fresh = (
            (folder / name).read_text() for folder in (PYTHON_FFI / "meshloom", tmp_path)
        )
        assert kept == fresh, "run `python python_ffi/write_stubs.py`"
