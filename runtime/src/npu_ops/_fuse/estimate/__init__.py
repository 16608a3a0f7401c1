"""`npu_ops.estimate`: a function's time and memory on a card, fused and op by op."""

from collections.abc import Callable
from typing import Any

from npu_ops._fuse import Fused
from npu_ops._fuse.estimate.report import Estimate


def estimate(
    function: Callable[..., Any], *args: Any, chip: str = "910B2", **kwargs: Any
) -> Estimate:
    """Model a call of a plain or a fused function on a card. No time that it gives is measured.

    It runs nothing and touches no tensor's memory, so the tensors may be on the `meta` device.
    """
    from npu_ops._fuse.estimate import functions  # loads torch's tracing, which takes seconds

    if hasattr(function, "__self__") and isinstance(getattr(function, "__wrapped__", None), Fused):
        function, args = function.__wrapped__, (function.__self__, *args)  # type: ignore[attr-defined]
    if not callable(function):
        raise TypeError(f"npu_ops.estimate takes a function, and not {type(function).__name__}")
    fused = function if isinstance(function, Fused) else Fused(function)
    return functions.estimate(fused._name, fused._invocation(*fused._bind(args, kwargs)), chip)
