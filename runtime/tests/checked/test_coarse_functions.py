"""Holds npu_ops/functions/coarse.h to its table in docs/reference/instructions.md."""

import functools
from typing import NamedTuple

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


class Row(NamedTuple):
    bits: float
    instructions: int
    temporaries: int
    masks: int


def softplus(x):
    return torch.logaddexp(x, x.new_zeros(()))


def sigmoid(x):
    return (-softplus(-x)).exp()


def normal_cdf(x):
    return torch.erfc(-x * 0.5**0.5) / 2


TABLE = read_table("Coarse functions", Row)
EXACT = {
    "Ln": torch.log,
    "NormalCdf": normal_cdf,
    "Gelu": lambda x: x * normal_cdf(x),
    "Sigmoid": sigmoid,
    "Softplus": softplus,
}
# Below this a result may be 0 on a 950.
NEGLIGIBLE = 2.0**-118
each_function = pytest.mark.parametrize("name", TABLE)


def exactly(name, x, y):
    function = EXACT.get(name) or getattr(torch, name.lower())
    return function(*[x.double(), y.double()][: 1 + (name == "Pow")])


def every(dtype):
    return torch.arange(-(2**15), 2**15).short().view(dtype).float()


@functools.lru_cache(2)
def inputs(name):
    """Every number of both half types, since those are what it gets, and seeded floats."""
    x, y = samples(name, torch.float32, 10_000)
    halves = torch.cat([every(torch.float16), every(torch.bfloat16)])
    return torch.cat([x, halves]), torch.cat([y, halves[torch.randperm(len(halves))]])


def good_bits(name, x, y, actual, flushes=False):
    """Zeros, infinities and NaN must be torch's, and no result may have the wrong sign."""
    exact, largest = exactly(name, x, y), torch.finfo(torch.float32).max
    # Within the bound of the largest float, a result may or may not overflow.
    borderline = (exact.abs() / largest - 1).abs() < 2**-13
    special = (~exact.float().isfinite() | (exact == 0)) & ~borderline
    torch.testing.assert_close(
        actual[special], exact[special].float(), rtol=0, atol=0, equal_nan=True
    )
    assert actual[~exact.isnan()].signbit().equal(exact[~exact.isnan()].signbit())
    error = (actual.double() - exact).abs() - 2.0**-149
    excused = (exact.abs() < NEGLIGIBLE) & (actual == 0) & flushes
    # Subnormal results have fewer digits, and so may have a factor of theirs.
    relative = error / exact.abs().clamp(min=2.0**-126)
    return -relative[~special & ~borderline & ~excused].max().log2().item()


@pytest.fixture(scope="module")
def checker(build):
    return Checker(build, TABLE, "-DCOARSE")


def test_the_table_has_every_function(checker):
    assert checker.kernels.keys() == TABLE.keys()


@pytest.mark.parametrize("isa", core.available_isas())
@each_function
def test_bounds_on_the_host_whatever_the_neighbours(build, isa, name):
    run = on_host(build, isa, "-DCOARSE")
    x, y = inputs(name)
    actual = run(name, x, y)
    assert good_bits(name, x, y, actual) >= TABLE[name].bits
    order = torch.randperm(len(x))
    assert_same_bits(run(name, x[order], y[order]), actual[order])


@each_function
def test_float64_is_no_worse(build, name):
    x = torch.linspace(0.01, 5, 1000, dtype=torch.float64)
    actual = on_host(build, core.available_isas()[0], "-DCOARSE")(name, x, x)
    assert ((actual / exactly(name, x, x) - 1).abs() <= 2 ** -TABLE[name].bits).all()


@pytest.mark.parametrize(
    ("chip", "rounding"), [("910B2", "up"), ("910B2", "down"), ("950", "mixed")]
)
@each_function
def test_bounds_however_a_card_rounds(checker, name, chip, rounding, set_rounding):
    set_rounding(rounding)
    x, y = inputs(name)
    actual = checker(name, x, y, chip=chip)
    assert good_bits(name, x, y, actual, flushes=chip == "950") >= TABLE[name].bits


@each_function
def test_neither_neighbours_nor_sharing_change_a_result_on_a_card(checker, name):
    x, y = samples(name, torch.float32, 5000)
    expected = checker(name, x, y)
    order = torch.randperm(len(x))
    for shared in range(1, 2 + (name == "Pow")):
        assert_same_bits(checker(name, x[order], y[order], shared), expected[order])


@each_function
def test_instructions_temporaries_and_masks_are_as_stated(checker, name):
    x = torch.full([64], 0.5)
    for chip in ("910B2", "950"):  # the 950 adds no tests of its own
        checker(name, x, x, chip=chip)
        counts = checker.last_model.instructions
        assert sum(count for count, _ in counts.values()) == TABLE[name].instructions
    checker.assert_needs_its_room(name)


def test_the_ends_are_exact_since_formulas_subtract_them(build, checker):
    far, zero = torch.tensor([20, 1e30, torch.inf]), torch.zeros(3)
    runs = [on_host(build, isa, "-DCOARSE") for isa in core.available_isas()]
    for run in [*runs, checker]:
        for name in ("Erf", "Tanh"):
            assert run(name, -far, far).tolist() == [-1] * 3
        for name in ("Erf", "Tanh", "Sigmoid", "NormalCdf"):
            assert run(name, far, far).tolist() == [1] * 3
        assert run("Exp", zero, zero).tolist() == run("Pow", far, zero).tolist() == [1] * 3


def test_a_card_can_compile_them():
    calls = (f"coarse::{name}(tile, x, x{', x' * (name == 'Pow')})" for name in TABLE)
    assert_a_card_can_compile(calls)
