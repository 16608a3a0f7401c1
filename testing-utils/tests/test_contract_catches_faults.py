"""The contract's central comparison must fail for each kind of difference."""

import npu_ops
import npu_ops_sqrt
import numpy as np
import pytest
import torch
from npu_ops_testing.contract import Elementwise
from npu_ops_testing.contract._compare import compare_with_cpu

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
