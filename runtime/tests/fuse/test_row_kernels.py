"""Formulas that reduce a row and then use the result."""

import math

import npu_ops
import pytest
import torch
import torch.nn.functional as F
from npu_ops import fuse

bfloat16 = torch.bfloat16


def rms_norm_with_residual(x, residual, weight):
    total = x + residual
    wide = total.float()
    normed = wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + 1e-6)
    return weight * normed.to(x.dtype), total


def modulated_layer_norm(x, scale, shift):
    return F.layer_norm(x, x.shape[-1:]) * (1 + scale[:, None]) + shift[:, None]


def quantise(x):
    scale = x.float().abs().amax(-1, keepdim=True).clamp(min=1e-12) / 127
    return (x / scale).round().clamp(-128, 127).to(torch.int8), scale


def cross_entropy(logits, labels, reduction="mean"):
    rows = logits.float().view(-1, logits.shape[-1])
    return F.cross_entropy(rows, labels.view(-1), reduction=reduction)


def log_probabilities_and_entropy(logits, labels):
    picked = logits.gather(-1, labels[..., None]).squeeze(-1)
    total = logits.logsumexp(-1)
    return picked - total, total - (logits.softmax(-1) * logits).sum(-1)


def labels_for(*shape, ignored=True):
    labels = torch.randint(shape[-1], shape[:-1])
    labels.view(-1)[1::4] = -100 if ignored else 0
    return labels


SHAPES = [(2, 37, 3), (2, 3, 130), (2, 2, 70_001)]


def test_softmax_of_any_row_is_one_kernel_each_way(compare, leaf, builds):
    softmax = fuse(lambda x, mask: (x * 0.5).masked_fill(mask, -math.inf).softmax(-1))
    for shape in SHAPES:
        mask = torch.arange(shape[-1]) % 3 == 2
        compare(softmax, leaf(*shape), mask)
    compare(softmax, leaf(9, 4, 6).permute(2, 1, 0)[::2], torch.arange(9) > 4)
    assert len(builds()) <= 2


def test_rms_norm_with_a_residual(compare, leaf):
    fused = fuse(rms_norm_with_residual)
    for shape in SHAPES:
        x, residual, weight = (leaf(*each, dtype=bfloat16) for each in (shape, shape, shape[-1:]))
        compare(fused, x, residual, weight)


def test_layer_norm_with_modulation(compare, leaf):
    for batch, tokens, width in SHAPES[:2]:
        given = leaf(batch, tokens, width), leaf(batch, width), leaf(batch, width)
        compare(fuse(modulated_layer_norm), *given)


def test_quantising_each_token_gives_eagers_integers():
    x = torch.randn(33, 700).bfloat16()
    with npu_ops.trace(strict=True) as trace:
        found = fuse(quantise)(x.npu())
    assert (len(trace.launches), trace.fallbacks) == (1, [])
    torch.testing.assert_close(found, quantise(x), check_device=False, rtol=0, atol=0)


def test_cross_entropy(compare, leaf):
    for shape in SHAPES:
        given = leaf(*shape, dtype=bfloat16), labels_for(*shape)
        compare(fuse(cross_entropy), *given, launches=(2, 1))


def test_log_probabilities_and_entropy(compare, leaf):
    for shape in SHAPES:
        given = leaf(*shape), labels_for(*shape, ignored=False)
        compare(fuse(log_probabilities_and_entropy), *given)


def test_a_loss_over_half_logits_allocates_only_their_gradient():
    logits = torch.randn(2, 16, 20_000, dtype=bfloat16).npu().requires_grad_()
    labels, fused, before = labels_for(2, 16, 20_000).npu(), fuse(cross_entropy), logits.clone()
    torch.npu.reset_peak_memory_stats()
    held = torch.npu.memory_allocated()
    with npu_ops.trace(strict=True):
        fused(logits, labels).backward()
    assert torch.npu.max_memory_allocated() - held < 1.02 * logits.nbytes
    assert torch.equal(logits, before)


def test_rows_of_special_values_are_torchs():
    inf, nan = math.inf, math.nan
    rows = [[-inf] * 3, [1, inf, 2], [1, nan, nan], [2, 5, 5], [-inf, 0, 1], [1e30, -1e30, 0]]

    def formula(x):
        softmaxes = x.softmax(-1), x.log_softmax(-1), x.logsumexp(-1)
        return *softmaxes, *x.max(-1), x.argmin(-1), (x > 1).any(-1)

    for repeats in 1, 30_000:
        x = torch.tensor(rows).repeat_interleave(repeats, 1)
        with npu_ops.trace(strict=True) as trace:
            found = fuse(formula)(x.npu())
        assert (len(trace.launches), trace.fallbacks) == (1, [])
        torch.testing.assert_close(
            found, formula(x), equal_nan=True, check_device=False, rtol=1e-4, atol=1e-9
        )


