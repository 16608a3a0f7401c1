"""Stand-ins for Huawei's Python packages, which programs for a card import. Private.

They can be imported under their names only after `install()`. Every process under `npu-ops run`
calls that as it starts, so this module must not import torch.
"""

import importlib
import importlib.abc
import importlib.machinery
import importlib.metadata
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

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


class _Finder(importlib.abc.Loader):
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        if name == "mx_driving":
            return importlib.machinery.ModuleSpec(name, self, is_package=True)
        if name != "torch_npu":
            return None
        spec = importlib.machinery.PathFinder.find_spec(name, [str(_HERE)])
        assert spec is not None
        spec.loader_state = "stand-in"  # which the runtime tells from the real one by
        return spec

    def exec_module(self, module: ModuleType) -> None:
        importlib.import_module(f"{__name__}.driving_sdk").load()

    def find_distributions(self, context: Any) -> Iterator[importlib.metadata.Distribution]:
        wanted = (context.name or "torch_npu").lower().replace("-", "_")
        if wanted == "torch_npu" and context.path is sys.path:
            yield _Distribution()

    def invalidate_caches(self) -> None:
        pass


def install() -> None:
    if not any(isinstance(finder, _Finder) for finder in sys.meta_path):
        sys.meta_path.insert(0, _Finder())
