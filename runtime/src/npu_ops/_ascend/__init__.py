"""The ascend backend. Launches are in C++; a kernel's first use is here."""

from pathlib import Path
from typing import Any

import torch
import torch_npu
from npu_ops import _torch_compat
from npu_ops._ascend import kernels
from npu_ops._native import core

_TASK_QUEUE_LIBRARY = Path(torch_npu.__file__).with_name("lib") / "libtorch_npu.so"

joins_task_queue = False
"""If not, each launch waits until torch_npu's task queue is empty."""


def install() -> None:
    global joins_task_queue
    _torch_compat.hide_from_dynamo(kernels.settle)  # an op may call it in a compiled function
    _torch_compat.hide_from_dynamo(_drained_stream)
    joins_task_queue = core.ascend.install(
        bytes(_TASK_QUEUE_LIBRARY), _drained_stream, kernels.settle
    )


def _drained_stream() -> int:
    return int(torch_npu.npu.current_stream().npu_stream)


def warm() -> dict[str, str]:
    """Settle the loaded kernels on the current device, and return why any is refused."""
    npu: Any = torch.get_device_module("npu")
    device = npu.current_device()
    reasons = {kernel.name: core.ascend.warm(kernel, device) for kernel in core.loaded_kernels()}
    return {name: reason for name, reason in reasons.items() if reason}
