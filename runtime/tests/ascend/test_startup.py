"""Importing beside the real torch_npu. Each test starts a new interpreter."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

AUTOLOAD = "TORCH_DEVICE_BACKEND_AUTOLOAD"
COMPUTE = """
with npu_ops.trace() as trace:
    print(npu_ops.backend(), torch.tensor([9.0]).npu().sqrt().item(), trace.launches[0].kernel)
"""


def python(code, **variables):
    environment = {**os.environ, **variables}
    command = [sys.executable, "-c", code]
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=False)


def error_of(process):
    assert process.returncode == 1
    return process.stderr.rpartition("\nImportError: ")[2]


@pytest.mark.parametrize(
    ("imports", "autoload"),
    [
        ("npu_ops_sqrt, npu_ops, torch", "1"),
        ("torch, npu_ops_sqrt, npu_ops", "1"),
        ("torch, npu_ops_sqrt, npu_ops", "0"),
        ("torch_npu, torch, npu_ops_sqrt, npu_ops", "1"),
    ],
)
def test_auto_picks_ascend_in_any_order_and_without_a_warning(imports, autoload):
    everything = "npu_ops._ops.import_installed(); assert not torch.npu.is_initialized()"
    process = python(f"import {imports}; {everything}{COMPUTE}", **{AUTOLOAD: autoload})
    assert (process.returncode, process.stdout) == (0, "ascend 3.0 sqrt\n"), process.stderr
    assert "verrid" not in process.stderr
    assert "npu_ops" not in process.stderr


def test_imported_first_the_host_backend_keeps_torch_npu_out():
    code = f"import npu_ops_sqrt, npu_ops, torch{COMPUTE}import torch_npu"
    process = python(code, NPU_OPS_BACKEND="host")
    assert process.stdout == "host 3.0 sqrt\n"
    assert "the host backend of npu_ops already provides" in error_of(process)


def test_imported_after_torch_the_host_backend_needs_both_variables():
    code = f"import torch, npu_ops_sqrt, npu_ops{COMPUTE}"
    error = error_of(python(code, NPU_OPS_BACKEND="host", **{AUTOLOAD: "1"}))
    assert "NPU_OPS_BACKEND=host" in error
    assert f"{AUTOLOAD}=0" in error
    assert python(code, NPU_OPS_BACKEND="host", **{AUTOLOAD: "0"}).stdout == "host 3.0 sqrt\n"


@pytest.mark.stand_in
def test_without_cann_the_import_names_the_library_and_the_way_out():
    error = error_of(python("import npu_ops", LD_LIBRARY_PATH=""))
    for part in ("torch_npu is installed but cannot load", "libhccl.so", "set_env.sh"):
        assert part in error


@pytest.mark.stand_in
def test_a_cann_without_the_compiler_leaves_the_ops_to_torch_npu(tmp_path):
    for library in Path(os.environ["ASCEND_HOME_PATH"], "lib64").iterdir():
        if library.name != "libacl_rtc.so":
            (tmp_path / library.name).symlink_to(library)
    code = (
        "import npu_ops_sqrt, torch; print(torch.tensor([9.0]).npu().sqrt().sqrt_().item() > 1.7)"
    )
    process = python(code, LD_LIBRARY_PATH=str(tmp_path))
    assert process.stdout == "True\n"
    assert process.stderr.count("RuntimeWarning: npu_ops: the kernels need the toolkit") == 1
    assert "libacl_rtc.so" in process.stderr
