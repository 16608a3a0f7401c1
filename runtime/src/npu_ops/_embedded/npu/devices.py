"""Which devices there are: npu:0 alone."""

import os
from dataclasses import dataclass
from typing import Any

import torch

__all__ = [
    "current_device",
    "device",
    "device_count",
    "device_of",
    "get_device_name",
    "get_device_properties",
    "init",
    "is_available",
    "is_initialized",
    "set_device",
    "synchronize",
]

Device = torch.device | str | int | None


def index_of(device: Device) -> int:
    """The index of `device`, which must exist. None and -1 mean the current one."""
    if isinstance(device, str):
        device = torch.device(device)
    if isinstance(device, torch.device):
        if device.type != "npu":
            raise ValueError(f"Expected an npu device, but got {device}.")
        device = device.index
    if device is not None and device > 0:
        raise RuntimeError(
            f"npu:{device} does not exist: the embedded device of npu-ops is npu:0 alone. "
            'Use "npu" or "npu:0".'
        )
    return 0


def is_available() -> bool:
    return True


def is_initialized() -> bool:
    return True


def init() -> None:
    """Do nothing: the device is ready once `npu_ops` is imported."""


def device_count() -> int:
    return 1


def current_device() -> int:
    return 0


def set_device(device: Device) -> None:
    index_of(device)


def synchronize(device: Device = None) -> None:
    """Return at once: an op has finished when its call returns."""
    index_of(device)


class device:
    """Select a device for a block."""

    def __init__(self, device: Device) -> None:
        self.idx = index_of(device)

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exception: Any) -> None:
        pass


class device_of(device):
    """Select the device of a tensor or storage for a block, if that is an npu."""

    def __init__(self, obj: torch.Tensor | torch.UntypedStorage) -> None:
        super().__init__(obj.device if obj.device.type == "npu" else None)


@dataclass(frozen=True)
class DeviceProperties:
    name: str
    total_memory: int
    multi_processor_count: int


def get_device_properties(device: Device = None) -> DeviceProperties:
    _, total = torch.accelerator.get_memory_info(index_of(device))
    return DeviceProperties("npu-ops embedded device", total, len(os.sched_getaffinity(0)))


def get_device_name(device: Device = None) -> str:
    return get_device_properties(device).name
