"""Gradients in torch ops, for where a backward kernel cannot serve."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from npu_ops._kernels import Tensors
from npu_ops._ops.description import Interface

Formula = Callable[..., torch.Tensor]


@dataclass
class Request:
    """What a backward pass asks of an op. It mirrors GradientRequest in the bridge."""

    result_type: torch.dtype
    upstream: Tensors
    """For each floating-point result; None if nothing depended on it."""
    saved: Tensors
    targets: Sequence[tuple[Sequence[int], torch.dtype] | None]
    """The shape and dtype of each operand's gradient, if it is wanted."""
    attributes: Sequence[float]
    """The op's own. For an op that recovers, one more says whether both operands were saved, or
    else the result stands in for the one that needs no gradient."""

    @property
    def grad(self) -> torch.Tensor:
        """An upstream gradient, which has the launch's shape and device."""
        return next(each for each in self.upstream if each is not None)

    def scalars(self, interface: Interface) -> list[Any]:
        pairs = zip(interface.attributes, self.attributes, strict=False)
        return [attribute.restore(value) for attribute, value in pairs]


Gradients = Callable[[Request], list[torch.Tensor | None]]


def from_formulas(
    interface: Interface, formulas: Sequence[Formula], from_result: Sequence[Formula]
) -> Gradients:
    """Gradients by an op's own formulas. Autograd sums them and casts them back."""

    def gradients(request: Request) -> list[torch.Tensor | None]:
        # Half types overflow in the middle of a formula, so compute as the kernels do.
        compute = torch.promote_types(request.result_type, torch.float32)
        upstream = [
            (torch.zeros_like(request.grad) if each is None else each).to(compute)
            for each in request.upstream
        ]
        saved = [None if each is None else each.to(compute) for each in request.saved]
        scalars = request.scalars(interface)

        def gradient(index: int) -> torch.Tensor:
            if from_result and not request.attributes[-1]:
                return from_result[index](*upstream, saved[index], saved[1 - index], *scalars)
            return formulas[index](*upstream, *saved, *scalars)

        return [target and gradient(index) for index, target in enumerate(request.targets)]

    return gradients
