import operator

import npu_ops
import npu_ops_truedivide
import numpy as np
import pytest
import torch
from npu_ops_testing.contract import Elementwise, ElementwiseContract, launching


class TestContract(ElementwiseContract):
    op = Elementwise(
        "true_divide",
        npu_ops_truedivide.true_divide,
        np.divide,
        ulps=0.5,
        arity=2,
        takes_numbers=True,
        opinfos=["true_divide", "div.no_rounding_mode", "div.trunc_rounding", "div.floor_rounding"],
        foreach="_foreach_div",
    )


SPELLINGS = {
    "/": operator.truediv,
    "/=": lambda x, y: operator.itruediv(x.clone(), y),
    "div": torch.div,
    "divide": torch.divide,
    "no rounding": lambda x, y: torch.div(x, y, rounding_mode=None),
    "no rounding in place": lambda x, y: x.clone().div_(y, rounding_mode=None),
    "Scalar overload": torch.ops.aten.div.Scalar,
    "Scalar_mode overload": lambda x, y: torch.ops.aten.div.Scalar_mode(x, y, rounding_mode=None),
}


@pytest.mark.parametrize("divide", SPELLINGS.values(), ids=SPELLINGS)
def test_every_spelling_divides_on_the_kernels(divide):
    x = torch.arange(1.0, 1000).npu().requires_grad_()
    with launching("true_divide", "true_divide_backward"):
        result = divide(x, 3)
        result.backward(x.detach())
    expected = (np.arange(1.0, 1000) / 3).astype(np.float32).tolist()
    assert result.tolist() == x.grad.tolist() == expected


@pytest.mark.skipif(npu_ops.backend() == "ascend", reason="it names the embedded fallback")
def test_a_rounding_mode_falls_back_with_torchs_gradient():
    x = torch.tensor([7.0, -7.0], device="npu", requires_grad=True)
    with npu_ops.trace() as trace:
        result = torch.div(x, 2, rounding_mode="floor")
    result.sum().backward()
    assert (trace.launches, trace.fallbacks) == ([], ["aten::div.out_mode"])
    assert (result.tolist(), x.grad.tolist()) == ([3, -4], [0, 0])


@pytest.mark.skipif(npu_ops.backend() == "ascend", reason="it names the embedded fallback")
def test_a_number_over_a_tensor_is_torchs_own_reciprocal():
    x = torch.tensor([3.0, 7.0])
    with npu_ops.trace() as trace:
        result = 5 / x.npu()
    assert trace.launches == []
    assert "aten::reciprocal.out" in trace.fallbacks
    assert result.tolist() == (5 / x).tolist()
