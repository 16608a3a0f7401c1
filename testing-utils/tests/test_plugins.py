import importlib.util
import math
import subprocess
import sys

import numpy as np
import pytest
from npu_ops_testing import _stand_ins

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
    assert [importlib.util.find_spec(name) for name in ("mx_driving", "data_cache")] == [None] * 2


@pytest.mark.parametrize(
    ("a", "b", "equal"),
    [
        ([1e-5, 1e6, math.nan, math.inf], [-1e-5, 1e6 + 50, math.nan, math.inf], True),
        ([1.0] * 99_999 + [1.001], [1.0] * 100_000, False),
        ([math.nan], [1.0], False),
        ([math.inf], [-math.inf], False),
        ([1.0], [[1.0]], False),
        ([1.0], [1], False),
    ],
)
def test_the_comparison_lets_no_element_differ(a, b, equal):
    compare = _stand_ins.TestCase().assertRtolEqual
    if equal:
        compare(np.array(a), np.array(b))
    else:
        with pytest.raises(AssertionError):
            compare(np.array(a), np.array(b))
