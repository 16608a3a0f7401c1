"""The embedded `npu` device, which the host and checked backends share."""

import functools
import sys

import torch
from npu_ops import _native
from torch.utils import backend_registration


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
    backend_registration.rename_privateuse1_backend("npu")
    _native.load("_device").install()

    # These need the device as they load; `composites` registers its kernels.
    from npu_ops._embedded import autograd, compiler, composites, npu, processes  # noqa: F401

    torch._register_device_module("npu", npu)
    for part in ("amp", "memory", "random", "streams"):
        sys.modules[f"torch.npu.{part}"] = getattr(npu, part)
    backend_registration.generate_methods_for_privateuse1_backend(for_storage=True)
    autograd.install()
    compiler.install()
    processes.install()
