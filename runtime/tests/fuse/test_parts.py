"""Parts of an axis, and sums."""

import npu_ops
import pytest
import torch
import torch.nn.functional as F
from npu_ops import fuse


@fuse
def packed_swiglu(x, bias):
    gate, value = (x + bias).chunk(2, dim=-1)
    return F.silu(gate) * value


@fuse
def rms_norm(x, weight, eps):
    wide = x.float()
    return (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + eps)).to(x.dtype) * weight


def test_a_packed_swiglu_with_a_bias(compare, leaf, builds):
    for shape in (3, 5, 8), (7, 300), (4, 2):
        compare(packed_swiglu, leaf(*shape), leaf(shape[-1]))
    assert len(builds()) == 2
    with pytest.raises(RuntimeError, match="must match the size"):
        packed_swiglu(leaf(3, 7).npu(), leaf(7).npu())


def halves(x):
    first, second = x[..., : x.shape[-1] // 2], x[..., x.shape[-1] // 2 :]
    return torch.cat((-second, first), -1)


def pairs(x):
    return torch.stack((-x[..., 1::2], x[..., ::2]), -1).flatten(-2)


@pytest.mark.parametrize("rotate", [halves, pairs])
def test_a_rotary_embedding(compare, leaf, rotate):
    rotary = fuse(lambda x, cos, sin: x * cos[:, None] + rotate(x) * sin.unsqueeze(1))
    compare(rotary, leaf(2, 5, 3, 8), torch.randn(5, 8), torch.randn(5, 8))
    compare(rotary, leaf(2, 3, 6, 12).transpose(1, 2), torch.randn(6, 12), torch.randn(6, 12))


def test_columns_of_boxes(compare, leaf):
    @fuse
    def decode(deltas, anchors):
        width, height = anchors[..., 2] - anchors[..., 0], anchors[..., 3] - anchors[..., 1]
        dx, dy, dw, dh = deltas.unbind(-1)
        centres = anchors[..., 0] + dx * width, anchors[..., 1] + dy * height
        return torch.stack((*centres, dw.exp() * width, dh.exp() * height), -1)

    compare(decode, leaf(3, 70, 4), leaf(70, 4))


def test_uneven_chunks(compare, leaf):
    @fuse
    def uneven(x):
        a, b, c = x.chunk(3, -1)
        return torch.cat([c * 2, a.sin() * b], -1)

    for width in 8, 9, 5:
        traces = compare(uneven, leaf(3, width), launches=None)
        assert [each.fallbacks for each in traces] == [[], []]


def test_results_share_memory_only_where_eagers_do(leaf):
    @fuse
    def many(x):
        y = x * 2
        return x, x[1:], y, y, y[::2], x * 2, x.clone()

    x = leaf(6).npu()
    same, tail, y, again, half, twin, copy = many(x)
    assert (same is x, again is y) == (True, True)
    assert (tail.data_ptr(), half.data_ptr(), half.stride()) == (
        x.data_ptr() + 4,
        y.data_ptr(),
        (2,),
    )
    assert len({each.data_ptr() for each in (x, y, twin, copy)}) == 4
    (gradient,) = torch.autograd.grad(tail.sum() + half.sum(), x)
    assert gradient.tolist() == [2, 1, 3, 1, 3, 1]


def test_a_returned_view_keeps_its_own_gradient():
    class Reverse(torch.autograd.Function):
        forward = staticmethod(lambda context, x: x.view_as(x))
        backward = staticmethod(lambda context, grad: -2 * grad)

    x = torch.ones(2, device="npu", requires_grad=True)
    with pytest.warns(RuntimeWarning, match="a view with a gradient of its own"):
        reversing = fuse(lambda x: Reverse.apply(x))(x)
    assert torch.autograd.grad(reversing.sum(), x)[0].tolist() == [-2, -2]
    wide = x.expand(3, 2)
    with pytest.warns(RuntimeWarning, match="a view with a gradient of its own"):
        (gradient,) = torch.autograd.grad(fuse(lambda x: x[0])(wide).sum(), wide)
    assert gradient.tolist() == [[1, 1], [0, 0], [0, 0]]


def test_gradients_that_are_scaled_sums(compare, leaf):
    formula = fuse(lambda x, w, b: (x * w.exp() + b * w).tanh() - w)
    compare(formula, leaf(30, 7), leaf(7), leaf(30, 1))
    # Each gradient is scaled after its sum, and one launch can do that for one kind of sum.
    compare(formula, leaf(30, 7), leaf(), leaf(7), launches=(1, 2))


def test_sums_along_different_axes_share_a_launch(compare, leaf):
    @fuse
    def losses(x, y):
        error = x - y
        return error.square().mean(), error.abs().sum((0, 2)), error.sum(-1, keepdim=True)

    compare(losses, leaf(4, 50, 6), leaf(50, 6), launches=(2, 1))  # the mean has its own
    compare(losses, leaf(4, 0, 6), leaf(0, 6), launches=None)


def test_a_mean_keeps_an_exact_cancellation():
    mean = fuse(lambda x, s: (x.mean(-1) / s).half())
    rows = torch.tensor([1.0, 2, -3]).repeat(2, 30000).npu()
    with npu_ops.trace(strict=True) as trace:
        found = [mean(rows[:, :3], 3.0), mean(rows, 3.0), mean(rows + 6, 2.0), mean(rows + 6, -0.0)]
    assert [each.tolist() for each in found] == [[value] * 2 for value in (0, 0, 3, -torch.inf)]
    assert len(trace.launches) == 4


def test_a_sum_never_writes_its_terms():
    x = torch.ones(1000, 1000, device="npu")
    loss = fuse(lambda x: (x * x).sum())
    loss(x[:2])
    torch.npu.reset_peak_memory_stats()
    before = torch.npu.memory_allocated()
    assert loss(x).item() == 1e6
    assert torch.npu.max_memory_allocated() - before < x.nbytes / 100


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_rms_norm(compare, leaf, dtype):
    compare(rms_norm, leaf(3, 9, 130, dtype=dtype), leaf(130, dtype=dtype), 1e-5)


def test_sums_do_not_depend_on_the_threads(host_only, leaf):
    x, weight, threads = leaf(700, 900).npu(), leaf(900).npu(), torch.get_num_threads()
    found = []
    try:
        for count in 1, 3:
            torch.set_num_threads(count)
            with npu_ops.trace(strict=True):
                result = rms_norm(x, weight, 1e-5)
                found.append([result, *torch.autograd.grad(result, [x, weight], x.detach())])
    finally:
        torch.set_num_threads(threads)
    torch.testing.assert_close(*found, rtol=0, atol=0)


def test_products_and_random_numbers_are_torchs_and_are_not_made_again(compare, leaf):
    forward, backward = compare(
        fuse(lambda x, w: (x @ w).tanh() * 2), leaf(3, 4), leaf(4, 5), launches=None
    )
    assert [len(forward.fallbacks), len(backward.fallbacks)] == [1, 2]

    drop = fuse(lambda x: F.dropout(x * x * (torch.rand_like(x) > 0.5)))
    x = torch.ones(64, device="npu", requires_grad=True)
    torch.manual_seed(1)
    expected = drop.__wrapped__(x)
    for higher_order in False, True:
        torch.manual_seed(1)
        result = drop(x)
        (gradient,) = torch.autograd.grad(result.sum(), x, create_graph=higher_order)
        assert result.tolist() == (gradient / 2).tolist() == expected.tolist()
