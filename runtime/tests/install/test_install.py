"""Installs the committed tree into new environments, with pip's build isolation, as users do."""

import os
import shutil
import subprocess
import sys
import sysconfig

import pytest
import torch

PROGRAM = """
import npu_ops, npu_ops_hypot, torch
x, y = torch.tensor([60.0]).npu().requires_grad_(), torch.tensor([80.0]).npu()
with npu_ops.trace() as trace:
    distance = torch.hypot(x, y)
    distance.backward(y)
    print(torch.sqrt(distance).item(), x.grad.item())
print(*(launch.kernel for launch in trace.launches), *trace.fallbacks, torch.__version__)
"""
PRINTED = ["10.0", "48.0", "hypot", "hypot_backward", "aten::sqrt.out", torch.__version__]
FUSED = """
import npu_ops, npu_ops_hypot, torch
@npu_ops.fuse
def reach(x, y):
    return torch.hypot(x, y).clamp(min=1) * 2
x, y = torch.tensor([3.0]).npu().requires_grad_(), torch.tensor([4.0]).npu()
with npu_ops.trace(strict=True) as trace:
    result = reach(x, y)
    result.backward(torch.tensor([5.0]).npu())
print(result.item(), round(x.grad.item(), 4), *(launch.kernel for launch in trace.launches))

class Shares(torch.nn.Module):
    def forward(self, x):
        return (x * 2).softmax(-1) * 8
model, rows = npu_ops.fuse(Shares()), npu_ops.fuse(lambda x: x / x.amax(-1, keepdim=True))
with npu_ops.trace() as trace:
    found = model(torch.ones(2, 4).npu()), rows(torch.tensor([[1.0, 4]]).npu())
print(*(each[0, 0].item() for each in found), *(launch.kernel for launch in trace.launches))
"""
FUSED_PRINTED = ["10.0", "6.0", "reach", "reach_backward", "2.0", "0.25", "Shares", "lambda"]
PACKAGES = ["runtime", "ops-hypot"]


class Environment:
    """A new one that already has this torch."""

    def __init__(self, folder):
        self.folder, self.python = folder, folder / "environment/bin/python"
        self.run(sys.executable, "-m", "venv", "environment")
        self.install(f"torch=={torch.__version__.partition('+')[0]}", "numpy")

    def run(self, *command, **variables):
        clean = {k: v for k, v in os.environ.items() if k not in ("NPU_OPS_BACKEND", "CXX")}
        variables = {**clean, "XDG_CACHE_HOME": str(self.folder / "cache"), **variables}
        return subprocess.check_output(command, cwd=self.folder, env=variables, text=True)

    def install(self, *requirements, **variables):
        self.run(self.python, "-m", "pip", "install", *requirements, **variables)

    def output_without_a_compiler(self):
        return self.run(self.python, "-c", PROGRAM, PATH=str(self.python.parent)).split()

    def output_of_a_fused_function(self):
        """Its kernels are built now, from the installed headers alone."""
        cache = str(self.folder / "kernels")
        return self.run(self.python, "-c", FUSED, NPU_OPS_CACHE_DIR=cache).split()


@pytest.fixture
def environment(tmp_path):
    return Environment(tmp_path)


@pytest.mark.parametrize("source", ["paths", "git"])
def test_from_source_the_bridge_is_built_for_the_torch_that_is_there(
    source, environment, repository
):
    clone = environment.folder / "clone"
    environment.run("git", "clone", "-q", repository, clone)
    requirements = [clone / package for package in PACKAGES]
    if source == "git":
        requirements = [f"git+{clone.as_uri()}#subdirectory={package}" for package in PACKAGES]
    environment.install(*requirements)
    shutil.rmtree(clone)
    assert environment.output_without_a_compiler() == PRINTED
    assert environment.output_of_a_fused_function() == FUSED_PRINTED


@pytest.mark.parametrize(
    ("folder", "session"), [("dist", "release"), ("release", "release -- --torch ...")]
)
def test_wheels_need_a_compiler_only_to_fuse(folder, session, environment, repository):
    machine = sysconfig.get_platform().partition("-")[2]
    python = "cp{}{}".format(*sys.version_info)
    patterns = [f"npu_ops_runtime-*-{python}-*_{machine}.whl", f"npu_ops_hypot-*_{machine}.whl"]
    wheels = [wheel for pattern in patterns for wheel in (repository / folder).glob(pattern)]
    assert len(wheels) == 2, f"run `nox -s {session}` first, with an empty {folder}/"
    environment.install(*wheels, PATH=str(environment.python.parent))
    assert environment.output_without_a_compiler() == PRINTED
    assert environment.output_of_a_fused_function() == FUSED_PRINTED
