"""The embedded `npu` device, which the host and checked backends share."""

import functools
import os
import reprlib
import sys

import torch
from npu_ops import _native
from torch.utils import backend_registration


def _device_count(most: int) -> int:
    setting = os.environ.get("NPU_OPS_DEVICES") or "1"
    if setting.lstrip("0") not in map(str, range(1, most + 1)):
        raise ImportError(
            f"NPU_OPS_DEVICES={reprlib.repr(setting)} is not a number from 1 to {most}."
        )
    return int(setting.lstrip("0"))


@functools.cache
def install() -> None:
    """Give torch an `npu` device over host memory."""
    owner = torch._C._get_privateuse1_backend_name()
    if owner != "privateuseone":
        raise ImportError(
            "npu_ops cannot add its embedded npu device: torch has room for one third-party "
            f"device, and {owner!r} has taken it. Run without the package that provides {owner!r}; "
            "if torch loads it by itself, set TORCH_DEVICE_BACKEND_AUTOLOAD=0."
        )
    native = _native.load("_device")
    count = _device_count(native.MAX_DEVICES)
    backend_registration.rename_privateuse1_backend("npu")
    native.install(count)

    # These need the device as they load; `composites` registers its kernels.
    from npu_ops._embedded import (
        attention,
        autograd,
        compiler,
        composites,  # noqa: F401
        npu,
        processes,
        recurrent,
    )

    torch._register_device_module("npu", npu)
    for part in ("amp", "memory", "random", "streams"):
        sys.modules[f"torch.npu.{part}"] = getattr(npu, part)
    backend_registration.generate_methods_for_privateuse1_backend(for_storage=True)
    attention.install()
    autograd.install()
    compiler.install()
    processes.install()
    recurrent.install()
