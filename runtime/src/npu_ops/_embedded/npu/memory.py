"""The allocator's statistics and cache, which `torch.accelerator` also reaches."""

from typing import Any

from npu_ops._embedded.npu.devices import Device, index_of, native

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
    "set_per_process_memory_fraction",
]

_FIGURES = ("current", "peak", "allocated", "freed")
_NONE = (0, 0, 0, 0)


def _figure(device: Device, counter: str, figure: str) -> int:
    return int(native.memory_statistics(index_of(device))[counter][_FIGURES.index(figure)])


def empty_cache() -> None:
    """Return the cached blocks to the system."""
    native.empty_cache()


def memory_allocated(device: Device = None) -> int:
    """The bytes in live storages, with no rounding."""
    return _figure(device, "allocated_bytes", "current")


def max_memory_allocated(device: Device = None) -> int:
    return _figure(device, "allocated_bytes", "peak")


def memory_reserved(device: Device = None) -> int:
    """The bytes in live and cached blocks."""
    return _figure(device, "reserved_bytes", "current")


def max_memory_reserved(device: Device = None) -> int:
    return _figure(device, "reserved_bytes", "peak")


def memory_stats(device: Device = None) -> dict[str, Any]:
    """The keys are those of any accelerator. There are no pools, so only "all" counts."""
    own = native.memory_statistics(index_of(device))
    counters = {
        **dict.fromkeys(["allocation", "active"], own["allocation"]),
        **dict.fromkeys(
            ["allocated_bytes", "active_bytes", "requested_bytes"], own["allocated_bytes"]
        ),
        **dict.fromkeys(["inactive_split", "inactive_split_bytes"], _NONE),
        "segment": own["segment"],
        "reserved_bytes": own["reserved_bytes"],
    }
    rows = dict.fromkeys(["oversize_allocations", "oversize_segments"], _NONE)
    for name, counter in counters.items():
        rows |= {f"{name}.all": counter, f"{name}.small_pool": _NONE, f"{name}.large_pool": _NONE}
    stats = {
        f"{name}.{figure}": value
        for name, counter in rows.items()
        for figure, value in zip(_FIGURES, counter, strict=True)
    }
    stats["num_device_alloc"], stats["num_device_free"] = own["segment"][2:]
    stats |= {"num_alloc_retries": own["retries"], "num_ooms": own["failures"]}
    stats |= {"max_split_size": 0, "num_sync_all_streams": 0}
    return dict(sorted(stats.items()))


def memory_summary(device: Device = None, abbreviated: bool = False) -> str:
    stats = memory_stats(device)
    return "\n".join(
        f"{kind:<9}  {stats[f'{kind}_bytes.all.current']:>15,} B now"
        f"  {stats[f'{kind}_bytes.all.peak']:>15,} B at peak"
        for kind in ("allocated", "reserved")
    )


def reset_peak_memory_stats(device: Device = None) -> None:
    native.reset_peaks(index_of(device))


reset_max_memory_allocated = reset_peak_memory_stats


def reset_accumulated_memory_stats(device: Device = None) -> None:
    native.reset_totals(index_of(device))


def mem_get_info(device: Device = None) -> tuple[int, int]:
    """The host's free and total memory, in bytes."""
    free, total = native.memory_info(index_of(device))
    return free, total


def set_per_process_memory_fraction(fraction: float, device: Device = None) -> None:
    """Make the device raise OutOfMemoryError beyond this share of the host's memory."""
    if not isinstance(fraction, float):
        raise TypeError(f"The fraction must be a float, but got {fraction!r}.")
    if not 0 <= fraction <= 1:
        raise ValueError(f"The fraction must be from 0 to 1, but got {fraction}.")
    _, total = mem_get_info(device)
    native.set_memory_quota(index_of(device), int(fraction * total))
