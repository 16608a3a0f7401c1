"""Elementwise formulas, each as one launch forward and one backward."""

import re

import npu_ops
import npu_ops_hypot  # noqa: F401
import pytest
import torch
import torch.nn.functional as F
from npu_ops import fuse
from npu_ops._fuse import can_lower


@fuse
def swiglu(gate, value):
    return F.silu(gate) * value


@fuse
def bias_gelu(x, bias, form):
    return F.gelu(x + bias, approximate=form)


@fuse
def focal_loss(logits, labels, alpha=0.25, gamma=2.0):
    p = logits.sigmoid()
    entropy = F.binary_cross_entropy_with_logits(logits, labels, reduction="none")
    right = p * labels + (1 - p) * (1 - labels)
    return (alpha * labels + (1 - alpha) * (1 - labels)) * entropy * (1 - right) ** gamma


@fuse
def decode_boxes(dx, dw, centre, width, limit):
    middle, half = centre + dx * width, 0.5 * dw.clamp(max=limit).exp() * width
    return middle - half, middle + half


def kernels(trace):
    return [launch.kernel for launch in trace.launches]


def test_one_build_serves_every_shape_and_stride(compare, leaf, builds):
    layouts = [
        (leaf(5, 6), leaf(5, 6)),
        (leaf(700), leaf(700)),
        (leaf(3, 1, 4), leaf(5, 1)),
        (leaf(), leaf()),
        (leaf(6, 5).t(), leaf(5, 12)[:, ::2]),
        (leaf(2, 3, 4, 5).contiguous(memory_format=torch.channels_last), leaf(3, 1, 1)),
        (leaf(1, 4).expand(3, 4), leaf(1)),
    ]
    for operands in layouts:
        forward, backward = compare(swiglu, *operands)
        assert kernels(forward) + kernels(backward) == ["swiglu", "swiglu_backward"]
    compare(swiglu, leaf(0, 3), leaf(3), launches=None)
    assert builds() in ([], ["swiglu", "swiglu_backward"])


def test_a_result_has_eagers_strides():
    x = torch.randn(2, 3, 4, 5).contiguous(memory_format=torch.channels_last)
    for operand in x, x.transpose(0, 3), x[:, :, ::2]:
        assert swiglu(operand.npu(), operand.npu()).stride() == (operand.npu() * 2).stride()


@pytest.mark.parametrize(("form", "dtype"), [("none", torch.float16), ("tanh", torch.bfloat16)])
def test_gelu_with_a_bias(compare, leaf, form, dtype):
    compare(bias_gelu, leaf(33, 70, dtype=dtype), leaf(70, dtype=dtype), form)


def test_mish_and_a_soft_cap(compare, leaf):
    x = torch.cat([torch.randn(99) * 9, torch.tensor([0, 100, -100, 1e30, torch.inf, torch.nan])])
    compare(fuse(F.mish), x.requires_grad_(), False)
    compare(fuse(lambda x, cap: cap * torch.tanh(x / cap)), x, 30.0)


def test_focal_loss(compare, leaf):
    compare(focal_loss, leaf(40, 9), torch.rand(40, 9).round())


def test_a_masked_smooth_l1(compare, leaf):
    @fuse
    def loss(x, target, valid, beta):
        return F.smooth_l1_loss(x, target, reduction="none", beta=beta).masked_fill(~valid, 0)

    compare(loss, leaf(20, 4), torch.randn(20, 4), torch.rand(20, 1) > 0.3, 0.5)


def test_hypot_is_a_step_from_its_own_wheel(compare, leaf):
    distance = fuse(lambda ax, ay, bx, by: torch.hypot(ax - bx, ay - by))
    points = [
        (leaf(*shape) * 1e30).detach().requires_grad_() for shape in [(7, 1)] * 2 + [(9,)] * 2
    ]
    compare(distance, *points)
    assert "hypot_op::Forward" in distance.source(*(each.npu() for each in points))


def test_two_results(compare, leaf):
    compare(decode_boxes, leaf(3, 50), leaf(3, 50), torch.randn(50), torch.rand(50), 1.0)


