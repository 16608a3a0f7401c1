"""Cross-build the wheels for aarch64, and run `npu-ops doctor` on each backend under qemu-user.

It runs each op forward and backward in three dtypes, with the real aarch64 torch and torch_npu.
"""

import json
import shlex
import shutil
import sys
from pathlib import Path

import build_wheels
import toolchain

TORCH, PYTHON = "2.9.1", "3.11"  # PyPI's aarch64 wheel of this torch is a small CPU build
WORK = toolchain.WORK.with_name("arm-machine")
CROSS_COMPILER = "aarch64-linux-gnu-g++"  # for the stand-in for CANN
REQUIREMENTS = [
    *("filelock", "fsspec", "jinja2", "networkx", "setuptools", "sympy", "typing-extensions"),
    *("numpy", "pyyaml"),
]


def _install() -> Path:
    """Gives a program that starts the emulated Python, with everything installed."""
    wheels, ours, theirs = WORK / "wheels", WORK / "ours", WORK / f"torch{TORCH}-needs"
    for stale in (wheels, ours):
        shutil.rmtree(stale, ignore_errors=True)
    build_wheels.build(wheels, [TORCH], [PYTHON], "aarch64")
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
    return launcher


def main() -> None:
    if missing := [
        x for x in ("micromamba", "qemu-aarch64", CROSS_COMPILER) if not shutil.which(x)
    ]:
        sys.exit(f"{missing[0]} is missing. docs/testing.md lists what this needs.")
    python = _install()
    for backend in ("host", "checked", "ascend"):
        over = (
            [str(python), "-m", "npu_ops_testing.cann", "--stand-in"] if backend == "ascend" else []
        )
        output = toolchain.run(
            *(*over, str(python), "-m", "_npu_ops_cli", "doctor", "--json"),
            NPU_OPS_BACKEND=backend,
            NPU_OPS_ISA="neon",
            CXX=CROSS_COMPILER,
            XDG_CACHE_HOME=str(WORK / "cache"),
        )
        report = json.loads(output)
        if not report["checks"] or "aarch64" not in report["platform"]:
            sys.exit(f"No kernel ran on aarch64:\n{output}")
        print(f"{report['backend']}: {len(report['checks'])} kernel checks passed", flush=True)


if __name__ == "__main__":
    main()
