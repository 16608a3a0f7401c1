"""Activations and their derivatives, written so that a backward kernel computes each power once.

torch's decompositions would do for their values. These take fewer steps.
"""

from collections.abc import Callable

from npu_ops._fuse.graph import ops
from npu_ops._fuse.graph.ops import add, div, exp, mul, step, sub
from npu_ops._fuse.graph.values import Value


def _one_plus_power(x: Value) -> Value:
    return add(exp(mul(x, -1)), 1)


def _silu(x: Value) -> Value:
    return div(x, _one_plus_power(x))


def _silu_backward(grad: Value, x: Value) -> Value:
    return mul(grad, step(ops.SLOPE, div(add(sub(x, _silu(x)), 1), _one_plus_power(x))))


RULES: dict[str, Callable[..., Value]] = {
    "sigmoid": lambda x: div(1, _one_plus_power(x)),
    "silu": _silu,
    "silu_backward": _silu_backward,
}
FOR_HALF_RESULTS: dict[str, Callable[..., Value]] = {}
