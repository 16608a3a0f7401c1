"""Switches the device and the ops on in a process under `npu-ops run`, once it imports torch.

Every Python process of the run loads this, so it imports nothing heavy by itself.
"""

import functools
import importlib
import os
import sys
from collections.abc import Callable
from types import ModuleType

from _npu_ops_startup.imports import around_import

TALLY_VARIABLE = "_NPU_OPS_TALLY"
STAND_IN_VARIABLE = "_NPU_OPS_STAND_IN"
"""The module of the `npu_ops.stand_in` entry point: too slow to look up in each process."""

_importing = 0


def _is_on_card() -> bool:
    return os.environ.get("NPU_OPS_BACKEND") == "ascend"


def _switch_on() -> None:
    ops = importlib.import_module("npu_ops._ops")
    if STAND_IN_VARIABLE in os.environ:
        importlib.import_module("torch_npu")  # as `import torch` does on a card, before any op
    ops.import_installed()
    # A process that outlives the run finds the file gone, and has nobody left to report to.
    if os.path.exists(path := os.environ.get(TALLY_VARIABLE, "")):  # noqa: PTH110
        importlib.import_module("npu_ops._native").core.open_tally(path)


def _load_and_switch_on(module: ModuleType, execute: Callable[[ModuleType], None]) -> None:
    """torch, torch_npu and npu_ops import each other, so this waits for the outermost."""
    global _importing
    _importing += 1
    try:
        execute(module)
        if _importing == 1:
            # The module is complete. Until told so, Python makes other threads wait for it.
            vars(module.__spec__)["_initializing"] = False
            _switch_on()
    finally:
        _importing -= 1


@functools.cache
def install() -> None:
    if os.environ.get("NPU_OPS_BACKEND") == "off":
        return
    if not _is_on_card() and (stand_in := os.environ.get(STAND_IN_VARIABLE)):
        importlib.import_module(stand_in).install()
    if "torch" in sys.modules:
        return _switch_on()
    for name in ("torch", "torch_npu", "npu_ops"):
        around_import(name, _load_and_switch_on)
