"""Loads the runtime's extensions, once it is known that they fit the installed torch."""

import importlib
import os
from pathlib import Path
from typing import Any

import torch


def _release(version: str) -> str:
    return version.strip().partition("+")[0]


def load(name: str) -> Any:
    """Import the extension `npu_ops.<name>`."""
    built_for = _release(Path(__file__).with_name("built_for_torch.txt").read_text())
    if _release(torch.__version__) != built_for:
        raise ImportError(
            f"npu-ops-runtime was built for torch {built_for}, but torch {torch.__version__} is "
            f"installed. Run `pip install torch=={built_for}`, or install a runtime built for "
            "this torch."
        )
    return importlib.import_module(f"npu_ops.{name}")


core = load("_core")

if _isa := os.environ.get("NPU_OPS_ISA"):
    try:
        core.set_isa(_isa)
    except ValueError as error:
        raise ImportError(f"NPU_OPS_ISA: {error}") from None
