"""Huawei's tests for the ops, from the folder that NPU_OPS_ACCEPTANCE names."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

# Switches private formats, and then proves that the switch took effect.
RUNNER = """
import sys, npu_ops, pytest, torch, torch_npu
private = sys.argv[1] == "on"
torch.npu.init()
torch.npu.config.allow_internal_format = private
status = pytest.main(sys.argv[2:])
assert sys.modules["torch_npu.testing.testcase"].__file__.startswith(torch_npu.__path__[0])
cast = torch_npu.npu_format_cast(torch.zeros(2, 3).npu(), 3)
assert (torch_npu.get_npu_format(cast) == 3) == private
sys.exit(status)
"""


@pytest.mark.skipif(not os.environ.get("NPU_OPS_ACCEPTANCE"), reason="NPU_OPS_ACCEPTANCE is unset")
@pytest.mark.parametrize("private_formats", ["off", "on"])
def test_they_pass_on_our_kernels(private_formats, tmp_path):
    folder = Path(os.environ["NPU_OPS_ACCEPTANCE"]).resolve()
    # The plugin fails a test in which an op fell back, and a file in which no kernel of ours ran.
    options = ["-q", "-p", "npu_ops_testing.acceptance", "-p", "no:cacheprovider"]
    process = subprocess.run(
        [sys.executable, "-B", "-c", RUNNER, private_formats, *options, folder],
        cwd=tmp_path,
        # With the queue on, one failed op would make later ones return wrong data silently.
        env={**os.environ, "TASK_QUEUE_ENABLE": "0"},
        capture_output=True,
        text=True,
        check=False,
    )
    assert process.returncode == 0, process.stdout + process.stderr
    assert re.search(r"^34 passed", process.stdout, re.M)
