"""The rules for elementwise ops, by their names in aten or prims. torch decomposes others to these.

A rule takes the op's arguments as values. Whatever the dtypes, it computes on floats and masks.
"""

import functools
import math
from collections.abc import Callable

import torch
from npu_ops import _ops
from npu_ops._fuse.graph import ops
from npu_ops._fuse.graph.ops import (
    Rule,
    Term,
    add,
    as_rule,
    between,
    both,
    div,
    either,
    equal,
    is_nan,
    less,
    mul,
    negation,
    step,
    sub,
    where,
)
from npu_ops._fuse.graph.values import Number, Op, Value, literal
from npu_ops._fuse.lowering import activation_ops
from npu_ops._fuse.lowering.conversions import INTEGERS, Inexact
from npu_ops._fuse.lowering.fx_nodes import arguments_of, name_of
from torch import fx

_trunc, _power, _fmod = as_rule(ops.TRUNC), as_rule(Op("Pow")), as_rule(Op("Fmod"))


def _differ(a: Value, b: Value) -> Value:
    return either(both(a, negation(b)), both(b, negation(a)))


def _divide(a: Value, b: Value, rounding_mode: str | None = None) -> Value:
    return _trunc(div(a, b)) if rounding_mode else div(a, b)


def _remainder(a: Value, b: Value) -> Value:
    rest = _fmod(a, b)
    return where(both(rest, _differ(less(rest, 0), less(b, 0))), add(rest, b), rest)


def _power_of_number(x: Value, exponent: Value, coarse: bool = False) -> Value:
    """With the exponents that torch treats apart. `PowNumber` tells them apart at run time."""
    special: dict[float | None, Callable[[], Value]] = {
        0: lambda: literal(1),
        1: lambda: x,
        **{count: functools.partial(_product, x, count) for count in range(2, 9)},
        0.5: lambda: step(ops.SQRT, x),
        -0.5: lambda: div(1, step(ops.SQRT, x)),
        -1: lambda: div(1, x),
        -2: lambda: div(1, mul(x, x)),
    }
    if isinstance(exponent, Number) and exponent.value is None:
        return step(Op(f"PowNumber<{str(coarse).lower()}>", takes_number=True), x, exponent)
    if isinstance(exponent, Number) and exponent.value in special:
        return special[exponent.value]()
    return step(Op("coarse::Pow"), x, exponent) if coarse else _power(x, exponent)


