"""The examples in docs. Each compares itself with the CPU and fails if it differs."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[3] / "docs" / "examples"
TORCHRUN = [
    *("-m", "torch.distributed.run", "--nproc-per-node=2"),
    *("--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"),
]


@pytest.mark.parametrize("name", ["trajectory_loss", "distillation", "distillation_two_ranks"])
def test_an_example_matches_the_cpu_on_our_kernels(name):
    example = EXAMPLES / f"{name}.py"
    launcher = TORCHRUN if "torchrun" in example.read_text() else []
    done = subprocess.run(
        [sys.executable, *launcher, example],
        env={**os.environ, "GLOO_SOCKET_IFNAME": "lo", "PYTHONDONTWRITEBYTECODE": "1"},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr
    kernels = set(done.stdout.partition("kernels:")[2].split())
    assert kernels >= {"hypot", "hypot_backward", "sqrt", "ones_like", "true_divide", "xlogy"}
    if "distillation" in name:
        first, last = map(float, re.search(r"loss (\S+) -> (\S+)", done.stdout).groups())
        assert last < first / 2
