import math

import npu_ops_xlogy
import numpy as np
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


def test_a_number_gives_the_gradient_that_a_tensor_would():
    """torch's own gradients at x = 0 differ between the two."""
    for y, expected in [(math.nan, "nan"), (1e-300, "0.0")]:
        for other in (y, torch.tensor([y], device="npu")):
            x = torch.zeros(1, device="npu", requires_grad=True)
            grad = torch.ones(1, device="npu")
            with launching("xlogy", "xlogy_backward"):
                torch.xlogy(x, other).backward(grad)
            assert str(x.grad.item()) == expected


def test_in_place_keeps_a_wider_operand_wide():
    x = torch.ones(1, device="npu", requires_grad=True)
    x.clone().xlogy_(torch.tensor([1e-60], dtype=torch.float64, device="npu")).sum().backward()
    assert x.grad.item() == np.float32(math.log(1e-60))
