import math

import npu_ops_xlogy
import numpy as np
import pytest
import torch
from npu_ops_testing.accuracy import assert_within_ulps
from npu_ops_testing.contract import Elementwise, ElementwiseContract, launching


def exact(x, y):
    return np.where((x == 0) & ~np.isnan(y), 0, x * np.log(y))


class TestContract(ElementwiseContract):
    op = Elementwise("xlogy", npu_ops_xlogy.xlogy, exact, ulps=3, arity=2, takes_numbers=True)


def test_zero_times_any_logarithm_but_nans_is_zero():
    y = torch.tensor([0.0, -1.0, math.inf, 0.5, math.nan], device="npu")
    with launching("xlogy"):
        result = torch.special.xlogy(-0.0, y)
    assert str(result.tolist()) == "[0.0, 0.0, 0.0, 0.0, nan]"


def test_the_logarithm_is_within_1_ulp_from_a_half_to_two():
    """Its error is largest here, where no multiple of ln 2 hides it."""
    y = torch.arange(0x3F000000, 0x40000000, dtype=torch.int32).view(torch.float32)
    with launching("xlogy"):
        result = torch.xlogy(1, y.npu())
    assert_within_ulps(result, np.log(y.double().numpy()), 1)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("y", [math.nan, 1e-300, -1e-300, 0.0, -1.0, math.inf, 2.0])
def test_at_zero_the_gradient_is_torchs_for_a_number_and_for_a_tensor(y, dtype):
    """torch's own gradients differ between the two."""

    def gradient(device, wrap):
        x = torch.tensor([0.0, 3.0], dtype=dtype, device=device, requires_grad=True)
        other = wrap(y, x)
        with launching(*["xlogy"] * (device == "npu")):
            result = torch.xlogy(x, other)
        return torch.autograd.grad(result.sum(), x)[0].cpu()

    for wrap in (lambda y, x: y, lambda y, x: x.new_tensor([y])):
        torch.testing.assert_close(gradient("npu", wrap), gradient("cpu", wrap), equal_nan=True)


def test_in_place_keeps_a_wider_operand_wide():
    x = torch.ones(1, device="npu", requires_grad=True)
    x.clone().xlogy_(torch.tensor([1e-60], dtype=torch.float64, device="npu")).sum().backward()
    assert x.grad.item() == np.float32(math.log(1e-60))
