"""Runs backward passes on the calling thread, as torch does for the CPU.

torch would give the device a worker thread. For a synchronous device that buys nothing, and costs
a hand-off for each pass, a second OpenMP pool on the same cores, and any backward in a forked
child. The device would also have no worker at all if a backward had run before our import.

Other devices keep their worker threads until the program makes its first npu tensor.
"""

import functools
from typing import Any

import torch
from npu_ops._embedded.npu.devices import native

_start_engine = functools.cache(native.start_autograd_without_worker)


class _CallingThreadEngine(torch._C._ImperativeEngine):
    def run_backward(self, *args: Any, **kwargs: Any) -> Any:
        _start_engine()
        if not native.was_used():
            return super().run_backward(*args, **kwargs)
        # The setting is per thread, so it cannot be made once for all.
        with torch.autograd.set_multithreading_enabled(False):
            return super().run_backward(*args, **kwargs)


def install() -> None:
    torch.autograd.Variable._execution_engine = _CallingThreadEngine()
