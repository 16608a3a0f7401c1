"""Which devices there are, and which is the current one."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from npu_ops import _native

__all__ = [
    "current_device",
    "device",
    "device_count",
    "device_of",
    "get_device_capability",
    "get_device_name",
    "get_device_properties",
    "init",
    "is_available",
    "is_initialized",
    "set_device",
    "synchronize",
]

Device = torch.device | str | int | None

native = _native.load("_device")

MOST: int = native.device_count()
# Settled at the first use. Dynamo cannot trace the extension, so the functions below reach it
# only when they must.
_count = 0

# The stand-in for torch_npu replaces these.
name = "npu-ops embedded device"
before_first_use: Callable[[], None] | None = None
before_counting: Callable[[], None] | None = None


def index_of(device: Device) -> int:
    """The index of `device`, which must exist. None and -1 mean the current one."""
    if isinstance(device, str):
        device = torch.device(device)
    if isinstance(device, torch.device):
        if device.type != "npu":
            raise ValueError(f"Expected an npu device, but got {device}.")
        device = device.index
    if device is None or device < 0:
        return current_device()
    if device >= device_count():
        init()
        native.check_index(device)
    return device


def _announce_counting() -> None:
    if before_counting and not _count and not torch.compiler.is_compiling():
        before_counting()


def is_available() -> bool:
    _announce_counting()
    return True


def is_initialized() -> bool:
    return True


def init() -> None:
    """Settle which devices there are, as their first use does."""
    global _count
    if not _count:
        if before_first_use:
            before_first_use()
        _count = device_count()
        native.show_devices(_count)


def device_count() -> int:
    if _count:
        return _count
    _announce_counting()
    # As on a card, a program can narrow the devices down, and they are numbered from 0.
    listed = {each.strip() for each in os.environ.get("ASCEND_RT_VISIBLE_DEVICES", "").split(",")}
    return len(listed & {str(index) for index in range(MOST)}) or MOST


def current_device() -> int:
    return 0 if MOST == 1 or _count == 1 else torch.accelerator.current_device_index()


def set_device(device: Device) -> None:
    """Choose the device that "npu" means on this thread."""
    index = index_of(device)
    init()
    if _count > 1:
        native.set_device(index)


def synchronize(device: Device = None) -> None:
    """Return at once: an op has finished when its call returns."""
    index_of(device)


class device:
    """Select a device for a block."""

    def __init__(self, device: Device) -> None:
        self.idx = index_of(device)
        self.prev_idx = -1

    def __enter__(self) -> None:
        self.prev_idx = current_device()
        set_device(self.idx)

    def __exit__(self, *exception: Any) -> None:
        set_device(self.prev_idx)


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
    _, total = native.memory_info(index_of(device))
    return DeviceProperties(name, total, len(os.sched_getaffinity(0)))


def get_device_name(device: Device = None) -> str:
    return get_device_properties(device).name


def get_device_capability(device: Device = None) -> tuple[int, int] | None:
    """As on a card: None, unless TORCH_NPU_DEVICE_CAPABILITY gives one, such as "8.0"."""
    index_of(device)
    setting = os.environ.get("TORCH_NPU_DEVICE_CAPABILITY")
    if not setting:
        return None
    major, _, minor = setting.partition(".")
    if not (major.isdecimal() and minor.isdecimal()):
        raise ValueError(f'TORCH_NPU_DEVICE_CAPABILITY={setting!r} is not of the form "8.0".')
    return int(major), int(minor)
