"""Python's numbers as values, and values converted to a dtype as torch converts them."""

from typing import Any

import torch
from npu_ops._fuse.graph import ops, reductions, value_types, views
from npu_ops._fuse.graph.value_types import LARGEST_EXACT, Kind
from npu_ops._fuse.graph.values import (
    Number,
    Operation,
    Pieces,
    Unfusable,
    Value,
    attribute,
    literal,
    rewritten,
)
from npu_ops._fuse.symbolic_sizes import SYMBOLIC, Sizes, code, expression

FLOATS = (torch.float32, torch.float16, torch.bfloat16, torch.float64)
INTEGERS = (torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)
INEXACT = "it needs exact integer arithmetic"


class Inexact(Unfusable):
    def __init__(self) -> None:
        super().__init__(INEXACT)


def narrowed(number: float, dtype: torch.dtype, checked: bool) -> float:
    """As torch stores it. With `checked`, an overflow raises torch's error."""
    if checked:
        return float(torch.full((2,), number, dtype=dtype, device="cpu")[0])
    return float(torch.tensor(number, dtype=torch.float64, device="cpu").to(dtype))


class Conversions:
    """`compute` is the kernels' dtype. With `varying`, another trace may differ in its floats, so
    they become attributes, and those traces share their kernels."""

    def __init__(self, sizes: Sizes, compute: torch.dtype, varying: bool) -> None:
        self.sizes, self.compute, self._varying = sizes, compute, varying

    def operand(self, argument: Any, among_integers: bool = False) -> Any:
        """A number as a value. Anything else stays as it is."""
        if isinstance(argument, SYMBOLIC):
            number = expression(argument)
            if number.free_symbols:
                is_count = among_integers and isinstance(argument, torch.SymInt)
                return reductions.count(self.sizes, number) if is_count else attribute(code(number))
            argument = (
                float(number)
                if number.is_Float
                else int(bool(number) if number.is_Boolean else number)
            )
        if isinstance(argument, complex):
            raise Unfusable("a number is complex")
        if isinstance(argument, float) and self._varying:
            return self._attribute_for(argument)
        return literal(argument) if isinstance(argument, int | float) else argument

    def _attribute_for(self, number: float, known: value_types.Type = value_types.REAL) -> Number:
        return Number(number, self.sizes.script.constant(number), known)

    def code_of(self, number: Number) -> str:
        return number.code or self.sizes.script.constant(number.value)

    def inverse(self, number: Number) -> Number | None:
        """1 / number, if the number is so ordinary that a product with that cannot go wrong."""
        test = f"1e-30 < abs({self.code_of(number)}) < 1e30"
        is_ordinary = self.sizes.evaluate(test)
        if number.value is None:
            self.sizes.script.require(test if is_ordinary else f"not {test}")
        if not is_ordinary:
            return None
        return attribute(f"(1 / {number.code})") if number.code else literal(1 / number.value)  # type: ignore[operator]

    def promoted(
        self, value: Value, source: Any, dtype: torch.dtype, checked: bool = False
    ) -> Value:
        """As an op converts an operand to `dtype`. `source` is the operand's tensor or number.

        Where the operand's own dtype is no wider, the value stays as it is, rounded or not.
        """
        if dtype in FLOATS and torch.is_tensor(source) and not isinstance(value, Number):
            if dtype in value_types.of_dtype(source.dtype).fits:
                return value
        elif dtype in INTEGERS and isinstance(value, Number) and not self._is_within(value, dtype):
            raise Inexact
        return self.converted(value, dtype, checked) if dtype not in INTEGERS else value

    def converted(self, value: Value, dtype: torch.dtype, checked: bool = False) -> Value:
        """Exactly what a tensor of that dtype would hold. For an integer dtype it must be whole."""
        if dtype == torch.bool:
            return views.elementwise(self.sizes, ops.as_mask, [value])
        if dtype in INTEGERS:
            return views.elementwise(
                self.sizes, lambda x: self._as_integer(x, dtype, value), [value]
            )
        if isinstance(value, Number):
            return self._rounded_number(value, dtype, checked)
        if dtype.itemsize >= self.compute.itemsize:
            return value
        return views.elementwise(self.sizes, lambda x: self._rounded(x, dtype), [value])

    def truncated(self, value: Value, dtype: torch.dtype) -> Value:
        """Floats as integers. Beyond 32 or 64 bits torch's result is undefined, and so is this."""

        def truncate(x: Value) -> Value:
            whole = _clamped_first(x) or without_negative_zero(ops.step(ops.TRUNC, x))
            whole = whole if dtype.itemsize > 2 else self._as_integer(whole, dtype, whole)
            return ops.where(ops.equal(whole, whole), whole, 0)  # no integer is NaN

        return views.elementwise(self.sizes, truncate, [value])

    def _rounded(self, value: Value, dtype: torch.dtype) -> Value:
        if isinstance(value, Number):
            return self._rounded_number(value, dtype, False)
        return ops.rounded(value, dtype)

    def _rounded_number(self, number: Number, dtype: torch.dtype, checked: bool) -> Number:
        if dtype in number.type.fits or (dtype.itemsize >= self.compute.itemsize and not checked):
            return number
        known = value_types.of_dtype(dtype)
        if number.value is None:
            name = self.sizes.script.constant
            return attribute(f"{name(narrowed)}({number.code}, {name(dtype)}, {checked})", known)
        value = narrowed(number.value, dtype, checked)
        if dtype.itemsize >= self.compute.itemsize:
            return number
        return self._attribute_for(value, known) if number.code else literal(value)

    def _is_within(self, value: Value, dtype: torch.dtype) -> bool:
        limits = torch.iinfo(dtype)
        return (
            value.type.is_integer and limits.min <= value.type.low <= value.type.high <= limits.max
        )

    def _as_integer(self, part: Value, dtype: torch.dtype, whole: Value) -> Value:
        part = ops.as_tensor(part) if part.is_mask else part
        is_exact = part.type.kind == Kind.WHOLE
        if self._is_within(part, dtype) and (is_exact or not isinstance(whole, Pieces)):
            return part
        if not is_exact or dtype.itemsize > 2:
            raise Inexact
        # A card's casts saturate, and torch's wrap.
        span, least = 2 ** (8 * dtype.itemsize), torch.iinfo(dtype).min
        turns = ops.step(ops.FLOOR, ops.mul(ops.sub(part, least), 1 / span))
        wrapped = ops.sub(part, ops.mul(turns, span))
        bounded = ops.step(ops.MIN, ops.step(ops.MAX, wrapped, least), least + span - 1)
        return ops.step(ops.TRUNC, bounded)


