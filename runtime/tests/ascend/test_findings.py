"""What `npu-ops run` says of a card, against the real torch_npu."""

import json
import subprocess
import sys

import pytest
import torch
import torch_npu
from npu_ops_testing._findings import rules


def test_the_shipped_survey_is_torch_npus(tmp_path):
    if torch_npu.__version__ != rules.survey()["version"]:
        pytest.skip("the survey is of another release")
    path = tmp_path / "survey.json"
    subprocess.run([sys.executable, "-m", "npu_ops_testing._findings.survey", path], check=True)
    assert json.loads(path.read_text()) == rules.survey(), "run `nox -s survey`"


def test_the_rules_on_dtypes_and_layouts_hold():
    x, last = torch.ones(2, 3, 4, 5).npu(), {"memory_format": torch.channels_last}
    assert x.double().dtype == torch.float32
    assert x.to("npu", torch.float64).dtype == torch.float64
    for call in (x.to, x.contiguous, lambda **last: torch.empty(x.shape, device="npu", **last)):
        with pytest.raises(RuntimeError, match=r"(?i)only.*contiguous"):
            call(**last)
    assert x.clone(**last).is_contiguous()
    assert torch.empty_like(x, **last).is_contiguous()
