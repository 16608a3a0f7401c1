"""Layouts that each take a path of their own through the host's traversal, with exact answers."""

import itertools

import npu_ops_truedivide
import pytest
import torch
from npu_ops._native import core
from npu_ops_testing.contract import launching
from npu_ops_testing.contract._compare import using_isa
from npu_ops_testing.contract._inputs import FLOATS, INTEGERS


@pytest.fixture(autouse=True, params=core.available_isas())
def _on_each_instruction_set(request):
    with using_isa(request.param):
        yield


def powers_of_two(shape, dtype=torch.float32):
    return torch.exp2(torch.randint(-1, 2, shape).float()).to(dtype)


def assert_exact_both_ways(x_shape, y_shape, dtype=torch.float32):
    x, y = powers_of_two(x_shape, dtype), powers_of_two(y_shape, dtype)
    grad = powers_of_two(torch.broadcast_shapes(x_shape, y_shape), dtype)
    leaves = [each.npu().requires_grad_() for each in (x, y)]
    with launching("true_divide", "true_divide_backward"):
        result = npu_ops_truedivide.true_divide(*leaves)
        gradients = torch.autograd.grad(result, leaves, grad.npu())
    assert torch.equal(result.cpu(), x / y), (x_shape, y_shape)
    for ours, term in zip(gradients, (grad / y, -grad * x / y / y), strict=True):
        expected = term.double().sum_to_size(ours.shape).to(dtype)
        assert torch.equal(ours.cpu(), expected), (x_shape, y_shape)


@pytest.mark.parametrize(
    "shape",
    [(3, 5, 7, 2), (9, 6, 300, 3), (2, 70, 3, 600), (40, 2, 5, 4500), (5000, 3, 2, 4)],
    ids=str,
)
def test_sums_over_every_choice_of_axes(shape):
    torch.manual_seed(0)
    for owners in itertools.product(["both", "x", "y"], repeat=len(shape)):
        if torch.rand(()) > 50_000 / torch.Size(shape).numel() + 0.3:
            continue
        sizes = [
            [size if o in ("both", name) else 1 for size, o in zip(shape, owners, strict=True)]
            for name in "xy"
        ]
        assert_exact_both_ways(*sizes)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("columns", [2, 3, 4, 5])
@pytest.mark.parametrize("repeats", [7, 8, 9, 171])
def test_short_rows_that_repeat_across_many_sweeps(dtype, columns, repeats):
    torch.manual_seed(0)
    rows = 4500 // (columns * repeats)
    assert_exact_both_ways([35, 3, rows, 1, columns], [35, 1, rows, repeats, columns], dtype)


@pytest.mark.parametrize("dtype", FLOATS + INTEGERS, ids=str)
def test_a_short_row_of_any_dtype_repeats(dtype):
    for rows, columns in itertools.product([2, 3, 37], [2, 3, 4, 5, 8, 31]):
        x, row = torch.ones(rows, columns), torch.arange(columns).to(dtype)
        with launching("true_divide"):
            result = x.npu() / row.npu()
        assert torch.equal(result.cpu(), x / row), (rows, columns)


@pytest.mark.parametrize("offset", [0, 1])
def test_more_than_the_cache_holds_several_times_over(offset):
    count = 3 * 2**22 + 1000
    x, y = torch.arange(count, dtype=torch.float32), powers_of_two([count])
    out = torch.zeros(offset + count + 1, device="npu")
    with launching("true_divide"):
        torch.true_divide(x.npu(), y.npu(), out=out[offset:-1])
    assert torch.equal(out.cpu(), torch.nn.functional.pad(x / y, (offset, 1)))


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float16, torch.float32, torch.float64])
@pytest.mark.parametrize("shape", [(515, 1030), (3, 18, 700), (7, 130, 5, 19)], ids=str)
def test_every_order_of_axes(shape, dtype):
    torch.manual_seed(0)
    x, y = torch.randint(1, 200, shape).to(dtype), powers_of_two(shape, torch.float16)
    for order in itertools.permutations(range(len(shape))):
        turned = torch.empty_permuted(shape, order, dtype=dtype, device="npu").copy_(x)
        with launching("true_divide", "true_divide"):
            results = [y.npu() / turned, turned / y.npu()]
        assert torch.equal(results[0].cpu(), y / x)
        assert torch.equal(results[1].cpu(), x / y)


@pytest.mark.parametrize("dtype", [torch.uint16, torch.uint32, torch.uint64], ids=str)
def test_wide_unsigned_operands(dtype):
    x = torch.tensor([0, 1, torch.iinfo(dtype).max], dtype=dtype)
    with launching("true_divide"):
        result = x.npu() / torch.ones(3).npu()
    assert torch.equal(result.cpu(), x.float())
