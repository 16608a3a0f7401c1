"""hypot's gradients in torch ops, for where the backward kernel cannot serve."""

import torch


def x_gradient(grad: torch.Tensor, x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    return grad * (x / torch.hypot(x, y))


def y_gradient(grad: torch.Tensor, x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    return x_gradient(grad, y, x)


def gradient_from_result(
    grad: torch.Tensor, operand: torch.Tensor, result: torch.Tensor
) -> torch.Tensor:
    return grad * (operand / result)
