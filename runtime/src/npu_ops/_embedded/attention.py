"""Keeps torch's fused transformer path from escaping `torch.autocast("npu")`.

torch's layers leave that path under autocast, but they ask only whether CUDA's is on.
"""

import torch


def get_fastpath_enabled() -> bool:
    # TorchScript compiles this, and skips the branch.
    if not torch.jit.is_scripting():  # type: ignore[attr-defined]
        # Dynamo would refuse a call to the function that this replaces.
        return torch.backends.mha._is_fastpath_enabled and not torch.is_autocast_enabled("npu")
    return True


def install() -> None:
    torch.backends.mha.get_fastpath_enabled = get_fastpath_enabled
