"""The contract must fail for each kind of difference."""

import dataclasses
import math

import npu_ops
import npu_ops_sqrt
import numpy as np
import pytest
import torch
from npu_ops_testing.contract import Elementwise
from npu_ops_testing.contract._compare import compare_with_cpu
from npu_ops_testing.contract._gradients import GradientContract
from npu_ops_testing.contract._judge import assert_results

OP = Elementwise("sqrt", npu_ops_sqrt.sqrt, np.sqrt, ulps=0.5)


def falls_back(x):
    with npu_ops.disabled():
        return x.sqrt()


def writes_beside(x):
    x.data.as_strided([1], [1], 0).copy_(torch.zeros(1))
    return x.sqrt()


FAULTS = {
    "value": lambda x: x.sqrt().copy_(x.cpu().sqrt().nextafter(torch.tensor(9.0))),
    "dtype": lambda x: x.sqrt().double(),
    "strides": lambda x: x.sqrt().t().contiguous().t(),
    "version": lambda x: x.copy_(x.clone()).sqrt(),
    "fallback": falls_back,
    "other memory": writes_beside,
}


@pytest.fixture
def x():
    return torch.arange(2.0, 15).npu()[1:].view(3, 4)


def test_the_real_op_passes(x):
    assert compare_with_cpu(OP, torch.sqrt, x)[0, 1] == 2


@pytest.mark.parametrize("faulty", FAULTS.values(), ids=FAULTS)
def test_a_fault_fails(x, faulty):
    with pytest.raises(AssertionError):
        compare_with_cpu(OP, lambda x: faulty(x) if x.is_npu else x.sqrt(), x)


def test_outside_the_domain_any_value_will_do_but_nan_must_stay():
    op, x = dataclasses.replace(OP, domain=lambda x: x > 1), torch.tensor([4, 0.25, math.nan])
    assert_results(op, [x], [torch.tensor([2, 7, math.nan])], torch.float32)
    with pytest.raises(AssertionError):
        assert_results(op, [x], [torch.tensor([2, 0.5, 0])], torch.float32)


@pytest.mark.parametrize(
    ("function", "derivative"),
    [(torch.tanh, lambda x: x.cosh() ** -2), (lambda x: x / (1 + x), lambda x: (1 + x) ** -2)],
)
def test_a_gradient_is_excused_only_where_torchs_cancels(function, derivative):
    torch.manual_seed(0)
    contract, x = GradientContract(), torch.logspace(-8, 60, 5000, base=2)
    contract.op = dataclasses.replace(OP, function=function)
    grad, leaf = torch.ones_like(x), x.clone().requires_grad_()
    right = derivative(x.double()).float()
    contract._check_each(grad, [x], [right])
    contract._check_each(grad, [x], torch.autograd.grad(function(leaf), leaf, grad))
    with pytest.raises(AssertionError):
        contract._check_each(grad, [x], [right.where(x > 0.1, right * (1 + 2**-20))])
