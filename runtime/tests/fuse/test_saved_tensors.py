"""Backward sees what forward saw, or raises."""

import gc
import weakref

import npu_ops
import pytest
import torch
from npu_ops import fuse
from torch import nn
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint


def distance(x, codebook):
    return (x - codebook).square()


@pytest.fixture
def x():
    return torch.randn(3, 4, device="npu", requires_grad=True)


@pytest.mark.parametrize("update", [lambda c: c.data.lerp_(c * 5, 0.5), lambda c: c.mul_(3)])
def test_a_small_broadcast_argument_is_kept_by_value(x, update):
    codebook = torch.randn(4, device="npu")
    expected = 2 * (x - codebook)
    with npu_ops.trace(strict=True) as trace:
        result = fuse(distance)(x, codebook)
        update(codebook)
        (gradient,) = torch.autograd.grad(result.sum(), x)
    assert len(trace.launches) == 2
    assert_close(gradient, expected)


def test_running_statistics_may_be_updated_before_backward(x):
    norm, found = nn.BatchNorm1d(4).npu(), []
    for function in distance, fuse(distance):
        norm.reset_running_stats()
        result = function(x, norm.running_mean)
        norm(x.detach() + 5)
        found += torch.autograd.grad(result.sum(), x)
    assert_close(*found)


def test_overwriting_any_other_argument_raises_and_names_the_function(x):
    other = torch.randn(3, 4, device="npu")
    result = fuse(distance)(x, other)
    other.mul_(2)
    with pytest.raises(RuntimeError, match="distance needs for its gradients has been modified"):
        result.sum().backward()


def test_an_overwrite_inside_a_checkpoint_raises(x):
    fused = fuse(distance)

    def block(h):
        h = h * 1
        h += fused(h, x.detach() + 1)
        return h.sin()

    with pytest.raises(RuntimeError, match="distance needs for its gradients has been modified"):
        checkpoint(block, x, use_reentrant=False).sum().backward()


def test_a_module_that_keeps_its_last_result_is_freed(x):
    class Keeping(nn.Module):
        @fuse
        def step(self, x, others):
            return distance(x, others[0])

    module, others = Keeping(), [x.detach() + 1]
    module.last = module.step(x, others)
    references = [weakref.ref(module), weakref.ref(module.last)]
    del module
    gc.collect()
    assert [each() for each in references] == [None, None]
