"""`torch.npu` for the embedded device: one synchronous device over host memory."""

# The submodules list their names in __all__, and all of those belong to torch.npu.
# ruff: noqa: F403
from types import SimpleNamespace
from typing import Any

import torch
from npu_ops._embedded.npu import amp as amp
from npu_ops._embedded.npu.devices import *
from npu_ops._embedded.npu.memory import *
from npu_ops._embedded.npu.random import *
from npu_ops._embedded.npu.streams import *

# torch.utils.checkpoint replays random ops only if this is set.
_initialized = True

config = SimpleNamespace(allow_internal_format=False)
"""Accepted and ignored: the embedded device has no private formats."""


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


def _is_in_bad_fork() -> bool:
    """torch.manual_seed asks this before it seeds the device."""
    return False
