"""`npu_ops.estimate`."""

import npu_ops
import pytest
import torch
import torch.nn.functional as F
from npu_ops import estimate, fuse

pytestmark = pytest.mark.usefixtures("host_only")


def loss(logits, labels):
    return F.cross_entropy(logits.float(), labels)


def block(x, weight):
    wide = x.float()
    normed = (wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + 1e-6)).to(x.dtype)
    return F.silu(normed @ weight) * x


def operands(function, device, rows=256, width=512):
    x = torch.zeros(rows, width, dtype=torch.bfloat16, device=device, requires_grad=True)
    if function is loss:
        return x, torch.zeros(rows, dtype=torch.long, device=device)
    return x, torch.zeros(width, width, dtype=x.dtype, device=device, requires_grad=True)


def real_peak(function, given):
    upstream = torch.ones_like(function(*given))
    torch.npu.reset_peak_memory_stats()
    before = torch.npu.memory_allocated()
    torch.autograd.grad(function(*given), [x for x in given if x.requires_grad], upstream)
    return torch.npu.max_memory_allocated() - before


@pytest.mark.parametrize("function", [loss, block])
def test_the_peaks_are_the_devices_own(function):
    report, given = estimate(function, *operands(function, "meta")), operands(function, "npu")
    assert report.fused.peak_bytes == pytest.approx(real_peak(fuse(function), given), rel=0.1)
    assert report.unfused.peak_bytes == pytest.approx(real_peak(function, given), rel=0.1)


def test_it_runs_nothing_and_allocates_nothing():
    torch.npu.reset_peak_memory_stats()
    before = torch.npu.memory_allocated()
    with npu_ops.trace() as trace:
        report = estimate(fuse(loss), *operands(loss, "meta", 4096, 151936))
    assert (trace.launches, trace.fallbacks, torch.npu.max_memory_allocated()) == ([], [], before)
    assert report.left == []
    assert report.fused.peak_bytes < 0.4 * report.unfused.peak_bytes
    assert 0 < report.fused.forward_us < report.unfused.forward_us
    assert 0 < report.fused.backward_us < report.unfused.backward_us


def test_what_is_left_and_what_bounds_each_kernel():
    report = estimate(block, *operands(block, "meta"))
    assert [each.partition(" (")[0] for each in report.left] == ["aten::mm"] * 3
    assert "modelled for an Ascend 910B2" in str(report)
    assert "bound by" in str(report)


def test_a_softmax_counts_as_one_op_and_no_gradient_takes_no_time():
    x = torch.empty(4096, 4096, device="meta")
    softmax, copy = estimate(torch.softmax, x, -1), estimate(torch.clone, x, chip="910B2")
    assert softmax.unfused == copy.unfused
    assert (softmax.fused.backward_us, softmax.unfused.backward_us) == (0, 0)
    assert estimate(torch.clone, x, chip="950").unfused != copy.unfused


def test_an_update_in_place_changes_nothing():
    x = torch.ones(1000, device="npu")
    report = estimate(lambda x: x.mul_(2).add_(1), x)
    assert (x.sum().item(), x._version, report.fused.peak_bytes) == (1000, 0, 0)


def test_a_card_has_no_float64():
    report = estimate(lambda x: x * 2 + 1, torch.empty(9, dtype=torch.float64, device="meta"))
    assert report.left[0] == "aten::mul.Tensor (the kernels here have no torch.float64)"


def test_bad_input():
    with pytest.raises(ValueError, match=r"no chip '910'\. Use one of: 910B2"):
        estimate(torch.exp, torch.empty(2, device="meta"), chip="910")
    with pytest.raises(TypeError, match="takes a function"):
        estimate(3)
    report = estimate(lambda x: x * x.item(), torch.ones(1, device="npu"))
    assert len(report.left) == 1
    assert "runs unfused" in str(report)
