"""Cross-build the wheels for aarch64, and run `npu-ops doctor` on each backend under qemu-user.

It runs each op forward and backward in three dtypes, with the real aarch64 torch and torch_npu.
"""

import json
import shlex
import shutil

import pytest
from manylinux import toolchain
from manylinux.wheels import build

TORCH, PYTHON = "2.9.1", "3.11"  # PyPI's aarch64 wheel of this torch is a small CPU build
WORK = toolchain.WORK.with_name("arm-machine")
CROSS_COMPILER = "aarch64-linux-gnu-g++"  # for the stand-in for CANN
REQUIREMENTS = [
    *("filelock", "fsspec", "jinja2", "networkx", "setuptools", "sympy", "typing-extensions"),
    *("numpy", "pyyaml"),
]


@pytest.fixture(scope="module")
def python():
    """A program that starts the emulated Python, with everything installed."""
    wheels, ours, theirs = WORK / "wheels", WORK / "ours", WORK / f"torch{TORCH}-needs"
    for stale in (wheels, ours):
        shutil.rmtree(stale, ignore_errors=True)
    build(wheels, [TORCH], [PYTHON], "aarch64")
    toolchain.download(ours, PYTHON, "aarch64", "--no-deps", *wheels.iterdir())
    if not (theirs / "torch_npu").exists():
        toolchain.download(theirs, PYTHON, "aarch64", *REQUIREMENTS)
        toolchain.download(theirs, PYTHON, "aarch64", "--no-deps", f"torch-npu=={TORCH}")

    prefix = toolchain.python(PYTHON, "aarch64")
    folders = [ours, theirs, toolchain.torch(TORCH, PYTHON, "aarch64").parent]
    site = prefix / f"lib/python{PYTHON}/site-packages"
    site.mkdir(exist_ok=True)
    (site / "npu-ops.pth").write_text("".join(f"{folder}\n" for folder in folders))
    # As its own sys.executable, so that a child process is emulated too.
    launcher = prefix / "bin/emulated-python"
    emulator = ["qemu-aarch64", "-cpu", "neoverse-n1", "-L", "/usr/aarch64-linux-gnu", "-0"]
    command = shlex.join([*emulator, str(launcher), f"{prefix}/bin/python{PYTHON}"])
    launcher.write_text(f'#!/bin/sh\nexec {command} "$@"\n')
    launcher.chmod(0o755)
    return str(launcher)


@pytest.mark.parametrize("backend", ["host", "checked", "ascend"])
def test_every_op_passes_its_checks(python, backend):
    over = [python, "-m", "npu_ops_testing.cann", "--stand-in"] * (backend == "ascend")
    output = toolchain.run(
        *("env", "-u", "TORCH_DEVICE_BACKEND_AUTOLOAD", *over),
        *(python, "-m", "_npu_ops_cli", "doctor", "--json"),
        NPU_OPS_BACKEND=backend,
        NPU_OPS_ISA="neon",
        CXX=CROSS_COMPILER,
        XDG_CACHE_HOME=str(WORK / "cache"),
    )
    report = json.loads(output)
    assert report["checks"]
    assert "aarch64" in report["platform"]
