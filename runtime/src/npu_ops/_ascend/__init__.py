"""The ascend backend. Launches are in C++; a kernel's first use is here."""

from typing import Any

import torch
from npu_ops import _ops
from npu_ops._ascend import kernels
from npu_ops._native import core


def install() -> None:
    # An op may call this inside a compiled function, where dynamo would trace it and all that it
    # calls. torch.compiler.disable would do, but importing dynamo takes seconds.
    frames = torch._C._dynamo.eval_frame
    skip = frames._FrameAction.SKIP
    frames.set_code_exec_strategy(kernels.settle.__code__, frames._FrameExecStrategy(skip, skip))
    core.ascend.install(kernels.settle)


def warm() -> dict[str, str]:
    """Settle the imported ops' kernels on the current device, and return why any is refused."""
    npu: Any = torch.get_device_module("npu")
    device = npu.current_device()
    reasons = {
        kernel.name: core.ascend.warm(kernel, device)
        for op in _ops.imported()
        for kernel in op.kernels
    }
    return {name: reason for name, reason in reasons.items() if reason}
