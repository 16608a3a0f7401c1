"""Chooses the backend. This runs before torch loads, since `import torch` may load torch_npu."""

import importlib
import importlib.machinery
import importlib.util
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType

from _npu_ops_startup.imports import around_import

_VALUES = ("auto", "ascend", "host", "checked", "off")
_AUTOLOAD = "TORCH_DEVICE_BACKEND_AUTOLOAD"
# The loader_state by which a stand-in for torch_npu marks its spec.
_STAND_IN = "stand-in"


@dataclass(frozen=True)
class Choice:
    """A backend, and why it was chosen."""

    name: str
    reason: str


_choice: Choice


def start() -> None:
    """Choose the backend and install it. Raises ImportError if it cannot run."""
    global _choice
    _choice = _choose()
    if _choice.name == "off":
        return
    if _choice.name == "ascend":
        _load_torch_npu()
        parts = ["_ascend"]
    else:
        _keep_torch_npu_out(_choice.name)
        parts = ["_embedded", f"_{_choice.name}"]
    for part in parts:
        importlib.import_module(f"npu_ops.{part}").install()


def choice() -> Choice:
    return _choice


def backend() -> str:
    """The backend in use: "ascend", "host" or "checked", or "off" if there is none."""
    return _choice.name


def warm() -> None:
    """Compile and check the imported ops' kernels on the current card now, not at first use.

    Call it before capturing a graph. The other backends have nothing to compile.
    """
    if _choice.name == "ascend":
        importlib.import_module("npu_ops._ascend").warm()


def _setting() -> str:
    return os.environ.get("NPU_OPS_BACKEND") or "auto"


def _choose() -> Choice:
    value = _setting()
    if value not in _VALUES:
        raise ImportError(
            f"NPU_OPS_BACKEND={value!r} is not a backend. Use one of: {', '.join(_VALUES)}."
        )
    if value != "auto":
        note = "; torch_npu is the stand-in of npu-ops-testing" if _has_stand_in() else ""
        return Choice(value, f"NPU_OPS_BACKEND={value}{note}")
    if _torch_npu_is_installed():
        return Choice("ascend", "torch_npu is installed")
    if other := _other_accelerator():
        return Choice("off", f"torch_npu is not installed, and torch's accelerator is {other}")
    return Choice("host", "torch_npu is not installed")


def _other_accelerator() -> str | None:
    """A GPU that works. The embedded device would take its place as torch's accelerator."""
    import torch

    # Asked in the usual way, CUDA would start, and the process could no longer fork.
    check = "PYTORCH_NVML_BASED_CUDA_CHECK"
    unset = check not in os.environ
    os.environ.setdefault(check, "1")
    try:
        usable = [name for name in ("cuda", "xpu", "mtia") if getattr(torch, name).is_available()]
    finally:
        if unset:
            del os.environ[check]
    return usable[0] if usable else None


def _has_stand_in() -> bool:
    spec = None if "torch_npu" in sys.modules else importlib.util.find_spec("torch_npu")
    spec = getattr(sys.modules.get("torch_npu"), "__spec__", spec)
    return spec is not None and spec.loader_state == _STAND_IN


def _is_package(spec: importlib.machinery.ModuleSpec | None) -> bool:
    # A bare folder of that name, such as a checkout in the working directory, has no origin.
    return spec is not None and spec.origin is not None and spec.loader_state != _STAND_IN


def _torch_npu_is_loaded() -> bool:
    # Its extension is what claims the device; a test's stand-in has none.
    return "torch_npu._C" in sys.modules


def _torch_npu_is_installed() -> bool:
    if "torch_npu" in sys.modules:
        return _torch_npu_is_loaded()
    return _is_package(importlib.util.find_spec("torch_npu"))


def _load_torch_npu() -> None:
    if not _torch_npu_is_installed():
        raise ImportError(
            "NPU_OPS_BACKEND=ascend needs torch_npu, which is not installed. Install the "
            "torch-npu release that matches your torch, or set NPU_OPS_BACKEND=host to run "
            "without a card."
        )
    autoload = os.environ.get(_AUTOLOAD, "1")
    try:
        importlib.import_module("torch_npu")
    except Exception as error:
        os.environ[_AUTOLOAD] = autoload  # torch_npu turns it off while it loads
        raise ImportError(
            f"torch_npu is installed but cannot load: {_causes(error)}\n"
            "On a machine with a card, run `source /usr/local/Ascend/ascend-toolkit/set_env.sh` "
            "(or wherever CANN is installed) and check that torch, torch_npu and CANN match. To "
            f"run without a card, set NPU_OPS_BACKEND=host and {_AUTOLOAD}=0, or uninstall "
            "torch-npu."
        ) from error


def _causes(error: BaseException) -> str:
    text = f"{type(error).__name__}: {str(error).strip()}"
    return f"{text} ({_causes(error.__cause__)})" if error.__cause__ else text


def _keep_torch_npu_out(name: str) -> None:
    if _torch_npu_is_loaded():
        raise ImportError(
            f"NPU_OPS_BACKEND={name} needs the `npu` device for itself, but torch_npu has taken "
            f"it (`import torch` loads torch_npu). Set {_AUTOLOAD}=0 as well and do not import "
            "torch_npu, or unset NPU_OPS_BACKEND to use the card."
        )
    if _torch_npu_is_installed():
        # Left set, because a child process inherits the backend and may import torch first.
        os.environ[_AUTOLOAD] = "0"

    def refuse(module: ModuleType, execute: Callable[[ModuleType], None]) -> None:
        """The real one would abort the process. Libraries may still probe for it with find_spec."""
        if not _is_package(module.__spec__):
            return execute(module)
        raise ImportError(
            f"torch_npu cannot load: the {name} backend of npu_ops already provides "
            "the `npu` device, and a process has only one. Set NPU_OPS_BACKEND=ascend to use the "
            "card, or start the program with `npu-ops run`, which gives it a stand-in.",
            name="torch_npu",
        )

    around_import("torch_npu", refuse)
