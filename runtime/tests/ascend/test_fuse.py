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
    (even, odd), angle = x.unflatten(-1, (-1, 2)).unbind(-1), bias[::2] * scale
    cos, sin = angle.cos(), angle.sin()
    return torch.stack((even * cos - odd * sin, odd * cos + even * sin), -1)


def normed(x, weight, eps):
    return F.layer_norm(x, weight.shape, weight, eps=eps)


def log_probability(x, bias, temperature):
    logits = (x + bias) / temperature
    return logits.log_softmax(-1).gather(-1, logits.argmin(-1, keepdim=True))


@pytest.fixture(params=["A2", "950"])
def _chip(request, monkeypatch):
    monkeypatch.setenv("NPU_OPS_CHECKED_ROUNDING", "mixed")
    if request.param == "950":
        if not cann.active():
            pytest.skip("needs the stand-in for CANN")
        monkeypatch.setenv("NPU_OPS_CANN_CHIP", "Ascend950PR_9599")
        monkeypatch.setenv("NPU_OPS_CANN_VERSION", "9.1.0")


@pytest.mark.usefixtures("_chip")
@pytest.mark.parametrize(
    "formula", [packed_swiglu, masked_loss, rotated_pairs, normed, log_probability]
)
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


# Each is one op, since the stand-in has no kernel for most and would fail the op after.
LAYOUTS = [
    *("p * 3", "1 - p", "p / 3", "p.exp()", "p.clamp(0, 1)", "p.masked_fill(mask, 1)", "p > 0"),
    *("torch.where(mask, p, p)", "F.silu(p)", "F.gelu(p)", "p.clone()", "p.half()", "p.sqrt()"),
    *("torch.ones_like(p)", "torch.hypot(p, p)", "p.sum(1)", "p.softmax(0)", "p.square()"),
    *("torch.cat([p, p])", "p.lerp(p, 0.5)"),
]


def test_a_result_has_the_strides_that_torch_npu_gives(fork):
    functions = {text: eval(f"lambda p, mask: {text}") for text in LAYOUTS}

    def operands():
        p = torch.randn(2, 3, 4)
        return [each.npu().permute(2, 0, 1) for each in (p, p > 0)]

    def stock_strides(function):
        with npu_ops.disabled():
            return function(*operands()).stride()

    expected = {text: fork(lambda f=f: stock_strides(f)).result() for text, f in functions.items()}
    traces = {text: npu_ops.fuse(f)._trace(operands(), ()) for text, f in functions.items()}
    assert {text: x.traced.fake_results[0].stride() for text, x in traces.items()} == expected


def test_no_kernel_reads_dropouts_mask():
    """torch_npu's mask has a bit for each element, though its fake tensor has a bool."""
    x = torch.ones(4, 8).npu().requires_grad_()
    traced = npu_ops.fuse(lambda x: F.dropout(x, 0.1) * x)._trace([x], ())
    read = [each.dtype for launch in traced.gradients.whole.launches for each in launch.reads]
    assert set(read) == {torch.float32}


def test_a_result_can_be_viewed_inside_and_outside():
    p = torch.rand(2, 3, 4).npu().permute(2, 0, 1)
    with npu_ops.trace(strict=True) as trace:
        outside = npu_ops.fuse(lambda p: -(p * 3))(p).view(-1)
        inside = npu_ops.fuse(lambda p: -(p * 3).view(-1))(p)
    assert len(trace.launches) >= 2
    assert outside.cpu().tolist() == inside.cpu().tolist() == (p.cpu() * -3).flatten().tolist()
