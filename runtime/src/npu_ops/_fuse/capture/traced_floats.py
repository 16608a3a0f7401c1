"""A float argument while its function is traced.

torch's own SymFloat is a sympy expression, in which `(s + 1e20) - 1e20` is `s`, and it is no
`float` to `isinstance`. This one does Python's arithmetic again at each call, and gives torch a new
symbol for each outcome.
"""

import math
import operator
from collections.abc import Callable
from typing import Any, Protocol

import torch
from npu_ops._fuse.python_source import Script
from npu_ops._fuse.symbolic_sizes import SYMBOLIC, Sizes, code


class Owner(Protocol):
    script: Script
    sizes: Sizes
    varying: bool

    def new_float(self, text: str, value: float) -> "TracedFloat": ...


class TracedFloat(torch.SymFloat):
    def __init__(self, owner: Owner, symbol: torch.SymFloat, name: str) -> None:
        self.node = symbol.node
        self.symbol, self._owner, self._name = symbol, owner, name

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return float

    def pin(self) -> float:
        """Its present value, which later calls must share."""
        value = float(self._owner.sizes.values[self._name])
        self._owner.varying = True
        self._owner.script.require(f"{self._name}.hex() == {value.hex()!r}")
        return value

    def _derive(self, text: str) -> "TracedFloat":
        return self._owner.new_float(text, self._owner.sizes.evaluate(text))

    def _code(self, other: Any) -> str | None:
        if type(other) is TracedFloat:
            return other._name
        if isinstance(other, SYMBOLIC):
            return code(other.node.expr)
        return self._owner.script.constant(other) if isinstance(other, int | float) else None

    def _apply(self, sign: str, function: Callable[..., Any], other: Any, mirrored: bool) -> Any:
        if isinstance(other, torch.Tensor):
            return NotImplemented
        order = slice(None, None, -1 if mirrored else 1)
        if (text := self._code(other)) is None:
            return function(*[self.pin(), other][order])
        expression = f" {sign} ".join([self._name, text][order])
        if sign not in _COMPARISONS.values():
            return self._derive(expression)
        outcome = bool(self._owner.sizes.evaluate(expression))
        self._owner.script.require(expression if outcome else f"not {expression}")
        return outcome

    def __neg__(self) -> Any:
        return self._derive(f"-{self._name}")

    def __abs__(self) -> Any:
        return self._derive(f"abs({self._name})")

    def __bool__(self) -> bool:
        return bool(self != 0)


_ARITHMETIC = {
    "add": "+",
    "sub": "-",
    "mul": "*",
    "truediv": "/",
    "floordiv": "//",
    "mod": "%",
    "pow": "**",
}
_COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_PINNING = "float int round floor ceil trunc hash format str repr"


def _operator(name: str, sign: str, mirrored: bool) -> Callable[..., Any]:
    return lambda self, other: self._apply(sign, getattr(operator, name), other, mirrored)


def _pinning(name: str) -> Callable[..., Any]:
    return lambda self, *arguments: getattr(self.pin(), name)(*arguments)


for _name, _sign in (_ARITHMETIC | _COMPARISONS).items():
    setattr(TracedFloat, f"__{_name}__", _operator(_name, _sign, False))
for _name, _sign in _ARITHMETIC.items():
    setattr(TracedFloat, f"__r{_name}__", _operator(_name, _sign, True))
for _name in (*(f"__{each}__" for each in _PINNING.split()), "is_integer", "hex"):
    setattr(TracedFloat, _name, _pinning(_name))


def hint(value: float) -> float:
    """What torch takes the float to be. Its guards are then tried on the true value."""
    return float(value) if math.isfinite(value) else math.copysign(1e30, value)
