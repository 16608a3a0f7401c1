"""torch.compile, torch.export, and fake and meta tensors."""

import copy
import functools

import npu_ops
import npu_ops_hypot
import npu_ops_oneslike
import npu_ops_sqrt
import npu_ops_truedivide
import npu_ops_xlogy
import pytest
import torch
from torch import nn
from torch._dynamo.testing import CompileCounterWithBackend
from torch._functorch.aot_autograd import aot_export_module
from torch._inductor.utils import run_and_get_code
from torch._subclasses import FakeTensorMode
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

FIVE = {"hypot", "sqrt", "ones_like", "true_divide", "xlogy"}


def with_torch(x, y):
    return torch.xlogy(x, torch.hypot(x, y).sqrt()) / (y + torch.ones_like(y))


def with_ours(x, y):
    root = npu_ops_sqrt.sqrt(npu_ops_hypot.hypot(x, y))
    divisor = y + npu_ops_oneslike.ones_like(y)
    return npu_ops_truedivide.true_divide(npu_ops_xlogy.xlogy(x, root), divisor)


def with_function(x, y):
    return torch.xlogy(x, npu_ops_hypot.Hypot.apply(x, y).sqrt()) / (y + torch.ones_like(y))


class Formula(nn.Module):
    def forward(self, x, y):
        return with_ours(x, y)


def operands(rows, columns, device="npu"):
    torch.manual_seed(rows)
    shapes = (rows, columns), (columns,)
    return [(torch.rand(shape) + 0.5).to(device).requires_grad_() for shape in shapes]


def kernels(trace):
    return {launch.kernel for launch in trace.launches}


@pytest.fixture(autouse=True)
def _forget_compiled_graphs():
    torch.compiler.reset()


@pytest.mark.parametrize("formula", [with_torch, with_ours, with_function])
def test_one_dynamic_graph_runs_our_kernels_forward_and_backward(formula):
    compiled = torch.compile(formula, fullgraph=True, dynamic=True)
    for stance, shape in ("default", (3, 4)), ("fail_on_recompile", (5, 7)):
        inputs, host = operands(*shape), operands(*shape, device="cpu")
        with torch.compiler.set_stance(stance), npu_ops.trace(strict=True) as forward:
            result = compiled(*inputs)
        with npu_ops.trace(strict=True) as backward:
            gradients = torch.autograd.grad(result.sum(), inputs)
        expected = with_torch(*host)
        assert result.grad_fn.name() == "CompiledFunctionBackward"
        assert_close(result.cpu(), expected)
        assert_close(gradients, torch.autograd.grad(expected.sum(), host), check_device=False)
        assert kernels(forward) >= FIVE
        assert kernels(backward) >= {f"{name}_backward" for name in FIVE - {"ones_like"}}


def gradients_of(function, *inputs, grad):
    with npu_ops.trace(strict=True) as trace:
        found = torch.autograd.grad(function(*inputs), [x for x in inputs if x.requires_grad], grad)
    return found, [launch.kernel for launch in trace.launches]


