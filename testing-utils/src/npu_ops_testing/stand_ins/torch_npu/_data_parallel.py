"""The copies between devices that nn.DataParallel needs, which torch has for CUDA alone."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor


def _device(index: int) -> torch.device:
    return torch.device("cpu") if index == -1 else torch.device("npu", index)


def _scatter(
    tensor: Tensor, devices: Sequence[int], sizes: list[int] | None, dim: int, streams: Any
) -> list[Tensor]:
    parts = tensor.chunk(len(devices), dim) if sizes is None else tensor.split(sizes, dim)
    # A small batch has fewer parts than there are devices.
    return [part.to(_device(index)) for part, index in zip(parts, devices, strict=False)]


def _gather(tensors: Sequence[Tensor], dim: int, destination: int) -> Tensor:
    return torch.cat([tensor.to(_device(destination)) for tensor in tensors], dim)


def _broadcast_coalesced(
    tensors: Sequence[Tensor], devices: Sequence[int], buffer_size: int
) -> list[list[Tensor]]:
    return [[tensor.to(_device(index)) for tensor in tensors] for index in devices]


def install() -> None:
    for function in (_scatter, _gather, _broadcast_coalesced):
        setattr(torch._C, function.__name__, function)
