"""`torch.npu` for the embedded device: synchronous devices over host memory."""

# The submodules list their names in __all__, and all of those belong to torch.npu.
# ruff: noqa: F403
import functools
from types import SimpleNamespace
from typing import Any

import torch
from npu_ops._embedded.npu import amp as amp
from npu_ops._embedded.npu import devices as _devices
from npu_ops._embedded.npu import random as _random
from npu_ops._embedded.npu.devices import *
from npu_ops._embedded.npu.devices import native as _native
from npu_ops._embedded.npu.markers import *
from npu_ops._embedded.npu.memory import *
from npu_ops._embedded.npu.random import *
from npu_ops._embedded.npu.streams import *
from npu_ops._embedded.npu.typed_tensors import *

# torch.utils.checkpoint replays random ops only if this is set.
_initialized = True

config = SimpleNamespace(allow_internal_format=False)
"""Accepted and ignored: the embedded device has no private formats."""

# Accepted and ignored: float32 is never narrowed. The defaults are a card's.
matmul = SimpleNamespace(allow_hf32=False)
conv = SimpleNamespace(allow_hf32=True)
aclnn = SimpleNamespace(allow_hf32=True)


def set_compile_mode(jit_compile: bool = False) -> None:
    """Accepted and ignored: the embedded device has no operator compiler."""


def set_option(option: dict[str, Any]) -> None:
    """Accepted and ignored: these are options of CANN."""


def get_amp_supported_dtype() -> list[torch.dtype]:
    return [torch.float16, torch.bfloat16]


def is_bf16_supported(including_emulation: bool = False) -> bool:
    return True


def is_autocast_enabled() -> bool:
    return torch.is_autocast_enabled("npu")


def get_autocast_dtype() -> torch.dtype:
    return torch.get_autocast_dtype("npu")


@functools.cache
def _lazy_init() -> None:
    """torch calls this at the device's first use, so a program that has none is spared these."""
    global default_generators
    _devices.init()
    default_generators = _random.default_generators[: _devices.device_count()]
    _native.park_daemon_threads_at_exit()
    # For callers in C++, such as TorchScript, which reach the autograd engine directly.
    torch.autograd.set_multithreading_enabled(False)


def _is_in_bad_fork() -> bool:
    """torch.manual_seed asks this before it seeds the device."""
    return False
