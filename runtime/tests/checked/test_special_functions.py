"""Holds the special functions of npu_ops/functions.h to docs/reference/instructions.md."""

import functools

import mpmath
import pytest
import torch
from npu_ops._native import core

from .function_support import (
    Checker,
    assert_a_card_can_compile,
    assert_same_bits,
    on_host,
    read_table,
    samples,
)

TABLE = read_table("Special functions")
FLOAT64_ULPS = 16
each_function = pytest.mark.parametrize("name", TABLE)


def trigamma(x):
    """torch's own takes the sine of an unreduced angle, and cuts its series short."""
    shifted = torch.special.zeta(2, x.abs().clamp(max=1e300) + 1)
    pole = (torch.pi / (torch.pi * (x - x.round())).sin()) ** 2
    return torch.where(x < 0, pole - shifted, x**-2 + shifted * x.isfinite())


IN_TORCH = {
    "Lgamma": torch.lgamma,
    "Trigamma": trigamma,
    "LogNdtr": torch.special.log_ndtr,
    "I0": lambda x: torch.special.i0e(x) * x.abs().exp(),
    "I1": lambda x: torch.special.i1e(x) * x.abs().exp(),
}
IN_MPMATH = {
    "Lgamma": lambda x: mpmath.loggamma(x).real,
    "Digamma": mpmath.digamma,
    "Trigamma": lambda x: mpmath.psi(1, x),
    "I0": lambda x: mpmath.besseli(0, x),
    "I1": lambda x: mpmath.besseli(1, x),
    "I0e": lambda x: mpmath.besseli(0, x) * mpmath.exp(-abs(x)),
    "I1e": lambda x: mpmath.besseli(1, x) * mpmath.exp(-abs(x)),
    "Erfinv": mpmath.erfinv,
    "Ndtri": lambda x: mpmath.sqrt(2) * mpmath.erfinv(2 * x - 1),
    "Erfcx": lambda x: mpmath.erfc(x) * mpmath.exp(x * x),
    "LogNdtr": lambda x: mpmath.log(mpmath.ncdf(x)) if x < 0 else mpmath.log1p(-mpmath.ncdf(-x)),
}


@functools.cache
def inputs():
    """The usual samples, with more around the poles, the roots and the ends of (0, 1)."""
    usual, _ = samples("", torch.float32)
    torch.manual_seed(0)
    offsets = torch.empty(30_000).uniform_(-25, 0).exp2() * torch.randn(30_000).sign()
    near_whole = torch.randint(-40, 10, offsets.shape) + offsets
    return torch.cat([usual, near_whole, 1 + offsets, 0.5 + offsets, torch.rand(30_000) * 30])


def in_torch(name, x):
    return (IN_TORCH.get(name) or getattr(torch.special, name.lower()))(x.double())


def worst_error(name, x, actual, exact):
    """In ULP. Zeros, infinities and NaN must be exactly right."""
    limits, rounded = torch.finfo(x.dtype), exact.to(x.dtype)
    special = ~rounded.isfinite() | (exact == 0)
    torch.testing.assert_close(actual[special], rounded[special], rtol=0, atol=0, equal_nan=True)
    size, x = exact.abs().clamp(min=limits.tiny), x.double()
    if name == "Digamma":
        size = size.maximum(1 + x.abs().log1p())
    elif name == "Lgamma":
        size = size.maximum(torch.where(x < 0, 1 + (1 - x).lgamma(), 0))
    errors = (actual.double() - exact).abs() / (size.log2().floor().exp2() * limits.eps)
    return errors[~special].max().item()


@pytest.fixture(scope="module")
def checker(build):
    return Checker(build, TABLE, "-DSPECIAL")


def test_the_table_has_every_function(checker):
    assert checker.kernels.keys() == TABLE.keys()


@pytest.mark.parametrize("isa", sorted({"baseline", core.active_isa()}))
@each_function
def test_bounds_on_the_host(build, isa, name):
    x = inputs()
    actual = on_host(build, isa, "-DSPECIAL")(name, x, x)
    assert worst_error(name, x, actual, in_torch(name, x)) <= TABLE[name].on_host


@each_function
def test_bounds_in_float64(build, name):
    run = on_host(build, "baseline", "-DSPECIAL")
    # mpmath is slow, so it judges a few. torch's float64 judges the special values of all.
    x = inputs().double()
    actual, expected = run(name, x, x), in_torch(name, x)
    ordinary = expected.isfinite() & (expected != 0)
    early = (name in ("I0", "I1")) & (x.abs() - 712).abs().lt(3)  # where e^|x| has overflowed
    torch.testing.assert_close(
        actual[~ordinary & ~early], expected[~ordinary & ~early], rtol=0, atol=0, equal_nan=True
    )
    x = x[ordinary & (x.abs() < 1e4) & (x.abs() > 1e-20)]
    x = x[:: len(x) // 300] * (1 - 2.0**-30 / 3)
    with mpmath.workprec(200):
        exact = x.new_tensor([float(IN_MPMATH[name](mpmath.mpf(each))) for each in x.tolist()])
    assert worst_error(name, x, run(name, x, x), exact) <= FLOAT64_ULPS


@pytest.mark.parametrize(
    ("chip", "rounding"), [("910B2", "up"), ("910B2", "down"), ("950", "mixed")]
)
@each_function
def test_bounds_however_a_card_rounds(checker, name, chip, rounding, set_rounding):
    set_rounding(rounding)
    x = inputs()
    actual = checker(name, x, x, chip=chip)
    assert worst_error(name, x, actual, in_torch(name, x)) <= TABLE[name].at_worst


@each_function
def test_neither_backend_nor_neighbours_nor_sharing_change_a_result(build, checker, name):
    x = inputs()[::20].sort().values
    expected = on_host(build, core.active_isa(), "-DSPECIAL")(name, x, x)
    order = torch.randperm(len(x))
    for shared in (0, 1):
        assert_same_bits(checker(name, x[order], x[order], shared), expected[order])


@each_function
def test_temporaries_and_masks_are_as_stated(checker, name):
    checker.assert_needs_its_room(name)


def test_a_card_can_compile_them():
    assert_a_card_can_compile(f"{name}(tile, x, x)" for name in TABLE)
