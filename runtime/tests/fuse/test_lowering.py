"""Corners in which an op's rule has to agree with torch."""

import math

import npu_ops
import pytest
import torch
import torch.nn.functional as F
from npu_ops import fuse
from npu_ops._fuse.codegen import stage_source


def assert_is_eagers(formula, *tensors, wrap=fuse):
    torch.compiler.reset()
    found = wrap(formula)(*(each.npu() for each in tensors))
    torch.testing.assert_close(found, formula(*tensors), check_device=False, equal_nan=True)


def compiled(function):
    return torch.compile(function, backend="npu_ops", fullgraph=True)


LARGE = torch.tensor([2**53 + 1, 2**24 + 1, 2**24, -100, 0, 5])


@pytest.mark.parametrize(
    "formula",
    [
        lambda x, n: x * (x > 0).masked_fill(n > 0, -1e9),
        lambda x, n: torch.slice_scatter(n * 0, x * 5, 0) * x,
        lambda x, n: torch.slice_scatter(x.half() * 1, x[:2] * 1e6, 0, 1, 3).float(),
        lambda x, n: (torch.addr(x, x, x, beta=2), torch.addr(x, x, x, alpha=2)),
        lambda x, n: (n == n.roll(1), n + 1, n.clamp(min=0), n.clamp(0, 7) * 3, x * 2),
        lambda x, n: (n.max(), n.argmin(), n.sum(), n.int(), (n != -100).sum() - 1),
        lambda x, n: ((x * 300).to(torch.int8), (x.abs() * 300).to(torch.uint8), (x * 9).long()),
        lambda x, n: (x * math.nan).to(torch.int8) * x,
        lambda x, n: (n.clamp(-128, 127).char() * 3, 1 / -(x > 9).long(), 1 / (x * 0.01).int()),
    ],
)
def test_against_eager(interpreted, host_only, formula):
    assert_is_eagers(formula, torch.randn(6), LARGE)
    assert interpreted


def test_a_slice_of_the_wrong_length_is_torchs_error(interpreted, host_only):
    with pytest.raises(RuntimeError, match="size"):
        fuse(lambda x: torch.slice_scatter(x * 2, x[:2], 0, 0, 3))(torch.ones(6).npu())


def test_an_exponent_that_only_a_call_gives(builds):
    power, x = fuse(lambda x, s: x**s), torch.tensor([-math.inf, -0.0, 0, -2, 3, math.inf])
    for exponent in 0.5, -0.5, 2.0, -2.0, 3.0, 1.0, -1.0, 0.0, 1.7:
        with npu_ops.trace(strict=True):
            found = power(x.npu(), exponent).cpu()
        torch.testing.assert_close(
            [found, 1 / found], [x**exponent, 1 / x**exponent], equal_nan=True
        )
    assert len(builds()) <= 1


def test_a_check_on_values_raises_or_gives_nan(interpreted, host_only):
    def checked(x):
        torch._assert_async((x > 0).all(), "not positive")
        return x * 2 + 1

    with pytest.raises(RuntimeError, match="not positive"):
        fuse(checked)(torch.zeros(2).npu())
    entropy = fuse(lambda p, t: F.binary_cross_entropy(p, t, reduction="none"))
    p, t = torch.tensor([[0.5, 1.5, 0.5, 0.5], [1, 1, 2, -1]], device="npu")
    assert entropy(p, t).isnan().tolist() == [False, True, True, True]


def test_a_check_inside_a_derivative_runs_in_backward(interpreted, host_only):
    x = torch.tensor([[2.0, 1], [0.5, 3]], device="npu", requires_grad=True)
    fuse(lambda x: torch.linalg.eigvals(x * 2 + 1))(x).real.sum().backward()
    torch.testing.assert_close(x.grad.cpu(), 2 * torch.eye(2))


def test_a_scale_after_a_sum_keeps_eagers_infinities():
    x, b = torch.ones(2, 2, device="npu"), torch.zeros(2, device="npu", requires_grad=True)
    with npu_ops.trace(strict=True):
        fuse(lambda x, b: x + b.sqrt())(x, b).backward(torch.tensor([[2.0, 0], [-1, -1]]).npu())
        quotients = fuse(lambda x: x.sum(-1) / 1e-42)(torch.tensor([[1.0, -1], [1, 1]]).npu())
    assert (b.grad.tolist(), quotients.tolist()) == ([math.inf, -math.inf], [0, math.inf])


def test_a_compiled_product_may_be_updated_in_place(interpreted, host_only):
    layer, x = torch.nn.Linear(4, 4, bias=False).npu(), torch.ones(2, 3, 4, device="npu")
    torch.compiler.reset()
    y = compiled(layer)(x)
    y += x
    torch.testing.assert_close(y, layer(x) + x)


def test_as_strided_sees_a_padded_tensors_own_strides(interpreted, host_only):
    def formula(x):
        padded = torch.empty_strided((3, 4), (8, 1), device=x.device).copy_(x * 2 + 1)
        return padded.as_strided((3, 2), (8, 2)) * 3

    assert_is_eagers(formula, torch.randn(3, 4), wrap=compiled)


def test_equal_sums_of_two_traces_are_not_one(interpreted, host_only):
    formula = fuse(lambda x: torch.ones_like(x).sum(-1) * x[:, 0])
    for dtype in torch.float32, torch.float64:
        x = torch.full((2, 3), 0.1, dtype=dtype)
        assert formula(x.npu()).tolist() == formula(x).tolist()


def test_a_kernel_is_cut_before_it_outgrows_the_instruction_cache():
    def sines(x):
        for _ in range(16):
            x = x.sin()
        return x

    source = fuse(sines).source(torch.ones(4, device="npu"))
    counts = [each.count("Sin(") for each in source.split("struct ")[1:]]
    assert sum(counts) == 16
    assert max(counts) * 30 < stage_source.MOST_INSTRUCTIONS < 16 * 30


def test_a_formula_that_is_cut_many_times_comes_to_an_end(interpreted, host_only, compare, leaf):
    def formula(*xs):
        total = xs[0]
        for index, x in enumerate(xs * 3):
            total = torch.where(x > index % 3 - 1, total.sin() * x, total + x).bfloat16().float()
        return total

    compare(fuse(formula), *(leaf(5) for _ in range(12)), launches=None)
    assert len(interpreted) > 8


def test_work_on_a_broadcast_operand_is_done_once_if_that_pays(interpreted, host_only):
    formula = fuse(lambda x, a: x * a.cos() + x * a.sin())
    for batch, width, launches in (4, 8, 1), (64, 1024, 2):
        interpreted.clear()
        assert_is_eagers(formula, torch.randn(batch, 16, width), torch.randn(16, width))
        assert len(interpreted) == launches
    interpreted.clear()
    assert_is_eagers(formula, torch.randn(1024, 1024), torch.randn(1024, 1))
    assert [launch.frame.row_axes for launch in interpreted] == [1]
