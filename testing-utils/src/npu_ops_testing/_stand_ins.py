"""The little of torch_npu, mx_driving and data_cache that Huawei's op tests import.

They exist only in `sys.modules`, and only once asked for.
"""

import importlib.util
import sys
import types
import unittest
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch


def _add_module(name: str, **members: object) -> None:
    module = types.ModuleType(name)
    vars(module).update(members, __path__=[])
    sys.modules[name] = module
    parent, _, child = name.rpartition(".")
    if parent:
        setattr(sys.modules[parent], child, module)


def _as_array(values: Any) -> Any:
    return values.detach().cpu().numpy() if isinstance(values, torch.Tensor) else np.asarray(values)


class TestCase(unittest.TestCase):
    def assertRtolEqual(self, a: Any, b: Any, prec: float = 1e-4, prec16: float = 1e-3) -> None:
        """Every element must be within the tolerance, as an absolute or as a relative one."""
        a, b = _as_array(a), _as_array(b)
        if (a.shape, a.dtype) != (b.shape, b.dtype):
            self.fail(f"{a.dtype} of shape {a.shape} is not {b.dtype} of shape {b.shape}")
        differs = (a != b) & ~((a != a) & (b != b))
        x, y = a[differs].astype(np.float64), b[differs].astype(np.float64)
        tolerance = prec16 if a.dtype == np.float16 else prec
        scale = np.maximum(1, np.minimum(np.abs(x), np.abs(y)))
        wrong = ~(np.abs(x - y) <= tolerance * scale) | np.isinf(x) | np.isinf(y)
        if wrong.any():
            self.fail(f"{wrong.sum()} of {a.size} elements differ: {x[wrong][0]} and {y[wrong][0]}")


def npu_format_cast(tensor: torch.Tensor, acl_format: int) -> torch.Tensor:
    """The embedded device has one layout, which stands for every format."""
    return tensor.clone()


def create_common_tensor(
    item: Sequence[Any], low: float, high: float
) -> tuple[torch.Tensor, torch.Tensor]:
    dtype, acl_format, shape = item
    on_cpu = torch.from_numpy(np.random.uniform(low, high, shape).astype(dtype))
    on_npu = on_cpu.to("npu")
    return on_cpu, on_npu if acl_format == -1 else npu_format_cast(on_npu, acl_format)


def golden_data_cache(*_: object, **__: object) -> Callable[[Any], Any]:
    return lambda function: function


def install_torch_npu() -> None:
    _add_module("torch_npu", npu_format_cast=npu_format_cast)
    _add_module("torch_npu.testing")
    _add_module("torch_npu.testing.testcase", TestCase=TestCase, run_tests=unittest.main)
    _add_module("torch_npu.testing.common_utils", create_common_tensor=create_common_tensor)


def install_driving_sdk() -> None:
    """Puts our hypot in mx_driving's place, even beside the real one: ours is under test."""
    _add_module("data_cache", golden_data_cache=golden_data_cache)
    if importlib.util.find_spec("npu_ops_hypot") is None:
        return
    ours = importlib.import_module("npu_ops_hypot")
    _add_module("mx_driving", hypot=ours.hypot)
    _add_module("mx_driving.ops")
    _add_module("mx_driving.ops.hypot", hypot=ours.hypot, Hypot=ours.Hypot)
