"""After this import, every form of `torch.hypot` runs our kernels on npu tensors."""

from typing import Any

import npu_ops.authoring
import torch
from npu_ops_hypot._autograd import gradient_from_result, x_gradient, y_gradient

__all__ = ["Hypot", "hypot"]

_op = npu_ops.authoring.define_op(
    __name__,
    aten="hypot",
    gradients=(x_gradient, y_gradient),
    gradients_from_result=(gradient_from_result, gradient_from_result),
)

hypot = torch.hypot


class Hypot(torch.autograd.Function):
    """hypot as a Function that saves `(x, y, out)`, for code written against `mx_driving`'s.

    New code should call `hypot`, which is quicker and supports forward mode.
    """

    generate_vmap_rule = True

    @staticmethod
    def forward(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        return torch.hypot(x, y)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[torch.Tensor, ...], output: torch.Tensor) -> None:
        ctx.save_for_backward(*inputs, output)

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        x, y, _ = ctx.saved_tensors
        return _op.backward(grad, (x, y), getattr(ctx, "needs_input_grad", (True, True)))
