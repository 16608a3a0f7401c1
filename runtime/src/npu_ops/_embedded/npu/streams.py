"""Streams and events. The device is synchronous, so they order nothing, but events keep time."""

from typing import Any

import torch
from npu_ops._embedded.npu.devices import Device, current_device, index_of, set_device

__all__ = [
    "Event",
    "Stream",
    "StreamContext",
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

    @property
    def npu_stream(self) -> int:
        """Where a card gives the stream's handle. It tells streams apart, and is no address."""
        return self.stream_id


def _stream_numbered(stream_id: int, index: int) -> Stream:
    return torch.Stream.__new__(Stream, stream_id, index, _DEVICE_TYPE)


class Event(torch.Event, metaclass=_AnyOnNpu):
    """Makes a plain torch.Event, because torch's `elapsed_time` refuses a subclass."""

    def __new__(
        cls, enable_timing: bool = False, blocking: bool = False, interprocess: bool = False
    ) -> Any:
        return torch.Event(
            "npu", enable_timing=enable_timing, blocking=blocking, interprocess=interprocess
        )


def current_stream(device: Device = None) -> torch.Stream:
    index = index_of(device)
    current = torch.accelerator.current_stream(index)
    # Dynamo knows only torch's own.
    return current if torch.compiler.is_compiling() else _stream_numbered(current.stream_id, index)


def default_stream(device: Device = None) -> Stream:
    return _stream_numbered(0, index_of(device))


def set_stream(stream: torch.Stream | None) -> None:
    if stream is not None:
        torch.accelerator.set_stream(stream)


class StreamContext:
    """Make a stream and its device current for a block. None changes nothing."""

    def __init__(self, stream: torch.Stream | None) -> None:
        self.stream = stream
        self._outer: list[tuple[int, torch.Stream]] = []

    def __enter__(self) -> torch.Stream | None:
        if self.stream is not None:
            self._outer.append((current_device(), current_stream(self.stream.device)))
            set_stream(self.stream)
        return self.stream

    def __exit__(self, *exception: Any) -> None:
        if self.stream is not None:
            index, stream = self._outer.pop()
            set_stream(stream)
            set_device(index)


def stream(stream: torch.Stream | None) -> Any:
    """Make `stream` current for a block."""
    # Dynamo can trace a stream's own context.
    return StreamContext(None) if stream is None else stream


def is_current_stream_capturing() -> bool:
    return False
