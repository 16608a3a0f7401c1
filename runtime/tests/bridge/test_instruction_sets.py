import platform
from pathlib import Path

import pytest
from npu_ops._native import core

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