def _clamped_first(value: Value) -> Value | None:
    """A `round` that is then clamped, as in quantising, is quicker the other way round."""
    bounds, inner = list[Value](), value
    while isinstance(inner, Operation) and inner.op in (ops.MAX, ops.MIN):
        inner, bound = inner.operands
        bounds.insert(0, bound)
    is_small = value.type.kind == Kind.WHOLE and value.type.magnitude <= 2**22
    if not (is_small and ops.is_step(inner, ops.ROUND) and all(x.is_constant for x in bounds)):
        return None
    clamped = rewritten(value, lambda each: inner.operands[0] if each is inner else None)
    return ops.step(ops.ROUND_SMALL, clamped)


def without_negative_zero(value: Value) -> Value:
    return value if value.type.low > 0 else ops.step(ops.PLUS_ZERO, value)


def compare_exactly(a: Value, b: Value) -> bool:
    """Whether two integers compare as their floats do. Rounding keeps any integer on its side of
    a small one."""
    types = [each.type if not each.is_mask else value_types.whole(0, 1) for each in (a, b)]
    exact = [each for each in types if each.kind == Kind.WHOLE]
    is_small = any(each.magnitude < LARGEST_EXACT for each in exact)
    return all(each.is_integer for each in types) and (len(exact) == 2 or is_small)