@pytest.mark.parametrize("backend", ["inductor", "aot_eager"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
def test_a_compiled_backward_gives_the_eager_bits(backend, dtype):
    def formula(x, y):
        return torch.hypot(x, y) / 3

    # torch's formula would overflow in float16.
    x, y = (each.detach().mul(300).to(dtype).requires_grad_() for each in operands(50, 40))
    x = x.detach().t().contiguous().t().requires_grad_()
    grad = torch.full((50, 40), 1024, dtype=dtype, device="npu")
    compiled = torch.compile(formula, fullgraph=True, backend=backend)
    expected, eager_kernels = gradients_of(formula, x, y, grad=grad)
    actual, compiled_kernels = gradients_of(compiled, x, y, grad=grad)
    assert compiled_kernels == eager_kernels
    assert_close(actual, expected, rtol=0, atol=0)


@pytest.mark.parametrize("in_inference_mode", [False, True])
def test_a_compiled_hypot_does_not_need_an_operand_without_a_gradient(in_inference_mode):
    x = torch.tensor([3.0], device="npu", requires_grad=True)
    with torch.inference_mode(in_inference_mode):
        y = torch.tensor([4.0], device="npu")
    with npu_ops.trace(strict=True) as trace:
        result = torch.compile(torch.hypot)(x, y)
    with torch.inference_mode(in_inference_mode):
        y.add_(1)
    result.backward()
    assert x.grad.item() == pytest.approx(0.6)
    assert "hypot" in kernels(trace)


def test_a_compiled_backward_obeys_disabled():
    compiled, inputs = torch.compile(with_torch, fullgraph=True), operands(3, 4)
    expected = torch.autograd.grad(compiled(*inputs).sum(), inputs)
    with npu_ops.disabled(), npu_ops.trace() as trace:
        actual = torch.autograd.grad(compiled(*inputs).sum(), inputs)
    assert trace.launches == []
    assert_close(actual, expected)


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
def test_compiled_autograd_traces_our_nodes(backend):
    compiler = functools.partial(torch.compile, backend=backend, fullgraph=True)
    for shape, number in ((3, 4), 2), ((3, 4), 5), ((5, 7), 2):
        inputs, host = operands(*shape), operands(*shape, device="cpu")
        loss = (with_torch(*inputs) / number).sum()
        with torch._dynamo.compiled_autograd._enable(compiler), npu_ops.trace() as trace:
            loss.backward()
        (with_torch(*host) / number).sum().backward()
        assert_close([x.grad for x in inputs], [x.grad for x in host], check_device=False)
        assert "hypot_backward" in kernels(trace)


def test_mutated_inputs_are_written():
    def update(x, out):
        x /= 2
        torch.sqrt(x, out=out)

    x, out = torch.full((3,), 18.0, device="npu"), torch.empty(3, device="npu")
    with npu_ops.trace(strict=True) as trace:
        torch.compile(update, fullgraph=True)(x, out)
    assert (x.tolist(), out.tolist()) == ([9] * 3, [3] * 3)
    assert kernels(trace) == {"true_divide", "sqrt"}


def test_a_graph_may_reach_the_device_from_cpu_inputs():
    compiled = torch.compile(lambda x: x.to("npu").sqrt().cpu() + x, fullgraph=True)
    with npu_ops.trace() as trace:
        assert compiled(torch.tensor([4.0, 9.0])).tolist() == [6, 12]
    assert kernels(trace) == {"sqrt"}


def test_a_model_trains_under_autocast():
    def loss(model, x):
        with torch.npu.amp.autocast(dtype=torch.bfloat16):
            return model(x).square().mean()

    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv1d(2, 4, 3), nn.BatchNorm1d(4), nn.GELU(), nn.Linear(6, 2)).npu()
    twin, x = copy.deepcopy(model), torch.randn(3, 2, 8, device="npu")
    torch.compile(loss, fullgraph=True)(model, x).backward()
    loss(twin, x).backward()
    assert_close(model.state_dict(), twin.state_dict())
    assert_close(model[0].weight.grad, twin[0].weight.grad)


def test_the_device_api_does_not_break_the_graph():
    def on_a_side_stream(x):
        side = torch.npu.Stream()
        side.wait_stream(torch.npu.current_stream())
        with torch.npu.stream(side):
            root = x.sqrt()
        torch.npu.synchronize()
        return root + torch.npu.device_count()

    counter = CompileCounterWithBackend("inductor")
    compiled = torch.compile(on_a_side_stream, fullgraph=True, backend=counter)
    assert compiled(torch.tensor([4.0], device="npu")).tolist() == [3]
    assert counter.frame_count == 1


def test_cpu_graphs_still_get_generated_code():
    x = torch.rand(4, 4)
    # A matrix product, since Inductor needs no C++ compiler for that.
    compiled = torch.compile(lambda x: x @ x)
    compiled(x.npu())
    with torch._inductor.config.patch({"cpp.vec_isa_ok": False}):
        result, (code,) = run_and_get_code(compiled, x)
    assert "extern_kernels.mm" in code
    assert_close(result, x @ x)


def test_an_exported_program_keeps_the_ops_and_runs_our_kernels():
    rows = torch.export.Dim("rows")
    program = torch.export.export(Formula(), tuple(operands(3, 4)), dynamic_shapes=({0: rows}, {}))
    with npu_ops.trace(strict=True) as trace:
        result = program.module()(*operands(6, 4))
    assert kernels(trace) == FIVE
    assert_close(result.cpu(), with_torch(*operands(6, 4, device="cpu")))
    with pytest.raises(NotImplementedError, match="AOTInductor cannot"):
        torch._inductor.aot_compile(program.module(), tuple(operands(3, 4)))


def test_exported_programs_name_only_torchs_ops():
    class Loss(nn.Module):
        def forward(self, x, y):
            return (with_function(x, y).sum() + with_ours(x, y).sum(),)

    inputs = tuple(operands(3, 4))
    programs = [torch.export.export(Loss(), inputs, strict=strict) for strict in (False, True)]
    graphs = [each.run_decompositions().graph_module for each in programs]
    graphs.append(aot_export_module(Loss(), inputs, trace_joint=True, output_loss_index=0)[0])
    for graph in graphs:
        assert "aten.hypot" in graph.code
        assert "ops.npu_ops" not in graph.code


@pytest.mark.parametrize("formula", [with_ours, with_function])
@pytest.mark.parametrize("device", ["npu", "meta"])
def test_fake_and_meta_tensors_launch_nothing(formula, device):
    mode = FakeTensorMode() if device == "npu" else torch.enable_grad()
    with mode, npu_ops.trace() as trace:
        x = torch.empty(2**20, 2**20, device=device, requires_grad=True)
        y = torch.empty(2**20, device=device, requires_grad=True)
        result = formula(x, y)
        result.sum().backward()
    assert (result.shape, y.grad.shape, result.device.type) == (x.shape, y.shape, device)
    assert trace.launches == trace.fallbacks == []


@pytest.mark.parametrize(
    "drop", [nn.Dropout(), lambda x: x * (torch.rand(x.shape, device=x.device) > 0.5) * 2]
)
@pytest.mark.parametrize("device", ["npu", "cpu"])
def test_a_checkpoint_recomputes_the_forward_mask(drop, device):
    def loss(x):
        return checkpoint(lambda x: drop(x).square(), x, use_reentrant=False)

    compiled = torch.compile(
        loss, fullgraph=True, backend="aot_eager" if device == "cpu" else "inductor"
    )
    x = torch.ones(256, device=device, requires_grad=True)
    first, second = compiled(x), compiled(x)
    assert not torch.equal(first, second)
    state = torch.npu.get_rng_state()
    for result in (first, second):
        assert_close(torch.autograd.grad(result.sum(), x)[0], 2 * result)
    assert torch.equal(torch.npu.get_rng_state(), state)
