import platform
from pathlib import Path

import npu_ops_sqrt
import npu_ops_truedivide
import numpy as np
import pytest
import torch
from npu_ops._native import core
from npu_ops_testing.contract import launching

REPORT = "from npu_ops._native import core; print(core.active_isa())"


def test_the_default_is_the_best_that_the_cpu_has(run_python):
    flags = set(Path("/proc/cpuinfo").read_text().split())
    best = "neon" if platform.machine() == "aarch64" else "baseline"
    if {"avx2", "fma"} <= flags:
        best = (
            "avx512" if {f"avx512{part}" for part in ("f", "bw", "dq", "vl")} <= flags else "avx2"
        )
    assert run_python(REPORT, NPU_OPS_ISA="").stdout.strip() == best


def test_the_variable_forces_one(run_python):
    assert run_python(REPORT, NPU_OPS_ISA="baseline").stdout.strip() == "baseline"


@pytest.mark.parametrize("value", ["sse9", "avx2" if platform.machine() == "aarch64" else "neon"])
def test_a_bad_or_missing_one_lists_the_valid_ones(run_python, value):
    error = run_python("import npu_ops", NPU_OPS_ISA=value).stderr.splitlines()[-1]
    assert error.startswith(f"ImportError: NPU_OPS_ISA: '{value}'")
    assert error.endswith(", ".join(core.available_isas()))


def test_one_that_is_not_utf8_is_an_import_error_too(run_python):
    error = run_python("import npu_ops", NPU_OPS_ISA="avx\udcff").stderr.splitlines()[-1]
    assert error.startswith("ImportError: NPU_OPS_ISA: 'avx")


def on_each_set(function, *operands):
    active = core.active_isa()
    try:
        for isa in core.available_isas():
            core.set_isa(isa)
            yield function(*(each.npu() for each in operands)).cpu()
    finally:
        core.set_isa(active)


@pytest.mark.parametrize("shift", [0, 32])
def test_every_mantissa_has_its_correctly_rounded_root(shift):
    # AVX-512 takes every other 32 lanes by Newton's method.
    x = torch.arange(0x3F80_0000, 0x4080_0000, dtype=torch.int32).view(torch.float32).roll(shift)
    exact = x.double().sqrt().float()
    with launching(*["sqrt"] * len(core.available_isas())):
        assert all(roots.equal(exact) for roots in on_each_set(npu_ops_sqrt.sqrt, x))


def squares_beside_midpoints():
    """Doubles whose roots lie within 2^-40 of the last place from halfway between two others."""
    for bits in (54, 55):
        for excess in range(-4095, 4096, 8):
            # Bit by bit, an odd number whose square is `excess` more than a multiple of 2^bits.
            odd = 1
            for bit in range(3, bits):
                odd += (odd * odd - excess >> bit & 1) << bit - 1
            for midpoint in (odd, 2 ** (bits - 1) - odd, 2 ** (bits - 1) + odd, 2**bits - odd):
                square = midpoint * midpoint - excess
                if midpoint.bit_length() == 54 and float(square) == square:
                    yield float(square)


@pytest.mark.parametrize("exponent", [-1130, -600, -106, 400, 900])
def test_float64_roots_are_correctly_rounded(exponent):
    hard = np.fromiter(squares_beside_midpoints(), float)
    assert len(hard) > 500
    ordinary = np.random.default_rng(0).uniform(1, 4, 2**17) * 2.0**106
    # Each hard case takes every lane in turn, among ordinary ones.
    lone = ordinary[: 33 * len(hard)].copy()
    lone[::33] = hard
    x = np.ldexp(np.concatenate([hard, lone, ordinary]), exponent)
    with launching(*["sqrt"] * len(core.available_isas())):
        for roots in on_each_set(npu_ops_sqrt.sqrt, torch.from_numpy(x)):
            assert np.array_equal(roots.numpy(), np.sqrt(x))


def test_every_bfloat16_is_rounded_to_nearest_even():
    kept = torch.arange(-(2**15), 2**15, dtype=torch.int32) << 16
    dropped = torch.tensor([0, 1, 0x7FFF, 0x8000, 0x8001, 0xFFFF, 0x1234], dtype=torch.int32)
    x = (kept[:, None] | dropped).flatten().view(torch.float32)

    def narrowed(x):
        return npu_ops_truedivide.true_divide(x, 1, out=torch.empty_like(x, dtype=torch.bfloat16))

    with launching(*["true_divide"] * len(core.available_isas())):
        for result in on_each_set(narrowed, x):
            torch.testing.assert_close(result, x.bfloat16(), rtol=0, atol=0, equal_nan=True)
