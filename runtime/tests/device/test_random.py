"""Seeds and generator state."""

import pickle

import pytest
import torch
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

DRAWS = {
    "rand": lambda: torch.rand(64, device="npu"),
    "randn": lambda: torch.randn(64, device="npu"),
    "randint": lambda: torch.randint(100, (64,), device="npu"),
    "randperm": lambda: torch.randperm(64, device="npu"),
    "multinomial": lambda: torch.ones(100, device="npu").multinomial(64),
    "dropout": lambda: functional.dropout(torch.ones(64, device="npu")),
}


@pytest.mark.parametrize("draw", DRAWS.values(), ids=DRAWS)
def test_draws_follow_the_devices_generator_alone(draw):
    torch.manual_seed(1)
    cpu_state = torch.get_rng_state()
    first = draw()
    state = torch.npu.get_rng_state()
    second = draw()
    assert not torch.equal(first, second)
    assert torch.equal(torch.get_rng_state(), cpu_state)

    torch.npu.set_rng_state(state)
    assert torch.equal(draw(), second)
    torch.npu.manual_seed(1)
    assert torch.equal(draw(), first)
    torch.npu.manual_seed(1 + 2**32)
    assert not torch.equal(draw(), first)
    assert torch.npu.initial_seed() == 1 + 2**32


def test_successive_small_draws_are_uniform_and_uncorrelated():
    torch.manual_seed(0)
    draws = torch.cat([torch.rand(1, device="npu") for _ in range(4000)]).cpu()
    # Each bound is about four standard deviations.
    assert (draws.histc(10, 0, 1) - 400).abs().max() < 76
    assert torch.corrcoef(torch.stack([draws[1:], draws[:-1]]))[0, 1].abs() < 0.064


def test_a_generator_has_state_of_its_own():
    generator = torch.Generator("npu").manual_seed(3)
    default = torch.npu.get_rng_state()
    torch.rand(4, device="npu", generator=generator)
    copies = [generator, generator.clone_state(), pickle.loads(pickle.dumps(generator))]
    draws = [torch.rand(4, device="npu", generator=each).tolist() for each in copies]
    assert draws[0] == draws[1] == draws[2]
    assert torch.equal(torch.npu.get_rng_state(), default)


def test_a_generator_of_another_device_is_refused():
    with pytest.raises(RuntimeError, match="Expected a 'npu' device type for generator"):
        torch.rand(1, device="npu", generator=torch.Generator())
    with pytest.raises(RuntimeError, match="same device"):
        torch.rand(1, generator=torch.Generator("npu"))
    with pytest.raises(RuntimeError, match="has 16 bytes"):
        torch.npu.set_rng_state(torch.get_rng_state())


@pytest.mark.parametrize(("p", "kept"), [(0.75, 4.0), (0.5, 2.0)])
def test_dropout_scales_what_it_keeps(p, kept):
    torch.manual_seed(0)
    x = torch.ones(10_000, device="npu", requires_grad=True)
    y = functional.dropout(x, p)
    y.sum().backward()
    assert y.unique().tolist() == [0, kept]
    assert y.mean().item() == pytest.approx(1, abs=0.07)
    assert torch.equal(x.grad, y)


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_replays_dropout(reentrant):
    x = torch.ones(64, device="npu", requires_grad=True)
    y = checkpoint(functional.dropout, x, use_reentrant=reentrant)
    y.sum().backward()
    assert torch.equal(x.grad, y)
