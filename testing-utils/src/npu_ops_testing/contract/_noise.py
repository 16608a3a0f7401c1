"""How far rounding takes torch's own formula from its exact value, as where its terms cancel."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from npu_ops_testing.accuracy import Array
from torch.utils._python_dispatch import TorchDispatchMode

_EPS = torch.finfo(torch.float32).eps
_TRIALS = 16


class _RoundingAtRandom(TorchDispatchMode):
    """Gives float64 the errors of float32. Running in float32 itself would also overflow, and
    would often be exact by luck."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        computes = torch.Tag.pointwise in func.tags and not func._schema.is_mutable
        if computes and getattr(result, "dtype", None) == torch.float64:
            return result * (1 + _EPS * (torch.rand_like(result) - 0.5))
        return result


def noise(formula: Callable[[], Sequence[Array]], eps: float) -> list[Array]:
    """The largest error seen in each value of a float64 formula, had its steps been `eps` apart."""
    exact = np.array(formula())
    largest = np.zeros_like(exact)
    for _ in range(_TRIALS):
        with _RoundingAtRandom(), np.errstate(all="ignore"):
            largest = np.fmax(largest, np.abs(np.array(formula()) - exact))
    return list(np.nan_to_num(largest, posinf=0) * (eps / _EPS))
