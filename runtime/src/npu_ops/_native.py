"""Loads the runtime's extensions. They use libtorch's unstable C++ API, so each build of them, a
bridge, serves one release of torch alone."""

import ctypes
import functools
import importlib.util
import os
import re
import sys
import sysconfig
from importlib.machinery import ExtensionFileLoader
from pathlib import Path
from typing import Any

import torch
from npu_ops import _bridge_build

LIBRARY = Path(__file__).with_name("libnpu_ops.so")
"""Everything that needs neither torch nor Python."""

# As in pyproject.toml.
_OLDEST, _BEYOND = "2.7.1", "2.15"


def _numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)[:3]]


def _require_supported_torch() -> None:
    if not _numbers(_OLDEST) <= _numbers(torch.__version__) < _numbers(_BEYOND):
        raise ImportError(
            f"npu-ops-runtime does not support torch {torch.__version__}. "
            f"Run `pip install 'torch>={_OLDEST},<{_BEYOND}'`."
        )
    if not torch.compiled_with_cxx11_abi():
        raise ImportError(
            f"npu-ops-runtime needs the C++11 ABI, and this torch {torch.__version__} was built "
            "without it. Install one of torch's own wheels."
        )


def _find(name: str) -> Path:
    _require_supported_torch()
    release = torch.__version__.partition("+")[0]
    shipped = LIBRARY.with_name(f"{name}.torch{release}{sysconfig.get_config_var('EXT_SUFFIX')}")
    if shipped.exists():
        return shipped
    ctypes.CDLL(str(LIBRARY))  # a cached bridge serves any environment, so it has no run path
    return _bridge_build.find_or_build() / f"{name}.so"


@functools.cache
def load(name: str) -> Any:
    """Import the extension `npu_ops.<name>`."""
    loader = ExtensionFileLoader(f"npu_ops.{name}", str(_find(name)))
    spec = importlib.util.spec_from_file_location(loader.name, loader.path, loader=loader)
    assert spec is not None
    module = sys.modules[loader.name] = importlib.util.module_from_spec(spec)
    loader.exec_module(module)
    return module


core = load("_core")

if _isa := os.environ.get("NPU_OPS_ISA"):
    try:
        core.set_isa(_isa.encode(errors="backslashreplace"))
    except ValueError as error:
        raise ImportError(f"NPU_OPS_ISA: {error}") from None
