"""xlogy's gradients in torch ops, for where the backward kernel cannot serve."""

import torch


def x_gradient(grad: torch.Tensor, x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    return torch.xlogy(grad, y).masked_fill((x == 0) & (y <= 0), 0)


def y_gradient(grad: torch.Tensor, x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    return grad * x / y
