"""The first-use check passes a right kernel however the card rounds, and refuses a wrong one."""

import os
import subprocess
from pathlib import Path

import npu_ops
import pytest
import torch
from npu_ops._checked import ROUNDINGS
from npu_ops._native import core
from npu_ops_testing import cann

pytestmark = [pytest.mark.stand_in, pytest.mark.usefixtures("kernel_cache")]

HERE = Path(__file__).parent
TABLE = """
#include "formulas.h"
#include "../checked/table.h"
const NpuOpsKernel kKernels[] = {NPU_OPS_KERNEL("my.<lambda>/1", formulas::All)};
extern "C" const NpuOpsTable* npu_ops_table() { return TableOf(kKernels); }
"""


ROW_SOURCE = HERE.parent / "bridge" / "row_kernels.h"
ROW_TABLE = f"""
#define NPU_OPS_ONLY_STAGE
#include "{ROW_SOURCE}"
#include "npu_ops/bindings.h"
NPU_OPS_EXPORT(NPU_OPS_KERNEL("loss", row_kernels::CrossEntropy))
"""


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return build(tmp_path_factory, TABLE)


@pytest.fixture(scope="module")
def row_library(tmp_path_factory):
    return build(tmp_path_factory, ROW_TABLE)


def build(tmp_path_factory, table):
    """The library belongs to no op, and has no host loops."""
    path, include = (
        tmp_path_factory.mktemp("built") / "formulas.so",
        Path(npu_ops.__file__).with_name("include"),
    )
    flags = ["-std=c++17", "-shared", "-fPIC", f"-I{include}", f"-I{include}/npu_ops/checked"]
    command = [os.environ.get("CXX", "c++"), *flags, "-x", "c++", "-", "-o", path]
    subprocess.run(command, input=table, text=True, cwd=HERE, check=True)
    return str(path)


@pytest.fixture
def on_a_950(monkeypatch):
    monkeypatch.setenv("NPU_OPS_CANN_CHIP", "Ascend950PR_9599")
    monkeypatch.setenv("NPU_OPS_CANN_VERSION", "9.1.0")


def refusal(library, source=HERE / "formulas.h"):
    torch.ones(1).npu()
    (kernel,) = core.load_kernels(library, source.read_text())
    return core.ascend.warm(kernel, 0)


@pytest.mark.parametrize("rounding", ROUNDINGS)
def test_long_formulas_pass_in_every_rounding(library, rounding, monkeypatch):
    monkeypatch.setenv("NPU_OPS_CHECKED_ROUNDING", rounding)
    assert refusal(library) is None
    assert cann.calls("npu_ops_my__lambda__1_dense") > 0


def test_they_pass_in_a_rounding_that_the_checker_lacks(library, monkeypatch):
    off = """
    namespace AscendC {
    template <typename T>
    void OffExp(const LocalTensor<T>& d, const LocalTensor<T>& a, int32_t n) {
      OrderedExp(d, a, n);
      OrderedMuls(d, d, 1.0000001f, n);
    }
    }
    #define Exp OffExp"""
    monkeypatch.setenv("NPU_OPS_CANN_REWRITE", f"#define Exp OrderedExp=>{off}")
    assert refusal(library) is None


def test_they_pass_on_a_950(library, on_a_950, monkeypatch):
    monkeypatch.setenv("NPU_OPS_CHECKED_ROUNDING", "mixed")
    assert refusal(library) is None


def test_a_row_kernel_passes_on_a_950(row_library, on_a_950, monkeypatch):
    monkeypatch.setenv("NPU_OPS_CHECKED_ROUNDING", "mixed")
    assert refusal(row_library, ROW_SOURCE) is None
    assert cann.calls("npu_ops_loss_rows") > 12  # some cases take a step for each pass
    assert cann.calls("npu_ops_loss_wide") > 0


def test_a_fault_that_only_long_rows_meet_is_caught(row_library, monkeypatch):
    monkeypatch.setenv("NPU_OPS_CANN_REWRITE", "visit.stashed * header_.row_pitch=>0")
    monkeypatch.setenv("NPU_OPS_COMPILER_OPTIONS", "-DNPU_OPS_NO_L2_HINT")  # one build, not two
    with pytest.warns(RuntimeWarning, match="loss failed its known-answer check"):
        assert refusal(row_library, ROW_SOURCE)


def test_a_kernel_that_jumps_too_far_is_built_again_with_long_jumps(library, monkeypatch):
    compile_source, asked = core.ascend.compile, []

    def with_short_jumps(source, name, options):
        asked.append(options)
        if options[-1] != "-cce-aicore-jump-expand=true":
            return None, b"error: out of jump/jumpc imm range"
        return compile_source(source, name, options[:-2])

    monkeypatch.setattr(core.ascend, "compile", with_short_jumps)
    assert refusal(library) is None
    assert ["-mllvm" in options for options in asked] == [False, True]


def test_a_constant_that_is_off_by_a_hundredth_is_caught(library, monkeypatch):
    monkeypatch.setenv("NPU_OPS_CANN_REWRITE", "0.7978846f=>0.79f")
    with pytest.warns(RuntimeWarning, match="failed its known-answer check.*in output 1"):
        assert refusal(library)


def test_a_950_drops_an_instruction_on_a_derived_tensor(on_a_950, monkeypatch):
    """The control for the next test."""
    monkeypatch.setenv("NPU_OPS_CANN_REWRITE", "Name(dst, NPU_OPS_REST)=>Name(dst, rest...)")
    x = torch.tensor([3.0]).npu()
    with pytest.warns(RuntimeWarning, match="hypot failed its known-answer check"):
        torch.hypot(x, x)


def test_a_950_is_right_at_both_ends_of_the_range(on_a_950):
    limits = torch.finfo(torch.float32)
    x = torch.tensor([limits.max, 3e38, 9e37, 4, 0, limits.tiny * (1 - limits.eps), 1e-44])
    with npu_ops.trace(strict=True):
        for function in (lambda a, _: a.sqrt(), torch.div, torch.hypot):
            ours = function(x.npu(), x.flip(0).npu()).cpu()
            exact = function(x.double(), x.flip(0).double()).float()
            torch.testing.assert_close(ours, exact, rtol=2 * limits.eps, atol=0)


def test_a_fault_in_a_careful_path_of_bfloat16_alone_is_caught(monkeypatch):
    monkeypatch.setenv(
        "NPU_OPS_CANN_REWRITE",
        "Abs(spare, b, n)=>Abs(spare, b, n); Maxs(spare, spare, T{1e-30f}, n)",
    )
    x = torch.tensor([3.0]).npu().requires_grad_()
    with pytest.warns(RuntimeWarning, match="true_divide_backward failed .* extreme bfloat16"):
        (x / x).backward(x)


def test_a_fault_in_the_usual_path_of_a_kernel_that_branches_is_caught(monkeypatch):
    usual = "Mul(tile.output[1], ratio, tile.input[2], n)"
    monkeypatch.setenv("NPU_OPS_CANN_REWRITE", f"{usual}=>{usual.replace('[2]', '[1]')}")
    x = torch.tensor([3.0]).npu().requires_grad_()
    with pytest.warns(RuntimeWarning, match="hypot_backward failed its known-answer check"):
        torch.hypot(x, x).backward(x)
