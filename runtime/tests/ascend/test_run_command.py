"""`npu-ops run` where torch_npu finds a card."""

import subprocess
import sys


def test_it_keeps_the_real_torch_npu_and_switches_the_ops_on(monkeypatch):
    monkeypatch.delenv("NPU_OPS_BACKEND", raising=False)
    program = (
        "import torch_npu, torch\n"
        "print('stand' in torch_npu.__version__, torch.tensor([4.0]).npu().sqrt().cpu().item())"
    )
    command = [sys.executable, "-m", "_npu_ops_cli", "run", sys.executable, "-c", program]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert done.stdout.endswith("False 2.0\n"), done.stderr
    assert done.stderr.endswith("npu-ops: kernels on the ascend backend: sqrt 1\n")
