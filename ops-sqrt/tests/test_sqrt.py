import npu_ops_sqrt
import numpy as np
import torch
from npu_ops_testing.contract import Elementwise, ElementwiseContract, launching


class TestContract(ElementwiseContract):
    op = Elementwise("sqrt", npu_ops_sqrt.sqrt, np.sqrt, ulps=0.5, foreach="_foreach_sqrt")


def test_every_mantissa_is_correctly_rounded():
    """Two binades hold every case: other exponents differ only by an exact scale."""
    x = torch.arange(0x3F800000, 0x40800000, dtype=torch.int32).view(torch.float32)
    with launching("sqrt"):
        result = x.npu().sqrt()
    assert np.array_equal(result.cpu().numpy(), np.sqrt(x.double().numpy()).astype(np.float32))
