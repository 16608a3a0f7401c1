"""The time of one of torch's ops on a card, if only the memory holds it back."""

import math
from collections.abc import Callable
from typing import Any

import torch
from npu_ops import _model, _traffic
from npu_ops._checked import Chip
from torch.utils._pytree import tree_leaves


def seconds(
    op: Any, arguments: Any, results: Any, chip: Chip, size: Callable[[Any], int] = int
) -> float:
    """It is 0 for an op that launches nothing. `size` gives the value of a symbolic size."""

    def count(tensors: Any) -> int:
        return sum(
            each.itemsize
            * math.prod(
                size(n) for n, by in zip(each.shape, each.stride(), strict=True) if size(by)
            )
            for each in tree_leaves(tensors)
            if isinstance(each, torch.Tensor) and not each.is_cpu
        )

    name, written = op.overloadpacket.__name__, count(results)
    if not written or op.is_view or "empty" in name or name in ("_unsafe_view", "scalar_tensor"):
        return 0
    pairs = zip(op._schema.arguments, arguments, strict=False)
    given = {argument.name: count(value) for argument, value in pairs}
    return _model.stock_seconds(*_traffic.moved(name, given, written, name.endswith("_")), chip)
