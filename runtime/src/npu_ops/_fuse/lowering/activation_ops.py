"""Activations and their derivatives, and the quicker functions that serve for a half result.

torch's decompositions would give the same values. Here an activation and its derivative are written
around one exponential, which a backward kernel that needs both then computes once.
"""

import math
from typing import NamedTuple

import torch
from npu_ops._fuse.graph import ops
from npu_ops._fuse.graph.ops import Rule, add, as_rule, between, mul, step, sub
from npu_ops._fuse.graph.values import Op, Value

# GELU's approximation is x / (1 + exp(x (a + b x^2))).
_A = -2 * math.sqrt(2 / math.pi)
_B = _A * 0.044715


def _times_slope(grad: Value, slope: Value) -> Value:
    return mul(grad, step(ops.SLOPE, slope))


class _Activations(NamedTuple):
    exp: Rule
    div: Rule

    def silu(self, x: Value) -> Value:
        return self.div(x, self._silu_divisor(x))

    def silu_backward(self, grad: Value, x: Value) -> Value:
        return _times_slope(grad, self.div(add(sub(x, self.silu(x)), 1), self._silu_divisor(x)))

    def _silu_divisor(self, x: Value) -> Value:
        return add(self.exp(mul(x, -1)), 1)

    def gelu_tanh(self, x: Value) -> Value:
        return self.div(x, self._gelu_divisor(x))

    def gelu_tanh_backward(self, grad: Value, x: Value) -> Value:
        rate = step(ops.MIN, add(mul(mul(x, x), -3 * _B), -_A), 1e6)  # so that nothing overflows
        above = add(mul(rate, sub(x, self.gelu_tanh(x))), 1)
        return _times_slope(grad, self.div(above, self._gelu_divisor(x)))

    def _gelu_divisor(self, x: Value) -> Value:
        return add(self.exp(mul(add(mul(mul(x, x), _B), _A), x)), 1)

    def mish(self, x: Value) -> Value:
        _, _, product = self._mish_parts(x)
        return mul(self.div(product, add(product, 2)), x)

    def mish_backward(self, grad: Value, x: Value) -> Value:
        bounded, power, product = self._mish_parts(x)
        share = self.div(mul(sub(product, power), 4), add(product, 2))
        # As in torch, the slope at an infinite x is NaN.
        above = add(add(mul(bounded, share), product), sub(x, x))
        return _times_slope(grad, self.div(above, add(product, 2)))

    def _mish_parts(self, x: Value) -> tuple[Value, Value, Value]:
        """tanh(softplus(x)) is m / (m + 2), where m = e^x (e^x + 2). At 22 that is already 1."""
        bounded = step(ops.MIN, x, 22)
        power = self.exp(bounded)
        return bounded, power, mul(add(power, 2), power)

    def rules(self) -> dict[str, Rule]:
        names = "silu", "gelu_tanh", "mish"
        return {each: getattr(self, each) for name in names for each in (name, f"{name}_backward")}


def _coarse(name: str, low: float = -math.inf, high: float = math.inf) -> Rule:
    return as_rule(between(f"coarse::{name}", low, high))


RULES = _Activations(ops.exp, ops.div).rules()
RULES["gelu"] = as_rule(Op("Gelu"))
RULES["sigmoid"] = lambda x: ops.div(1, add(ops.exp(mul(x, -1)), 1))

_FOR_HALVES: dict[str, Rule] = {
    **{name.lower(): _coarse(name) for name in ("Expm1", "Log1p", "Log2", "Log10", "Gelu")},
    **{name.lower(): _coarse(name, -1, 1) for name in ("Tanh", "Erf", "Sin", "Cos")},
    **{name.lower(): _coarse(name, low=0) for name in ("Exp", "Exp2", "Erfc")},
    "log": _coarse("Ln"),
    "sigmoid": _coarse("Sigmoid", 0, 1),
    "gelu_backward": lambda grad, x: _times_slope(grad, _coarse("GeluSlope")(x)),
    "softplus": lambda x, *_, **__: _coarse("Softplus", low=0)(x),
    "softplus_backward": lambda grad, x, *_: mul(grad, _coarse("Sigmoid", 0, 1)(x)),
}
# Beside a derivative's root, a float16 shows more bits of the exponential than a coarse one has.
_QUOTIENT = as_rule(Op("coarse::Quotient", ops.DIV.infer))
FOR_HALF_RESULTS = {
    torch.bfloat16: _FOR_HALVES | _Activations(_coarse("Exp", low=0), _QUOTIENT).rules(),
    torch.float16: _FOR_HALVES | _Activations(_coarse("FineExp", low=0), _QUOTIENT).rules(),
}
