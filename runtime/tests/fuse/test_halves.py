"""A half intermediate has one value: float32's while nothing can tell, and else it is rounded."""

import functools

import npu_ops
import pytest
import torch
import torch.nn.functional as F
from npu_ops import fuse

bfloat16 = torch.bfloat16


def compiled(function):
    torch.compiler.reset()
    return torch.compile(function, backend="npu_ops", fullgraph=True)


both_ways = pytest.mark.parametrize("fusing", [fuse, compiled])


def on_npu(values, dtype=bfloat16):
    return torch.tensor(values, dtype=dtype, device="npu")


@both_ways
def test_the_gradient_of_an_extreme_finds_it(interpreted, fusing):
    x = on_npu([[1, 7, 3]]).requires_grad_()
    fusing(lambda x: (x * 0.3).amax(-1))(x).sum().backward()
    assert (x.grad.tolist(), bool(interpreted)) == ([[0, 0.30078125, 0]], True)


@both_ways
def test_a_softmax_by_hand_never_passes_one(interpreted, fusing):
    def shifted(x):
        y = x * 0.3
        return (y - y.amax(-1, keepdim=True)).exp()

    found = fusing(shifted)((torch.rand(50, 4) * 1e4).to("npu", bfloat16))
    assert (found.amax(-1).unique().tolist(), bool(interpreted)) == ([1], True)


def test_a_kahan_update_moves_its_weight():
    @fuse
    def step(weight, lost, update):
        lost.add_(update)
        before = weight.clone()
        weight.add_(lost)
        lost.add_(before.sub_(weight))

    weight, lost, update = on_npu([1]), on_npu([0]), on_npu([2**-10])
    with npu_ops.trace(strict=True):
        for _ in range(64):
            step(weight, lost, update)
    assert weight.item() + lost.item() == 1 + 2**-4 == weight.item()


@both_ways
def test_a_test_for_infinity_sees_an_overflow(interpreted, fusing):
    found = fusing(lambda x: torch.nan_to_num(x * x))(on_npu([300, 2], torch.float16))
    assert (found.tolist(), bool(interpreted)) == ([65504, 4], True)


@both_ways
def test_a_wide_value_is_never_read_from_a_half_tensor(interpreted, fusing):
    def squares(h):
        return h * h, (h.float() * h.float()) @ torch.ones(1, 1, device=h.device)

    found = fusing(squares)(on_npu([[300]], torch.float16))
    assert ([each.item() for each in found], bool(interpreted)) == ([torch.inf, 90000], True)


@pytest.mark.parametrize(
    "jump",
    [
        lambda y: y > 2.1,
        lambda y: y == 2.1,
        lambda y: y % 0.7,
        lambda y: (y * 50).floor(),
        lambda y: y.argmax(-1),
        lambda y: (y * 20).to(torch.int8),
        lambda y: torch.div(y, y * 0.25, rounding_mode="trunc"),
    ],
)
def test_a_jump_sees_what_eager_sees(interpreted, jump):
    def formula(x):
        y = x * 0.3
        return y, jump(y)

    x = torch.linspace(5, 9, 600).view(20, 30).to(bfloat16)
    torch.testing.assert_close(
        fuse(formula)(x.npu()), formula(x), check_device=False, rtol=0, atol=0
    )
    assert interpreted


def test_a_smooth_chain_stays_in_float32(interpreted):
    assert fuse(lambda x: (x + 256) - 256)(on_npu([0.5, 0.25])).tolist() == [0.5, 0.25]


@pytest.mark.parametrize("dtype", [bfloat16, torch.float16], ids=str)
def test_activations_and_their_slopes_are_within_one_ulp_at_every_half(dtype):
    activations = F.silu, F.gelu, functools.partial(F.gelu, approximate="tanh"), F.mish, F.softplus
    x = torch.arange(2**16, dtype=torch.int32).to(torch.int16).view(dtype)

    def formula(*copies):
        return [each(copy) for each, copy in zip(activations, copies, strict=True)]

    def both_passes(function, x):
        copies = [x.clone().requires_grad_() for _ in activations]
        results = function(*copies)
        slopes = torch.autograd.grad(results, copies, [torch.ones_like(x)] * len(copies))
        return torch.stack([*results, *slopes]).detach().cpu().double()

    with npu_ops.trace(strict=True):
        ours = both_passes(fuse(formula), x.npu())
    eager, exact = both_passes(formula, x), both_passes(formula, x.double())
    limits = torch.finfo(dtype)
    ulp = limits.eps * 2 ** exact.abs().clamp(min=limits.tiny).log2().floor()
    # float64 itself cancels in GELU's tail, and a card may flush a subnormal step.
    allowed = torch.maximum(ulp, (eager - exact).abs()) + 2**-44 * (x < -5) + 2**-120
    is_right = (
        ((ours - exact).abs() <= allowed)
        | (ours == eager)
        | (ours == exact)
        | (ours.isnan() & eager.isnan())
    )
    assert is_right.all(), [
        (row, x[column].item()) for row, column in (~is_right).nonzero().tolist()[:9]
    ]
