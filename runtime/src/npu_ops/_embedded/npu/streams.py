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


class Stream(torch.Stream):
    def __new__(cls, device: Device = None, priority: int = 0, **identity: int) -> "Stream":
        arguments: dict[str, Any] = identity or {
            "device": torch.device("npu", index_of(device)),
            "priority": priority,
        }
        return super().__new__(cls, **arguments)


class _AnyNpuEvent(type):
    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, torch.Event) and value.device.type == "npu"


class Event(torch.Event, metaclass=_AnyNpuEvent):
    """Makes a plain torch.Event, because torch's `elapsed_time` refuses a subclass."""

    def __new__(
        cls, enable_timing: bool = False, blocking: bool = False, interprocess: bool = False
    ) -> Any:
        return torch.Event(
            "npu", enable_timing=enable_timing, blocking=blocking, interprocess=interprocess
        )


def _stream_numbered(number: int, device: Device) -> Stream:
    device_type = int(torch._C._autograd.DeviceType.PrivateUse1)
    return Stream(stream_id=number, device_index=index_of(device), device_type=device_type)


def current_stream(device: Device = None) -> Stream:
    return _stream_numbered(torch.accelerator.current_stream().stream_id, device)


def default_stream(device: Device = None) -> Stream:
    return _stream_numbered(0, device)


def set_stream(stream: torch.Stream | None) -> None:
    if stream is not None:
        torch.accelerator.set_stream(stream)


def stream(stream: torch.Stream | None) -> AbstractContextManager[Any]:
    """Make `stream` current for a block."""
    return nullcontext() if stream is None else stream


def is_current_stream_capturing() -> bool:
    return False
