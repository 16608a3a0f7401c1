"""npu tensors between processes: torch.distributed over gloo, and multiprocessing."""

import functools
import os
import threading
from datetime import timedelta
from multiprocessing.reduction import ForkingPickler
from typing import Any

import torch
import torch.distributed as dist
from npu_ops import _native
from torch.multiprocessing.reductions import reduce_storage

_sharing = threading.Lock()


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


def _shared_memory(storage: torch.UntypedStorage) -> torch.UntypedStorage:
    """The CPU storage that holds a device storage's bytes, once those are in shared memory."""
    native = _native.load("_device")
    with _sharing:
        host: torch.UntypedStorage | None = native.adopted_by(storage)
        if host is None or not host.is_shared():
            host = torch.UntypedStorage._new_shared(storage.nbytes())
            host.copy_(storage)
            native.move_into(storage, host)
    return host


def _rebuild_storage(host: torch.UntypedStorage, device: torch.device) -> torch.UntypedStorage:
    storage = torch.empty(0, device=device).untyped_storage()
    _native.load("_device").move_into(storage, host)
    return storage


def _reduce_storage(storage: torch.UntypedStorage) -> Any:
    """As for the CPU, the receiver gets the same memory."""
    if storage.device.type == "npu":
        return _rebuild_storage, (_shared_memory(storage), storage.device)
    return reduce_storage(storage)


def _teach_share_memory() -> None:
    """torch does nothing for an accelerator's storage, so a fork would write to its own copy."""
    stock, stock_is_shared = torch.UntypedStorage.share_memory_, torch.UntypedStorage.is_shared

    @functools.wraps(stock)
    def share_memory_(self: torch.UntypedStorage, *arguments: Any, **options: Any) -> Any:
        if self.device.type == "npu":
            _shared_memory(self)
        return stock(self, *arguments, **options)

    def is_shared(self: torch.UntypedStorage) -> bool:
        """Newer releases of torch say this of every accelerator, but 2.7 does not."""
        return self.device.type == "npu" or stock_is_shared(self)

    torch.UntypedStorage.share_memory_ = share_memory_  # type: ignore[method-assign]
    torch.UntypedStorage.is_shared = is_shared  # type: ignore[method-assign,assignment]


def install() -> None:
    os.register_at_fork(before=_native.load("_device").stop_thread_pool)
    ForkingPickler.register(torch.UntypedStorage, _reduce_storage)
    _teach_share_memory()
    os.register_at_fork(
        before=_sharing.acquire, after_in_parent=_sharing.release, after_in_child=_sharing.release
    )
    # `import torch` has loaded torch.distributed, so this costs nothing.
    dist.Backend.backend_capability["gloo"].append("npu")
    dist.Backend.register_backend("hccl", _gloo_for_hccl, devices=["npu"])
    dist.Backend.default_device_backend_map["npu"] = "gloo"
    vars(dist)["is_hccl_available"] = is_hccl_available
    _keep_cpu_in_default_group()
