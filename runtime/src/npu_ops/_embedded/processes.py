"""npu tensors between processes: torch.distributed over gloo, and multiprocessing."""

import functools
import os
from datetime import timedelta
from multiprocessing.reduction import ForkingPickler
from typing import Any

import torch
import torch.distributed as dist
from npu_ops import _native
from torch.multiprocessing.reductions import reduce_storage


def is_hccl_available() -> bool:
    return True


def _gloo_for_hccl(store: Any, rank: int, size: int, timeout: timedelta) -> Any:
    return dist.ProcessGroupGloo(store, rank, size, timeout)


def _keep_cpu_in_default_group() -> None:
    """Given no backend, torch serves the accelerator alone, which would break CPU programs."""
    configure = dist.BackendConfig.__init__

    @functools.wraps(configure)
    def configure_with_cpu(self: dist.BackendConfig, backend: dist.Backend) -> None:
        configure(self, backend)
        if str(backend) == dist.Backend.UNDEFINED:
            self.device_backend_map = {"cpu": dist.Backend("gloo"), **self.device_backend_map}

    dist.BackendConfig.__init__ = configure_with_cpu  # type: ignore[method-assign]


def _rebuild_storage(host: torch.UntypedStorage, device: torch.device) -> Any:
    return host.to(device=device)


def _reduce_storage(storage: torch.UntypedStorage) -> Any:
    """Send device memory by value, since it cannot be shared."""
    if storage.device.type == "npu":
        return _rebuild_storage, (storage.cpu(), storage.device)
    return reduce_storage(storage)


def install() -> None:
    os.register_at_fork(before=_native.load("_device").stop_thread_pool)
    ForkingPickler.register(torch.UntypedStorage, _reduce_storage)
    # `import torch` has loaded torch.distributed, so this costs nothing.
    dist.Backend.backend_capability["gloo"].append("npu")
    dist.Backend.register_backend("hccl", _gloo_for_hccl, devices=["npu"])
    dist.Backend.default_device_backend_map["npu"] = "gloo"
    vars(dist)["is_hccl_available"] = is_hccl_available
    _keep_cpu_in_default_group()
