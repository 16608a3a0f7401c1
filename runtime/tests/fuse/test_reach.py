"""What a function reaches besides its arguments is compared at every call."""

import collections
import copy
import dataclasses
import functools
import io
import pickle
import sys
import threading
import types

import npu_ops
import pytest
import torch
from npu_ops import fuse
from torch import nn

SCALE = 2.0
SETTINGS = {"scale": 2.0, "step": 0}
CONFIG = types.SimpleNamespace(inner=types.SimpleNamespace(scales=[1.0, 2.0]), step=0)


@dataclasses.dataclass(slots=True)
class Slotted:
    hidden: float = 2.0

    @property
    def scale(self):
        return self.hidden


SLOTTED = Slotted()


def helper(config):
    return config.inner.scales[-1]


def closing():
    scale = 2.0

    def assign(value):
        nonlocal scale
        scale = value

    return lambda: scale, assign


GETTER, SETTER = closing()
PARTIAL = functools.partial(lambda scale: scale, scale=2.0)

LOCAL, COUNTS, MARKED = threading.local(), collections.Counter(), torch.ones(())
LOCAL.scale = MARKED.scale = 2.0
IMPORTED = sys.modules["settings_for_fuse"] = types.ModuleType("settings_for_fuse")
IMPORTED.scale = 2.0


def importing(x):
    from settings_for_fuse import scale

    return x * scale


WAYS = {
    "import": (importing, lambda s: setattr(IMPORTED, "scale", s)),
    "thread": (lambda x: x * LOCAL.scale, lambda s: setattr(LOCAL, "scale", s)),
    "on a tensor": (lambda x: x * MARKED.scale, lambda s: setattr(MARKED, "scale", s)),
    "absent": (lambda x: x * COUNTS["scale"], lambda s: COUNTS.__setitem__("scale", s)),
    "global": (lambda x: x * SCALE, lambda s: globals().update(SCALE=s)),
    "key": (lambda x: x * SETTINGS["scale"], lambda s: SETTINGS.update(scale=s)),
    "helper": (lambda x: x * helper(CONFIG), lambda s: CONFIG.inner.scales.append(s)),
    "property": (lambda x: x * SLOTTED.scale, lambda s: setattr(SLOTTED, "hidden", s)),
    "closure": (lambda x: x * GETTER(), SETTER),
    "partial": (lambda x: x * PARTIAL(), lambda s: PARTIAL.keywords.update(scale=s)),
    "getattr": (
        lambda x: x * getattr(CONFIG.inner, "gain", 2.0),
        lambda s: setattr(CONFIG.inner, "gain", s),
    ),
}


@pytest.mark.parametrize("way", WAYS)
def test_a_change_is_seen_and_builds_nothing(way, builds):
    function, assign = WAYS[way]
    fused, x = fuse(function), torch.ones(2, device="npu")
    fused(x)
    for scale in 3.0, 0.0, -0.0, 2.0:
        assign(scale)
        with npu_ops.trace(strict=True):
            assert repr(fused(x).tolist()) == repr([scale] * 2)
    assert len(builds()) <= 1 + (way in ("getattr", "absent"))


def test_what_is_not_read_may_change():
    fused, x = fuse(lambda x: x * SETTINGS["scale"] * helper(CONFIG)), torch.ones(2, device="npu")
    for step in range(40):
        SETTINGS["step"] = CONFIG.step = step
        fused(x)
    assert sum(map(len, fused._runners.values())) == 1


def test_a_float_that_keeps_changing_is_traced_twice(monkeypatch):
    fused, x = fuse(lambda x: x * (1 - SETTINGS["scale"])), torch.ones(1, device="npu")
    with npu_ops.trace(strict=True):
        for step in range(40):
            monkeypatch.setitem(SETTINGS, "scale", step / 4)
            assert fused(x).item() == 1 - step / 4
    assert sum(map(len, fused._runners.values())) == 2


class Gate(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(4))
        self.activation = nn.Sequential(nn.LeakyReLU(0.1))
        self.extra = fuse(torch.tanh)

    @fuse
    def forward(self, x):
        return self.extra(self.activation(x * self.weight)) * (2 if self.training else 1)


def same_as_on_the_cpu(model):
    twin, x = copy.deepcopy(model).cpu(), torch.randn(3, 4)
    with npu_ops.trace(strict=True) as trace:
        result = model(x.npu())
        (gradient,) = torch.autograd.grad(result, model.weight, x.npu())
    assert [launch.kernel for launch in trace.launches] == ["forward", "forward_backward"]
    expected = twin(x)
    torch.testing.assert_close(
        (result, gradient),
        (expected, *torch.autograd.grad(expected, twin.weight, x)),
        check_device=False,
    )


