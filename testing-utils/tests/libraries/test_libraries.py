"""Training libraries under `npu-ops run`. Each program asserts that its work was on npu."""

import json
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent


@pytest.fixture
def report_of(report_of):
    # The models are made on the spot.
    return lambda name, *options: report_of(HERE / f"{name}.py", *options, HF_HUB_OFFLINE="1")


def grave(report):
    """transformers takes an int64 `cumsum` of its masks, which a card leaves to its AI CPU."""
    return [each for each in report["findings"] if each["message"] != "aten::cumsum, int64"]


@pytest.mark.parametrize("program", ["with_trainer", "with_accelerate", "with_mmengine"])
def test_a_program_trains_unchanged_with_no_finding(report_of, program):
    report = report_of(program)
    assert report["kernels"]["sqrt"] > 0  # in Adam
    assert grave(report) == []


@pytest.mark.parametrize("program", ["with_diffusers", "with_flash_attention"])
def test_a_model_that_calls_fused_ops_matches_the_cpu(report_of, program):
    assert report_of(program)["findings"] == []


def test_a_fallback_within_a_trainer_is_found_at_its_line(report_of):
    (finding,) = grave(report_of("with_trainer", "--plant"))
    assert (finding["name"], finding["file"]) == ("aten::lgamma", str(HERE / "with_trainer.py"))
    assert "lgamma()" in Path(finding["file"]).read_text().splitlines()[finding["line"] - 1]


def test_a_trainers_profile_names_the_functions_of_its_model_and_optimizer(command, tmp_path):
    run = ["_npu_ops_cli", "run", "--profile", "--report=report.json"]
    done = command(*run, sys.executable, HERE / "with_trainer.py", HF_HUB_OFFLINE="1")
    assert done.returncode == 0, done.stderr
    print(done.stderr[done.stderr.rindex("npu-ops: modelled") :])
    profile = json.loads((tmp_path / "report.json").read_text())["profile"]
    rows = {(Path(each["file"]).name, each["function"]): each for each in profile["functions"]}
    assert {"activations.py", "loss_utils.py", "adam.py"} <= {file for file, _ in rows}
    assert profile["left_out"]["matrix products"] > 0
    # Backward's work counts for the lines of forward, and not for the caller of `backward()`.
    callers = [row for (_, name), row in rows.items() if name.endswith("backward")]
    assert sum(row["seconds"] for row in callers) < 0.05 * profile["seconds"]


def test_a_compiled_model_makes_fewer_calls_for_the_same_gradients(report_of):
    assert any(name.startswith("fused_") for name in report_of("with_compiled_llama")["kernels"])
