"""A stand-in for CANN, over which the real torch_npu and the `ascend` backend run with no card.

    python -m npu_ops_testing.cann npu-ops doctor

Inside such a process, the functions here watch and disturb it. They name an ACL function, such as
"aclrtcCompileProg" or "aclnnSqrt". NPU_OPS_CANN_CHIP, NPU_OPS_CANN_VERSION, NPU_OPS_CANN_DRIVER and
NPU_OPS_CANN_DEVICES set what it plays. NPU_OPS_CANN_MISSING takes away "bisheng", the compiler's
package, or "headers", the system's C++ headers.
"""

import ctypes
import os
from typing import Any

from npu_ops_testing.cann._install import HOME_VARIABLE

__all__ = ["active", "calls", "delay", "fail"]


def active() -> bool:
    """Whether this process runs over the stand-in."""
    return HOME_VARIABLE in os.environ


def calls(function: str) -> int:
    """How often this process has called `function`.

    Launches are also counted under their entry's name, and as "arguments_over_256_bytes" and
    "arguments_over_1024_bytes".
    """
    return int(_library().stand_in_calls(function.encode()))


def fail(function: str, times: int = 1, *, status: int | None = None) -> None:
    """Make the next calls of `function` return an error, here and in processes started later.

    The `status` is by default 207001, out of memory, for aclrtMalloc, and otherwise 507899.
    Two more names affect compiled kernels as they run: "kernel_faults" stops every stream of
    the kernel's device with an error, and "kernel_does_nothing" leaves its outputs unwritten.
    """
    status = status or (207001 if function == "aclrtMalloc" else 507899)
    _inject(_library().stand_in_fail, function, times, status)


def delay(function: str, milliseconds: int) -> None:
    """Make every later call of `function` wait before it acts, in the same processes."""
    _inject(_library().stand_in_delay, function, milliseconds)


def _inject(setter: Any, function: str, *values: int) -> None:
    setter.restype = ctypes.c_char_p
    table = setter(function.encode(), *values)
    if table is None:
        raise RuntimeError(f"The stand-in for CANN has no room to disturb {function!r}.")
    os.environ["NPU_OPS_CANN_INJECTIONS"] = table.decode()


def _library() -> ctypes.CDLL:
    if not active():
        raise RuntimeError(
            "This process does not run over the stand-in for CANN. Start it with "
            "`python -m npu_ops_testing.cann <command>`."
        )
    return ctypes.CDLL("libascendcl.so")
