"""Inputs for Huawei's op tests."""

import unittest
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from npu_ops_testing.stand_ins import lacking
from torch import Tensor

from .._formats import npu_format_cast
from .._npu import npu

__getattr__ = lacking(__name__)


def get_npu_device() -> str:
    return f"npu:{npu.current_device()}"


def _on_both(on_cpu: Tensor, acl_format: int, device: str | None) -> tuple[Tensor, Tensor]:
    on_npu = on_cpu.to(device or "npu")
    return on_cpu, on_npu if acl_format == -1 else npu_format_cast(on_npu, acl_format)


def create_common_tensor(
    item: Sequence[Any], minValue: float, maxValue: float, device: str | None = None
) -> tuple[Tensor, Tensor]:
    """Uniform values on the CPU and on npu. `item` is a NumPy dtype, a format and a shape."""
    dtype, acl_format, shape = item[:3]
    values = np.random.uniform(minValue, maxValue, shape).astype(dtype)
    return _on_both(torch.from_numpy(values), acl_format, device)


def create_dtype_tensor(
    shape: Sequence[int],
    dtype: torch.dtype,
    npu_format: int = -1,
    min_value: int = -5,
    max_value: int = 5,
    no_zero: bool = False,
    device: str | None = None,
) -> tuple[Tensor, Tensor]:
    values = torch.empty(shape, dtype=dtype)
    if dtype.is_floating_point:
        values.uniform_(min_value, max_value)
    else:
        values.random_(*((0, 2) if dtype == torch.bool else (min_value, max_value + 1)))
    return _on_both(values.masked_fill(values == 0, 1) if no_zero else values, npu_format, device)


def test_2args_broadcast(fn: Callable[[Tensor, Tensor], Tensor]) -> list[list[Any]]:
    """The CPU's and the device's results, as arrays, for some operands that broadcast."""
    pairs = [(torch.rand(3, 2, 4, 6), torch.rand(shape)) for shape in [(1, 1), (4, 6), (2, 1, 6)]]
    return [[fn(x, y).numpy(), fn(x.to("npu"), y.to("npu")).cpu().numpy()] for x, y in pairs]


vars(test_2args_broadcast)["__test__"] = False  # or pytest would collect it where it is imported


def SupportedDevices(supported_devices: Sequence[str]) -> Any:
    """Skip a test unless the chip's family, such as "Ascend910B", is listed."""
    supported = npu.get_device_name()[:10] in supported_devices
    return unittest.skipUnless(supported, f"only for {', '.join(supported_devices)}")
