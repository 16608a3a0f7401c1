"""Which calls run on our kernels, and which go on to torch_npu's."""

import re

import npu_ops
import pytest
import torch
from npu_ops import _ops
from npu_ops_testing import cann

aten = torch.ops.aten
OPS = _ops.import_installed()
each_op = pytest.mark.parametrize("op", OPS, ids=lambda op: op.name)


def sample(*shape, dtype=torch.float32):
    return (torch.rand(shape) * 7 + 1).to(dtype)


def kernels(trace):
    return [launch.kernel for launch in trace.launches]


def registered_by_torch_npu(op):
    family = re.compile(rf"{op.aten._schema.name}_?(\.\w+)?")
    by_torch_npu = re.compile(r"^PrivateUse1( \(inactive\))?: registered at \S*torch_npu/", re.M)
    names = filter(family.fullmatch, torch._C._dispatch_get_all_op_names())
    return sorted(name for name in names if by_torch_npu.search(torch._C._dispatch_dump(name)))


def call(name, device):
    """Call an aten overload with fixed arguments that fit its schema."""
    packet, _, overload_name = name.removeprefix("aten::").partition(".")
    overload = getattr(getattr(aten, packet), overload_name or "default")
    torch.manual_seed(0)
    arguments = {}
    for argument in overload._schema.arguments:
        if str(argument.type) == "Tensor":
            arguments[argument.name] = sample(3, 5).to(device)
        elif not argument.has_default_value():
            arguments[argument.name] = None if argument.name == "rounding_mode" else 2.5
    return overload(**arguments)


def test_every_overload_that_torch_npu_registers_runs_our_kernel():
    counts = {}
    for op in OPS:
        names = registered_by_torch_npu(op)
        counts[op.name] = len(names)
        for name in names:
            with npu_ops.trace() as trace:
                result = call(name, "npu")
            assert (kernels(trace), trace.fallbacks) == ([op.name], []), name
            torch.testing.assert_close(result.cpu(), call(name, "cpu"))
    expected = {"hypot": 0, "ones_like": 1, "sqrt": 3, "true_divide": 10, "xlogy": 8}
    assert counts.items() >= expected.items()


@each_op
def test_forward_and_backward_match_the_cpu(op):
    for dtype in (torch.float32, torch.float16, torch.bfloat16):
        operands = [sample(9, 4, 33, dtype=dtype), sample(4, 1, dtype=dtype)][: op.arity]
        upstream = sample(9, 4, 33, dtype=dtype)
        results = []
        with npu_ops.trace() as trace:
            for move in (torch.Tensor.npu, torch.Tensor.double):
                leaves = [move(operand).requires_grad_() for operand in operands]
                out = op.aten(*leaves)
                grads = torch.autograd.grad(out, leaves, move(upstream)) if out.grad_fn else ()
                results.append([tensor.detach().cpu().to(dtype) for tensor in (out, *grads)])
        assert (kernels(trace), trace.fallbacks) == ([kernel.name for kernel in op.kernels], [])
        torch.testing.assert_close(*results, rtol=8 * torch.finfo(dtype).eps, atol=1e-6)


def test_views_integers_and_numbers():
    points, counts = sample(50, 7, 2), torch.randint(1, 99, (7, 50))

    def compute(points, counts):
        lengths = torch.hypot(points[..., 0], points[..., 1])
        points[..., 1] /= counts.t()
        return lengths, points, torch.xlogy(3, counts), counts / torch.tensor(4.0)

    with npu_ops.trace(strict=True) as trace:
        results = compute(points.npu(), counts.npu())
    assert kernels(trace) == ["hypot", "true_divide", "xlogy", "true_divide"]
    torch.testing.assert_close([result.cpu() for result in results], compute(points, counts))


@each_op
@pytest.mark.parametrize("order", [(0, 3, 1, 2), (0, 4, 1, 2, 3)], ids=["2d", "3d"])
def test_channels_last_views_which_torch_npu_cannot_allocate(op, order):
    x = sample(*range(2, 2 + len(order)))
    with npu_ops.trace(strict=True):
        result = op.aten(*[x.npu().permute(order)] * op.arity)
    expected = op.aten(*[x.permute(order)] * op.arity)
    has_stock_kernel = op.name not in ("hypot", "ones_like")
    assert result.stride() == (expected.contiguous() if has_stock_kernel else expected).stride()
    torch.testing.assert_close(result.cpu(), expected)


