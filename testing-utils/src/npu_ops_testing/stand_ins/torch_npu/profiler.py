"""`torch_npu.profiler` over torch's. The device's work is the CPU's, so that is what it records."""

import enum
from collections.abc import Iterable
from typing import Any

import torch
from npu_ops_testing.stand_ins import lacking
from torch.profiler import ProfilerAction, schedule

__all__ = [
    "AiCMetrics",
    "ExportType",
    "ProfilerAction",
    "ProfilerActivity",
    "ProfilerLevel",
    "profile",
    "schedule",
    "supported_activities",
    "tensorboard_trace_handler",
]
__getattr__ = lacking(__name__)

ProfilerActivity = enum.Enum("ProfilerActivity", "CPU NPU")
ProfilerLevel = enum.Enum("ProfilerLevel", "Level0 Level1 Level2 Level_none")
ExportType = enum.Enum("ExportType", "Db Text")
AiCMetrics = enum.Enum(
    "AiCMetrics",
    "AiCoreNone ArithmeticUtilization L2Cache Memory MemoryAccess MemoryL0 MemoryUB "
    "PipeUtilization ResourceConflictRatio",
)

# transfer_to_npu puts ours in the place of these.
_torch_handler = torch.profiler.tensorboard_trace_handler


class _ExperimentalConfig:
    """Accepted and ignored: it chooses among a card's counters."""

    def __init__(self, *settings: Any, **named_settings: Any) -> None:
        pass


def supported_activities() -> set[ProfilerActivity]:
    return set(ProfilerActivity)


def tensorboard_trace_handler(
    dir_name: str | None = None,
    worker_name: str | None = None,
    analyse_flag: bool = True,
    async_mode: bool = False,
) -> Any:
    return _torch_handler(dir_name or ".", worker_name)


class profile(torch.profiler.profile):
    def __init__(
        self,
        *,
        activities: Iterable[Any] | None = None,
        experimental_config: Any = None,
        **options: Any,
    ) -> None:
        super().__init__(activities=[torch.profiler.ProfilerActivity.CPU], **options)
