"""The calls of torch that a trace made, kept so that they can run again on real tensors.

A gradient of a higher order needs torch's own autograd graph. Replaying these calls builds it
without the user's function, whose state may have changed, and without keeping that state alive.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from npu_ops._fuse.symbolic_sizes import SYMBOLIC, Sizes, expression
from torch.utils._pytree import tree_leaves, tree_map


class TorchCall(NamedTuple):
    """Its tensors are fake."""

    function: Any
    args: Any
    kwargs: Any
    results: list[Any]
    grad_mode: bool
    autocast: tuple[torch.dtype, bool]

    @classmethod
    def now(cls, function: Any, args: Any, kwargs: Any, result: Any) -> "TorchCall":
        autocast = torch.get_autocast_dtype("npu"), torch.is_autocast_enabled("npu")
        return cls(function, args, kwargs, tree_leaves(result), torch.is_grad_enabled(), autocast)

    def gave_data(self, tensor: Any, value: Any) -> bool:
        """Whether this call was `tensor.data`, and gave `value`."""
        is_data = self.function is getattr and self.args[1] == "data"
        return is_data and self.args[0] is tensor and self.results[0] is value


def replay(calls: Sequence[TorchCall], sizes: Sizes, real: dict[int, Any]) -> None:
    """`real` has a real tensor for the id of each fake input, and gains one for each result."""

    def actual(value: Any) -> Any:
        if type(value) is torch.Size:
            return torch.Size(map(actual, value))
        if type(value) is slice:
            return slice(*map(actual, (value.start, value.stop, value.step)))
        if isinstance(value, torch.Tensor):
            return real[id(value)]
        return sizes.of(expression(value)) if isinstance(value, SYMBOLIC) else value

    for call in calls:
        args, kwargs = tree_map(actual, (call.args, call.kwargs))
        with torch.set_grad_enabled(call.grad_mode), torch.autocast("npu", *call.autocast):
            results = tree_leaves(call.function(*args, **kwargs))
        real.update(zip(map(id, call.results), results, strict=True))
        for fake, result in zip(call.results, results, strict=True):
            if isinstance(fake, torch.Tensor) and fake._base is not None:
                real.setdefault(id(fake._base), result._base)  # as where `linear` gives a view
