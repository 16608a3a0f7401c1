"""`fuse(model)`, on models that are written with plain torch."""

import copy
import functools
import gc
import inspect
import io
import pickle
import weakref
from collections import Counter

import npu_ops
import pytest
import torch
import torch.nn.functional as F
from npu_ops import fuse
from torch import nn
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

WIDTH, WORDS = 8, 12


def logged(function):
    @functools.wraps(function)
    def wrapper(self, *args, **kwargs):
        self.calls += 1
        return function(self, *args, **kwargs)

    return wrapper


def rotate(x, angle):
    return x * angle.cos() + x.flip(-1) * 0.5


class Norm(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.rand(WIDTH) + 0.5)

    def forward(self, x):
        return x * (x.square().mean(-1, keepdim=True) + 1e-6).rsqrt() * self.weight


class Gated(nn.Module):
    def __init__(self):
        super().__init__()
        self.gate, self.up, self.down = (nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(3))

    def forward(self, x):
        return self.down(F.silu(self.gate(x)) * self.up(x))


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.gated, self.calls = Norm(), Gated(), 0

    @logged
    def forward(self, h, angle):
        x = rotate(self.norm(h), angle)[None]
        h = h + F.scaled_dot_product_attention(x, x, x)[0]
        return h + self.gated(h)


def mean_square(logits, target):
    return (logits - target).square().mean()


class Model(nn.Module):
    reentrant = None

    def __init__(self):
        super().__init__()
        self.embedding, self.head = nn.Embedding(WORDS, WIDTH), nn.Linear(WIDTH, WORDS)
        self.layers = nn.ModuleList(Layer() for _ in range(3))
        self.register_buffer("angle", torch.rand(WIDTH))
        self.loss_function = mean_square

    loss_function = property(lambda self: self._loss, lambda self, x: setattr(self, "_loss", x))

    def forward(self, tokens):
        h = self.embedding(tokens)
        for layer in self.layers:
            if self.reentrant is None:
                h = layer(h, self.angle)
            else:
                h = checkpoint(layer, h, self.angle, use_reentrant=self.reentrant)
        return self.loss_function(self.head(h), torch.ones(WORDS, device=h.device))


class Adapter(nn.Module):
    def __init__(self, base):
        super().__init__()
        self.base, self.scaling = base.requires_grad_(False), {"default": 0.5}
        self.factors = nn.ModuleDict({"default": nn.Linear(WIDTH, WIDTH, bias=False)})

    def forward(self, x):
        result = self.base(x)
        for name in self.factors.keys():  # noqa: SIM118
            result = result + self.factors[name](x) * self.scaling[name]
        return result


def twins(make=Model):
    eager = make().npu()
    return fuse(copy.deepcopy(eager)), eager


def follow(fused, eager, *inputs, steps=2, **tolerances):
    """Accumulates gradients in both, and gives the last step's trace."""
    inputs = inputs or [torch.randint(WORDS, (2, 5)).npu()]
    for _ in range(steps):
        with npu_ops.trace() as trace:
            (actual := fused(*inputs)).sum().backward()
        (expected := eager(*inputs)).sum().backward()
        gradients = [[each.grad for each in x.parameters()] for x in (fused, eager)]
        assert_close((actual, gradients[0]), (expected, gradients[1]), **tolerances)
    return trace


def forward_kernels(trace):
    return Counter(each.kernel for each in trace.launches if "_" not in each.kernel)


@pytest.mark.parametrize("reentrant", [None, False, True])
def test_forwards_helpers_and_the_loss_are_fused(reentrant):
    fused, eager = twins()
    fused.reentrant = eager.reentrant = reentrant
    trace = follow(fused, eager)
    each = 3 if reentrant is None else 6
    assert forward_kernels(trace) == {"Norm": each, "rotate": each, "Gated": each}
    assert "mean_square_backward" in [each.kernel for each in trace.launches]
    assert fused.layers[0].calls == eager.layers[0].calls
    assert any(f"{__file__}:" in each and "`calls`" in each for each in trace.reasons)


def test_it_is_the_same_module_and_no_other_changes():
    model, other = Model().npu(), Model().npu()
    before = model.state_dict(keep_vars=True)
    assert fuse(fuse(model)) is model
    after = model.state_dict(keep_vars=True)
    assert (type(model), list(after)) == (Model, list(before))
    assert all(after[name] is before[name] for name in before)
    assert inspect.signature(model.forward) == inspect.signature(other.forward)
    tokens = torch.zeros(2, 5, dtype=torch.long)
    with npu_ops.trace() as trace:
        other(tokens.npu())
        model.cpu()(tokens)
    assert (trace.launches, trace.reasons) == ([], [])


def test_a_copy_is_fused_and_a_pickle_needs_no_npu_ops():
    fused, eager = twins()
    copied = copy.deepcopy(fused)
    nn.init.zeros_(fused.layers[0].norm.weight)
    assert forward_kernels(follow(copied, eager))["Norm"] == 3
    assert b"npu_ops" not in pickle.dumps(copied.cpu())
    torch.save(copied.npu(), file := io.BytesIO())
    loaded = fuse(torch.load(io.BytesIO(file.getvalue()), weights_only=False))
    eager.zero_grad()
    loaded.zero_grad()
    assert forward_kernels(follow(loaded, eager))["Norm"] == 3


