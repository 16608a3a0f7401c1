"""`npu-ops doctor` without a card."""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import npu_ops
import pytest
import torch
from _npu_ops_cli import doctor, kernel_checks
from npu_ops import _ops

OPS = {op.name: op for op in _ops.import_installed()}


def command(*options, **variables):
    process = subprocess.run(
        [Path(sys.executable).with_name("npu-ops"), "doctor", *options],
        env={**os.environ, **variables},
        stdout=subprocess.PIPE,
        text=True,
        check=False,
    )
    return process.returncode, process.stdout


def run_here(capsys):
    status = doctor.run(argparse.Namespace(json=False, warm=False))
    return status, capsys.readouterr().out


@pytest.mark.parametrize("backend", ["host", "checked"])
def test_it_checks_every_kernel_in_every_dtype(backend):
    status, output = command("--json", "--warm", NPU_OPS_BACKEND=backend)
    report = json.loads(output)
    assert (status, report["ok"], report["problems"]) == (0, True, [])
    assert (report["backend"], report["reason"]) == (backend, f"NPU_OPS_BACKEND={backend}")
    assert report["versions"]["torch"].startswith("2.")
    assert len(report["ops"]) == len(OPS)
    assert [(check["kernel"], check["dtype"]) for check in report["checks"]] == [
        (kernel.name, dtype)
        for op in OPS.values()
        for kernel in op.kernels
        for dtype in ("float32", "float16", "bfloat16")
    ]


def test_the_text_report(capsys):
    status, output = run_here(capsys)
    assert status == 0
    assert output.startswith(f"backend          {npu_ops.backend()} (")
    assert "npu-ops-hypot " in output
    assert "ok      hypot_backward        float16" in output


def test_right_answers_from_a_fallback_are_a_failure(capsys):
    with npu_ops.disabled():
        status, output = run_here(capsys)
    assert status == 1
    assert "FAILED: 0 of" in output


def sqrt_computed_by(function, backward):
    forward = OPS["sqrt"].description.forward
    description = SimpleNamespace(forward=forward, backward=backward, custom=False, float_results=1)
    return SimpleNamespace(sample=lambda x: (function(x),), arity=1, description=description)


@pytest.mark.parametrize(
    "spoil",
    [lambda x: x * 1.125, torch.nan_to_num],
    ids=["values", "special values"],
)
def test_wrong_answers_are_a_failure(spoil):
    def faulty(x):
        return spoil(x.sqrt()) if x.is_npu else x.sqrt()

    op = sqrt_computed_by(faulty, backward=None)
    checks = list(kernel_checks.check(op))
    assert [check.ok for check in checks] == [False] * 3
    assert all("largest error" in check.detail for check in checks)


def test_a_wrong_gradient_is_a_failure():
    def faulty(x):
        root = x.sqrt()
        if x.is_npu and root.requires_grad:
            root.register_hook(lambda grad: grad * 2)
        return root

    op = sqrt_computed_by(faulty, backward=OPS["sqrt"].description.backward)
    assert [check.ok for check in kernel_checks.check(op)] == [True] * 3 + [False] * 3


def test_it_reports_a_failed_import_and_a_mismatched_torch_npu(tmp_path):
    (tmp_path / "torch_npu.py").write_text("print('noise'); raise OSError('libhccl.so is missing')")
    (tmp_path / "torch_npu-2.1.0.dist-info").mkdir()
    (tmp_path / "torch_npu-2.1.0.dist-info/METADATA").write_text("Name: torch_npu\nVersion: 2.1.0")
    status, output = command("--json", NPU_OPS_BACKEND="auto", PYTHONPATH=str(tmp_path))
    report = json.loads(output)
    assert (status, report["ok"], report["backend"]) == (1, False, None)
    mismatch, failure = report["problems"]
    assert mismatch.startswith("torch_npu 2.1.0 does not match torch 2.")
    assert "libhccl.so is missing" in failure
    assert "NPU_OPS_BACKEND=host" in failure


def test_with_the_backend_off_it_says_that_nothing_is_checked():
    status, output = command(NPU_OPS_BACKEND="off")
    assert status == 0
    assert "There is no npu device, so no kernel is checked." in output
