"""torch.compile(model, backend="npu_ops")."""

import copy

import npu_ops
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint


class Layer(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.scale = nn.Parameter(torch.rand(width))
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(2 * width, width, bias=False)

    def forward(self, x):
        normed = self.scale * (x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6))
        gate, value = self.up(normed).chunk(2, -1)
        return x + self.down(F.silu(gate) * value)


@pytest.fixture(autouse=True)
def _forget_compiled_graphs():
    torch.compiler.reset()


def step(model, x):
    with npu_ops.trace(strict=True) as trace:
        result = model(x)
        gradients = torch.autograd.grad(result, list(model.parameters()), x)
    return (result, gradients), trace


def test_layers_share_kernels_and_other_shapes_build_nothing(builds):
    model = nn.Sequential(*(Layer(8) for _ in range(4))).npu()
    compiled = torch.compile(copy.deepcopy(model), backend="npu_ops", dynamic=True, fullgraph=True)
    built = []
    for shape in (3, 5, 8), (6, 7, 8):
        x = torch.randn(shape, device="npu")
        (actual, ours), (expected, eager) = step(compiled, x), step(model, x)
        assert_close(actual, expected, rtol=1e-4, atol=1e-4)
        built.append(builds())
    assert built[0] == built[1]
    swiglus = [each.kernel for each in ours.launches if "exp" in each.kernel]
    assert (len(swiglus), sum("exp" in name for name in built[0])) == (8, 2)
    assert len(ours.launches + ours.fallbacks) < 0.6 * len(eager.launches + eager.fallbacks)


def test_an_op_alone_stays_torchs():
    compiled = torch.compile(lambda x: ((x @ x).tanh() @ x).exp().neg(), backend="npu_ops")
    x = torch.randn(4, 4, device="npu")
    with npu_ops.trace() as trace:
        result = compiled(x)
    assert_close(result, ((x @ x).tanh() @ x).exp().neg())
    assert [launch.kernel for launch in trace.launches] == ["fused_exp_mul"]
    assert [name.partition(".")[0] for name in trace.fallbacks] == [
        "aten::mm",
        "aten::tanh",
        "aten::mm",
    ]


def test_updates_random_numbers_and_other_devices():
    def function(x, total):
        total += x.exp() * 2
        return F.dropout(x * 3 + 1), x.cpu() * 2 + 1

    compiled, found = torch.compile(function, backend="npu_ops", fullgraph=True), []
    for each in compiled, function:
        torch.manual_seed(0)
        x, total = torch.randn(50, device="npu"), torch.ones(50, device="npu")
        with npu_ops.trace() as trace:
            found.append((each(x, total), total))
        assert bool(trace.launches) == (each is compiled)
    assert_close(*found)
    assert compiled(torch.zeros(2), torch.zeros(2))[1].tolist() == [1, 1]
    with npu_ops.disabled(), npu_ops.trace() as trace:
        compiled(x, total)
    assert trace.launches == []


def test_a_checkpoint_around_dropout_is_fused_and_keeps_its_mask():
    def block(x):
        return F.dropout(x * x * 2) * 3 + 1

    x = torch.ones(64, device="npu", requires_grad=True)
    compiled = torch.compile(
        lambda x: checkpoint(block, x, use_reentrant=False), backend="npu_ops", mode="max-autotune"
    )
    with npu_ops.trace() as trace:
        result = compiled(x)
    assert trace.launches
    assert_close(torch.autograd.grad(result.sum(), x)[0], (result.detach() - 1) * 2)


def modulated(x, scale, shift):
    return F.layer_norm(x, x.shape[-1:]) * (1 + scale) + shift


def grouped(x, scale, shift):
    return F.silu(F.group_norm(x, 2, scale[0, 0, :32], shift[0, 0, :32]))


def norm_arguments(dtype=torch.float32):
    shapes = (3, 32, 200), (3, 1, 200), (3, 1, 200)
    return [torch.randn(shape).to("npu", dtype).requires_grad_() for shape in shapes]


def test_a_modulated_norm_is_one_launch_each_way(compare, leaf):
    given = leaf(3, 32, 200), leaf(3, 1, 200), leaf(3, 1, 200)
    compare(torch.compile(modulated, backend="npu_ops"), *given, launches=(1, 1))


@pytest.mark.parametrize("formula", [modulated, grouped])
def test_a_norm_keeps_only_its_statistics_for_backward(formula):
    given, compiled = norm_arguments(), torch.compile(formula, backend="npu_ops")
    with npu_ops.trace() as trace:
        result = compiled(*given)
    assert len(trace.launches) == 1
    large = [x for x in result.grad_fn.saved_tensors if x.numel() >= result.numel()]
    assert [x.data_ptr() for x in large] == [given[0].data_ptr()]


@pytest.mark.parametrize("formula", [modulated, grouped])
def test_a_half_norm_runs_both_ways_while_kernels_are_disabled(formula):
    given, found = norm_arguments(torch.bfloat16), []
    upstream = torch.randn_like(given[0])
    for each in torch.compile(formula, backend="npu_ops"), formula:
        with npu_ops.disabled():
            found.append(torch.autograd.grad(each(*given), given[0], upstream))
    assert_close(*found, rtol=0.02, atol=0.02)


@torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True)  # torch 2.7 needs it
def test_a_graph_that_stays_torchs_keeps_its_norm_whole():
    compiled = torch.compile(
        lambda x: F.layer_norm(x[x[:, 0] > 0], [9]), backend="npu_ops", fullgraph=True
    )
    with npu_ops.trace() as trace:
        compiled(torch.ones(4, 9, device="npu"))
    assert "aten::native_layer_norm" in trace.fallbacks
