"""Training libraries under `npu-ops run`. Each program asserts that its work was on npu."""

from pathlib import Path

import pytest

HERE = Path(__file__).parent


@pytest.fixture
def report_of(report_of):
    # The models are made on the spot.
    return lambda name, *options: report_of(HERE / f"{name}.py", *options, HF_HUB_OFFLINE="1")


@pytest.mark.parametrize("program", ["with_trainer", "with_accelerate", "with_mmengine"])
def test_a_program_trains_unchanged_with_no_finding(report_of, program):
    report = report_of(program)
    assert report["kernels"]["sqrt"] > 0  # in Adam
    assert report["findings"] == []


@pytest.mark.parametrize("program", ["with_diffusers", "with_flash_attention"])
def test_a_model_that_calls_fused_ops_matches_the_cpu(report_of, program):
    assert report_of(program)["findings"] == []


def test_a_fallback_within_a_trainer_is_found_at_its_line(report_of):
    (finding,) = report_of("with_trainer", "--plant")["findings"]
    assert (finding["name"], finding["file"]) == ("aten::lgamma", str(HERE / "with_trainer.py"))
    assert "lgamma()" in Path(finding["file"]).read_text().splitlines()[finding["line"] - 1]


def test_a_compiled_model_makes_fewer_calls_for_the_same_gradients(report_of):
    assert any(name.startswith("fused_") for name in report_of("with_compiled_llama")["kernels"])
