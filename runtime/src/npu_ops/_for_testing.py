"""All that npu-ops-testing may take from the runtime's private parts, besides `_npu_ops_startup`.

The two wheels are released apart, so these stay as they are within a minor version.
"""

from typing import Any

from npu_ops._checked import CHIPS
from npu_ops._fuse import can_lower, packaged
from npu_ops._launch_times import watch as watch_launches
from npu_ops._model import stock_seconds
from npu_ops._native import core as _core
from npu_ops._ops import Op, import_installed, imported
from npu_ops._ops.aten import describe as describe_aten_op
from npu_ops._ops.custom import parse as describe_custom_op
from npu_ops._ops.custom import promote
from npu_ops._ops.description import (
    Description,
    Form,
    Interface,
    as_tuple,
    find_result_types,
    type_of,
)
from npu_ops._torch_compat import hide_from_dynamo
from npu_ops._traffic import moved as bytes_moved

__all__ = [
    "CHIPS",
    "Description",
    "Form",
    "Interface",
    "Op",
    "active_isa",
    "as_tuple",
    "available_isas",
    "bytes_moved",
    "can_lower",
    "describe_aten_op",
    "describe_custom_op",
    "embedded_devices",
    "find_result_types",
    "hide_from_dynamo",
    "import_installed",
    "imported",
    "op_sources",
    "packaged",
    "promote",
    "set_isa",
    "stock_seconds",
    "type_of",
    "watch_launches",
]

active_isa, available_isas, set_isa = _core.active_isa, _core.available_isas, _core.set_isa


def embedded_devices() -> Any:
    """For its `MOST`, `name` and `before_` hooks, and what `native` has of watch.h and work.h."""
    from npu_ops._embedded.npu import devices  # loads the device, which torch_npu's would not allow

    return devices


def op_sources(*arguments: Any, **options: Any) -> Any:
    """`sources` of npu_ops/_fuse/op_sources.py."""
    from npu_ops._fuse.op_sources import sources  # loads torch's tracing, which takes seconds

    return sources(*arguments, **options)
