import importlib.util
import subprocess
import sys

DOWNSTREAM = """
import npu_ops, npu_ops_sqrt, torch
from torch_npu.testing.common_utils import create_common_tensor

def test_on_the_kernel(npu, strict_trace):
    create_common_tensor(["float32", 3, (2, 2)], 1, 2)[1].to(npu).sqrt()
    assert [launch.kernel for launch in strict_trace.launches] == ["sqrt"]

def test_that_falls_back(npu, strict_trace):
    torch.ones(2, dtype=torch.complex64, device=npu).sqrt()
"""


def test_the_plugins_fail_a_test_that_falls_back(tmp_path):
    (tmp_path / "test_downstream.py").write_text(DOWNSTREAM)
    (tmp_path / "test_idle.py").write_text("def test_nothing(): pass")
    plugins = ["-p", "npu_ops_testing.plugin", "-p", "npu_ops_testing.acceptance"]
    run = subprocess.run(
        [sys.executable, "-m", "pytest", "-rA", *plugins],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert "PASSED test_downstream.py::test_on_the_kernel" in run.stdout
    assert "FAILED test_downstream.py::test_that_falls_back" in run.stdout
    assert "ERROR test_downstream.py::test_that_falls_back" in run.stdout
    assert "ERROR test_idle.py::test_nothing" in run.stdout


def test_the_stand_ins_are_not_installed_under_their_names():
    names = ("torch_npu", "mx_driving", "data_cache")
    assert [importlib.util.find_spec(name) for name in names] == [None] * 3
