"""Fused formulas beside the real torch_npu. Each kernel passes its first-use check on the way."""

import npu_ops
import pytest
import torch
import torch.nn.functional as F
from npu_ops_testing import cann

pytestmark = pytest.mark.usefixtures("kernel_cache")


def packed_swiglu(x, bias, limit):
    gate, value = (x + bias).chunk(2, -1)
    return F.silu(gate.clamp(max=limit)) * value


def masked_loss(x, bias, scale):
    distance = torch.hypot(F.gelu(x), bias).bfloat16().float()
    return torch.where(x > -1, distance * scale, 0).mean(-1)


def rotated_pairs(x, bias, scale):
    (even, odd), angle = x.unflatten(-1, (-1, 2)).unbind(-1), bias[::2] * scale + bias[1::2]
    cos, sin = angle.cos(), angle.sin()
    return torch.stack((even * cos - odd * sin, odd * cos + even * sin), -1)


@pytest.fixture(params=["A2", "950"])
def _chip(request, monkeypatch):
    monkeypatch.setenv("NPU_OPS_CHECKED_ROUNDING", "mixed")
    if request.param == "950":
        if not cann.active():
            pytest.skip("needs the stand-in for CANN")
        monkeypatch.setenv("NPU_OPS_CANN_CHIP", "Ascend950PR_9599")
        monkeypatch.setenv("NPU_OPS_CANN_VERSION", "9.1.0")


@pytest.mark.usefixtures("_chip")
@pytest.mark.parametrize("formula", [packed_swiglu, masked_loss, rotated_pairs])
def test_one_launch_each_way(formula):
    torch.manual_seed(0)
    on_cpu = [torch.randn(shape).requires_grad_() for shape in [(9, 70), 70]]
    on_npu = [each.detach().npu().requires_grad_() for each in on_cpu]
    expected = formula(*on_cpu, 1.5)
    grad = torch.randn_like(expected)
    with npu_ops.trace(strict=True) as trace:
        result = npu_ops.fuse(formula)(*on_npu, 1.5)
        gradients = torch.autograd.grad(result, on_npu, grad.npu())
    assert [each.kernel for each in trace.launches] == [
        formula.__name__,
        f"{formula.__name__}_backward",
    ]
    wanted = [expected, *torch.autograd.grad(expected, on_cpu, grad)]
    torch.testing.assert_close(
        [x.cpu() for x in (result, *gradients)], wanted, rtol=1e-4, atol=1e-4
    )


def test_an_update_in_place():
    @npu_ops.fuse
    def descend(weight, grad, speed, rate):
        weight.sub_(speed.mul_(0.5).add_(grad), alpha=rate)

    weight, grad, speed = (torch.full([100], value).npu() for value in (1.0, 2.0, 4.0))
    with npu_ops.trace(strict=True) as trace:
        descend(weight, grad, speed, 0.5)
    assert (len(trace.launches), weight.cpu().tolist(), speed.cpu().tolist()) == (
        1,
        [-1] * 100,
        [4] * 100,
    )


@pytest.mark.stand_in
def test_a_kernel_that_the_card_gets_wrong_leaves_the_plain_function(monkeypatch):
    monkeypatch.setenv("NPU_OPS_CANN_REWRITE", "T(0.125)=>T(0.25)")
    x = torch.ones(4).npu()
    with pytest.warns(RuntimeWarning, match="known-answer check"), npu_ops.trace() as trace:
        result = npu_ops.fuse(lambda x: torch.full_like(x, 0.125).sqrt())(x)
    assert result.cpu().tolist() == pytest.approx([0.125**0.5] * 4)
    assert [each.kernel for each in trace.launches] == ["sqrt"]
