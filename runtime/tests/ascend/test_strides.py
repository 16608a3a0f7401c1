"""Importing an op must not change a result's strides, or a `.view` that worked would raise."""

import npu_ops
import pytest
import torch

CALLS = {
    "p / 3": lambda p: p / 3,
    "p / p": lambda p: p / p,
    "p / row": lambda p: p / p[0],
    "div by a number": lambda p: torch.ops.aten.div.Scalar(p, 3),
    "true_divide": lambda p: torch.true_divide(p, p),
    "integers": lambda p: p.int() / 2,
    "sqrt": torch.sqrt,
    "xlogy": lambda p: torch.xlogy(p, p),
    "xlogy of a number": lambda p: torch.xlogy(p, 2),
    "a number's xlogy": lambda p: torch.xlogy(2, p),
    "hypot": lambda p: torch.hypot(p, p),
    "ones_like": torch.ones_like,
    "sqrt, resizing": lambda p: torch.sqrt(p, out=p.new_empty(0)),
    "div, resizing": lambda p: torch.div(p, p, out=p.new_empty(0)),
    "hypot, resizing": lambda p: torch.hypot(p, p, out=p.new_empty(0)),
    "sqrt, into its like": lambda p: torch.sqrt(p, out=p.cpu().npu()),
    "in place": lambda p: p.cpu().npu().div_(2),
}


@pytest.mark.filterwarnings("ignore:.*(fall back|CPU)")
@pytest.mark.parametrize("name", CALLS)
def test_a_result_has_the_strides_of_torch_npus(name):
    torch.manual_seed(0)
    base = (torch.rand(2, 3, 4) + 1).npu()
    for p in (base.permute(2, 0, 1), base.transpose(0, 1)[..., ::2], base[:1].transpose(0, 2)):
        with npu_ops.disabled():
            stock = CALLS[name](p)
        with npu_ops.trace(strict=True) as trace:
            ours = CALLS[name](p)
        assert len(trace.launches) == 1
        assert ours.stride() == stock.stride()
        torch.testing.assert_close(ours.cpu(), stock.cpu())


@pytest.mark.filterwarnings("ignore:.*(fall back|CPU)")
@pytest.mark.parametrize("name", ["p / 3", "sqrt"])
def test_a_gradient_has_the_strides_of_torch_npus(name):
    p, upstream = (torch.rand(2, 2, 3, 4) + 1).npu().permute(0, 3, 1, 2)
    p.requires_grad_()
    with npu_ops.disabled():
        (stock,) = torch.autograd.grad(CALLS[name](p), p, upstream)
    with npu_ops.trace(strict=True) as trace:
        (ours,) = torch.autograd.grad(CALLS[name](p), p, upstream)
    assert len(trace.launches) == 2
    assert ours.stride() == stock.stride()
