"""The checked backend: the program for a card, run on the host under the hardware's rules."""

import os
from collections.abc import Sequence
from typing import Any, TypeAlias

from npu_ops._native import core

Chip: TypeAlias = Any  # core.Chip, which is planner::Chip

CHIPS: dict[str, Chip] = {chip.name: chip for chip in core.chips()}
ROUNDINGS = ("nearest", "up", "down", "mixed")  # in the order of checked::Rounding


def _setting(variable: str, values: Sequence[str]) -> str:
    value = os.environ.get(variable) or values[0]
    if value not in values:
        raise ImportError(f"{variable}={value!r} is not valid. Use one of: {', '.join(values)}.")
    return value


def chip_name() -> str:
    return _setting("NPU_OPS_CHECKED_CHIP", list(CHIPS))


def configure() -> None:
    """Take the chip and the rounding from the environment."""
    rounding = _setting("NPU_OPS_CHECKED_ROUNDING", ROUNDINGS)
    core.configure_checker(list(CHIPS).index(chip_name()), ROUNDINGS.index(rounding))


def install() -> None:
    configure()
    core.use_checked_backend()
