"""The ops under each rounding that a card might have. As a script, it prints their errors."""

import itertools
import os
from math import inf, nan

import pytest
import torch
from npu_ops import _checked, _ops, trace
from npu_ops._model import simulate
from npu_ops._native import core

PERTURBED = _checked.ROUNDINGS[1:]
OPS = [op for op in _ops.import_installed() if not op.description.forward.fills]
FORMATS = [torch.float32, torch.float16, torch.bfloat16]

each_op = pytest.mark.parametrize("op", OPS, ids=lambda op: op.name)


def run_stage(kernel, *inputs):
    outputs = [torch.empty_like(inputs[0]) for _ in range(kernel.outputs)]
    simulate(kernel, torch.float32, inputs, outputs, _checked.CHIPS["910B1"])
    return torch.stack(outputs)


def test_div_sqrt_and_ln_move_by_one_ulp(stages, set_rounding):
    torch.manual_seed(0)
    x, y = torch.rand(1000) + 0.01, torch.randn(1000)
    results = {}
    for name in _checked.ROUNDINGS:
        set_rounding(name)
        results[name] = run_stage(stages["inexact"], x, y)
    assert results["up"].equal(results["nearest"].nextafter(torch.tensor(inf)))
    assert results["down"].equal(results["nearest"].nextafter(torch.tensor(-inf)))
    went_up = results["mixed"] == results["up"]
    assert (went_up | (results["mixed"] == results["down"])).all()
    assert 0.4 < went_up.float().mean() < 0.6


@pytest.mark.parametrize("rounding", PERTURBED)
def test_multiply_add_is_unfused(stages, set_rounding, rounding):
    x, y = torch.tensor([1 + 2**-12]), torch.tensor([-1.0])
    set_rounding(rounding)
    assert run_stage(stages["multiply_adds"], x, y).eq(2**-11).all()
    if core.active_isa() != "baseline":
        set_rounding("nearest")
        assert run_stage(stages["multiply_adds"], x, y).eq(2**-11 + 2**-24).all()


def evaluate(op, values, move):
    """The result and the gradients, where `values` is the upstream gradient and the operands."""
    grad, *operands = (move(each) for each in values)
    operands = [each.requires_grad_() for each in operands]
    (result,) = op.sample(*operands)
    return torch.stack(
        [each.detach().cpu() for each in (result, *torch.autograd.grad(result, operands, grad))]
    )


def on_kernels(op, values):
    with trace() as record:
        results = evaluate(op, values, torch.Tensor.npu)
    assert [launch.kernel for launch in record.launches] == [k.name for k in op.kernels]
    return results


def worst_errors(op, dtype, count):
    """Of the result and of the gradients, in ULP.

    The inputs come in four runs of ever wider range, so that a kernel that branches on its data
    takes each of its paths.
    """
    torch.manual_seed(0)
    spreads = [1, 1, 3, 3] if dtype == torch.float16 else [1, 10, 20, 30]
    spread = torch.tensor(spreads).repeat_interleave(count // 4)
    values = torch.exp2((torch.rand(op.arity + 1, count) * 2 - 1) * spread).to(dtype)
    actual, exact = on_kernels(op, values), evaluate(op, values, torch.Tensor.double)
    limits = torch.finfo(dtype)
    ulp = exact.abs().clamp(min=limits.tiny).log2().floor().exp2() * limits.eps
    errors = (actual.double() - exact).abs() / ulp
    return errors[0].max().item(), errors[1:].max().item()


@each_op
@pytest.mark.parametrize("dtype", FORMATS)
@pytest.mark.parametrize("rounding", PERTURBED)
@pytest.mark.parametrize("chip_name", ["910B1", "950"])
def test_special_values_hold(op, dtype, rounding, chip_name, set_rounding):
    specials = [0.0, -0.0, 1.0, -1.0, 3.0, inf, -inf, nan]
    values = torch.tensor(list(itertools.product(specials, repeat=op.arity + 1)), dtype=dtype).T
    set_rounding(rounding, chip_name)
    actual, expected = on_kernels(op, values), evaluate(op, values, torch.Tensor.double).to(dtype)
    torch.testing.assert_close(
        actual, expected, atol=0, rtol=8 * torch.finfo(dtype).eps, equal_nan=True
    )
    zeros = expected[0] == 0
    assert actual[0, zeros].signbit().equal(expected[0, zeros].signbit())


@each_op
@pytest.mark.parametrize("dtype", FORMATS)
@pytest.mark.parametrize("rounding", PERTURBED)
def test_results_stay_within_5_ulp_and_gradients_within_8(op, dtype, rounding, set_rounding):
    set_rounding(rounding)
    result, gradients = worst_errors(op, dtype, 100_000)
    assert result <= 5
    assert gradients <= 8


@pytest.mark.parametrize(
    ("variable", "valid"),
    [
        ("NPU_OPS_CHECKED_ROUNDING", "nearest, up, down, mixed"),
        ("NPU_OPS_CHECKED_CHIP", "910B2, 910B1, .*, 950"),
    ],
)
def test_bad_setting_lists_the_valid_ones(monkeypatch, variable, valid):
    monkeypatch.setenv(variable, "sideways")
    with pytest.raises(ImportError, match=f"{variable}='sideways'.*{valid}"):
        _checked.configure()


def print_worst_errors():
    print("| Op | Result | Gradients |\n|---|---|---|")
    for op in OPS:
        errors = []
        for rounding in PERTURBED:
            os.environ["NPU_OPS_CHECKED_ROUNDING"] = rounding
            _checked.configure()
            errors.append(worst_errors(op, torch.float32, 4_000_000))
        result, gradients = map(max, zip(*errors, strict=True))
        print(f"| {op.name} | {result:.1f} | {gradients:.1f} |")


if __name__ == "__main__":
    print_worst_errors()
