"""The ops that have been imported, and switching them off."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib import metadata
from typing import Any

import torch
from npu_ops._native import core

Formula = Callable[..., torch.Tensor]

_imported: dict[str, "Op"] = {}


def _find_overloads(aten: str) -> list[Any]:
    """Every form of the op, in place too, except those that torch builds from the others."""
    packets = [getattr(torch.ops.aten, name, None) for name in (aten, f"{aten}_")]
    found = [getattr(packet, name) for packet in packets if packet for name in packet.overloads()]
    return [
        overload
        for overload in found
        if torch._C._dispatch_has_kernel(overload.name())
        and torch.Tag.generated not in overload.tags
    ]


def _takes_only_tensors(overload: Any, arity: int) -> bool:
    operands = overload._schema.arguments[:arity]
    return not overload._schema.is_mutable and all(str(a.type) == "Tensor" for a in operands)


class Op:
    """An op whose kernels serve npu tensors. Made by `npu_ops.authoring.define_op`."""

    def __init__(
        self,
        package: str,
        kernels: list[Any],
        aten: str,
        promotes_integers: bool,
        gradients: Sequence[Formula],
        saves_result: bool,
    ) -> None:
        forward, backward = kernels[0], kernels[1] if gradients else None
        overloads = _find_overloads(aten)
        if not overloads:
            raise ValueError(f"{forward.name}: torch has no op named aten::{aten}")
        self.package = package
        self.kernels = kernels
        self.name: str = forward.name
        self.arity: int = max(forward.inputs, 1)
        self.overloads: list[str] = [overload.name() for overload in overloads]
        self.aten = next(each for each in overloads if _takes_only_tensors(each, self.arity))
        self.promotes_integers = promotes_integers
        self.saves_result = saves_result
        self._gradients = gradients
        node_name = aten.title().replace("_", "") + "Backward0"
        self._native = core.Op(
            forward, backward, promotes_integers, saves_result, node_name, self._apply_formulas
        )
        for overload in overloads:
            self._native.register(overload._schema.name, overload._schema.overload_name)
        _imported[aten] = self

    def backward(
        self, grad: torch.Tensor, operands: Sequence[torch.Tensor], wanted: Sequence[bool]
    ) -> tuple[torch.Tensor | None, ...]:
        """The wanted operands' gradients, from the backward kernel wherever it can run."""
        bits = sum(1 << index for index, want in enumerate(wanted) if want)
        if grad.device.type == "npu" and not torch.compiler.is_compiling():
            # Only inside autograd does grad mode mean that a higher order was asked for.
            in_autograd = torch._C._current_graph_task_id() != -1
            with torch.set_grad_enabled(in_autograd and torch.is_grad_enabled()):
                from_kernel = self._native.backward(grad, operands, bits)
            if from_kernel is not None:
                return tuple(from_kernel)
        return tuple(
            None if each is None else each.sum_to_size(operand.shape).to(operand)
            for each, operand in zip(
                self._apply_formulas(grad, operands, bits), operands, strict=True
            )
        )

    def _apply_formulas(
        self, grad: torch.Tensor, saved: Sequence[torch.Tensor | None], wanted: int
    ) -> list[torch.Tensor | None]:
        # Half types overflow in the middle of a formula, so compute as the kernels do.
        compute = torch.promote_types(grad.dtype, torch.float32)
        values = [None if each is None else each.to(compute) for each in (grad, *saved)]
        return [
            formula(*values) if wanted & (1 << index) else None
            for index, formula in enumerate(self._gradients)
        ]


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
