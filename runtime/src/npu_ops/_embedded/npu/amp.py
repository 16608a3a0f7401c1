"""`torch.npu.amp`: torch_npu's spelling of `torch.amp`."""

import functools
from collections.abc import Callable
from typing import Any

import torch

__all__ = ["GradScaler", "autocast", "custom_bwd", "custom_fwd"]


def autocast(
    enabled: bool = True, dtype: torch.dtype = torch.float16, cache_enabled: bool = True
) -> torch.autocast:
    return torch.autocast("npu", dtype=dtype, enabled=enabled, cache_enabled=cache_enabled)


class GradScaler(torch.amp.GradScaler):
    """With `dynamic=False` the scale stays fixed."""

    def __init__(
        self,
        init_scale: float = 2.0**16,
        growth_factor: float = 2.0,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
        dynamic: bool = True,
        enabled: bool = True,
    ) -> None:
        super().__init__("npu", init_scale, growth_factor, backoff_factor, growth_interval, enabled)
        if not dynamic:
            self.set_growth_factor(1.0)
            self.set_backoff_factor(1.0)


custom_fwd: Callable[..., Any] = functools.partial(torch.amp.custom_fwd, device_type="npu")
custom_bwd: Callable[..., Any] = functools.partial(torch.amp.custom_bwd, device_type="npu")