def test_a_channels_last_view_into_an_out_that_is_resized():
    x, out = sample(2, 3, 4, 5), torch.empty(0, device="npu")
    with npu_ops.trace(strict=True):
        torch.sqrt(x.npu().permute(0, 3, 1, 2), out=out)
    torch.testing.assert_close(out.cpu(), x.permute(0, 3, 1, 2).sqrt())


def test_first_use_inside_a_compiled_function_is_not_itself_compiled():
    @torch.compile(backend="eager")
    def roots(x):
        for _ in range(2):
            torch._dynamo.graph_break()  # in a loop, so the whole frame runs eagerly
            x = x.sqrt()
        return x

    with npu_ops.trace(strict=True):
        assert roots(torch.tensor([81.0]).npu()).tolist() == [3]
    assert torch._dynamo.utils.counters["frames"]["total"] == 1


@pytest.mark.parametrize(
    ("function", "dtype", "theirs", "fallback"),
    [
        (torch.sqrt, torch.float64, "aclnnSqrt", "aten::sqrt"),
        (torch.sqrt, torch.complex64, "aclnnSqrt", "aten::sqrt"),
        (lambda x: x.sqrt_(), torch.float64, "aclnnInplaceSqrt", "aten::sqrt_"),
        (lambda x: x.xlogy(x), torch.float64, "aclnnXLogYTensor", "aten::xlogy.Tensor"),
        (lambda x: x / x, torch.float64, "aclnnDiv", "aten::div.Tensor"),
        (lambda x: x / 3, torch.complex64, "aclnnDivs", "aten::div.Tensor"),
        *(
            (
                lambda x, mode=mode: x.div(-3, rounding_mode=mode),
                torch.float32,
                "aclnnDivMods",
                "aten::div.Tensor_mode",
            )
            for mode in ("floor", "trunc")
        ),
    ],
)
def test_what_the_card_cannot_compute_goes_to_torch_npu(function, dtype, theirs, fallback):
    x = sample(4, 5, dtype=dtype)
    with npu_ops.trace() as trace:
        result = function(x.npu()).cpu()
    assert (kernels(trace), trace.fallbacks) == ([], [fallback])
    torch.testing.assert_close(result, function(x))
    if cann.active():
        assert (cann.calls(theirs), cann.calls("aclrtBinaryLoadFromData")) == (1, 0)


def test_float64_hypot_keeps_torch_npus_cpu_fallback():
    x, y = sample(5, dtype=torch.float64), sample(5, dtype=torch.float64)
    with npu_ops.trace() as trace:
        result = torch.hypot(x.npu(), y.npu())
    assert not trace.launches
    assert trace.fallbacks[0] == "aten::hypot"
    assert torch.equal(result.cpu(), torch.hypot(x, y))


def test_float64_gradients_come_from_torch_npus_kernels():
    x = sample(5, dtype=torch.float64)
    leaf = x.npu().requires_grad_()
    with npu_ops.trace() as trace:
        leaf.sqrt().backward(x.npu())
    assert not trace.launches
    torch.testing.assert_close(leaf.grad.cpu(), x.sqrt() / 2)


def test_ones_like_fills_float64_itself():
    x = sample(5, dtype=torch.float64)
    with npu_ops.trace() as trace:
        result = torch.ones_like(x.npu())
    assert kernels(trace) == ["ones_like"]
    torch.testing.assert_close(result.cpu(), torch.ones_like(x))


def test_the_fused_foreach_kernels_stay():
    for name in ("_foreach_sqrt", "_foreach_sqrt_", "_foreach_div.List", "_foreach_div_.Scalar"):
        registrations = torch._C._dispatch_dump(f"aten::{name}")
        assert re.search(r"^PrivateUse1: registered at \S*torch_npu/", registrations, re.M)


@pytest.mark.stand_in
@pytest.mark.parametrize(
    ("name", "theirs"),
    [
        ("aten::sqrt", "aclnnSqrt"),
        ("aten::div.out", "aclnnDiv"),
        ("aten::xlogy.Tensor", "aclnnXLogYTensor"),
        ("aten::ones_like", "aclnnInplaceFillScalar"),
    ],
)
def test_disabled_restores_torch_npus_kernel(name, theirs):
    with npu_ops.trace() as inside, npu_ops.disabled():
        stock = call(name, "npu").cpu()
    assert (inside.launches, cann.calls(theirs)) == ([], 1)
    with npu_ops.trace() as after:
        ours = call(name, "npu").cpu()
    assert (len(after.launches), cann.calls(theirs)) == (1, 1)
    torch.testing.assert_close(ours, stock)
