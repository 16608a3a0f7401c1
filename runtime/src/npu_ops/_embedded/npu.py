"""`torch.npu` for the embedded device: one synchronous device over host memory."""

import contextlib

import torch

from npu_ops import _native

_Device = torch.device | str | int | None

default_generators: tuple[torch.Generator] = (_native.load("_device").default_generator(),)


def _check(device: _Device) -> None:
    if isinstance(device, str):
        device = torch.device(device)
    if isinstance(device, torch.device):
        if device.type != "npu":
            raise ValueError(f"Expected an npu device, but got {device}.")
        device = device.index
    # As on other accelerators, a negative index means the current device.
    if device is not None and device > 0:
        raise RuntimeError(
            f"npu:{device} does not exist: the embedded device of npu-ops is npu:0 alone. "
            'Use "npu" or "npu:0".'
        )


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


def set_device(device: _Device) -> None:
    _check(device)


class device(contextlib.nullcontext[None]):
    """Select a device for a block."""

    def __init__(self, device: _Device) -> None:
        _check(device)
        super().__init__()


def manual_seed(seed: int) -> None:
    default_generators[0].manual_seed(int(seed))


manual_seed_all = manual_seed


def _is_in_bad_fork() -> bool:
    return False
