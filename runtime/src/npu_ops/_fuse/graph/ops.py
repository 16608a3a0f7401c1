"""The instructions that a generated kernel has, and steps in the forms that those take.

No rewrite here changes a bit of any result.
"""

import math
from typing import Any, NamedTuple

import torch
from npu_ops._fuse.graph.values import Number, Operation, Value, literal, raw_step

Term = Value | float


class Instruction(NamedTuple):
    name: str
    """For the value that it gives."""
    line: str
    """C++, in which {0} is the destination."""
    with_number: str | None = None
    """The same where the last operand is a number."""
    masks_in: int = 0
    gives_mask: bool = False
    temporaries: int = 0
    masks: int = 0
    """These two are what it holds for itself."""
    header: str = ""


def _plain(name: str, arity: int, with_number: str | None = None) -> Instruction:
    operands = ", ".join(f"{{{index}}}" for index in range(arity + 1))
    return Instruction(name.lower(), f"{name}({operands}, n);", with_number)


def _binary(name: str) -> Instruction:
    return _plain(name, 2, name + "s({0}, {1}, {2}, n);")


def _comparison(mode: str) -> Instruction:
    rest = f"({{0}}, {{1}}, {{2}}, CMPMODE::{mode}, n);"
    return Instruction(mode.lower(), f"Compare{rest}", f"CompareScalar{rest}", gives_mask=True)


def _logic(name: str, arity: int) -> Instruction:
    return _plain(f"Mask{name}", arity)._replace(name=name.lower(), masks_in=arity, gives_mask=True)


def function(name: str, temporaries: int, masks: int, arity: int = 1, **more: Any) -> Instruction:
    """One of functions.h, with the temporaries and masks that its manual gives."""
    operands = ", ".join(f"{{{index}}}" for index in range(arity + 1))
    line = f"npu_ops::{name}(tile, {operands});"
    label = name.partition("<")[0].lower()
    return Instruction(label, line, temporaries=temporaries, masks=masks, **more)


ADD, MUL, MAX, MIN = map(_binary, ("Add", "Mul", "Max", "Min"))
SUB = _plain("Sub", 2, "Adds({0}, {1}, -{2}, n);")
DIV = _plain("Div", 2)
ABS, SQRT, LN, EXP = (_plain(name, 1) for name in ("Abs", "Sqrt", "Ln", "Exp"))
LT, GT, LE, GE, EQ = map(_comparison, ("LT", "GT", "LE", "GE", "EQ"))
AND, OR, NOT = _logic("And", 2), _logic("Or", 2), _logic("Not", 1)
FILL = Instruction("constant", "", "Duplicate({0}, {1}, n);")
SELECT = Instruction(
    "chosen",
    "Select({0}, {1}, {2}, {3}, kFromTensors, n);",
    "Select({0}, {1}, {2}, {3}, kOrScalar, n);",
    masks_in=1,
)
ROUNDINGS = {
    torch.bfloat16: function("RoundTo<7, 127>", 3, 1),
    torch.float16: function("RoundTo<10, 15>", 3, 1),
    torch.float32: function("RoundTo<23, 127>", 3, 1),
}
_MIRRORED = {ADD: ADD, MUL: MUL, MAX: MAX, MIN: MIN, EQ: EQ, LT: GT, GT: LT, LE: GE, GE: LE}


def is_step(value: Value, instruction: Instruction) -> bool:
    return isinstance(value, Operation) and value.instruction == instruction


def is_mask(value: Value) -> bool:
    return isinstance(value, Operation) and value.instruction.gives_mask


def is_literal(value: Value, number: float) -> bool:
    return value is literal(number)


def as_mask(operand: Term) -> Value:
    value = _value(operand)
    if is_mask(value):
        return value
    if is_step(value, SELECT) and tuple(value.operands[1:]) == (as_tensor(1), literal(0)):
        return value.operands[0]
    return step(NOT, step(EQ, value, 0))


def as_tensor(operand: Term) -> Value:
    """As floats in a tensor of the tile. A mask becomes 0 and 1."""
    value = _value(operand)
    if is_mask(value):
        return raw_step(SELECT, (value, as_tensor(1), literal(0)))
    return raw_step(FILL, (value,)) if isinstance(value, Number) else value


def step(instruction: Instruction, *given: Term) -> Value:
    operands = [_value(each) for each in given]
    if (simpler := _simplify(instruction, *operands)) is not None:
        return simpler
    masks = [as_mask(each) for each in operands[: instruction.masks_in]]
    rest = operands[instruction.masks_in :]
    numbers = [rest.pop()] if instruction.with_number and isinstance(rest[-1], Number) else []
    return raw_step(instruction, [*masks, *map(as_tensor, rest), *numbers])


def _value(operand: Term) -> Value:
    return operand if isinstance(operand, Value) else literal(operand)


def _is_negation(value: Value) -> bool:
    return is_step(value, MUL) and is_literal(value.operands[1], -1)


def _simplify(instruction: Instruction, *operands: Value) -> Value | None:
    first, last = operands[0], operands[-1]
    if instruction == NOT and is_step(as_mask(first), NOT):
        return as_mask(first).operands[0]
    if instruction == SELECT and not isinstance(last, Number):
        if isinstance(operands[1], Number) or is_step(as_mask(first), NOT):
            return step(SELECT, step(NOT, first), last, operands[1])
    elif len(operands) == 2 and isinstance(first, Number) and not isinstance(last, Number):
        if instruction in _MIRRORED:
            return step(_MIRRORED[instruction], last, first)
    elif instruction in (ADD, SUB) and _is_negation(last):
        return step(SUB if instruction == ADD else ADD, first, last.operands[0])
    elif instruction == ADD and _is_negation(first) and not isinstance(last, Number):
        return step(SUB, last, first.operands[0])
    elif instruction == MUL and _is_negation(first) and isinstance(last, Number) and not last.code:
        return step(MUL, first.operands[0], -1 * last.value)  # type: ignore[operator]
    elif instruction in (MUL, DIV) and is_literal(last, 1) and not is_mask(first):
        return first
    elif instruction == ADD and is_literal(last, 0):
        # The zeros around a part's gradient. Only the first of them can change a -0.
        if first is last or (is_step(first, ADD) and first.operands[1] is last):
            return first
    elif instruction == DIV and isinstance(last, Number) and last.value and not last.code:
        mantissa, exponent = math.frexp(last.value)
        if abs(mantissa) == 0.5 and abs(exponent) < 100:
            return step(MUL, first, 1 / last.value)
    return None
