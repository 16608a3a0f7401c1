import npu_ops_oneslike
import torch
from npu_ops_testing.contract import FillContract, launching


class TestContract(FillContract):
    kernel = "ones_like"
    function = npu_ops_oneslike.ones_like


def test_backward_of_a_scalar_starts_from_the_kernel():
    x = torch.tensor(2.0, device="npu", requires_grad=True)
    with launching("ones_like"):
        x.backward()
    assert x.grad.item() == 1
