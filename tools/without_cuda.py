"""Lets torch_npu load beside a CUDA build of torch, which is all that PyPI has for x86-64.

torch_npu refuses a torch that was built for another accelerator, even on a machine without one.
The test-torch session has every process of its environment import this.
"""

import sys
from typing import Any


class _Hook:
    @staticmethod
    def find_spec(name: str, *_: object) -> None:
        if name != "torch.types":  # any module that torch imports after its extension
            return
        extension = sys.modules["torch._C"]
        built_for = extension._get_accelerator

        def accelerator(*arguments: object) -> Any:
            device = built_for(*arguments)
            return type(device)("cpu") if device.type == "cuda" else device

        extension._get_accelerator = accelerator  # type: ignore[attr-defined]


sys.meta_path.insert(0, _Hook)
