import platform
from pathlib import Path

import npu_ops_sqrt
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


@pytest.mark.parametrize("shift", [0, 16])
def test_every_mantissa_has_its_correctly_rounded_root(shift):
    # AVX-512 takes every other 16 lanes by Newton's method.
    x = torch.arange(0x3F80_0000, 0x4080_0000, dtype=torch.int32).view(torch.float32).roll(shift)
    exact = x.double().sqrt().float()
    with launching(*["sqrt"] * len(core.available_isas())):
        assert all(roots.equal(exact) for roots in on_each_set(npu_ops_sqrt.sqrt, x))
