"""The checked backend: the program for a card, run on the host under the hardware's rules."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

from npu_ops._native import core


@dataclass(frozen=True)
class Chip:
    """What the tiling and the cost model need to know of a card."""

    cores: int
    hertz: float
    bytes_per_second: float = 1.8e12


CHIPS = {"910B1": Chip(48, 1.85e9), "910B3": Chip(40, 1.8e9)}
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
    core.configure_checker(CHIPS[chip_name()].cores, ROUNDINGS.index(rounding))


def install() -> None:
    configure()
    core.use_checked_backend()
