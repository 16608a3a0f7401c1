"""The ops of the graph, and `step`, which applies one to values of any type.

No rewrite here changes a bit of any result.
"""

import functools
import math
from collections.abc import Callable

import torch
from npu_ops._fuse.graph import value_types as types
from npu_ops._fuse.graph.value_types import Kind, Type
from npu_ops._fuse.graph.values import Number, Op, Operation, Value, literal, operation

Term = Value | float


def between(name: str, low: float = -math.inf, high: float = math.inf) -> Op:
    """An op whose results lie in that range, whatever its operands are."""
    return Op(name, lambda *_: Type(Kind.REAL, low, high))


def _mask(*_: Type) -> Type:
    return types.MASK


ADD = Op("add", types.added, takes_number=True)
SUB = Op("sub", types.subtracted, takes_number=True)
MUL = Op("mul", types.multiplied, takes_number=True)
DIV = Op("div", types.divided)
MAX = Op("max", types.larger, takes_number=True)
MIN = Op("min", types.smaller, takes_number=True)
ABS = Op("abs", types.absolute)
SQRT, EXP, LN = between("sqrt", low=0), between("exp", low=0), Op("ln")
LT, GT, LE, GE, EQ = (Op(name, _mask, takes_number=True) for name in ("lt", "gt", "le", "ge", "eq"))
AND, OR, NOT = Op("and", _mask, 2), Op("or", _mask, 2), Op("not", _mask, 1)
SELECT = Op("select", lambda _, a, b: types.either(a, b), masks_in=1, takes_number=True)
FILL = Op("fill", lambda number: number, takes_number=True)
PLUS_ZERO = Op("plus_zero", lambda x: x)
"""Turns -0 into +0, as an integer has only that."""
SLOPE = between("slope", -2, 2)
"""Gives its operand, which is the derivative of an activation, and so is known to be finite."""

# The ops from here on are functions of npu_ops/formula.h, under their names there.
FLOOR, CEIL, TRUNC, ROUND = (
    Op(name, types.rounded_to_whole) for name in ("Floor", "Ceil", "Trunc", "Round")
)
ROUND_SMALL = Op("RoundSmall", types.rounded_to_whole)
SIGN_BIT = Op("SignBit", _mask)
ROUNDINGS = {
    dtype: Op(name, functools.partial(types.rounded_to, dtype))
    for dtype, name in [
        (torch.bfloat16, "RoundToBfloat16"),
        (torch.float16, "RoundToFloat16"),
        (torch.float32, "RoundToFloat32"),
    ]
}

_MIRRORED = {ADD: ADD, MUL: MUL, MAX: MAX, MIN: MIN, EQ: EQ, LT: GT, GT: LT, LE: GE, GE: LE}


def step(op: Op, *given: Term) -> Value:
    operands = [_value(each) for each in given]
    if (simpler := _simplify(op, *operands)) is not None:
        return simpler
    masks = [as_mask(each) for each in operands[: op.masks_in]]
    rest = operands[op.masks_in :]
    numbers = [rest.pop()] if op.takes_number and isinstance(rest[-1], Number) else []
    return operation(op, [*masks, *map(as_tensor, rest), *numbers])


Rule = Callable[..., Value]
"""Gives a value from operands."""


def as_rule(op: Op) -> Rule:
    return functools.partial(step, op)


add, sub, mul, div, where = map(as_rule, (ADD, SUB, MUL, DIV, SELECT))
both, either, negation = map(as_rule, (AND, OR, NOT))
equal, less, exp = map(as_rule, (EQ, LT, EXP))


def is_nan(x: Value) -> Value:
    return negation(equal(x, x))


def is_step(value: Value, op: Op) -> bool:
    return isinstance(value, Operation) and value.op == op


def is_literal(value: Value, number: float) -> bool:
    return value is literal(number)


def as_mask(operand: Term) -> Value:
    value = _value(operand)
    if value.is_mask:
        return value
    if is_step(value, SELECT) and tuple(value.operands[1:]) == (as_tensor(1), literal(0)):
        return value.operands[0]
    return step(NOT, step(EQ, value, 0))


def as_tensor(operand: Term) -> Value:
    """As floats in a tensor of the tile. A mask becomes 0 and 1."""
    value = _value(operand)
    if value.is_mask:
        return operation(SELECT, (value, as_tensor(1), literal(0)))
    return operation(FILL, (value,)) if isinstance(value, Number) else value


def rounded(value: Value, dtype: torch.dtype) -> Value:
    """The nearest number of a narrower float dtype."""
    return value if dtype in value.type.fits else step(ROUNDINGS[dtype], value)


def before_rounding(value: Value, dtype: torch.dtype | None) -> Value:
    """What to give a store of that dtype, which rounds by itself, or has no -0."""
    if dtype in (torch.int8, torch.uint8) and is_step(value, SELECT):
        test, number, otherwise = value.operands  # a store of bytes also turns NaN into 0
        value = number if test is equal(number, number) and is_literal(otherwise, 0) else value
    if dtype in (torch.int8, torch.uint8) and is_step(value, ROUND_SMALL):
        # A store of bytes also saturates, so it needs no clamp to their range.
        value, limits = value.operands[0], torch.iinfo(dtype)
        while any(
            is_step(value, op) and is_literal(value.operands[1], end)
            for op, end in ((MAX, limits.min), (MIN, limits.max))
        ):
            value = value.operands[0]
        return value
    if dtype and not dtype.is_floating_point and is_step(value, PLUS_ZERO):
        return value.operands[0]
    return value.operands[0] if dtype in ROUNDINGS and is_step(value, ROUNDINGS[dtype]) else value


def _value(operand: Term) -> Value:
    return operand if isinstance(operand, Value) else literal(operand)


def _is_negation(value: Value) -> bool:
    return is_step(value, MUL) and is_literal(value.operands[1], -1)


def _simplify(op: Op, *operands: Value) -> Value | None:
    first, last = operands[0], operands[-1]
    if op == NOT and is_step(as_mask(first), NOT):
        return as_mask(first).operands[0]
    if op == SELECT and not isinstance(last, Number):
        if isinstance(operands[1], Number) or is_step(as_mask(first), NOT):
            return step(SELECT, step(NOT, first), last, operands[1])
    elif len(operands) == 2 and isinstance(first, Number) and not isinstance(last, Number):
        if op in _MIRRORED:
            return step(_MIRRORED[op], last, first)
    elif op in (ADD, SUB) and _is_negation(last):
        return step(SUB if op == ADD else ADD, first, last.operands[0])
    elif op == ADD and _is_negation(first) and not isinstance(last, Number):
        return step(SUB, last, first.operands[0])
    elif op == MUL and _is_negation(first) and isinstance(last, Number) and not last.code:
        return step(MUL, first.operands[0], -1 * last.value)  # type: ignore[operator]
    elif op in (MUL, DIV) and is_literal(last, 1) and not first.is_mask:
        return first
    elif op == ADD and is_literal(last, 0):
        # Autograd adds the zeros around a part's gradient. Only the first of them can change a -0.
        if first is last or (is_step(first, ADD) and first.operands[1] is last):
            return first
    elif op == DIV and isinstance(last, Number) and last.value and not last.code:
        mantissa, exponent = math.frexp(last.value)
        if abs(mantissa) == 0.5 and abs(exponent) < 100:
            return step(MUL, first, 1 / last.value)
    elif op in (FLOOR, CEIL, TRUNC, ROUND) and first.type.kind == Kind.WHOLE:
        return first
    return None
