"""The allocator's statistics and cache, which `torch.accelerator` also reaches."""

from typing import Any

from npu_ops._embedded.npu.devices import Device, index_of
from torch import accelerator

__all__ = [
    "empty_cache",
    "max_memory_allocated",
    "max_memory_reserved",
    "mem_get_info",
    "memory_allocated",
    "memory_reserved",
    "memory_stats",
    "memory_summary",
    "reset_accumulated_memory_stats",
    "reset_max_memory_allocated",
    "reset_peak_memory_stats",
]


def empty_cache() -> None:
    """Return the cached blocks to the system."""
    accelerator.empty_cache()


def memory_allocated(device: Device = None) -> int:
    """The bytes in live storages, with no rounding."""
    return accelerator.memory_allocated(index_of(device))


def max_memory_allocated(device: Device = None) -> int:
    return accelerator.max_memory_allocated(index_of(device))


def memory_reserved(device: Device = None) -> int:
    """The bytes in live and cached blocks."""
    return accelerator.memory_reserved(index_of(device))


def max_memory_reserved(device: Device = None) -> int:
    return accelerator.max_memory_reserved(index_of(device))


def memory_stats(device: Device = None) -> dict[str, Any]:
    return accelerator.memory_stats(index_of(device))


def memory_summary(device: Device = None, abbreviated: bool = False) -> str:
    stats = memory_stats(device)
    return "\n".join(
        f"{kind:<9}  {stats[f'{kind}_bytes.all.current']:>15,} B now"
        f"  {stats[f'{kind}_bytes.all.peak']:>15,} B at peak"
        for kind in ("allocated", "reserved")
    )


def reset_peak_memory_stats(device: Device = None) -> None:
    accelerator.reset_peak_memory_stats(index_of(device))


reset_max_memory_allocated = reset_peak_memory_stats


def reset_accumulated_memory_stats(device: Device = None) -> None:
    accelerator.reset_accumulated_memory_stats(index_of(device))


def mem_get_info(device: Device = None) -> tuple[int, int]:
    """The host's free and total memory, in bytes."""
    return accelerator.get_memory_info(index_of(device))
