"""The time of one of torch's ops on a card, if only the memory holds it back."""

import math
from collections.abc import Callable
from typing import Any

import torch
from npu_ops import _model
from npu_ops._checked import Chip
from torch.utils._pytree import tree_leaves

# These read of their first tensor only about as much as they write.
_PICK = {"gather", "index", "index_select", "embedding", "nll_loss_forward", "nll_loss2d_forward"}
# For each of these, the place of an argument whose shape alone matters.
_IGNORE = {"nll_loss_backward": 1, "nll_loss2d_backward": 1, "copy_": 0, "copy": 0}
_IGNORE |= dict.fromkeys(("zeros_like", "ones_like", "full_like", "rand_like", "randn_like"), 0)
_IGNORE |= dict.fromkeys(("new_zeros", "new_ones", "new_full", "fill", "fill_", "zero_"), 0)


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
    read = [count(each) for place, each in enumerate(arguments) if place != _IGNORE.get(name)]
    if name in _PICK:
        read[0] = min(read[0], max(written, read[1]))
    return _model.stock_seconds(sum(read), written, chip)
