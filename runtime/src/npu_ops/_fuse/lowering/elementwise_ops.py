"""Each elementwise op as steps, by its name in aten or prims. torch decomposes others into these.

A row takes the op's arguments. Whatever its dtypes, it computes on floats and masks.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

from npu_ops._fuse.graph import ops as s
from npu_ops._fuse.graph.ops import Term, function, step
from npu_ops._fuse.graph.values import Number, Value, literal

Row = Callable[..., Value]


def _is(instruction: s.Instruction) -> Row:
    return functools.partial(step, instruction)


def _calls(*description: Any, **more: Any) -> Row:
    return _is(function(*description, **more))


add, sub, mul, div, where = map(_is, (s.ADD, s.SUB, s.MUL, s.DIV, s.SELECT))
both, either, negation, equal, less = map(_is, (s.AND, s.OR, s.NOT, s.EQ, s.LT))
_trunc, _power = _calls("Trunc", 2, 1), _calls("Pow", 7, 2, arity=2)
_fmod = _calls("Fmod", 7, 1, arity=2)


def _is_nan(x: Value) -> Value:
    return negation(equal(x, x))


def _differ(a: Value, b: Value) -> Value:
    return either(both(a, negation(b)), both(b, negation(a)))


def _divide(a: Value, b: Value, rounding_mode: str | None = None) -> Value:
    return _trunc(div(a, b)) if rounding_mode else div(a, b)


def _remainder(a: Value, b: Value) -> Value:
    rest = _fmod(a, b)
    return where(both(rest, _differ(less(rest, 0), less(b, 0))), add(rest, b), rest)


def _pow(x: Value, exponent: Value) -> Value:
    """With the exponents that torch treats apart."""
    special: dict[float | None, Callable[[], Value]] = {
        0: lambda: literal(1),
        1: lambda: x,
        2: lambda: mul(x, x),
        3: lambda: mul(mul(x, x), x),
        0.5: lambda: step(s.SQRT, x),
        -0.5: lambda: div(1, step(s.SQRT, x)),
        -1: lambda: div(1, x),
        -2: lambda: div(1, mul(x, x)),
    }
    known = exponent.value if isinstance(exponent, Number) else None
    return special[known]() if known in special else _power(x, exponent)


def _bound(x: Value, bound: Value | None, extreme: s.Instruction, beyond: s.Instruction) -> Value:
    if bound is None:
        return x
    if isinstance(bound, Number) and bound.value and not bound.code:
        return step(extreme, x, bound)
    # Max and Min order the zeros, and torch leaves x as it is.
    outside = step(beyond, x, bound)
    return where(outside if s.is_literal(bound, 0) else either(outside, _is_nan(bound)), bound, x)


def _clamp(x: Value, min: Value | None = None, max: Value | None = None) -> Value:
    return _bound(_bound(x, min, s.MAX, s.LT), max, s.MIN, s.GT)


def _ignoring_nan(beats: s.Instruction) -> Row:
    return lambda a, b: where(either(step(beats, a, b), _is_nan(b)), a, b)


def _sign(x: Value) -> Value:
    return sub(step(s.GT, x, 0), less(x, 0))


def _sin_over_x(x: Value) -> Value:
    ratio = where(equal(x, 0), 1, div(ARITHMETIC["sin"](x), x))
    return where(equal(step(s.ABS, x), math.inf), 0, ratio)


def _scaled(x: Value, alpha: Term) -> Value:
    return x if alpha == 1 or alpha is literal(1) else mul(x, alpha)


ARITHMETIC: dict[str, Row] = {
    "add": lambda a, b, alpha=1: add(a, _scaled(b, alpha)),
    "sub": lambda a, b, alpha=1: sub(a, _scaled(b, alpha)),
    "rsub": lambda a, b, alpha=1: sub(b, _scaled(a, alpha)),
    "mul": mul,
    "div": _divide,
    "neg": lambda x: mul(x, -1),
    "reciprocal": lambda x: div(1, x),
    "abs": _is(s.ABS),
    "sign": _sign,
    "sgn": _sign,
    "sqrt": _is(s.SQRT),
    "rsqrt": lambda x: div(1, step(s.SQRT, x)),
    "pow": _pow,
    "exp": _is(s.EXP),
    "log": _is(s.LN),
    "exp2": _calls("Exp2", 3, 0),
    "expm1": _calls("Expm1", 2, 1),
    "log2": _calls("Log2", 2, 0),
    "log10": _calls("Log10", 2, 0),
    "log1p": _calls("Log1p", 2, 1),
    "sigmoid": lambda x: div(1, add(step(s.EXP, mul(x, -1)), 1)),
    "tanh": _calls("Tanh", 2, 1),
    "sinh": _calls("Sinh", 3, 1),
    "cosh": _calls("Cosh", 1, 0),
    "erf": _calls("Erf", 3, 0),
    "erfc": _calls("Erfc", 4, 1),
    "sin": _calls("Sin", 6, 1),
    "cos": _calls("Cos", 6, 1),
    "tan": _calls("Tan", 6, 1),
    "special_spherical_bessel_j0": _sin_over_x,
    "atan": _calls("Atan", 4, 1),
    "atan2": _calls("Atan2", 4, 2, arity=2),
    "floor": _calls("Floor", 2, 1),
    "ceil": _calls("Ceil", 2, 1),
    "trunc": _trunc,
    "frac": lambda x: sub(x, _trunc(x)),
    "round": _calls("Round", 2, 1),
    "fmod": _fmod,
    "remainder": _remainder,
    "copysign": _calls("CopySign", 2, 0, arity=2),
    "signbit": _calls("SignBit", 1, 0, gives_mask=True),
    "isnan": _is_nan,
}

# These hand an operand on, or compare it, so eager's rounding of that operand shows.
CHOICES: dict[str, Row] = {
    "where": where,
    "masked_fill": lambda x, mask, value: where(mask, value, x),
    "maximum": _is(s.MAX),
    "minimum": _is(s.MIN),
    "fmax": _ignoring_nan(s.GE),
    "fmin": _ignoring_nan(s.LE),
    "clamp": _clamp,
    "clamp_min": _clamp,
    "clamp_max": lambda x, max: _clamp(x, None, max),
}
COMPARISONS: dict[str, Row] = {
    "eq": equal,
    "ne": lambda a, b: negation(equal(a, b)),  # NE is false for NaN on an A2
    "lt": less,
    "le": _is(s.LE),
    "gt": _is(s.GT),
    "ge": _is(s.GE),
}
LOGIC: dict[str, Row] = {
    "logical_and": both,
    "logical_or": either,
    "logical_xor": _differ,
    "logical_not": negation,
}
ON_BOOLS: dict[str, Row] = {
    **{name.replace("logical", "bitwise"): row for name, row in LOGIC.items()},
    "mul": both,
    "add": either,
    "maximum": either,
    "minimum": both,
}
