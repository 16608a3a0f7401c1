"""The contract on each kind of op that the examples do not show."""

import dataclasses

import kinds  # noqa: F401
import npu_ops
import numpy as np
import pytest
import torch
from npu_ops_testing.contract import Elementwise, ElementwiseContract, launching


class TestScalarArgument(ElementwiseContract):
    op = Elementwise(
        "leaky_relu",
        torch.nn.functional.leaky_relu,
        None,
        ulps=1.5,
        takes_integers=False,
        attributes={"negative_slope": 0.25},
        half_ulps=1,
    )


class TestOptionalArgument(ElementwiseContract):
    op = Elementwise(
        "logit", torch.logit, None, 3, ordinary=(0.1, 0.9), attributes={"eps": 0.125}, cancels=True
    )

    def test_none_reaches_the_kernel(self):
        with launching("logit"):
            result = torch.logit(torch.tensor([0.0, 0.5, 1], device="npu"))
        assert result.tolist() == [-np.inf, 0, np.inf]


class TestBoolResult(ElementwiseContract):
    op = Elementwise("gt", torch.gt, np.greater, ulps=0, arity=2, takes_integers=False)

    def test_integers_keep_the_stock_kernel(self):
        large = torch.tensor([2**40 + 1], device="npu")
        with npu_ops.trace() as trace:
            assert (large > 2**40).tolist() == [True]
        assert trace.launches == []


def next_after(x, y, dtype):
    x, y = (torch.from_numpy(np.array(each, dtype=np.float64)).to(dtype) for each in (x, y))
    return torch.nextafter(x, y).double().numpy()


class TestExactInEachDtype(ElementwiseContract):
    op = Elementwise(
        "nextafter",
        torch.nextafter,
        next_after,
        ulps=0,
        half_ulps=0,
        arity=2,
        takes_integers=False,
    )


class TestCustomWithoutBackwardKernel(ElementwiseContract):
    op = Elementwise("softsign", torch.ops.kinds.softsign, None, ulps=1.5)


class TestWidest(ElementwiseContract):
    op = Elementwise(
        "widest",
        torch.ops.kinds.widest,
        None,
        ulps=3,
        arity=8,
        attributes={"scale": 0.75, "negate": True},
        ordinary=(0.5, 2),
        domain=lambda *xs: sum((x.abs().log2().abs() > 30) & (x != 0) for x in xs) == 0,
    )

    def test_the_contract_sees_two_equal_attributes_swapped(self):
        def swapped(*operands, scale, times):
            if operands[0].is_npu:
                scale, times = float(times), round(scale)
            return torch.ops.kinds.widest(*operands, scale, times)

        equal = {"scale": 1.0, "times": 1}
        self.op = dataclasses.replace(self.op, function=swapped, attributes=equal)
        with pytest.raises(AssertionError, match="with scale="):
            self.test_each_attribute_has_its_own_effect()

    def test_an_integer_attribute_too_large_for_float32_falls_back(self):
        operands = [torch.ones(2, device="npu")] * 8
        with pytest.raises(RuntimeError, match="not exact"), npu_ops.trace(strict=True):
            torch.ops.kinds.widest(*operands, 1.0, 2**24 + 1)
