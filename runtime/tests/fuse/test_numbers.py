"""Python numbers and rounding: where a fuser can be wrong in silence."""

import math

import npu_ops
import pytest
import torch
import torch.nn.functional as F
from npu_ops import fuse

X = torch.tensor([0.0, -0.0, 1, -3, 0.1, torch.inf])


def same_bits(fused, *arguments):
    on_npu = [each.npu() if getattr(each, "ndim", 0) else each for each in arguments]
    with npu_ops.trace(strict=True) as trace:
        actual = fused(*on_npu)
    assert (len(trace.launches), trace.fallbacks) == (1, [])
    expected = fused.__wrapped__(*arguments)
    pairs = (
        zip(actual, expected, strict=True) if isinstance(actual, tuple) else [(actual, expected)]
    )
    for ours, theirs in pairs:
        assert ours.dtype == theirs.dtype
        assert repr(ours.tolist()) == repr(theirs.tolist())


def test_one_build_and_one_trace_serve_every_float(builds):
    @fuse
    def decay(x, beta, *, shift=0.0):
        return x * (1 - beta) * ((beta + 1e20) - 1e20 + beta) + shift * 0.0

    for beta in [
        0.999999999,
        0.0,
        -0.0,
        1.0,
        -2.5,
        math.inf,
        math.nan,
        *(0.01 * i for i in range(40)),
    ]:
        same_bits(decay, X, beta)
        assert repr(decay(X.npu(), beta=beta, shift=-1.0).tolist()) == repr(
            decay(X, beta, shift=-1.0).tolist()
        )
    assert builds() == ["decay"]
    assert sum(map(len, decay._runners.values())) == 1


def test_a_first_float_that_is_not_finite():
    scale = fuse(lambda x, s: x * s if s < math.inf else x)
    assert scale(X.npu(), math.inf).tolist() == X.tolist()
    same_bits(scale, X, -math.inf)
    same_bits(scale, X, 2.0)


def test_a_0_dim_cpu_tensor_is_a_value_and_gets_its_gradient(builds):
    scale = fuse(lambda x, s: x * s + x)
    for number in 2.0, -0.5:
        same_bits(scale, X, torch.tensor(number))
    assert len(builds()) == 1
    s = torch.tensor(3.0, requires_grad=True)
    scale(torch.tensor([1.0, 2]).npu(), s).sum().backward()
    assert (s.grad.item(), s.grad.device.type) == (3, "cpu")


def test_pow_and_lerp_take_any_float(compare, leaf, builds):
    formula = fuse(lambda x, y, s: torch.lerp(x.abs() ** s, s**y, s))
    for step in range(4):
        compare(formula, torch.randn(9), torch.randn(9), 0.25 + step / 16, launches=(1, 0), ulps=16)
    assert len(builds()) == sum(map(len, formula._runners.values())) == 1


def test_lerp_takes_a_weight_in_another_layout(compare):
    formula = fuse(lambda x, weight: torch.lerp(x, x * 2, weight))
    compare(formula, torch.randn(5, 3).t().requires_grad_(), torch.rand(3, 5))


def test_a_float_that_torch_pins_is_traced_again_but_not_built_again(builds):
    @fuse
    def pinned(x, s):
        return F.smooth_l1_loss(x, x * math.sqrt(s), reduction="none", beta=s)

    x = torch.linspace(-3, 3, 20)
    for step in range(32):
        with npu_ops.trace(strict=True):
            torch.testing.assert_close(
                pinned(x.npu(), 0.5 + step / 2).cpu(), pinned(x, 0.5 + step / 2)
            )
    assert builds() == ["pinned"]
    with pytest.warns(RuntimeWarning, match="32 variants. Pass what changes as a float") as caught:
        results = [pinned(x.npu(), s).cpu() for s in (40.0, 41.0)]
    assert len(caught) == 1
    torch.testing.assert_close(results, [pinned(x, s) for s in (40.0, 41.0)])
    with npu_ops.trace(strict=True):
        pinned(x.npu(), 0.5)


def test_branches_on_numbers_and_sizes_are_guarded():
    @fuse
    def branching(x, s, mode):
        if mode is None or x.shape[0] > 4 and s - 1 > 0.5:  # noqa: RUF021
            return x * s
        return x + s if isinstance(s, float) and s else -x

    for x in X, X[:3]:
        for s in 2.0, 1.0, 0.0, 2.0:
            for mode in None, "other":
                same_bits(branching, x, s, mode)
    same_bits(fuse(lambda x, s: x * s if type(s) is float else -x), X, 2.0)


def test_equal_numbers_of_other_kinds_are_told_apart():
    scale = fuse(lambda x, s: x * s)
    flags = torch.tensor([True, False])
    same_bits(scale, flags, True)
    same_bits(scale, flags, 1.0)
    assert scale(flags.npu(), 1).dtype == torch.int64
    same_bits(fuse(lambda x: (x * 0.0, x * -0.0, x + 0.0, x + -0.0, 0 - x, x - x)), X)


def test_no_multiply_add_is_fused():
    x = torch.rand(100)
    same_bits(fuse(lambda x, y: x * x - y), x, x * x)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_a_written_cast_rounds(dtype):
    halves = torch.arange(-(2**15), 2**15, 37, dtype=torch.int16).view(dtype).float()
    neighbours = torch.arange(-(2**15) + 1, 2**15, 37, dtype=torch.int16).view(dtype).float()
    ties = halves / 2 + neighbours / 2
    edges = torch.tensor([65519.99, 65520, 2.0**-25, -1e-9, 3.4e38, 1e-45, torch.inf, torch.nan])
    x = torch.cat([halves, ties, ties.nextafter(halves), ties.nextafter(neighbours), edges])
    same_bits(fuse(lambda x, dtype: x.to(dtype).float()), x, dtype)


def test_a_cast_from_float64_rounds(host_only):
    x = torch.tensor(
        [0.1, 1e-40, -1e-46, 3.4028235677973366e38, 1e300, 1 + 2.0**-24], dtype=torch.float64
    )
    same_bits(fuse(lambda x: x.float().double()), x)


def test_a_number_is_rounded_as_in_eager_before_it_is_compared():
    x = torch.tensor([0.1, 0.2, 0.05]).half()
    formula = fuse(lambda x, s, t: (x == 0.1, x >= s, x < t, x.clamp(max=0.1) == 0.1))
    same_bits(formula, x, 0.1, torch.tensor(0.1))


def test_half_intermediates_stay_in_float32():
    x = torch.tensor([300.0]).half().npu()
    assert fuse(lambda x: x * x / x)(x).tolist() == [300]


def test_a_number_that_overflows_is_eagers_error():
    fill = fuse(lambda x, s: x.masked_fill(x > 0, s))
    x = X.half().npu()
    assert fill(x, -1e4).min().item() == -1e4
    with pytest.raises(RuntimeError, match="without overflow"):
        fill(x, -1e9)
