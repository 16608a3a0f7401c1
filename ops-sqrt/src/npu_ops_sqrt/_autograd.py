"""sqrt's gradient in torch ops, for where the backward kernel cannot serve."""

import torch


def gradient(grad: torch.Tensor, result: torch.Tensor) -> torch.Tensor:
    return grad / (2 * result)
