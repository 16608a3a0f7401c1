"""Gradients from torch's own ops, run again, for where kernels cannot serve: higher orders."""

from collections.abc import Mapping, Sequence

import torch
from npu_ops._fuse.capture.fake_inputs import Argument
from npu_ops._fuse.capture.replay import replay
from npu_ops._fuse.capture.tracing import TracedFunction
from npu_ops._fuse.symbolic_sizes import Sizes, expression


class PlainGradients:
    """`saved` has the place of each argument among the saved tensors, if it is there."""

    def __init__(
        self, traced: TracedFunction, saved: Mapping[Argument, int], is_random: bool
    ) -> None:
        self._traced, self._saved, self._is_random = traced, saved, is_random
        self._arguments = list(traced.inputs.arguments.values())
        devices = [each.fake.device for each in self._arguments if not each.fake.is_cpu]
        self._devices = devices[:1]

    def context(self) -> str:
        """Code for what `run` needs of a forward call, which is any random state."""
        states = f"{self._traced.inputs.script.constant(self._random_states)}()"
        return states if self._is_random else "None"

    def _random_states(self) -> list[torch.Tensor]:
        return [
            torch.get_rng_state(),
            *map(torch.get_device_module("npu").get_rng_state, self._devices),
        ]

    def run(
        self,
        sizes: Sizes,
        random_states: Sequence[torch.Tensor] | None,
        saved: Sequence[torch.Tensor],
        upstream: Sequence[torch.Tensor | None],
        wanted: Sequence[bool],
    ) -> list[torch.Tensor | None]:
        traced, kept = self._traced, {each: saved[at] for each, at in self._saved.items()}
        with torch.enable_grad():
            real = {id(x.fake): _stand_in(sizes, x.fake, kept.get(x)) for x in self._arguments}
        leaves = [real[id(each.fake)] for each in self._arguments if each.fake.requires_grad]
        with torch.random.fork_rng(self._devices, bool(random_states), device_type="npu"):
            if random_states:
                torch.set_rng_state(random_states[0])
                for state, device in zip(random_states[1:], self._devices, strict=True):
                    torch.get_device_module("npu").set_rng_state(state, device)
            replay(traced.calls, sizes, real)
        indexes = [role for role in traced.inputs.roles.values() if isinstance(role, int)]
        given = {at: grad for at, grad in zip(indexes, upstream, strict=True) if grad is not None}
        found = torch.autograd.grad(
            [real[id(traced.fake_results[at])] for at in given],
            leaves,
            list(given.values()),
            create_graph=torch.is_grad_enabled(),
            allow_unused=True,
        )
        return [each if want else None for each, want in zip(found, wanted, strict=True)]


def _stand_in(sizes: Sizes, fake: torch.Tensor, saved: torch.Tensor | None) -> torch.Tensor:
    """A view keeps one argument apart from another that was made from it. No gradient depends on
    the values of one that was not saved."""
    if saved is not None:
        return saved.view_as(saved)
    shape = [sizes.of(expression(size)) for size in fake.shape]
    return torch.ones(shape, dtype=fake.dtype, device=fake.device, requires_grad=fake.requires_grad)
