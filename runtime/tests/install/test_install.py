"""Installs the committed tree into new environments, with pip's build isolation, as users do."""

import os
import subprocess
import sys

import pytest

PROGRAM = """
import npu_ops, npu_ops_hypot, torch
x, y = torch.tensor([60.0]).npu().requires_grad_(), torch.tensor([80.0]).npu()
with npu_ops.trace() as trace:
    distance = torch.hypot(x, y)
    distance.backward(y)
    print(torch.sqrt(distance).item(), x.grad.item())
print(*(launch.kernel for launch in trace.launches), *trace.fallbacks)
"""
PACKAGES = ["runtime", "ops-hypot"]


@pytest.mark.parametrize("source", ["paths", "wheels", "git"])
def test_the_runtime_and_one_op_install_and_work(source, repository, tmp_path):
    def run(*command):
        clean = {name: value for name, value in os.environ.items() if name != "NPU_OPS_BACKEND"}
        return subprocess.check_output(command, cwd=tmp_path, env=clean, text=True)

    clone, python = tmp_path / "clone", tmp_path / "environment/bin/python"
    run("git", "clone", "-q", repository, clone)
    run(sys.executable, "-m", "venv", "environment")
    requirements = [clone / package for package in PACKAGES]
    if source == "git":
        requirements = [f"git+{clone.as_uri()}#subdirectory={package}" for package in PACKAGES]
    elif source == "wheels":
        requirements = [
            wheel
            for name in ("runtime", "hypot")
            for wheel in repository.glob(f"dist/npu_ops_{name}-*.whl")
        ]
        assert len(requirements) == 2, "run `nox -s build` first, with an empty dist/"
    run(python, "-m", "pip", "install", *requirements)
    printed = run(python, "-c", PROGRAM)
    assert printed.split() == ["10.0", "48.0", "hypot", "hypot_backward", "aten::sqrt.out"]
