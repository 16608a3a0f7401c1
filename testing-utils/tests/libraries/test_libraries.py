"""Training libraries under `npu-ops run`. Each program asserts that its work was on npu."""

from pathlib import Path

import pytest

HERE = Path(__file__).parent


@pytest.mark.parametrize("program", ["with_trainer", "with_accelerate", "with_mmengine"])
def test_a_program_runs_unchanged(kernels_of, program):
    # The models are made on the spot. Adam is what calls sqrt.
    assert kernels_of(HERE / f"{program}.py", HF_HUB_OFFLINE="1")["sqrt"] > 0