def test_a_methods_parameters_are_live_and_its_settings_are_guarded():
    model = Gate().npu()
    same_as_on_the_cpu(model)
    model.weight = nn.Parameter(torch.randn(4).npu())
    same_as_on_the_cpu(model)
    model.activation[0].negative_slope = 0.5
    same_as_on_the_cpu(model)
    same_as_on_the_cpu(Gate().npu().eval())
    assert "weight_in" in model.forward.source(torch.randn(3, 4).npu())


def test_a_model_can_be_pickled_and_saved():
    model = Gate().npu()
    model(torch.randn(3, 4).npu())
    file = io.BytesIO()
    torch.save(model, file)
    same_as_on_the_cpu(torch.load(io.BytesIO(file.getvalue()), weights_only=False))
    assert pickle.loads(pickle.dumps(Gate.forward)) is Gate.forward


def test_a_second_order_gradient_reaches_a_parameter():
    model, x = Gate(), torch.randn(3, 4, requires_grad=True)
    found = []
    for each, operand in (model, x), (copy.deepcopy(model).npu(), x.npu()):
        (first,) = torch.autograd.grad(each(operand).sum(), operand, create_graph=True)
        found.append(torch.autograd.grad(first.square().sum(), each.weight))
    torch.testing.assert_close(*found, check_device=False)


def test_a_second_order_gradient_uses_what_forward_read():
    settings = {"power": 3}
    x = torch.tensor([2.0], device="npu", requires_grad=True)
    result = fuse(lambda x: x ** settings["power"])(x)
    settings["power"] = 5
    (first,) = torch.autograd.grad(result, x, create_graph=True)
    assert (first.item(), torch.autograd.grad(first, x)[0].item()) == (12, 12)


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(context, x, weight, scale):
        context.save_for_backward(x)
        context.scale = scale
        return x * weight

    @staticmethod
    def backward(context, grad):
        (x,) = context.saved_tensors
        return -grad * context.scale, (grad * x).clamp(max=1), None


def test_a_custom_function_is_obeyed():
    weight = torch.ones(2, device="npu", requires_grad=True)
    x = torch.tensor([0.5, 3.0], device="npu", requires_grad=True)
    fused = fuse(lambda x, scale: Reversed.apply(x, weight, scale) + 1)
    for scale, create_graph in (2.0, False), (3.0, False), (4.0, True):
        with npu_ops.trace(strict=not create_graph):
            found = torch.autograd.grad(
                fused(x, scale).sum(), (x, weight), None, None, create_graph
            )
        assert [each.tolist() for each in found] == [[-scale] * 2, [0.5, 1]]


def test_a_custom_backward_reads_a_setting_when_it_runs():
    class Scaled(torch.autograd.Function):
        forward = staticmethod(lambda context, x: x * 1)
        backward = staticmethod(lambda context, grad: grad * helper(CONFIG))

    x = torch.ones(1, device="npu", requires_grad=True)
    with pytest.warns(RuntimeWarning, match="may change before backward"):
        result = fuse(lambda x: Scaled.apply(x) * helper(CONFIG))(x)
    before, CONFIG.inner.scales[-1] = helper(CONFIG), 7.0
    assert torch.autograd.grad(result, x)[0].item() == 7 * before


def test_an_optimizer_over_a_list_reads_each_gradient():
    @fuse
    def descend(weights, rate):
        for each in weights:
            if each.grad is not None:
                each.data -= rate * each.grad

    weights = [torch.ones(2, device="npu", requires_grad=True) for _ in range(3)]
    with npu_ops.trace(strict=True) as trace:
        for each in weights[:2]:
            each.grad = torch.ones(2, device="npu")
            descend(weights, 0.25)
    assert [each[0].item() for each in weights] == [0.5, 0.75, 1]
    assert trace.launches


def test_tests_of_types_go_as_in_eager():
    @fuse
    def choose(x):
        return x * (2 if isinstance(x, nn.Parameter) else 3) + isinstance(x.shape[0], int)

    x = torch.ones(2, device="npu", requires_grad=True)
    with npu_ops.trace(strict=True):
        assert [choose(each)[0].item() for each in (x, nn.Parameter(x), x)] == [4, 3, 4]


def test_a_decorator_keeps_its_own_defaults():
    def base(x, s=2.0):
        return x * s

    decorated = functools.wraps(base)(lambda x, s=3.0: base(x, s))
    assert fuse(decorated)(torch.ones(1).npu()).item() == 3
