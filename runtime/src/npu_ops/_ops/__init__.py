"""The ops that have been imported, and switching them off."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import metadata
from typing import Any

import torch
from npu_ops._native import core
from npu_ops._ops import backward
from npu_ops._ops.description import Description
from npu_ops._ops.gradients import Gradients, Request

_imported: dict[str, "Op"] = {}
generation = 0
"""It changes whenever an op is imported."""

torch.autograd.graph.Node.register(core.BackwardNode)


class Op:
    """An op whose kernels serve npu tensors. `npu_ops.authoring` makes these."""

    def __init__(
        self,
        package: str,
        kernels: list[Any],
        description: Description,
        gradients: Gradients | None,
    ) -> None:
        self.package = package
        self.kernels = kernels
        self.description = description
        self.name: str = description.forward.name
        self.arity: int = description.arity
        self.overloads: list[str] = [form.overload.name() for form in description.forms]
        self.aten = description.principal.overload
        self.promotes_integers = description.promotes_integers
        self.saves_result = description.saves_result
        self._backward = backward.register(description, gradients)
        _imported[description.name] = self
        global generation
        generation += 1

    def sample(self, *operands: torch.Tensor) -> tuple[torch.Tensor, ...]:
        """The op's results for these operands, with ordinary values for any scalar arguments."""
        return self.description.sample(*operands)

    def backward(
        self, grad: torch.Tensor, operands: Sequence[torch.Tensor], wanted: Sequence[bool]
    ) -> tuple[torch.Tensor | None, ...]:
        """The wanted operands' gradients, from the backward kernel wherever it can run."""
        if self._backward is None or self.description.attributes:
            raise TypeError(f"{self.name}: backward() needs an op with gradients and no attributes")
        targets = [
            (operand.shape, operand.dtype) if want and operand.is_floating_point() else None
            for operand, want in zip(operands, wanted, strict=False)
        ]
        attributes = [True] * self.description.recovers
        request = Request(grad.dtype, [grad], operands, targets, attributes)
        gradients = self._backward.on_demand(request)
        return tuple(
            None if each is None else each.to(operand.device)
            for each, operand in zip(gradients, operands, strict=True)
        )


def imported() -> list[Op]:
    return list(_imported.values())


def import_installed() -> list[Op]:
    """Import every op that is installed, and give all imported ops by name."""
    for entry_point in metadata.entry_points(group="npu_ops.ops"):
        entry_point.load()
    return sorted(imported(), key=lambda op: op.name)


@contextmanager
def disabled() -> Iterator[None]:
    """Give every thread the device's stock behaviour in place of our kernels, for comparing."""
    core.disable()
    try:
        yield
    finally:
        core.enable()
