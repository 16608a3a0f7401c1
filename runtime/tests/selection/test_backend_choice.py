"""Choosing the backend, with a mock in torch_npu's place. tests/ascend has the real one."""

import os
import subprocess
import sys

import pytest

AUTOLOAD = "TORCH_DEVICE_BACKEND_AUTOLOAD"


@pytest.fixture
def python(tmp_path):
    """Runs code in a new process, where the packages in tmp_path are installed."""

    def run(code, **variables):
        inherited = {k: v for k, v in os.environ.items() if k not in ("NPU_OPS_BACKEND", AUTOLOAD)}
        environment = {**inherited, "PYTHONPATH": str(tmp_path), **variables}
        command = [sys.executable, "-c", code]
        return subprocess.run(command, env=environment, capture_output=True, text=True, check=False)

    return run


@pytest.fixture
def install_torch_npu(tmp_path):
    def install(code):
        (tmp_path / "torch_npu").mkdir()
        (tmp_path / "torch_npu/__init__.py").write_text(code)
        (tmp_path / "torch_npu/_C.py").touch()

    return install


def error_of(process):
    assert process.returncode == 1
    return process.stderr.rpartition("\nImportError: ")[2]


@pytest.mark.parametrize("value", ["cuda", "Host", " host"])
def test_a_bad_value_lists_the_valid_ones(python, value):
    error = error_of(python("import npu_ops", NPU_OPS_BACKEND=value))
    assert error.startswith(f"NPU_OPS_BACKEND={value!r}")
    assert "auto, ascend, host, checked" in error


def test_without_torch_npu_the_default_is_host(python, tmp_path):
    (tmp_path / "torch_npu").mkdir()  # a folder of that name is not an installation
    code = f"import os, npu_ops; npu_ops.warm(); print(npu_ops.backend(), os.getenv('{AUTOLOAD}'))"
    assert python(code, NPU_OPS_BACKEND="").stdout == "host None\n"


def test_ascend_without_torch_npu_says_what_to_install(python):
    error = error_of(python("import npu_ops", NPU_OPS_BACKEND="ascend"))
    assert "needs torch_npu, which is not installed" in error


def test_a_torch_npu_that_cannot_load_is_an_error_and_not_the_host(python, install_torch_npu):
    install_torch_npu("raise RuntimeError('no backend') from OSError('libhccl.so is missing')")
    error = error_of(python("import npu_ops"))
    for part in ("cannot load", "libhccl.so is missing", "set_env.sh", "NPU_OPS_BACKEND=host"):
        assert part in error


@pytest.mark.parametrize("backend", ["host", "checked"])
def test_after_torch_npu_the_error_names_both_variables(python, install_torch_npu, backend):
    install_torch_npu("import torch_npu._C")
    error = error_of(python("import torch_npu, npu_ops", NPU_OPS_BACKEND=backend))
    assert f"NPU_OPS_BACKEND={backend}" in error
    assert f"{AUTOLOAD}=0" in error


def test_beside_the_embedded_device_torch_npu_is_found_but_never_run(python, install_torch_npu):
    install_torch_npu("import os; os.abort()")
    code = (
        "import importlib.util, os, npu_ops\n"
        f"print(os.environ['{AUTOLOAD}'], importlib.util.find_spec('torch_npu').name)\n"
        "import torch_npu.testing"
    )
    process = python(code, NPU_OPS_BACKEND="checked")
    assert process.stdout == "0 torch_npu\n"
    assert "the checked backend of npu_ops already provides" in error_of(process)


def test_an_import_that_failed_can_be_tried_again(python, install_torch_npu):
    install_torch_npu("import os; os.abort()")
    code = (
        "import contextlib, sys\n"
        "sys.modules['torch'] = None\n"
        "for attempt in range(2):\n"
        "    with contextlib.suppress(ImportError): import npu_ops\n"
        "import torch_npu"
    )
    assert "already provides" in error_of(python(code, NPU_OPS_BACKEND="host"))
