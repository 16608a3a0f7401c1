"""Where the plain function runs, and what a first trace must not disturb."""

import gc
import os
import threading
import weakref

import npu_ops
import pytest
import torch
import torch.nn.functional as F
from npu_ops import fuse
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint


def formula(gate, value):
    return F.silu(gate) * value


swiglu = fuse(formula)


class Block(torch.nn.Module):
    @fuse
    def activate(self, x):
        return swiglu(x, x) + 1

    def forward(self, x):
        return self.activate(x)


class Marked(torch.Tensor):
    pass


@pytest.fixture
def x():
    return torch.randn(3, 4, device="npu", requires_grad=True)


WAYS = {
    "cpu": lambda f, x: f(x.cpu(), x.cpu()),
    "meta": lambda f, x: f(x.to("meta"), x.to("meta")).numel(),
    "vmap": lambda f, x: torch.vmap(f)(x, x),
    "grad": lambda f, x: torch.func.grad(lambda x: f(x, x).sum())(x),
    "jvp": lambda f, x: torch.func.jvp(f, (x, x), (x, x)),
    "subclass": lambda f, x: f(x.as_subclass(Marked), x).as_subclass(torch.Tensor),
    "compile": lambda f, x: torch.compile(f, fullgraph=True, backend="aot_eager")(x, x),
    "fx": lambda f, x: torch.fx.symbolic_trace(lambda x: f(x, x))(x),
    "disabled": lambda f, x: npu_ops.disabled()(f)(x, x),
}


@pytest.mark.parametrize("way", WAYS)
def test_the_plain_function_serves(way, x):
    with npu_ops.trace() as trace:
        actual = WAYS[way](swiglu, x)
    assert trace.launches == []
    assert bool(trace.reasons) == (way in ("vmap", "grad", "jvp", "subclass", "disabled"))
    assert_close(actual, WAYS[way](formula, x))


@pytest.mark.parametrize("strict", [False, True])
def test_a_method_is_exported_as_torchs_ops(x, strict):
    if strict and torch.__version__ < "2.13":
        pytest.skip("an older strict export takes only plain functions for a module's methods")
    program = torch.export.export(Block(), (x,), strict=strict)
    assert "aten.silu" in program.graph_module.code
    assert_close(program.module()(x), Block()(x))


def test_higher_orders_and_batched_gradients(x):
    found = []
    for function in swiglu, formula:
        result = function(x, x * 2)
        (batched,) = torch.autograd.grad(
            result, x, torch.ones(2, 3, 4).npu(), retain_graph=True, is_grads_batched=True
        )
        (first,) = torch.autograd.grad(result.square().sum(), x, create_graph=True)
        found.append((batched, first, *torch.autograd.grad(first.square().sum(), x)))
    assert_close(*found)


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_first_trace_inside_a_checkpoint(x, reentrant):
    with npu_ops.trace(strict=True) as trace:
        checkpoint(fuse(formula), x, x, use_reentrant=reentrant).sum().backward()
    assert [each.kernel for each in trace.launches] == ["formula", "formula", "formula_backward"]
    assert_close(x.grad, torch.autograd.grad(formula(x, x).sum(), x)[0])


def test_a_first_trace_in_inference_mode_or_with_a_default_device(x):
    fused = fuse(formula)
    with npu_ops.trace(strict=True) as trace:
        with torch.inference_mode():
            frozen = fused(x, x)
        with torch.device("npu"):
            result = fused(x, x)
    assert (frozen.is_inference(), result.requires_grad, len(trace.launches)) == (True, True, 2)
    assert_close(frozen, result)


def test_a_trace_keeps_no_tensor_alive():
    fused, x = fuse(formula), torch.randn(3, 4, device="npu", requires_grad=True)
    fused(x, x).sum().backward()
    reference = weakref.ref(x)
    del x
    gc.collect()
    assert reference() is None
    with pytest.raises(ValueError, match="none of its tensors is on the npu"):
        fused.source(torch.ones(2), torch.ones(2))


def many_ops(x):
    for _ in range(10**4):
        x = x + 1
    return x