def test_a_result_that_is_not_used_adds_nothing():
    both = fuse(lambda x, y: (x * 2, x.sqrt() * y))
    x, y = (torch.tensor([0.0, -1, 4], device="npu", requires_grad=True) for _ in range(2))
    with npu_ops.trace(strict=True) as trace:
        both(x, y)[0].backward(torch.ones(3).npu())
    assert (x.grad.tolist(), y.grad, len(trace.launches)) == ([2, 2, 2], None, 2)


def test_it_saves_only_the_arguments_that_backward_reads(leaf):
    residual = fuse(lambda x, skip: x.exp().tanh() + skip)
    x, skip, saved = leaf(4).npu(), leaf(4).npu(), []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t):
        result = residual(x, skip)
    assert [each.data_ptr() for each in saved] == [x.data_ptr()]
    assert result.grad_fn.name() == "FusedBackward"
    result = residual(x, skip)
    x.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        result.sum().backward()


def test_backward_twice_is_torchs_error(leaf):
    loss = swiglu(leaf(4).npu(), leaf(4).npu()).sum()
    loss.backward(retain_graph=True)
    loss.backward()
    with pytest.raises(RuntimeError, match="a second time"):
        loss.backward()


UNARY = [
    "abs neg reciprocal sign sqrt rsqrt exp exp2",
    "expm1 log log2 log10 log1p sigmoid tanh sinh",
    "cosh erf erfc sin cos tan atan floor",
    "ceil trunc round frac square relu isnan isinf",
    "isfinite signbit logical_not nan_to_num",
]
BINARY = [
    "maximum minimum fmax fmin copysign atan2 fmod pow",
    "eq ne lt le gt ge logical_and",
    "logical_or logical_xor logaddexp xlogy clamp_min remainder",
]
SPECIAL = torch.tensor([0.0, -0.0, 1, -1, 0.5, -2.5, 3, 1e-3, 20, torch.inf, -torch.inf, torch.nan])


@pytest.mark.parametrize("group", UNARY + BINARY, ids=lambda group: group.split()[0])
def test_each_function_at_special_values(group):
    names, operands = group.split(), [SPECIAL] if group in UNARY else [SPECIAL[:, None], SPECIAL]
    many = fuse(lambda *xs: [getattr(torch, name)(*xs) for name in names])
    with npu_ops.trace(strict=True) as trace:
        results = many(*(each.npu() for each in operands))
    assert trace.launches
    assert trace.fallbacks == []
    for name, actual, expected in zip(names, results, many(*operands), strict=True):
        torch.testing.assert_close(
            actual.cpu(), expected, equal_nan=True, atol=0, rtol=2e-6, msg=name
        )
        # Between two zeros, torch's choice depends on its vector code.
        if name not in ("maximum", "minimum", "fmax", "fmin", "relu", "clamp_min"):
            zeros = expected == 0
            assert torch.equal(actual.cpu()[zeros].signbit(), expected[zeros].signbit()), name


def test_gradcheck(host_only):
    @fuse
    def formula(x, y, weight):
        return torch.lerp(F.softplus(x), torch.atan2(x, y), weight) * y.detach().sign(), x.erf()

    x, y = (torch.randn(shape, dtype=torch.float64).npu().requires_grad_() for shape in [(2, 3), 3])
    with npu_ops.trace(strict=True) as trace:
        assert torch.autograd.gradcheck(formula, (x, y, 0.3))
    assert set(kernels(trace)) == {"formula", "formula_backward"}
    assert torch.autograd.gradgradcheck(formula, (x, y, 0.3))


def test_dtypes_are_eagers(compare, leaf):
    mixed = fuse(lambda a, b, c, d: (a * b + c, (a > b) & (d != -100), torch.where(d > 0, 1, 0)))
    integers = torch.tensor([3, -100, 2**40, 0])
    compare(mixed, leaf(4, dtype=torch.float16), torch.tensor(0.3), integers.char(), integers)


