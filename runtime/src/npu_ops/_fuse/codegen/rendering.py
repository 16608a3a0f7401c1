"""The C++ for each op of the graph, and what that C++ takes of a kernel's resources."""

import functools
import math
import re
from collections.abc import Sequence
from typing import NamedTuple

import torch
from npu_ops._fuse.graph import ops
from npu_ops._fuse.graph.values import Op
from npu_ops._native import core


class Footprint(NamedTuple):
    temporaries: int = 0
    masks: int = 0
    """It holds these two for itself, besides its operands and its result."""
    instructions: int = 1
    cycles: float = 1
    """For 64 elements on an A2."""


# In each line {0} is the destination. An op that has no line here is a function of formula.h.
_LINES = {
    ops.ADD: "Add({0}, {1}, {2}, n);",
    ops.SUB: "Sub({0}, {1}, {2}, n);",
    ops.MUL: "Mul({0}, {1}, {2}, n);",
    ops.DIV: "Div({0}, {1}, {2}, n);",
    ops.MAX: "Max({0}, {1}, {2}, n);",
    ops.MIN: "Min({0}, {1}, {2}, n);",
    ops.PLUS_ZERO: "Adds({0}, {1}, T{{0}}, n);",
    ops.ABS: "Abs({0}, {1}, n);",
    ops.SQRT: "Sqrt({0}, {1}, n);",
    ops.LN: "Ln({0}, {1}, n);",
    ops.EXP: "Exp({0}, {1}, n);",
    ops.AND: "MaskAnd({0}, {1}, {2}, n);",
    ops.OR: "MaskOr({0}, {1}, {2}, n);",
    ops.NOT: "MaskNot({0}, {1}, n);",
    ops.SELECT: "Select({0}, {1}, {2}, {3}, kFromTensors, n);",
}
_LINES_WITH_A_NUMBER = {
    ops.ADD: "Adds({0}, {1}, {2}, n);",
    ops.SUB: "Adds({0}, {1}, -{2}, n);",
    ops.MUL: "Muls({0}, {1}, {2}, n);",
    ops.MAX: "Maxs({0}, {1}, {2}, n);",
    ops.MIN: "Mins({0}, {1}, {2}, n);",
    ops.FILL: "Duplicate({0}, {1}, n);",
    ops.SELECT: "Select({0}, {1}, {2}, {3}, kOrScalar, n);",
}
for _op in ops.LT, ops.GT, ops.LE, ops.GE, ops.EQ:
    _LINES[_op] = f"Compare({{0}}, {{1}}, {{2}}, CMPMODE::{_op.name.upper()}, n);"
    _LINES_WITH_A_NUMBER[_op] = _LINES[_op].replace("Compare", "CompareScalar")

_DEARER = {ops.DIV: 2, ops.SQRT: 2, ops.LN: 2, ops.EXP: 2, ops.SELECT: 2, ops.SLOPE: 0}


def line(op: Op, names: Sequence[str], ends_in_a_number: bool) -> str:
    """`names` are the destination's and the operands'."""
    if found := (_LINES_WITH_A_NUMBER if ends_in_a_number else _LINES).get(op):
        return found.format(*names)
    function = f"RunAsStep<::{op.kernel.type_name}>" if op.kernel else op.name
    return f"npu_ops::{function}(tile, {', '.join(names)});"


@functools.cache
def footprint(op: Op) -> Footprint:
    if op in _LINES or op in _LINES_WITH_A_NUMBER or op == ops.SLOPE:
        return Footprint(cycles=_DEARER.get(op, 1))
    return Footprint(*core.footprint(op.kernel or op.name))


def identifier(name: str) -> str:
    """Lower-case letters, digits and single underscores, whatever the user called it."""
    return "_".join(re.findall(r"[a-z][a-z0-9]*", name.lower()))[:60] or "formula"


def literal(number: float, compute: torch.dtype) -> str:
    if math.isnan(number):
        return 'T(__builtin_nanf(""))'
    single = float(torch.tensor(number, dtype=torch.float64, device="cpu").float())
    if math.isinf(number if compute == torch.float64 else single):
        return "Float<T>::kInfinity" if number > 0 else "(-Float<T>::kInfinity)"
    return f"T({number!r})"
