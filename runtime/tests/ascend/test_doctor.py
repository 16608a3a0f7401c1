"""`npu-ops doctor` on a card."""

import argparse
import contextlib
import io
import json
import os

import pytest
from _npu_ops_cli import doctor
from npu_ops import _ops
from npu_ops_testing import cann

KERNELS = [kernel.name for op in _ops.import_installed() for kernel in op.kernels]


def examine(*, warm=False):
    with contextlib.redirect_stdout(io.StringIO()) as output:
        status = doctor.run(argparse.Namespace(json=True, warm=warm))
    report = json.loads(output.getvalue())
    assert status == (0 if report["ok"] else 1)
    return report


def test_a_healthy_card_and_a_warm_cache(kernel_cache):
    report = examine(warm=True)
    assert report["ok"], report
    assert (report["backend"], report["reason"]) == ("ascend", "torch_npu is installed")
    assert report["chip"].startswith("Ascend910")
    assert all(report["versions"].values())
    assert report["task_queue"] == "joined"
    assert report["bypasses_l2"] == dict.fromkeys(KERNELS, True)
    small, dense, broadcast = report["timings"]
    assert (
        small["predicted_microseconds"]
        < broadcast["predicted_microseconds"]
        < dense["predicted_microseconds"]
    )
    assert all(each["measured_microseconds"] > 0 for each in report["timings"])
    assert {check["kernel"] for check in report["checks"]} == set(KERNELS)
    assert report["cache"] == str(kernel_cache)
    assert len(list(kernel_cache.glob("*.bin"))) == len(KERNELS)


@pytest.mark.parametrize(
    ("setting", "installed", "warns"),
    [
        ("True", "npu-ops-sqrt", True),
        ("level=O1", "npu-ops-truedivide", True),
        ("True", "npu-ops-hypot", False),
        ("False dump_as_text", "npu-ops-sqrt", False),
        ("", "npu-ops-sqrt", False),
    ],
)
def test_it_names_the_ops_that_would_end_a_lazy_chain(setting, installed, warns, monkeypatch):
    monkeypatch.setenv("TORCH_NPU_LAZY_FUSION", setting)
    monkeypatch.setattr(doctor, "_add_packages", lambda report: report.ops.update({installed: "1"}))
    monkeypatch.setattr(doctor, "_add_card", lambda report: False)  # spares the kernel checks
    report = examine()
    assert report["ok"]
    assert [f"Do not import {installed}," in each for each in report["warnings"]] == [True] * warns


@pytest.mark.stand_in
def test_a_kernel_that_does_not_compile_fails_alone(kernel_cache):
    cann.fail("aclrtcCompileProg", times=4)
    report = examine()
    assert not report["ok"]
    failed = [check for check in report["checks"] if not check["ok"]]
    assert {check["kernel"] for check in failed} == {"hypot", "hypot_backward"}
    assert "the kernel hypot did not compile (compile log: " in failed[0]["detail"]


@pytest.mark.stand_in
def test_missing_cxx_headers_are_recognised(kernel_cache, monkeypatch):
    monkeypatch.setenv("NPU_OPS_CANN_MISSING", "headers")
    report = examine()
    assert not report["ok"]
    assert "`apt-get install g++`" in report["checks"][0]["detail"]


@pytest.mark.stand_in
@pytest.mark.parametrize(
    ("variable", "value", "problem"),
    [
        ("NPU_OPS_CANN_DEVICES", "0", "torch_npu finds no card"),
        ("NPU_OPS_CANN_CHIP", "Ascend310P3", "the chip is Ascend310P3"),
        ("NPU_OPS_CANN_VERSION", "8.3.RC1", "CANN 8.5 or later"),
        ("NPU_OPS_CACHE_DIR", os.devnull, "did not keep hypot, hypot_backward"),
    ],
)
def test_a_problem_is_named(variable, value, problem, monkeypatch):
    monkeypatch.setenv(variable, value)
    report = examine(warm=True)
    assert not report["ok"]
    assert problem in report["problems"][0]
