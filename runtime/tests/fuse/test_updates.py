"""Updates in place."""

import npu_ops
import pytest
import torch
from npu_ops import fuse


@fuse
@torch.no_grad()
def adamw(weight, grad, mean, square, rate, beta1, beta2, step):
    weight.mul_(1 - rate * 0.01)
    mean.lerp_(grad, 1 - beta1)
    square.mul_(beta2).addcmul_(grad, grad, value=1 - beta2)
    divisor = (square.sqrt() / (1 - beta2**step) ** 0.5).add_(1e-8)
    weight.addcdiv_(mean, divisor, value=-rate / (1 - beta1**step))


def both(fused, make, *numbers):
    """Runs on the tensors that `make` gives on each device, and gives the trace."""
    torch.manual_seed(0)
    base = torch.rand(4, 6, 8)
    cpu, npu = base.clone(), base.npu()
    theirs, ours = make(cpu), make(npu)
    fused(*theirs, *numbers)
    with npu_ops.trace() as trace:
        fused(*ours, *numbers)
    torch.testing.assert_close(npu.cpu(), cpu)
    assert [each._version for each in ours] == [each._version for each in theirs]
    return trace


def test_an_optimizers_step_is_one_launch_and_one_build(builds):
    for step in range(1, 5):
        trace = both(adamw, lambda base: base.unsafe_chunk(4), 0.1 / step, 0.9, 0.999, float(step))
        assert ([launch.kernel for launch in trace.launches], trace.fallbacks) == (["adamw"], [])
    assert builds() == ["adamw"]
    assert sum(map(len, adamw._runners.values())) == 1


def test_a_parameter_is_updated_only_as_torch_allows():
    weight = torch.ones(3, device="npu", requires_grad=True)
    with pytest.raises(RuntimeError, match="leaf Variable that requires grad"):
        fuse(lambda w: w.mul_(2))(weight)
    with npu_ops.trace(strict=True) as trace:
        fuse(lambda w: w.data.mul_(2).add_(1))(weight)
    assert (weight.tolist(), weight._version, len(trace.launches)) == ([3] * 3, 0, 1)
    with torch.inference_mode():
        frozen = torch.ones(3, device="npu")
    with pytest.raises(RuntimeError, match="inference tensor"):
        fuse(lambda x: x.mul_(2))(frozen)


@fuse
def exchange(a, b):
    old = a.clone()
    a.mul_(2).add_(b)
    b.sub_(old * a)


@pytest.mark.parametrize(
    ("make", "fuses"),
    [
        (lambda base: (base[0], base[1]), True),
        (lambda base: (base[..., ::2], base[..., 1::2]), True),
        (lambda base: [base[0]] * 2, True),
        (lambda base: (base[0], base[0]), False),
    ],
)
def test_overlap_is_checked_at_every_call(make, fuses):
    trace = both(exchange, make)
    assert (trace.reasons == [], bool(trace.launches) >= fuses) == (fuses, True)


def test_a_partial_overlap_is_torchs_error():
    x = torch.ones(9, device="npu")
    exchange(x[:4], x[4:8])
    with pytest.raises(RuntimeError, match="single memory location"):
        exchange(x[:4], x[1:5])
    with pytest.raises(RuntimeError, match="single memory location"):
        exchange(x[:1].expand(4), x[4:8])
    with pytest.raises(RuntimeError, match="single memory location"):
        fuse(lambda x: x[1:].add_(x[:-1]))(x)


def swap_halves(x):
    first, second = x.chunk(2, -1)
    x.copy_(torch.cat((second * 2, first), -1))


def shift(x):
    x[..., 1:] = x[..., :-1] * 2


def normalise(x):
    x /= x.sum(-1, keepdim=True)
    x[..., 0] += 1


@pytest.mark.parametrize(
    ("function", "copies"), [(swap_halves, False), (shift, True), (normalise, False)]
)
def test_a_step_may_read_what_another_overwrites(function, copies):
    trace = both(fuse(function), lambda base: [base])
    assert trace.launches
    assert trace.reasons == []
    assert copies or not trace.fallbacks


def test_an_update_that_autograd_must_record_runs_unfused():
    x = torch.ones(3, device="npu", requires_grad=True)
    with pytest.warns(RuntimeWarning, match="unfused"):
        fuse(lambda y: y.mul_(y.detach() + 2))(x * 1).sum().backward()
    assert x.grad.tolist() == [3] * 3
    with pytest.warns(RuntimeWarning, match="needs a gradient"):
        assert fuse(lambda total, y: total.add_(y * 2))(torch.ones(3).npu(), x).requires_grad


class Tracker(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(2))
        self.cached = None

    @fuse
    def count(self, x):
        self.total += x * 2

    @fuse
    def cache(self, x):
        if self.cached is None:
            self.cached = x * 2
        return x + self.cached


def test_no_fake_tensor_is_left_in_a_model():
    model, x = Tracker().npu(), torch.ones(2).npu()
    with npu_ops.trace(strict=True) as trace:
        model.count(x)
        model.count(x)
    assert (model.total.tolist(), len(trace.launches)) == ([4, 4], 2)
    with pytest.warns(RuntimeWarning, match="assigns the attribute `cached`"):
        assert model.cache(x).tolist() == [3, 3]
