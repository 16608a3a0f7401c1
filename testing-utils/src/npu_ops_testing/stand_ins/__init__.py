"""Stand-ins for Huawei's Python packages, which programs for a card import. Private.

They can be imported under their names only after `install()`. Every process under `npu-ops run`
calls that as it starts, through the entry point `npu_ops.stand_in`, so this
module must not import torch.
"""

import functools
import importlib.machinery
import importlib.metadata
import os
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from _npu_ops_startup.imports import intercept

_HERE = Path(__file__).parent


def lacking(module: str) -> Callable[[str], Any]:
    """A `__getattr__` for a stand-in's module."""

    def refuse(name: str) -> Any:
        raise AttributeError(
            f"The stand-in for {module} in npu-ops-testing lacks {name!r}. It has only what "
            "programs commonly call; this one needs the real package and a card.",
            name=name,
        )

    return refuse


def add_module(name: str, **members: object) -> ModuleType:
    """Make a module that has no file importable."""
    module = ModuleType(name)
    vars(module).update(members, __path__=[], __getattr__=lacking(name))
    module.__spec__ = importlib.machinery.ModuleSpec(name, None, is_package=True)
    sys.modules[name] = module
    parent, _, child = name.rpartition(".")
    if parent:
        setattr(sys.modules[parent], child, module)
    return module


def torch_npu_version() -> str:
    """torch's release, which torch_npu's follows, marked as the stand-in's."""
    return importlib.metadata.version("torch").partition("+")[0] + "+npu.ops.stand.in"


class _Distribution(importlib.metadata.Distribution):
    """Libraries look for torch_npu's metadata too. This hides a real one's, and its autoload."""

    def read_text(self, filename: str) -> str | None:
        if filename != "METADATA":
            return None
        return f"Metadata-Version: 2.1\nName: torch_npu\nVersion: {torch_npu_version()}\n"

    def locate_file(self, path: str | os.PathLike[str]) -> Path:
        return _HERE / path


def _own_spec(name: str, _found: object) -> importlib.machinery.ModuleSpec:
    spec = importlib.machinery.PathFinder.find_spec(name, [str(_HERE)])
    assert spec is not None
    spec.loader_state = "stand-in"  # which the runtime tells from the real one by
    return spec


@functools.cache
def install() -> None:
    intercept("torch_npu", functools.partial(_own_spec, "torch_npu"), _Distribution)
    intercept("mx_driving", functools.partial(_own_spec, "mx_driving"))
