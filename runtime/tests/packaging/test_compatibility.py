import importlib
import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.fixture
def old_op(tmp_path, monkeypatch):
    """Build the package `old_op` from the frozen first ABI, and give its library's path."""

    def build(*flags):
        package = tmp_path / "old_op"
        package.mkdir()
        (package / "kernel.h").touch()
        (package / "__init__.py").write_text(
            "from npu_ops.authoring import define_op\ndefine_op(__name__, aten='neg')\n"
        )
        source, library = Path(__file__).with_name("first_abi_op.cpp"), package / "libkernels.so"
        compiler = os.environ.get("CXX", "c++")
        subprocess.run([compiler, "-shared", "-fPIC", *flags, source, "-o", library], check=True)
        monkeypatch.syspath_prepend(tmp_path)
        return library

    yield build
    sys.modules.pop("old_op", None)


@pytest.mark.parametrize("backend", ["host", "checked"])
def test_an_op_built_for_the_first_abi_still_runs(old_op, run_python, tmp_path, backend):
    old_op()
    code = """
        import npu_ops, old_op, torch
        x = torch.arange(1.0, 7).npu()
        with npu_ops.trace() as trace:
            print((-x[::2]).tolist(), (-x[:1].expand(2)).tolist())
        print([launch.kernel for launch in trace.launches], trace.fallbacks)
    """
    child = run_python(code, cwd=tmp_path, NPU_OPS_BACKEND=backend)
    assert child.stdout == "[-1.0, -3.0, -5.0] [-1.0, -1.0]\n['neg', 'neg'] []\n", child.stderr


def test_an_unknown_abi_names_both_versions_and_the_fix(old_op):
    old_op("-DABI_VERSION=7")
    with pytest.raises(ImportError, match=r"old_op.*ABI 7.*knows ABI 1.*Upgrade npu-ops-runtime"):
        importlib.import_module("old_op")


def test_a_damaged_library_says_to_reinstall(old_op):
    old_op().write_text("not a library")
    with pytest.raises(ImportError, match=r"old_op.*does not load.*Reinstall"):
        importlib.import_module("old_op")
