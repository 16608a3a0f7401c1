"""The special functions in a formula. tests/checked holds their kernels to their bounds."""

import functools

import npu_ops
import torch
from npu_ops import fuse
from torch import special

OF_ANY = [torch.lgamma, torch.digamma, torch.i0, special.i0e, special.i1, special.i1e]
OF_ANY += [special.erfcx, special.log_ndtr, functools.partial(torch.polygamma, 0)]
OF_CHANCES = [torch.erfinv, special.ndtri]


def test_each_function_and_its_gradient_stay_on_the_device():
    def formula(*copies):
        return [each(x) for each, x in zip(OF_ANY + OF_CHANCES, copies, strict=True)]

    def both_passes(function, convert):
        anywhere, chances = torch.linspace(-2.4, 6.3, 30) + 0.05, torch.linspace(0.01, 0.99, 30)
        given = [anywhere] * len(OF_ANY) + [chances] * len(OF_CHANCES)
        copies = [convert(each).requires_grad_() for each in given]
        upstream = [convert(torch.ones(30))] * len(copies)
        with npu_ops.trace(strict=True) as trace:
            results = function(*copies)
            gradients = torch.autograd.grad(results, copies, upstream)
        assert trace.fallbacks == []
        return [each.detach().cpu().double() for each in (*results, *gradients)]

    ours = both_passes(fuse(formula), torch.Tensor.npu)
    torch.testing.assert_close(
        ours, both_passes(formula, torch.Tensor.double), rtol=1e-4, atol=1e-6
    )


def test_a_log_probability_is_one_launch_and_a_higher_polygamma_stays_torchs():
    def beta(x, a, b):
        scale = torch.lgamma(a + b) - torch.lgamma(a) - torch.lgamma(b)
        return torch.xlogy(a - 1, x) + torch.xlogy(b - 1, 1 - x) + scale, torch.polygamma(2, a)

    given = torch.linspace(0.1, 0.9, 7), torch.linspace(0.5, 9, 7), torch.arange(1.0, 8)
    on_npu = [each.npu() for each in given]
    with npu_ops.trace() as trace:
        results = fuse(beta)(*on_npu)
    assert (len(trace.launches), len(trace.fallbacks)) == (1, 1)
    torch.testing.assert_close(results, beta(*given), check_device=False)