@pytest.mark.parametrize(
    ("function", "advice"),
    [
        (lambda x: x * 2 if x.sum() > 0 else -x, "Move outside it"),
        (lambda x: x[x > 0] * 2, "Move outside it"),
        (lambda x: (x * 2, 3), "other than tensors"),
        (lambda x: F.interpolate(x.view(1, 1, -1), 7, mode="linear") * 2, "keep as one op"),
        (many_ops, "more than 500 ops"),
        (lambda x: sum(x.repeat(500, 1).unbind()), "more than 500 ops"),
        (lambda x: x.view(-1, *[1] * 17) * 2, "more than 8 axes"),
        (lambda x: x.detach().clone().unfold(0, 2, 2).mul_(2) + 1, "`unfold` or `expand`"),
        (lambda x: x.detach()[0].clone().expand(4, 4).zero_() + 1, "`unfold` or `expand`"),
    ],
)
def test_what_cannot_be_traced_runs_unfused_with_one_warning(x, function, advice):
    fused = fuse(function)
    with pytest.warns(RuntimeWarning, match=advice) as caught:
        results = [fused(x), fused(x), fused(x[0])]
    assert (len(caught), caught[0].filename) == (1, __file__)
    assert_close(results[1], function(x))
    with pytest.raises(RuntimeError, match=advice), npu_ops.trace(strict=True):
        fused(x)
    with pytest.raises(ValueError, match=advice):
        fused.source(x)


def test_with_the_backend_off_or_without_hypots_wheel(host_only, run_python):
    code = """
        import npu_ops, torch
        x = torch.tensor([3.0], device="cpu" if npu_ops.backend() == "off" else "npu")
        with npu_ops.trace() as trace:
            print(npu_ops.fuse(lambda x: torch.hypot(x, x + 1))(x).item(), trace.reasons)
    """
    assert run_python(code, NPU_OPS_BACKEND="off").stdout == "5.0 []\n"
    assert run_python(code).stdout == "5.0 ['aten::hypot (it needs `import npu_ops_hypot`)']\n"


def test_only_a_function_can_be_fused():
    with pytest.raises(TypeError, match="takes a function or a module, and not int"):
        fuse(3)


def test_results_share_memory_as_in_eager(x):
    @fuse
    def shared(x):
        y = x * 2
        return y, y.detach(), y.detach()[1], x.detach()

    with npu_ops.trace(strict=True):
        y, detached, row, own = shared(x)
    row.zero_()
    assert y[1].tolist() == detached[1].tolist() == [0] * 4
    assert own.data_ptr() == x.data_ptr()
    assert [each.requires_grad for each in (y, detached, row, own)] == [True, False, False, False]


def test_a_tensor_with_a_tangent_is_seen_wherever_it_comes_from(x):
    held = {"scale": x.detach()}
    fused = fuse(lambda x: x * held["scale"])
    fused(x)
    with torch.autograd.forward_ad.dual_level():
        held["scale"] = torch.autograd.forward_ad.make_dual(x.detach(), torch.ones_like(x))
        with pytest.warns(RuntimeWarning, match="tangent"):
            assert_close(torch.autograd.forward_ad.unpack_dual(fused(x)).tangent, x)


def test_meta_tensors_are_traced_as_npu_ones():
    huge = torch.empty(2**20, 2**20, device="meta", requires_grad=True)
    small = torch.empty(3, 4, device="npu", requires_grad=True)
    assert swiglu.source(huge, huge) == swiglu.source(small, small)


@pytest.fixture
def trace_in_progress(monkeypatch, x):
    """Holds another thread inside its first call. Gives the event that lets that thread go on."""
    from npu_ops._fuse.capture.tracing import TracedFunction

    inside, go_on, original = threading.Event(), threading.Event(), TracedFunction._sort_results

    def waiting(*arguments):
        inside.set()
        go_on.wait(60)
        original(*arguments)

    monkeypatch.setattr(TracedFunction, "_sort_results", waiting)
    thread = threading.Thread(target=fuse(formula), args=(x, x))
    thread.start()
    assert inside.wait(60)
    yield go_on
    go_on.set()
    thread.join()


def test_torch_compile_works_while_another_thread_traces(trace_in_progress):
    graphs, model = [], torch.nn.Linear(2, 2)
    compiled = torch.compile(model, backend=lambda graph, _: graphs.append(graph) or graph)
    assert_close(compiled(torch.ones(2)), model(torch.ones(2)))
    assert len(graphs) == 1


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_fork_inherits_no_lock_from_a_trace(trace_in_progress):
    from npu_ops._fuse.python_source import LOCK

    threading.Timer(0.1, trace_in_progress.set).start()
    if (child := os.fork()) == 0:
        os._exit(0 if LOCK.acquire(timeout=5) else 1)
    assert os.waitpid(child, 0)[1] == 0
