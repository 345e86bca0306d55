"""The runner for StableHLO's test files tells right from wrong."""

import pytest

from stablehlo_suite import Case, main, run_case

CALL = (
    "%y = stablehlo.constant dense<[{}]> : tensor<2xf32>\n"
    "stablehlo.custom_call @check.expect_close(%x, %y) {{has_side_effect = true}}"
    " : (tensor<2xf32>, tensor<2xf32>) -> ()"
)


def program(check):
    return f"""func.func @doubled() {{
        %a = stablehlo.constant dense<[1.0, 0.0]> : tensor<2xf32>
        %x = stablehlo.add %a, %a : tensor<2xf32>
        {check}
        func.return
    }}"""


@pytest.mark.parametrize(
    ("check", "verdict"),
    [
        ("check.expect_eq_const %x, dense<[2.0, -0.0]> : tensor<2xf32>", "passed"),
        ("check.expect_eq_const %x, dense<[2.0000002, 0.0]> : tensor<2xf32>", "failed"),
        ("check.expect_eq %x, %a : tensor<2xf32>", "failed"),
        ("check.expect_almost_eq_const %x, dense<[2.00005, 0.0]> : tensor<2xf32>", "passed"),
        ("check.expect_almost_eq_const %x, dense<[2.0002, 0.0]> : tensor<2xf32>", "failed"),
        ("check.expect_almost_eq_const %x, dense<[2.0, 0x7FC00000]> : tensor<2xf32>", "failed"),
        ("check.expect_almost_eq %x, %a, tolerance = 1.5 : tensor<2xf32>", "passed"),
        (CALL.format("2.0000007, 0.0"), "passed"),
        (CALL.format("2.000002, 0.0"), "passed by tolerance"),
        (CALL.format("2.00001, 0.0"), "failed"),
        ("check.expect_nothing %x", "failed"),
        ("%c = stablehlo.constant dense<1> : tensor<2xi4>", "skipped"),
    ],
)
def test_each_check(check, verdict):
    assert run_case(Case("case", program(check)), "interp").verdict == verdict


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize(("expected", "status"), [(2.0, 0), (3.0, 1)])
def test_a_wrong_expected_value_fails_the_run(tmp_path, capsys, expected, status):
    (tmp_path / "interpret").mkdir()
    check = f"check.expect_eq_const %x, dense<[{expected}, 0.0]> : tensor<2xf32>"
    (tmp_path / "interpret" / "add.mlir").write_text(program(check))
    assert main([str(tmp_path), "--target", "interp"]) == status
    assert ("interpret/add: expect_eq" in capsys.readouterr().out) == bool(status)


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize(("expected", "status"), [(1, 0), (0, 1)])
def test_every_parallel_case_must_pass(tmp_path, monkeypatch, expected, status):
    monkeypatch.setattr("stablehlo_suite.REQUIRED_SHARE", 0)
    (tmp_path / "interpret").mkdir()
    (tmp_path / "interpret" / "ids.mlir").write_text(f"""
      func.func @own() -> tensor<ui32> {{
        %id = stablehlo.replica_id : tensor<ui32>
        return %id : tensor<ui32>
      }}
      func.func @main() {{
        %ids:2 = "interpreter.run_parallel"() {{programs = [[@own], [@own]]}}
          : () -> (tensor<ui32>, tensor<ui32>)
        check.expect_eq_const %ids#1, dense<{expected}> : tensor<ui32>
        func.return
      }}""")
    assert main([str(tmp_path), "--target", "interp"]) == status
