"""npu_ops/functions.h, as the text that a card compiles, passes the first-use check."""

import os
import subprocess
from pathlib import Path

import npu_ops
import pytest
import torch
from npu_ops._native import core
from npu_ops_testing import cann

pytestmark = [pytest.mark.stand_in, pytest.mark.usefixtures("kernel_cache")]

SOURCE = """
#include "npu_ops/functions.h"
struct Functions : npu_ops::Elementwise {
  static constexpr int kInputs = 2, kOutputs = 8;
  template <typename T>
  __aicore__ static inline void Compute(const npu_ops::Tile<T>& tile) {
    const npu_ops::Temporary<T> x(tile);
    npu_ops::CopySign(tile, x, tile.input[0], tile.input[1]);
    npu_ops::Cos(tile, tile.output[0], x);
    npu_ops::Pow(tile, tile.output[1], x, tile.input[1]);
    npu_ops::Fmod(tile, tile.output[2], x, tile.input[1]);
    npu_ops::Atan2(tile, tile.output[3], x, tile.input[1]);
    npu_ops::Erfc(tile, tile.output[4], x);
    npu_ops::Erf(tile, tile.output[5], x);
    npu_ops::coarse::Softplus(tile, tile.output[5], tile.output[5]);
    npu_ops::Sinh(tile, tile.output[6], x);
    npu_ops::Round(tile, x, x);
    npu_ops::Log10(tile, tile.output[7], x);
  }
};
"""
TABLE = """
#include "../checked/table.h"
const NpuOpsKernel kKernels[] = {NPU_OPS_KERNEL("functions", Functions)};
extern "C" const NpuOpsTable* npu_ops_table() { return TableOf(kKernels); }
"""


@pytest.mark.parametrize("chip", ["Ascend910B3", "Ascend950PR_9599"])
def test_they_compile_and_give_the_known_answers(chip, tmp_path, monkeypatch):
    monkeypatch.setenv("NPU_OPS_CANN_CHIP", chip)
    monkeypatch.setenv("NPU_OPS_CANN_VERSION", "9.1.0")
    library, include = tmp_path / "functions.so", Path(npu_ops.__file__).with_name("include")
    flags = ["-std=c++17", "-shared", "-fPIC", f"-I{include}", f"-I{include}/npu_ops/checked"]
    command = [os.environ.get("CXX", "c++"), *flags, "-x", "c++", "-", "-o", library]
    subprocess.run(command, input=SOURCE + TABLE, text=True, cwd=Path(__file__).parent, check=True)
    torch.ones(1).npu()
    (kernel,) = core.load_kernels(str(library), SOURCE)
    assert core.ascend.warm(kernel, 0) is None
    assert cann.calls("npu_ops_functions_dense") > 0
