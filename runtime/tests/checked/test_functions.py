"""Holds npu_ops/functions.h to the table in docs/reference/instructions.md."""

from math import inf

import numpy as np
import pytest
import torch
from npu_ops import _checked
from npu_ops._native import core

from .function_support import (
    Checker,
    Row,
    assert_a_card_can_compile,
    assert_same_bits,
    on_host,
    read_table,
    samples,
)

BINARY = ("Pow", "Atan2", "Fmod", "CopySign")


TABLE = {"Exp": Row(1, 3, 0, 0), **read_table("Functions")}
each_function = pytest.mark.parametrize("name", TABLE)


@pytest.fixture(scope="module")
def on_checker(build):
    return Checker(build, TABLE)


def exactly(name, x, y):
    x, y = x.double(), y.double()
    if name == "Sigmoid":  # torch's gives 0 where the result is subnormal
        return x.clamp(max=0).exp() / (1 + (-x.abs()).exp())
    if name == "Gelu":
        return x * (torch.erfc(-x * 0.5**0.5) / 2)
    if name in ("Fmod", "Log1p", "Sinh", "Cosh"):  # torch's vector code overflows early in these
        with np.errstate(all="ignore"):
            arrays = [x.numpy(), y.numpy()][: 1 + (name in BINARY)]
            return torch.from_numpy(getattr(np, name.lower())(*arrays))
    return getattr(torch, name.lower())(*[x, y][: 1 + (name in BINARY)]).double()


def worst_error(name, x, y, actual):
    """In ULP. Zeros, infinities and NaN must be exactly right."""
    exact, limits = exactly(name, x, y), torch.finfo(x.dtype)
    rounded = exact.to(x.dtype)
    special = ~rounded.isfinite() | (exact == 0)
    torch.testing.assert_close(actual[special], rounded[special], rtol=0, atol=0, equal_nan=True)
    assert actual[~exact.isnan()].signbit().equal(exact[~exact.isnan()].signbit())
    size = x.double() if name == "Gelu" else exact  # its bound is in ULP of the operand
    ulp = size.abs().clamp(min=limits.tiny).log2().floor().exp2() * limits.eps
    return ((actual.double() - exact).abs() / ulp)[~special].max().item()


def test_the_table_has_every_function(on_checker):
    assert on_checker.kernels.keys() == TABLE.keys()


@pytest.mark.parametrize("isa", sorted({"baseline", core.active_isa()}))
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@each_function
def test_bounds_on_the_host(build, isa, name, dtype):
    x, y = samples(name, dtype)
    bound = TABLE[name].on_host
    reference_error = 1 if dtype == torch.float64 and bound else 0
    assert worst_error(name, x, y, on_host(build, isa)(name, x, y)) <= bound + reference_error


@pytest.mark.parametrize("rounding", _checked.ROUNDINGS[1:])
@each_function
def test_bounds_however_a_card_rounds(on_checker, name, rounding, set_rounding):
    set_rounding(rounding)
    x, y = samples(name, torch.float32)
    assert worst_error(name, x, y, on_checker(name, x, y)) <= TABLE[name].at_worst


@each_function
def test_neither_backend_nor_neighbours_nor_sharing_change_a_result(build, on_checker, name):
    x, y = samples(name, torch.float32, 1000)
    expected = on_host(build, core.active_isa())(name, x, y)
    if name == "Gelu":  # the host has its own order of operations
        expected = on_checker(name, x, y)
    order = torch.randperm(len(x))
    for shared in range(2 + (name in BINARY)):
        assert_same_bits(on_checker(name, x[order], y[order], shared), expected[order])


@each_function
def test_temporaries_and_masks_are_as_stated(on_checker, name):
    on_checker.assert_needs_its_room(name)


@pytest.mark.parametrize("rounding", _checked.ROUNDINGS)
def test_round_results_are_exact(on_checker, rounding, set_rounding):
    set_rounding(rounding)
    twos, tens = torch.arange(-149.0, 128), torch.arange(11.0)
    far, zero = torch.tensor([4, 10, 1e30, inf]), torch.zeros(1)
    for name, x, expected in [
        ("Exp2", twos, twos.double().exp2()),
        ("Log2", twos.double().exp2(), twos),
        ("Log10", 10 ** tens.double(), tens),
        ("Erf", torch.cat([far, -far]), torch.cat([far, -far]).sign()),
        ("Cos", zero, zero + 1),
    ]:
        assert on_checker(name, x.float(), x.float()).equal(expected.float()), name
    assert on_checker("Pow", torch.full_like(twos, 2), twos).equal(twos.double().exp2().float())


def test_a_card_can_compile_them():
    arguments = {"SignBit": "mask, x", **dict.fromkeys(BINARY, "x, x, x")}
    names = read_table("Functions")
    assert_a_card_can_compile(f"{name}(tile, {arguments.get(name, 'x, x')})" for name in names)
