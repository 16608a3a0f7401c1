"""Lets torch_npu load beside a CUDA build of torch, which is all that PyPI has for x86-64.

torch_npu refuses a torch that was built for another accelerator, even on a machine without one.
The test-torch session has every process of its environment import this.
"""

import ctypes
from pathlib import Path
from typing import Any

from _npu_ops_startup.imports import after_import

_ALLOCATOR_KEYS = "N3c1016CachingAllocator26AcceleratorAllocatorConfig14getMutableKeysB5cxx11Ev"


def _forget_allocator_keys(path: Path) -> None:
    """CUDA has registered its settings, and newer torch_npu aborts on a repeated one."""
    c10, words = ctypes.CDLL(str(path)), ctypes.POINTER(ctypes.c_size_t)
    if variable := getattr(c10, f"_ZZ{_ALLOCATOR_KEYS}E4keys", None):
        keys = ctypes.cast(variable, words)
    elif getter := getattr(c10, f"_Z{_ALLOCATOR_KEYS}", None):
        getter.restype = words
        keys = getter()
    else:
        return
    # libstdc++'s unordered_set starts with its buckets, their count, a first node and a size.
    ctypes.memset(keys[0], 0, keys[1] * ctypes.sizeof(ctypes.c_size_t))
    keys[2] = keys[3] = 0


def _hide_cuda(extension: Any) -> None:
    _forget_allocator_keys(Path(extension.__file__).with_name("lib") / "libc10.so")
    built_for = extension._get_accelerator

    def accelerator(*arguments: object) -> Any:
        device = built_for(*arguments)
        return type(device)("cpu") if device.type == "cuda" else device

    extension._get_accelerator = accelerator


after_import("torch._C", _hide_cuda)