@pytest.mark.parametrize(
    ("formula", "launches"),
    [
        (lambda x, w: F.layer_norm(x, [9], w, w * 2), (1, 1)),
        (lambda x, w: F.layer_norm(x, [4, 9]) * w, (1, 2)),
        (lambda x, w: F.rms_norm(x, [9], w), (1, 1)),
        (lambda x, w: F.normalize(x * w, dim=-1), (1, 1)),
        (lambda x, w: F.silu(F.group_norm(x, 2, w[:4], w[4:8])), None),
        (lambda x, w: (x * w).softmax(0), None),
        (lambda x, w: torch.var_mean(x * w, -1), (1, 1)),
        (lambda x, w: (x * w).std(1, correction=0), None),
        (lambda x, w: (x * w).max(-1), (1, 1)),
        (lambda x, w: ((x * w).min(), (x * w).argmax()), None),
        (lambda x, w: [(x * w).norm(p, dim=-1) for p in (1, 2, 3, math.inf)], (1, 1)),
        (lambda x, w: ((x > w).all(-1), (x > w).any(-1), (x > w).sum(-1) - 1), (1, 0)),
        (lambda x, w: (x * (x > w)).sum() / ((x > w).sum() - 1), (1, 1)),
    ],
)
def test_each_reduction_fuses_whole(interpreted, host_only, compare, leaf, formula, launches):
    traces = compare(fuse(formula), leaf(3, 4, 9), leaf(9), launches=None)
    assert [each.reasons for each in traces] == [[], []]
    assert len(interpreted) == sum(launches) if launches else interpreted


@pytest.mark.parametrize("reduction", ["none", "sum", "mean"])
@pytest.mark.parametrize("option", ["plain", "smooth", "weights", "all ignored", "images"])
def test_the_options_of_cross_entropy(interpreted, host_only, compare, leaf, reduction, option):
    def loss(x, labels, weight):
        smoothing = 0.1 if option == "smooth" else 0
        return F.cross_entropy(x, labels, weight, reduction=reduction, label_smoothing=smoothing)

    x, labels = (
        (leaf(6, 9, 4), labels_for(6, 4, 9))
        if option == "images"
        else (leaf(6, 9), labels_for(6, 9))
    )
    labels = torch.full_like(labels, -100) if option == "all ignored" else labels
    traces = compare(
        fuse(loss), x, labels, torch.rand(9) if option == "weights" else None, launches=None
    )
    assert [each.reasons for each in traces] == [[], []]
    assert len(interpreted) <= (2 if reduction == "none" else 3)


def test_a_target_outside_its_row_gives_nan(leaf):
    labels = torch.tensor([[0, 9, -1, 2**40, 2**32 + 1, -100]], device="npu")
    with npu_ops.trace(strict=True):
        losses = fuse(cross_entropy)(leaf(1, 6, 9).npu(), labels, "none")
    assert losses.isnan().tolist() == [False, True, True, True, True, False]


def test_a_variance_survives_a_large_mean():
    x = torch.randn(3, 50_000) + 5000
    with npu_ops.trace(strict=True):
        found = fuse(lambda x: x.var(-1))(x.npu())
    torch.testing.assert_close(found.cpu().double(), x.double().var(-1), rtol=1e-5, atol=0)


def test_rows_of_one_element_or_none(interpreted, host_only, compare, leaf):
    formula = fuse(lambda x: (x.softmax(-1), x.logsumexp(-1), x.sum(-1), x.mean(-1)))
    for shape in (3, 1), (3, 0), (0, 3):
        compare(formula, leaf(*shape), launches=None)


def test_a_frozen_weight_costs_nothing(interpreted, host_only, compare, leaf):
    compare(fuse(lambda x, w: F.rms_norm(x, [9], w)), leaf(4, 9), torch.randn(9), launches=None)
    assert [len(launch.outputs) for launch in interpreted] == [2, 1]


def test_a_square_tensor_is_read_one_way(interpreted, host_only, compare, leaf):
    compare(fuse(lambda x, w: F.layer_norm(x, [9], w)), leaf(9, 9), leaf(9), launches=None)
    full = [[each for each in x.kernel.inputs if len(each.axes) == 2] for x in interpreted]
    assert list(map(len, full)) == [1, 2]


def test_only_a_row_that_is_read_anyway_is_searched_for_one_element(interpreted, host_only):
    x, index = torch.randn(3, 5000).npu(), torch.tensor([[1], [2], [4999]]).npu()
    with npu_ops.trace() as trace:
        fuse(lambda x, index: x.gather(1, index) * 2)(x, index)
    assert trace.reasons == ["aten::gather (it needs only one element of each long row)"]


def test_under_torch_compile(interpreted, host_only, leaf):
    def model(x, w, labels):
        return cross_entropy(F.layer_norm(x, [9]).softmax(-1) @ w, labels)

    given = leaf(2, 3, 9).npu(), leaf(9, 500).npu(), labels_for(2, 3, 500).npu()
    fell_back, found = [], []
    torch.compiler.reset()
    for function in torch.compile(model, backend="npu_ops", fullgraph=True), model:
        with npu_ops.trace() as trace:
            loss = function(*given)
            found.append((loss, torch.autograd.grad(loss, given[:2])))
        fell_back.append({name for name in trace.fallbacks if "softmax" in name or "norm" in name})
    torch.testing.assert_close(*found)
    assert not fell_back[0]
    assert fell_back[1]
