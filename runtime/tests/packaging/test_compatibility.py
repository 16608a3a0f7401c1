import importlib
import os
import subprocess
import sys
from pathlib import Path

import npu_ops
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


def exercise(arguments):
    for backend in ("host", "checked"):
        environment = os.environ | {"NPU_OPS_BACKEND": backend}
        child = subprocess.run(
            [sys.executable, *arguments], env=environment, capture_output=True, text=True
        )
        assert child.stdout == "as the CPU\n", (backend, child.stderr)


def test_released_wheels_still_run(released_ops):
    exercise(released_ops[1])


def test_released_kernel_sources_still_build_and_run(released_ops):
    folder, arguments = released_ops
    include = Path(npu_ops.__file__).with_name("include")
    compiler = [os.environ.get("CXX", "c++"), "-std=c++17", "-O1", "-fPIC", f"-I{include}"]
    for name in ("hypot", "true_divide"):
        package = folder / f"npu_ops_{name.replace('_', '')}"
        (package / "bindings.cpp").write_text(
            '#include "npu_ops/bindings.h"\n#include "kernel.h"\n'
            f'NPU_OPS_EXPORT(NPU_OPS_KERNEL("{name}", npu_ops::{name}_op::Forward),'
            f'NPU_OPS_KERNEL("{name}_backward", npu_ops::{name}_op::Backward))\n'
        )
        for step in (
            ["-DNPU_OPS_HOST_ISA=baseline", "-c", "-o", "loops.o"],
            [f"-I{include}/npu_ops/checked", "loops.o", "-shared", "-o", "libkernels.so"],
        ):
            subprocess.run([*compiler, "bindings.cpp", *step], cwd=package, check=True)
    exercise(arguments)


def test_an_unknown_abi_names_both_versions_and_the_fix(old_op):
    old_op("-DABI_VERSION=7")
    with pytest.raises(ImportError, match=r"old_op.*ABI 7.*knows ABI 1.*Upgrade npu-ops-runtime"):
        importlib.import_module("old_op")


def test_a_damaged_library_says_to_reinstall(old_op):
    old_op().write_text("not a library")
    with pytest.raises(ImportError, match=r"old_op.*does not load.*Reinstall"):
        importlib.import_module("old_op")
