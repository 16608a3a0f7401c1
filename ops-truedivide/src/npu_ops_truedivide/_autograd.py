"""Division's gradients in torch ops, for where the backward kernel cannot serve."""

import torch


def x_gradient(grad: torch.Tensor, x: torch.Tensor | None, y: torch.Tensor) -> torch.Tensor:
    return grad / y


def y_gradient(grad: torch.Tensor, x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    return -grad * (x / y / y)