def test_autocast_is_followed(leaf):
    formula = fuse(lambda x: (x.exp() * x, x * 2))
    x = leaf(9, dtype=torch.bfloat16).npu()
    with torch.autocast("npu", torch.bfloat16):
        expected = formula.__wrapped__(x)
        with npu_ops.trace(strict=True) as trace:
            actual = formula(x)
    assert (len(trace.launches), trace.fallbacks) == (1, [])
    torch.testing.assert_close(actual, expected)
    assert [each.dtype for each in expected] == [torch.float32, torch.bfloat16]


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((torch.ones(3), torch.ones(4)), RuntimeError, "must match the size"),
        (
            (torch.ones(3).long(), torch.ones(3)),
            (RuntimeError, NotImplementedError),
            "not implemented for 'Long'",
        ),
        ((torch.ones(3),), TypeError, "missing 1 required"),
    ],
)
def test_errors_are_eagers(arguments, error, message):
    with pytest.raises(error, match=message):
        swiglu(*(each.npu() for each in arguments))


def test_subtracting_masks_is_eagers_error():
    with pytest.raises(RuntimeError, match="two bool tensors"):
        fuse(lambda x: (x > 0) - (x > 1))(torch.ones(2).npu())


def test_what_cannot_be_fused_runs_between_fused_parts(compare, leaf):
    @fuse
    def formula(x, counts):
        return (x.tanh() * 2).cumsum(0).exp() * (counts * 3 + 1)

    forward, _ = compare(formula, leaf(5), torch.tensor([2**53 + 1, 1, 2, 3, 4]), launches=None)
    assert kernels(forward) == ["formula", "formula_2"]
    assert "aten::mul.Tensor (it needs exact integer arithmetic)" in forward.reasons
    assert any(each.startswith("aten::cumsum") for each in forward.fallbacks)


def test_a_formula_beyond_a_kernels_limits_is_cut(compare, leaf):
    @fuse
    def wide(*xs):
        return sum(x * (index + 1) for index, x in enumerate(xs))

    forward, backward = compare(wide, *(leaf(6) for _ in range(18)), launches=None)
    assert (len(forward.launches), len(backward.launches), forward.fallbacks) == (2, 3, [])

    @fuse
    def deep(x):
        for _ in range(20):
            x = x * x * 0.5 + 0.25
        return x

    _, backward = compare(deep, torch.rand(6).requires_grad_(), launches=None)
    assert len(backward.launches) > 1
    assert backward.fallbacks == []


def test_a_custom_function_keeps_its_own_backward():
    class Straight(torch.autograd.Function):
        forward = staticmethod(lambda context, x: x.round())
        backward = staticmethod(lambda context, grad: grad)

    x = torch.tensor([0.4, 1.7], device="npu", requires_grad=True)
    with npu_ops.trace(strict=True) as trace:
        fuse(lambda x: Straight.apply(x) * 3)(x).backward(x.detach())
    assert (len(trace.launches), x.grad.tolist()) == (2, pytest.approx([1.2, 5.1]))


def test_a_custom_function_may_be_called_by_a_name_for_its_apply():
    class Straight(torch.autograd.Function):
        forward = staticmethod(lambda context, x: x.round())
        backward = staticmethod(lambda context, grad: grad)

    straight, x = Straight.apply, torch.tensor([0.4, 1.7], device="npu", requires_grad=True)
    with npu_ops.trace(strict=True) as trace:
        fuse(lambda x: straight(x) * 3)(x).backward(x.detach())
    assert (len(trace.launches), x.grad.tolist()) == (2, pytest.approx([1.2, 5.1]))


def test_explain_and_source(capsys, leaf):
    gate, value = leaf(1024, 1024).npu(), leaf(1024, 1024).npu()
    source = swiglu.source(gate, value)
    assert re.findall(r"struct (\w+)", source) == ["Forward", "Backward"]
    assert source.count("Exp(") == 2
    swiglu.explain(gate, value)
    said = capsys.readouterr().out
    assert "modelled" in said
    assert "swiglu_backward over [1024, 1024]" in said
    assert all(float(ratio) > 1.2 for ratio in re.findall(r"([\d.]+) times as fast", said))
    fuse(lambda x: x.cumsum(0)).explain(gate.detach())
    assert "unfused  aten::cumsum, because" in capsys.readouterr().out


def test_which_ops_can_be_lowered():
    aten = torch.ops.aten
    assert all(
        map(can_lower, [aten.copysign.Tensor, aten.special_xlog1py.default, aten.logit.default])
    )
    assert not any(map(can_lower, [aten.igamma.default, aten.mm.default, aten.cumsum.default]))