@pytest.fixture
def traced(monkeypatch):
    """The name of each function that is traced from now on."""
    from npu_ops._fuse.functions import variant

    traced, original = [], variant.trace
    monkeypatch.setattr(
        variant, "trace", lambda name, call: traced.append(name) or original(name, call)
    )
    return traced


def test_layers_share_a_trace_and_a_new_length_needs_none(traced):
    fused, eager = twins()
    for length in 5, 7, 11:
        follow(fused, eager, torch.randint(WORDS, (2, length)).npu())
    assert sorted(traced) == ["Gated", "Layer", "Norm", "mean_square", "rotate"]


def test_hooks_patches_and_adapters_may_come_later(monkeypatch):
    fused, eager = twins()
    follow(fused, eager)
    seen = []
    handle = fused.layers[0].gated.up.register_forward_hook(
        lambda *each: seen.append(type(each[2]))
    )
    assert forward_kernels(follow(fused, eager))["Gated"] == 2
    assert seen == [torch.Tensor] * 2
    handle.remove()
    assert forward_kernels(follow(fused, eager))["Gated"] == 3
    for model in fused, eager:
        torch.manual_seed(1)
        model.head = nn.Sequential(Adapter(nn.Linear(WIDTH, WIDTH)), model.head).npu()
    monkeypatch.setitem(globals(), "rotate", lambda x, angle: x)
    kernels = forward_kernels(follow(fused, eager))
    assert (kernels["Sequential"], kernels["rotate"]) == (1, 0)


def test_autocast_and_frozen_weights():
    fused, eager = twins(lambda: nn.ModuleList([Norm().requires_grad_(False), Gated()]))
    x, found = torch.randn(3, WIDTH, device="npu", requires_grad=True), []
    with npu_ops.trace() as trace:
        for norm, gated in fused, eager:
            with torch.autocast("npu", torch.bfloat16):
                result = gated(norm(x))
            found.append((result, *torch.autograd.grad(result.sum(), (x, gated.up.weight))))
    assert {"Norm", "Gated"} <= forward_kernels(trace).keys()
    assert_close(*found, rtol=0.05, atol=0.02)


def test_a_module_with_nothing_to_gain_is_left_alone(builds, traced):
    fused, eager = twins(lambda: nn.Sequential(nn.Linear(4, 4), nn.GELU(), nn.Linear(4, 4)))
    trace = follow(fused, eager, torch.randn(3, 4).npu())
    assert (trace.launches, builds()) == ([], [])
    assert "nothing to gain" in trace.reasons[0]
    assert traced == ["Sequential"]


class Shifted(nn.Module):
    """torch's backward saves neither its argument nor its result."""

    def forward(self, x):
        return (x + 1).sin() * 2


class Overwriting(nn.Module):
    def __init__(self, reentrant):
        super().__init__()
        self.first, self.reentrant = nn.Linear(4, 4), reentrant
        self.blocks, self.relu = nn.ModuleList([Shifted(), Shifted()]), nn.ReLU(inplace=True)

    def run(self, block, h):
        h, self.last = h * 1, block.training  # which keeps this from being a formula
        if block is self.blocks[0]:
            h += block(h)
            return h.sin()
        return self.relu(block(h))

    def forward(self, x):
        h = self.first(x)
        for block in self.blocks:
            if self.reentrant is None:
                h = self.run(block, h)
            else:
                h = checkpoint(self.run, block, h, use_reentrant=self.reentrant)
        return h


@pytest.mark.parametrize("reentrant", [None, False, True])
def test_a_model_may_overwrite_what_torch_would_not_have_saved(reentrant):
    fused, eager = twins(lambda: Overwriting(reentrant))
    assert forward_kernels(follow(fused, eager, torch.randn(3, 4).npu(), steps=3))["Shifted"] >= 2


class Classifier(nn.Linear):
    def forward(self, x, labels):
        self.logits = super().forward(x)
        first = nn.CrossEntropyLoss(label_smoothing=0.1)(self.logits, labels)
        return first + F.cross_entropy(self.logits, labels) + isinstance(self, nn.Linear)


def test_a_loss_of_torchs_inside_a_forward_is_fused():
    fused, eager = twins(lambda: Classifier(4, 300))
    trace = follow(fused, eager, torch.randn(3, 4).npu(), torch.randint(300, (3,)).npu())
    assert {"CrossEntropyLoss", "cross_entropy"} <= {each.kernel for each in trace.launches}


@pytest.mark.parametrize("make", [Norm, lambda: nn.Sequential(nn.GELU())])
def test_a_first_call_leaves_no_large_tensor_to_the_garbage_collector(make):
    model, x = fuse(make().npu()), torch.randn(2**18, 2, WIDTH).npu()
    reference = weakref.ref(x)
    gc.disable()
    try:
        with torch.no_grad():
            model(x)
        del x
        assert reference() is None
    finally:
        gc.enable()


def test_torch_compile_takes_a_fused_model():
    fused, eager = twins(Gated)
    follow(
        torch.compile(fused, fullgraph=True, backend="aot_eager"),
        eager,
        torch.randn(3, WIDTH).npu(),
    )
