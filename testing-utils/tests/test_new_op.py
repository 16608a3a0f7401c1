"""Packages that `new_op` completes. `nox -s test-generated` runs their whole contracts."""

import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import npu_ops
import pytest
import torch
from npu_ops_testing._deriving.bounds import Measurement
from npu_ops_testing._deriving.excerpt import excerpt
from npu_ops_testing.new_op import main, write_op


@pytest.fixture(autouse=True)
def formulas(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parent)
    return __import__("formulas")


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    def run(name):
        monkeypatch.setattr(sys, "argv", ["new-op", name, "--into", str(tmp_path)])
        main()
        (folder,) = tmp_path.iterdir()
        return folder, capsys.readouterr().out

    return run


def has_blanks(folder):
    return any("fill in" in path.read_text() for path in folder.rglob("*.*"))


def test_a_function_becomes_an_op_that_passes_without_its_module(command):
    folder, said = command("formulas:blend")
    assert "formulas::blend(Tensor x, Tensor y, float rate, *, float blend=30.0)" in said
    assert "`squared` is fixed at True" in said
    assert "already rounded to float32" in said
    assert "imports" not in said
    assert not has_blanks(folder)
    # The checked backend needs no host loops, which take most of a build.
    package = folder / "src/npu_ops_blend"
    include = next(x for each in npu_ops.__path__ if (x := Path(each, "include")).is_dir())
    flags = [
        "-std=c++17",
        "-shared",
        "-fPIC",
        "-Wall",
        "-Wextra",
        "-Werror",
        "-DNPU_OPS_ONLY_STAGE",
    ]
    files = [folder / "csrc/bindings.cpp", "-o", package / "libkernels.so"]
    subprocess.run(
        ["c++", *flags, f"-I{include}", f"-I{include}/npu_ops/checked", *files], check=True
    )
    shutil.copy(folder / "csrc/kernel.h", package)
    chosen = "card or attribute or alone or (test_special_values and float32 and baseline)"
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-k", chosen, "tests"],
        cwd=folder,
        env={**os.environ, "NPU_OPS_BACKEND": "checked", "PYTHONPATH": str(package.parent)},
        capture_output=True,
        text=True,
    )
    assert "5 passed" in done.stdout, done.stdout[-4000:] + done.stderr[-4000:]


def test_a_copy_has_what_the_function_needs_and_no_more(formulas):
    copied = excerpt(formulas, "bias_gelu")
    assert copied.imports == ["import math", "import torch"]
    assert re.findall(r"^(?:def )?(\w+)", copied.body, re.M) == ["ROOT", "normal_cdf", "bias_gelu"]
    assert "# The tanh form." in copied.body
    assert excerpt(formulas, "gated") == (
        ["import torch.nn.functional as F"],
        "gated = lambda gate, value: F.silu(gate) * value",
        [],
    )


def test_a_function_that_cannot_be_copied_is_imported_and_the_command_says_so(command):
    folder, said = command("formulas:leaky")
    assert "At run time the package imports `formulas`" in said
    reference = runpy.run_path(str(folder / "src/npu_ops_leaky/_reference.py"))["reference"]
    assert reference(torch.tensor([-8.0, 8.0])).tolist() == [-1, 8]


def test_one_of_torchs_ops_gets_both_kernels_and_its_derivative(command):
    folder, said = command("special.entr")
    assert "It is complete" in said
    assert not has_blanks(folder)
    assert "struct Backward" in (folder / "csrc/kernel.h").read_text()
    assert "domain" not in (folder / "tests/test_entr.py").read_text()
    formula = runpy.run_path(str(folder / "src/npu_ops_entr/_autograd.py"))["x_gradient"]
    x, grad = torch.rand(9, requires_grad=True), torch.randn(9)
    assert torch.equal(formula(grad, x), *torch.autograd.grad(torch.special.entr(x), x, grad))


def test_an_op_with_no_decomposition_keeps_its_blanks(command):
    folder, said = command("lgamma")
    assert "cannot come from torch's decomposition: lgamma" in said
    assert has_blanks(folder)


def test_the_domain_ends_where_a_formula_cancels():
    bounds = Measurement(lambda x: x.exp() - 1, 1, []).bounds(backward=False)
    assert bounds.domain.smallest == 2**-4
    assert 4 < bounds.values <= 16


@pytest.mark.parametrize(
    ("parameters", "body", "reason"),
    [
        ("x", "x - x.mean()", "not elementwise"),
        ("x", "x.sum()", "not elementwise"),
        ("x", "x * x[0]", "not elementwise"),
        ("x", "torch.cat([x[..., 1:], x[..., :1]], -1) * 2", "not elementwise|shape"),
        ("x", "x.cumsum(0)", "cumsum.* is not fused"),
        ("x", "x + torch.rand_like(x)", "rand_like.* is not fused"),
        ("x", "x / x.shape[-1]", "operands' shape"),
        ("x", "x * 2 if x.shape[-1] > 4096 else x * 3", "operands' shape"),
        ("x", "x * x.dim()", "shape or dtype"),
        ("x", "x.float().exp().to(x.dtype)", "shape or dtype"),
        ("x", "x.half()", "must have the operands' dtype"),
        ("x", "x", "new tensor"),
        ("x", "x.detach().add_(1) * 2", "updates an argument"),
        ("x, by=2.0", "x * by if by > 1 else x + by", "value of `by`"),
        ("x, by=2.0", "x * math.sqrt(by)", "value of `by`"),
        ("x, by=2.0", "x * by**0.5", "can only add"),
        ("x, n: int", "x * n", "make `n` a float"),
        ("by: float, x", "x * by", "tensors must come before"),
        ("*xs", "xs[0] * 2", "Name each argument"),
        ("x, mask", "x.masked_fill(mask, 0)", "operands are all floats"),
        ("x", "sum(x.exp() * k for k in range(2, 120))", "does not fit one kernel"),
    ],
)
def test_a_function_that_is_no_op_writes_nothing(tmp_path, monkeypatch, parameters, body, reason):
    (tmp_path / "out").mkdir()
    (tmp_path / "mine.py").write_text(f"import math, torch\ndef f({parameters}): return {body}")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "mine", raising=False)
    with pytest.raises(ValueError, match=f"mine:f cannot become an op: .*({reason})"):
        write_op("mine:f", tmp_path / "out")
    assert list((tmp_path / "out").iterdir()) == []


@pytest.mark.parametrize("name", ["nowhere:f", "formulas:missing", "formulas:ROOT"])
def test_a_name_that_is_no_function_writes_nothing(tmp_path, name):
    with pytest.raises(ValueError, match=f"{name} cannot become an op"):
        write_op(name, tmp_path)
    assert list(tmp_path.iterdir()) == []
