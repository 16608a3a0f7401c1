"""Streams and events. The device is synchronous, so they order nothing, but events keep time."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from npu_ops._embedded.npu.devices import Device, index_of

__all__ = [
    "Event",
    "Stream",
    "current_stream",
    "default_stream",
    "is_current_stream_capturing",
    "set_stream",
    "stream",
]

_DEVICE_TYPE = torch._C._autograd.DeviceType.PrivateUse1.value


class _AnyOnNpu(type):
    """Counts torch's own streams or events as instances, if they belong to the device."""

    def __instancecheck__(cls, value: Any) -> bool:
        torch_class: Any = cls.__base__
        return isinstance(value, torch_class) and value.device.type == "npu"


class Stream(torch.Stream, metaclass=_AnyOnNpu):
    def __new__(cls, device: Device = None, priority: int = 0) -> "Stream":
        return super().__new__(cls, torch.device("npu", index_of(device)), priority=priority)


class Event(torch.Event, metaclass=_AnyOnNpu):
    """Makes a plain torch.Event, because torch's `elapsed_time` refuses a subclass."""

    def __new__(
        cls, enable_timing: bool = False, blocking: bool = False, interprocess: bool = False
    ) -> Any:
        return torch.Event(
            "npu", enable_timing=enable_timing, blocking=blocking, interprocess=interprocess
        )


def current_stream(device: Device = None) -> torch.Stream:
    return torch.accelerator.current_stream(index_of(device))


def default_stream(device: Device = None) -> torch.Stream:
    return torch.Stream(0, index_of(device), _DEVICE_TYPE)


def set_stream(stream: torch.Stream | None) -> None:
    if stream is not None:
        torch.accelerator.set_stream(stream)


def stream(stream: torch.Stream | None) -> AbstractContextManager[Any]:
    """Make `stream` current for a block."""
    return nullcontext() if stream is None else stream


def is_current_stream_capturing() -> bool:
    return False
