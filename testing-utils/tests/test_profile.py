"""`npu-ops run --profile`."""

import json
import re
import sys
from pathlib import Path

import pytest
from npu_ops._for_testing import CHIPS, stock_seconds

PROGRAM = Path(__file__).with_name("programs") / "profiled.py"
STEPS, N = 3, 64 * 128
HALF = N // 2


@pytest.fixture
def profile(command, tmp_path):
    def run(*arguments, **variables):
        options = ["_npu_ops_cli", "run", "--profile", "--report=report.json"]
        done = command(*options, sys.executable, *arguments, **variables)
        assert done.returncode == 0, done.stderr
        return json.loads((tmp_path / "report.json").read_text())["profile"], done

    return run


def counts(found):
    return {each["function"]: (each["launches"], each["bytes"]) for each in found["functions"]}


def test_launches_and_bytes_match_a_count_by_hand_and_fusing_shows_its_gain(profile):
    # For each launch, the bytes that it reads and writes.
    cast, times_two, exp = (2 * N, 4 * N), (4 * N, 4 * N), (4 * N, 4 * N)
    gate = [cast, times_two, exp, (8 * N, 4 * N), times_two, cast[::-1]]
    slice_backward = [(0, 4 * N), (4 * HALF, 4 * HALF)]  # zeros, and a copy into them
    formula = [(4 * HALF, 4 * HALF)] * 4
    two_rows = 2 * 128 * 4

    def total(launches):
        return STEPS * len(launches), STEPS * sum(map(sum, launches))

    found, done = profile(PROGRAM)
    unchanged = {
        "Gate.forward" if sys.version_info >= (3, 11) else "forward": total(gate),
        "first_half": total(slice_backward),
        "look_up": (1, 2 * two_rows + 2 * 8),
    }
    assert counts(found) == {**unchanged, "formula": total(formula)}
    assert (found["left_out"]["matrix products"], found["chip"]) == (2 * STEPS, "910B2")
    assert found["bytes"] == sum(size for _, size in counts(found).values())
    slowest = found["functions"][0]
    expected = STEPS * sum(stock_seconds(*each, CHIPS["910B2"]) for each in gate)
    assert slowest["seconds"] == pytest.approx(expected, rel=1e-3)
    assert "x.float()" in Path(slowest["file"]).read_text().splitlines()[slowest["line"] - 1]
    assert "modelled on a 910B2, leaving out 6 matrix products and " in done.stderr
    assert re.search(r"\d+ us +\d+% +18 +1.1 MiB +\S*forward +\S*profiled.py:14\n", done.stderr)
    assert re.search(r"in all \d+ us, 37 launches, and a peak of [\d.]+ KiB\n", done.stderr)

    fused, fused_done = profile(PROGRAM, "--fuse")
    assert counts(fused) == {**unchanged, "formula": total(formula[:2])}
    assert fused["seconds"] < found["seconds"]
    assert fused_done.stdout == done.stdout


PEAK = """
import os, torch
def work(size):
    return torch.empty(size, device="npu").sqrt()
work(1000)
torch.npu.reset_peak_memory_stats()
work(10)
if os.fork() == 0:
    work(500), os.kill(os.getpid(), 9)
os.wait()
"""


def test_processes_add_up_and_the_peak_is_the_largest_of_any(profile):
    found, done = profile("-c", PEAK, NPU_OPS_BACKEND="checked")
    assert counts(found) == {"work": (3, 8 * 1510)}
    assert (found["peak_bytes"], found["processes"]) == (8 * 1000, 2)
    assert "3 launches in 2 processes" in done.stderr


ATTENTION = """
import torch, torch_npu
x = torch.ones(1, 2, 4, 8).npu().requires_grad_()
attend = torch.nn.functional.scaled_dot_product_attention
for result in attend(x, x, x), attend(x, x, x, dropout_p=0.1):
    torch.autograd.grad(result, x, result)
torch_npu.npu_fusion_attention(x, x, x, 2, "BNSD")
"""


def test_attention_is_left_out_however_the_cpu_composes_it(profile):
    found, _ = profile("-c", ATTENTION)
    assert found["left_out"]["attention calls"] == 2
    assert found["launches"] == 2  # autograd adds up the fused form's three gradients


def test_the_plugin_profiles_a_suite(command, tmp_path):
    (tmp_path / "test_it.py").write_text("import torch\ndef test_it(): torch.ones(4).npu().exp()")
    done = command("pytest", "-p", "npu_ops_testing.run", "--npu-profile")
    assert re.search(r"100% +1 +32 B +test_it +test_it.py:2", done.stdout), done.stdout
