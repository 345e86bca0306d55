"""Starts the scripts in ranks/, alone or under mpirun."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from meshloom import _ffi

HERE = Path(__file__).resolve().parent
BUILD = Path(_ffi.library._name).parent
NCCL_DOUBLE = BUILD / "libnccl_double.so"
MPIRUN = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]
# Probing for other networks takes longer than most tests.
ON_ONE_HOST = ["--mca", "pml", "ob1", "--mca", "btl", "self,vader", "--mca", "mtl", "^ofi,psm,psm2"]

needs_mpi = pytest.mark.skipif(
    not (shutil.which("ompi_info") and (BUILD / "libmeshloom_mpi.so").exists()),
    reason="needs Open MPI, which ./dev installs on Debian",
)
needs_nccl_double = pytest.mark.skipif(
    not NCCL_DOUBLE.exists(), reason="the NCCL double needs nccl.h and cuda_runtime.h to build"
)


def script(name, *arguments):
    return [sys.executable, HERE / "ranks" / f"{name}.py", *arguments]


def mpirun(processes, command):
    return [*MPIRUN, *ON_ONE_HOST, "-n", processes, *command]


def start(command, **environment):
    path = os.pathsep.join(map(str, [HERE.parents[1] / "python_ffi", HERE]))
    settings = {
        "PYTHONPATH": path,
        "MESHLOOM_TIMEOUT": 120,
        "OPENBLAS_NUM_THREADS": 1,
    } | environment
    return subprocess.Popen(
        list(map(str, command)),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        env=os.environ | {name: str(value) for name, value in settings.items()},
    )


def finish(process):
    """The status and the output."""
    try:
        output, _ = process.communicate(timeout=600)
    finally:
        process.terminate()
    return process.returncode, output


def succeed(command, **environment):
    status, output = finish(start(command, **environment))
    assert status == 0, output
    return output


def fail(command, **environment):
    status, output = finish(start(command, **environment))
    assert status != 0, output
    return output
