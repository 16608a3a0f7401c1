"""Packages for torch's ops. `nox -s test-generated` runs their whole contracts."""

import runpy
import sys

import pytest
import torch
from npu_ops_testing._deriving.bounds import Measurement
from npu_ops_testing.new_op import main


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


def test_one_of_torchs_ops_gets_both_kernels_and_its_derivative(command):
    folder, said = command("special.entr")
    assert "It is complete" in said
    assert not has_blanks(folder)
    assert "struct Backward" in (folder / "csrc/kernel.h").read_text()
    assert "domain" not in (folder / "tests/test_entr.py").read_text()
    formula = runpy.run_path(str(folder / "src/npu_ops_entr/_autograd.py"))["x_gradient"]
    x, grad = torch.rand(9, requires_grad=True), torch.randn(9)
    assert torch.equal(formula(grad, x), *torch.autograd.grad(torch.special.entr(x), x, grad))


def test_a_derivative_that_overflows_first_gets_a_domain_of_its_own(command):
    folder, said = command("i0")
    assert "The tests bound its gradients' error for operands from" in said
    assert "npu_ops::I1(" in (folder / "csrc/kernel.h").read_text()
    tests = (folder / "tests/test_i0.py").read_text()
    assert "gradient_domain=" in tests
    assert " domain=" not in tests


def test_an_op_with_no_decomposition_keeps_its_blanks(command):
    folder, said = command("special.zeta")
    assert "cannot come from torch's decomposition" in said
    assert has_blanks(folder)


def test_the_domain_ends_where_a_formula_cancels():
    bounds = Measurement(lambda x: x.exp() - 1, 1, []).bounds(backward=False)
    assert bounds.domain.smallest == 2**-4
    assert 4 < bounds.values <= 16


def test_a_scalar_argument_is_read_from_its_place_in_the_schema(command):
    folder, _ = command("leaky_relu")
    header = (folder / "csrc/kernel.h").read_text()
    assert header.count("kAttributes = 1;") == 2
    assert "tile.attribute[0]" in header
    assert "kRowInputs" not in header
