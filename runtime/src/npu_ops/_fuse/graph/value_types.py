"""What is known of a value's elements. Kernels hold every number as a float, so it is the type that
says whether a value is exactly the integer, or the half, that eager would have."""

import enum
import functools
import math
import struct
from typing import NamedTuple

import numpy as np
import torch

LARGEST_EXACT = 2**24
"""A float32 holds every whole number up to this one."""
LARGEST_COUNT = 2**23
"""Sizes, counts and positions are guarded to be below this, which leaves room to add two."""

_NARROW_FLOATS = frozenset([torch.bfloat16, torch.float16, torch.float32])


class Kind(enum.Enum):
    MASK = enum.auto()
    """True or false, which a kernel keeps apart from its floats."""
    WHOLE = enum.auto()
    """Exactly a whole number."""
    NEAREST = enum.auto()
    """The float nearest to an integer of 32 or 64 bits. It compares rightly with a small one."""
    REAL = enum.auto()


class Type(NamedTuple):
    kind: Kind = Kind.REAL
    low: float = -math.inf
    high: float = math.inf
    """Every element that is not NaN lies between `low` and `high`."""
    fits: frozenset[torch.dtype] = frozenset()
    """The float dtypes that hold every element without rounding."""

    @property
    def magnitude(self) -> float:
        return max(-self.low, self.high)

    @property
    def is_integer(self) -> bool:
        return self.kind in (Kind.WHOLE, Kind.NEAREST)


REAL = Type()
MASK = Type(Kind.MASK, 0, 1, _NARROW_FLOATS)


def whole(low: float, high: float) -> Type:
    largest = max(-low, high)
    fits = (each for each in _NARROW_FLOATS if largest <= 2 / torch.finfo(each).eps)
    return Type(Kind.WHOLE, low, high, frozenset(fits))


@functools.cache
def of_dtype(dtype: torch.dtype) -> Type:
    """The type of a tensor's elements once a kernel has loaded them."""
    if dtype == torch.bool:
        return whole(0, 1)
    if dtype.is_floating_point:
        wider = (each for each in _NARROW_FLOATS if torch.promote_types(dtype, each) == each)
        return Type(fits=frozenset(wider))
    limits = torch.iinfo(dtype)
    if limits.max > LARGEST_EXACT:
        return Type(Kind.NEAREST, limits.min, limits.max)
    return whole(limits.min, limits.max)


def of_number(number: float) -> Type:
    if not math.isfinite(number):
        return Type(fits=_NARROW_FLOATS)
    fits = frozenset(dtype for dtype, code in _PACKED.items() if _survives(number, code))
    if torch.float32 in fits and not any(struct.pack("<f", number)[:2]):
        fits |= {torch.bfloat16}
    is_whole = number % 1 == 0 and abs(number) <= LARGEST_EXACT
    return Type(Kind.WHOLE if is_whole else Kind.REAL, number, number, fits)


_PACKED = {torch.float16: "e", torch.float32: "f"}


def _survives(number: float, code: str) -> bool:
    try:
        return bool(struct.unpack(code, struct.pack(code, number))[0] == number)
    except OverflowError:
        return False


def either(a: Type, b: Type) -> Type:
    """The type of a value that takes each element from one of two others."""
    if a.kind == b.kind:
        kind = a.kind
    else:
        kind = Kind.NEAREST if a.is_integer and b.is_integer else Kind.REAL
    return Type(kind, min(a.low, b.low), max(a.high, b.high), a.fits & b.fits)


def larger(a: Type, b: Type) -> Type:
    return _narrowed(either(a, b)._replace(low=max(a.low, b.low)))


def smaller(a: Type, b: Type) -> Type:
    return _narrowed(either(a, b)._replace(high=min(a.high, b.high)))


def _narrowed(found: Type) -> Type:
    """An integer that has been clamped to a small range is exact, however it was loaded."""
    is_exact = found.kind == Kind.NEAREST and found.magnitude < LARGEST_EXACT
    return whole(found.low, found.high) if is_exact else found


def _spanning(ends: list[float], *operands: Type) -> Type:
    if any(map(math.isnan, ends)):
        return REAL
    low, high = min(ends), max(ends)
    if all(each.kind == Kind.WHOLE for each in operands) and max(-low, high) <= LARGEST_EXACT:
        return whole(low, high)
    # Beyond 2^100 a float32 may be about to overflow.
    return Type(
        Kind.REAL, low if low > -(2**100) else -math.inf, high if high < 2**100 else math.inf
    )


def added(a: Type, b: Type) -> Type:
    return _spanning([a.low + b.low, a.high + b.high], a, b)


def subtracted(a: Type, b: Type) -> Type:
    return _spanning([a.low - b.high, a.high - b.low], a, b)


def multiplied(a: Type, b: Type) -> Type:
    found = _spanning([x * y if x and y else 0 for x in a[1:3] for y in b[1:3]], a, b)
    only_the_sign = b.kind == Kind.WHOLE and b.magnitude <= 1
    return found._replace(fits=found.fits | a.fits) if only_the_sign else found


def divided(a: Type, b: Type) -> Type:
    if b.low <= 2**-100 and b.high >= -(2**-100):
        return REAL
    return multiplied(a, Type(Kind.REAL, 1 / b.high, 1 / b.low))


def absolute(a: Type) -> Type:
    kind = Kind.REAL if a.kind == Kind.NEAREST else a.kind  # the least integer has no opposite
    return Type(kind, max(0, a.low, -a.high), a.magnitude, a.fits)


def rounded_to_whole(a: Type) -> Type:
    return Type(Kind.WHOLE, float(np.floor(a.low)), float(np.ceil(a.high)), a.fits)


def rounded_to(dtype: torch.dtype, a: Type) -> Type:
    if a.magnitude > torch.finfo(dtype).max / 2:
        return of_dtype(dtype)._replace(low=0 if a.low >= 0 else -math.inf)
    slack = a.magnitude * torch.finfo(dtype).eps + torch.finfo(dtype).tiny
    return of_dtype(dtype)._replace(low=a.low - slack, high=a.high + slack)