def _product(x: Value, count: int) -> Value:
    if count == 1:
        return x
    square = mul(_product(x, count // 2), _product(x, count // 2))
    return mul(square, x) if count % 2 else square


def _bound(x: Value, bound: Value | None, extreme: Op, beyond: Op) -> Value:
    if bound is None:
        return x
    if x.type.is_integer or (isinstance(bound, Number) and bound.value and not bound.code):
        return step(extreme, x, bound)
    # Max and Min put -0 below +0, and torch leaves x as it is.
    if ops.is_literal(bound, 0):
        return where(step(beyond, x, bound), bound, x)
    return where(equal(x, bound), x, step(extreme, x, bound))


def _clamp(x: Value, min: Value | None = None, max: Value | None = None) -> Value:
    return _bound(_bound(x, min, ops.MAX, ops.LT), max, ops.MIN, ops.GT)


def _ignoring_nan(beats: Op) -> Rule:
    return lambda a, b: where(either(step(beats, a, b), is_nan(b)), a, b)


def _sign(x: Value) -> Value:
    return sub(step(ops.GT, x, 0), less(x, 0))


def _sin_over_x(x: Value) -> Value:
    ratio = where(equal(x, 0), 1, div(_FUNCTIONS["sin"](x), x))
    return where(equal(step(ops.ABS, x), math.inf), 0, ratio)


def _scaled(x: Value, alpha: Term) -> Value:
    return x if alpha == 1 or alpha is literal(1) else mul(x, alpha)


# These are right for integers too, wherever the type of the result says that it is exact.
_ARITHMETIC: dict[str, Rule] = {
    "add": lambda a, b, alpha=1: add(a, _scaled(b, alpha)),
    "sub": lambda a, b, alpha=1: sub(a, _scaled(b, alpha)),
    "rsub": lambda a, b, alpha=1: sub(b, _scaled(a, alpha)),
    "mul": mul,
    "neg": lambda x: mul(x, -1),
    "abs": as_rule(ops.ABS),
    "sign": _sign,
    "sgn": _sign,
    "pow": _power_of_number,
}
_CHOICES: dict[str, Rule] = {
    "where": where,
    "masked_fill": lambda x, mask, value: where(mask, value, x),
    "maximum": as_rule(ops.MAX),
    "minimum": as_rule(ops.MIN),
    "fmax": _ignoring_nan(ops.GE),
    "fmin": _ignoring_nan(ops.LE),
    "clamp": _clamp,
    "clamp_min": _clamp,
    "clamp_max": lambda x, max: _clamp(x, None, max),
}
_FUNCTIONS: dict[str, Rule] = {
    "div": _divide,
    "reciprocal": lambda x: div(1, x),
    "sqrt": as_rule(ops.SQRT),
    "rsqrt": lambda x: div(1, step(ops.SQRT, x)),
    "exp": ops.exp,
    "log": as_rule(ops.LN),
    **{name.lower(): as_rule(Op(name)) for name in ("Exp2", "Expm1", "Log2", "Log10", "Log1p")},
    **{name.lower(): as_rule(Op(name)) for name in ("Sinh", "Cosh", "Tan", "CopySign")},
    **{name.lower(): as_rule(between(name, -1, 1)) for name in ("Tanh", "Erf", "Sin", "Cos")},
    **{name.lower(): as_rule(between(name, -4, 4)) for name in ("Erfc", "Atan", "Atan2")},
    **{op.name.lower(): as_rule(op) for op in (ops.FLOOR, ops.CEIL, ops.TRUNC, ops.ROUND)},
    **{name.lower(): as_rule(Op(name)) for name in ("Lgamma", "Digamma", "I0", "Erfinv")},
    **{
        f"special_{name.lower()}": as_rule(Op(name))
        for name in ("I0e", "I1", "I1e", "Ndtri", "Erfcx")
    },
    **{f"special_modified_bessel_i{order}": as_rule(Op(f"I{order}")) for order in (0, 1)},
    "special_log_ndtr": as_rule(Op("LogNdtr")),
    "special_spherical_bessel_j0": _sin_over_x,
    "frac": lambda x: sub(x, _trunc(x)),
    "fmod": _fmod,
    "remainder": _remainder,
    "signbit": as_rule(ops.SIGN_BIT),
    "isnan": is_nan,
    "isinf": lambda x: equal(step(ops.ABS, x), math.inf),
    **activation_ops.RULES,
}
COMPARISONS: dict[str, Rule] = {
    "eq": equal,
    "ne": lambda a, b: negation(equal(a, b)),  # NE is false for NaN on an A2
    "lt": less,
    "le": as_rule(ops.LE),
    "gt": as_rule(ops.GT),
    "ge": as_rule(ops.GE),
}
_LOGIC: dict[str, Rule] = {
    "logical_and": both,
    "logical_or": either,
    "logical_xor": _differ,
    "logical_not": negation,
}
_ON_BOOLS: dict[str, Rule] = {
    **{name.replace("logical", "bitwise"): rule for name, rule in _LOGIC.items()},
    "mul": both,
    "add": either,
    "maximum": either,
    "minimum": both,
}
_ALL = _ARITHMETIC | _CHOICES | _FUNCTIONS | COMPARISONS | _LOGIC

SEE_ROUNDING = {*_CHOICES, *COMPARISONS, "fmod", "remainder"}
"""These hand an operand on, or jump at it, so eager's conversion of that operand shows."""


def rule_for(node: fx.Node, half: torch.dtype | None) -> Rule | None:
    """`half` is the dtype that eager would round the result to, if it may be coarse for that.

    Raises Unfusable.
    """
    name, result = name_of(node), node.meta.get("val")
    rounds_otherwise = "decimals" in node.kwargs or node.kwargs.get("rounding_mode") == "floor"
    if not isinstance(result, torch.Tensor) or rounds_otherwise:
        return None
    if result.dtype == torch.bool and name in _ON_BOOLS and not node.kwargs:
        return _ON_BOOLS[name]
    if result.dtype == torch.bool and name in _ARITHMETIC:
        raise Inexact
    if result.dtype in INTEGERS:
        if name in _FUNCTIONS:
            raise Inexact
        return _ALL.get(name)
    if name == "pow" and not _is_number(node.args[1]):
        return _power
    if name == "div" and node.kwargs.get("rounding_mode") and result.itemsize == 2:
        # Eager rounds a quotient of two tensors before it truncates.
        narrow = not _is_number(node.args[1])
        return lambda a, b, **_: _trunc(
            ops.rounded(div(a, b), result.dtype) if narrow else div(a, b)
        )
    if name == "polygamma" and node.args[0] in (0, 1):
        return lambda _, x: step(Op("Trigamma" if node.args[0] else "Digamma"), x)
    if name == "pow" and half:
        return functools.partial(_power_of_number, coarse=True)
    rules = _ALL | activation_ops.FOR_HALF_RESULTS[half] if half else _ALL
    if name.startswith("gelu"):
        is_tanh = arguments_of(node)[-1] == "tanh"
        rule = rules.get(name.replace("gelu", "gelu_tanh") if is_tanh else name)
        return rule and (lambda *operands, approximate=None: rule(*operands))
    if name.startswith("softplus") and not _is_usual_softplus(*arguments_of(node)[-2:]):
        return None
    return rules.get(name) or _imported_rule(name)


def _is_usual_softplus(beta: object, threshold: object) -> bool:
    return beta == 1 and isinstance(threshold, int | float) and threshold >= 10


def _is_number(argument: object) -> bool:
    """Whether it is a Python number, or was one until a trace made a tensor of it."""
    if not isinstance(argument, fx.Node) or not torch.is_tensor(argument.meta.get("val")):
        return True
    is_derived = name_of(argument) in ("add", "sub") and all(map(_is_number, argument.args))
    return name_of(argument) == "scalar_tensor" or is_derived


def comes_from_a_wheel(name: str) -> bool:
    return name not in _ALL and _imported_rule(name) is not None


def _imported_rule(name: str) -> Rule | None:
    for op in _ops.imported():
        description, kernel = op.description, op.description.forward
        is_plain = not (kernel.attributes or kernel.fills or description.rounds_operands)
        is_plain &= description.results == [None] and not any(x.options for x in description.forms)
        if description.name == f"aten::{name}" and is_plain:
            return as_rule(Op(name, kernel=kernel))
    return None
