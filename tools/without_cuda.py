"""Lets torch_npu load beside a CUDA build of torch, which is all that PyPI has for x86-64.

torch_npu refuses a torch that was built for another accelerator, even on a machine without one.
The test-torch session has every process of its environment import this.
"""

import ctypes
import sys
from pathlib import Path
from typing import Any

_ALLOCATOR_KEYS = "_ZN3c1016CachingAllocator26AcceleratorAllocatorConfig14getMutableKeysB5cxx11Ev"


def _forget_allocator_keys(c10: Path) -> None:
    """CUDA has registered its settings, and torch_npu 2.14 aborts on a repeated one."""
    if keys := getattr(ctypes.CDLL(str(c10)), _ALLOCATOR_KEYS, None):
        # libstdc++'s unordered_set starts with its buckets, their count, a first node and a size.
        keys.restype = ctypes.POINTER(ctypes.c_size_t)
        fields = keys()
        ctypes.memset(fields[0], 0, fields[1] * ctypes.sizeof(ctypes.c_size_t))
        fields[2] = fields[3] = 0


class _Hook:
    @staticmethod
    def find_spec(name: str, *_: object) -> None:
        if name != "torch.types":  # any module that torch imports after its extension
            return
        extension = sys.modules["torch._C"]
        _forget_allocator_keys(Path(str(extension.__file__)).with_name("lib") / "libc10.so")
        built_for = extension._get_accelerator

        def accelerator(*arguments: object) -> Any:
            device = built_for(*arguments)
            return type(device)("cpu") if device.type == "cuda" else device

        extension._get_accelerator = accelerator  # type: ignore[attr-defined]


sys.meta_path.insert(0, _Hook)
