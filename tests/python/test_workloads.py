"""Whole models, as JAX exports them, against XLA's results on one device."""

import json
import subprocess
from pathlib import Path

import numpy as np
import pytest

import meshloom as ml

FOLDER = Path(__file__).parents[1] / "workloads"
SHARDING = [
    "PropagateSharding",
    "LowerGlobalViewToLocalView",
    "LegalizeRedistribute",
    "LowerDistIR",
]
KERNELS = ["FuseOps", "EmitKernels", "FallbackDistribute", "VerifyDistribution", "LowerTIR"]


class Workload:
    def __init__(self, name):
        self.module = ml.load(FOLDER / name / "program.mlir")
        inputs = np.load(FOLDER / name / "inputs.npz")
        self.inputs = [inputs[f"arg{i}"] for i in range(len(inputs))]
        self.expected = np.load(FOLDER / name / "expected.npz")["out0"]
        self.xla = json.loads((FOLDER / name / "xla.json").read_text())

    def check(self, results):
        (result,) = results
        np.testing.assert_allclose(
            np.asarray(result), self.expected, rtol=self.xla["rtol"], atol=self.xla["atol"]
        )


@pytest.fixture(scope="module", params=["mlp_tp", "gpt2_tp", "llama_dp_tp"])
def workload(request):
    return Workload(request.param)


@pytest.mark.parametrize("target", ["interp", "cpu", "cuda-sim"])
def test_gives_the_expected_result(workload, target):
    workload.check(ml.compile(workload.module, target=target)(*workload.inputs))


@pytest.mark.parametrize("first", ["Canonicalize", "LegalizeOps"])
def test_round_trips_and_runs_after_every_pass(workload, first):
    module = workload.module
    for name in [first, *SHARDING, *KERNELS, "PlanMemory"]:
        module = getattr(ml.passes, name)()(module)
        parsed = ml.parse(str(module))
        assert ml.structural_equal(parsed, module), name
        workload.check(ml.compile(parsed, target="interp")(*workload.inputs))
    workload.check(ml.compile(parsed, target="cpu")(*workload.inputs))


def test_kept_packed_weights_give_the_same_bits(workload):
    exe = ml.compile(workload.module, target="cpu")
    placed = exe.place(*workload.inputs)
    first = exe(*placed)
    workload.check(first)
    for _ in range(3):
        np.testing.assert_array_equal(np.asarray(exe(*placed)[0]), np.asarray(first[0]))


def test_moves_and_computes_no_more_than_xla(workload):
    exe = ml.compile(workload.module, target="cpu")
    exe(*workload.inputs)
    report = exe.report()
    assert report["devices"] == workload.xla["devices"]
    assert report["bytes_per_device"] == exe.counters()["bytes_per_device"]
    assert 0 < report["bytes_per_device"] <= workload.xla["bytes_per_device"]
    assert report["matmul_flops_per_device"] == workload.xla["matmul_flops_per_device"]
    assert all("program.mlir:" in each["source"] for each in report["collectives"])


def test_compiles_for_sm_90(workload):
    sources = ml.compile(workload.module, target="cuda", arch="sm_90").sources()
    assert sources
    assert all("__global__" in source for source in sources.values())


def test_each_c_source_compiles_alone(workload):
    for source in ml.compile(workload.module, target="cpu").sources().values():
        subprocess.run(
            ["cc", "-fsyntax-only", "-w", "-xc", "-"], input=source, text=True, check=True
        )
