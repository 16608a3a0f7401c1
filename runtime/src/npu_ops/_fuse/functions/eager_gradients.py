"""Gradients from the plain function, run again, for where kernels cannot serve: higher orders."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from npu_ops._fuse.capture.fake_inputs import Argument
from npu_ops._fuse.capture.tracing import Invocation, Swapping, TracedFunction
from npu_ops._fuse.python_source import MISS, as_tuple
from npu_ops._fuse.symbolic_sizes import Sizes, expression
from torch.utils._pytree import tree_leaves


class PlainGradients:
    def __init__(
        self,
        name: str,
        call: Invocation,
        traced: TracedFunction,
        saved: Sequence[Argument],
        is_random: bool,
    ) -> None:
        self._name, self._traced, self._saved, self._is_random = name, traced, saved, is_random
        self._call = call._replace(values=())
        self._arguments = list(traced.inputs.arguments.values())
        self._places = [traced.inputs.arguments.get(id(value)) for value in call.values]
        self._autocast = torch.is_autocast_enabled("npu"), torch.get_autocast_dtype("npu")
        self._device = next(each.fake.device for each in self._arguments if not each.fake.is_cpu)

    def context(self) -> str:
        """Code for what `run` needs of a forward call: its other values, and any random state."""
        others = ["None" if place else f"a{at}" for at, place in enumerate(self._places)]
        state = f"{self._traced.inputs.script.constant(self._random_state)}()"
        return as_tuple([*others, *[state] * self._is_random])

    def _random_state(self) -> tuple[torch.Tensor, torch.Tensor]:
        return torch.get_rng_state(), torch.get_device_module("npu").get_rng_state(self._device)

    @contextlib.contextmanager
    def _as_before(self, states: Sequence[Any]) -> Iterator[None]:
        enabled, dtype = self._autocast
        with (
            torch.random.fork_rng([self._device], enabled=bool(states), device_type="npu"),
            torch.autocast("npu", dtype, enabled),
            torch.enable_grad(),
        ):
            for on_cpu, on_npu in states:
                torch.set_rng_state(on_cpu)
                torch.get_device_module("npu").set_rng_state(on_npu, self._device)
            yield

    def run(
        self,
        sizes: Sizes,
        context: Sequence[Any],
        saved: Sequence[torch.Tensor],
        upstream: Sequence[torch.Tensor | None],
        wanted: Sequence[bool],
    ) -> list[torch.Tensor | None]:
        higher_order, kept = torch.is_grad_enabled(), dict(zip(self._saved, saved, strict=False))
        with self._as_before(context[len(self._places) :]):
            tensors = {x: _stand_in(sizes, x.fake, kept.get(x)) for x in self._arguments}
            results = self._results(tensors, context)
        indexes = [role for role in self._traced.inputs.roles.values() if isinstance(role, int)]
        given = {at: grad for at, grad in zip(indexes, upstream, strict=True) if grad is not None}
        found = torch.autograd.grad(
            [results[at] for at in given],
            [tensors[each] for each in self._arguments if each.fake.requires_grad],
            list(given.values()),
            create_graph=higher_order,
            allow_unused=True,
        )
        return [each if want else None for each, want in zip(found, wanted, strict=True)]

    def _results(self, tensors: dict[Argument, Any], context: Sequence[Any]) -> dict[Any, Any]:
        pairs = zip(self._places, context, strict=False)
        values = tuple(tensors[place] if place else other for place, other in pairs)
        reached = self._traced.find_reached(values)
        if reached is MISS:
            raise RuntimeError(
                f"{self._name}: a value that it reads has changed since it was called, and this "
                "gradient needs it. Pass that value as an argument"
            )
        swaps = {id(real): tensors[argument] for argument, real in reached}
        with Swapping(lambda value: swaps.get(id(value), value)):
            leaves = tree_leaves(self._call.run(values))
        return {
            returned.source: leaf if returned.view is None else leaf._base
            for returned, leaf in zip(self._traced.returned, leaves, strict=True)
            if returned
        }


def _stand_in(sizes: Sizes, fake: torch.Tensor, saved: torch.Tensor | None) -> torch.Tensor:
    """A view keeps one argument apart from another that was made from it. No gradient depends on
    the values of one that was not saved."""
    if saved is not None:
        return saved.view_as(saved)
    shape = [sizes.of(expression(size)) for size in fake.shape]
    return torch.ones(shape, dtype=fake.dtype, device=fake.device, requires_grad=fake.requires_grad)
