"""Switches the device and the ops on in a process under `npu-ops run`, once it imports torch.

Every Python process of the run loads this, so it imports nothing heavy by itself.
"""

import importlib
import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType

TALLY_VARIABLE = "_NPU_OPS_TALLY"


def _is_on_card() -> bool:
    return os.environ.get("NPU_OPS_BACKEND") == "ascend"


def _switch_on() -> None:
    importlib.import_module("npu_ops._ops").import_installed()
    if not _is_on_card():
        importlib.import_module("torch_npu")  # as `import torch` does on a card
    # A process that outlives the run finds the file gone, and has nobody left to report to.
    if os.path.exists(path := os.environ.get(TALLY_VARIABLE, "")):  # noqa: PTH110
        importlib.import_module("npu_ops._native").core.open_tally(path)


class _AfterImports:
    """These three import each other, so it waits until the outermost has finished."""

    _NAMES = ("torch", "torch_npu", "npu_ops")

    def __init__(self) -> None:
        self._depth = 0

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in self._NAMES:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in later)), None)
        if spec is None or spec.loader is None:
            return spec
        execute = spec.loader.exec_module

        def execute_and_switch_on(module: ModuleType) -> None:
            self._depth += 1
            try:
                execute(module)
            finally:
                self._depth -= 1
            if self._depth == 0 and self in sys.meta_path:
                sys.meta_path.remove(self)
                # The module is complete. Until told so, Python makes other threads wait for it.
                vars(spec)["_initializing"] = False
                _switch_on()

        spec.loader.exec_module = execute_and_switch_on  # type: ignore[method-assign]
        return spec


def install() -> None:
    if os.environ.get("NPU_OPS_BACKEND") == "off":
        return
    if not _is_on_card():
        importlib.import_module("npu_ops_testing.stand_ins").install()
    if "torch" in sys.modules:
        _switch_on()
    elif not any(isinstance(finder, _AfterImports) for finder in sys.meta_path):
        sys.meta_path.insert(0, _AfterImports())
