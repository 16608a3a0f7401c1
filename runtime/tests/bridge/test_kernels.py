"""A kernel by itself, with no op around it, and custom ops that must not skip theirs in silence."""

import os
import subprocess
from pathlib import Path
from unittest import mock

import npu_ops
import pytest
import torch
from npu_ops import _kernels, _ops, authoring
from npu_ops._native import core
from npu_ops_testing.contract._compare import using_isa
from torch.autograd import forward_ad

SOURCE = """
#include "npu_ops/kernel.h"
struct Scaled : npu_ops::Elementwise {
  static constexpr int kInputs = 2, kOutputs = 3, kAttributes = 1;
  template <typename T>
  __aicore__ static inline void Compute(const npu_ops::Tile<T>& tile) {
    const auto *x = tile.input, *out = tile.output;
    if (tile.Wants(0)) AscendC::Muls(out[0], x[0], tile.attribute[0], tile.count);
    if (tile.Wants(1)) AscendC::Add(out[1], x[0], x[1], tile.count);
    if (tile.Wants(2)) AscendC::Mul(out[2], x[0], x[1], tile.count);
  }
};
struct Exceeds : npu_ops::Elementwise {
  static constexpr int kInputs = 3;
  template <typename T>
  __aicore__ static inline void Compute(const npu_ops::Tile<T>& tile) {
    const auto *x = tile.input, &out = *tile.output;
    const npu_ops::Mask greater(tile);
    AscendC::Add(out, x[0], x[1], tile.count);
    AscendC::Compare(greater, out, x[2], AscendC::CMPMODE::GT, tile.count);
    AscendC::Duplicate(out, T{1}, tile.count);
    AscendC::Select(out, greater, out, T{0}, AscendC::SELMODE::VSEL_TENSOR_SCALAR_MODE, tile.count);
  }
};
"""


@pytest.fixture(scope="module")
def kernels(tmp_path_factory):
    """With loops for one instruction set, for float32, and for outputs 0 and 2 alone."""
    library = tmp_path_factory.mktemp("built") / "kernels.so"
    text = f'#include "npu_ops/bindings.h"\n{SOURCE}'
    text += 'NPU_OPS_EXPORT(NPU_OPS_KERNEL("scaled", Scaled), NPU_OPS_KERNEL("exceeds", Exceeds))'
    only = ["HOST_ISA=baseline", "ONLY_TYPE=NPU_OPS_FLOAT32", "ONLY_OUTPUTS=5"]
    flags = [f"-I{Path(npu_ops.__file__).with_name('include')}", *(f"-DNPU_OPS_{x}" for x in only)]
    command = [os.environ.get("CXX", "c++"), "-std=c++17", "-shared", "-fPIC", *flags]
    subprocess.run([*command, "-x", "c++", "-", "-o", library], input=text, text=True, check=True)
    return _kernels.load(library, SOURCE)


def test_a_launch_with_attributes_and_a_summed_output(kernels):
    x, y = torch.arange(6.0).view(2, 3).npu(), torch.tensor([1, 2, 3]).npu()
    scaled, sums = torch.empty_like(x), torch.empty(2, 1, device="npu")

    def launch(dtype, *outputs):
        return _kernels.try_launch(kernels[0], dtype, x.shape, [x, y], outputs, [0.5])

    with npu_ops.trace() as trace:
        assert launch(torch.float32, scaled, None, sums) is None
        assert "no host loop" in launch(torch.float16, scaled, None, sums)
        with pytest.raises(RuntimeError, match="built for another set of outputs"):
            launch(torch.float32, scaled, None, None)
        with pytest.raises(RuntimeError, match="takes 3 outputs"):
            launch(torch.float32, scaled)
    assert [each.kernel for each in trace.launches] == ["scaled"]
    assert (scaled.tolist(), sums.tolist()) == ((x / 2).tolist(), [[8], [26]])
    assert kernels[0].siblings == kernels


@pytest.mark.parametrize("dtype", [torch.int8, torch.uint8], ids=str)
@pytest.mark.parametrize("isa", core.available_isas())
def test_a_byte_output_rounds_to_even_and_saturates(kernels, dtype, isa):
    extremes = torch.tensor([1e30, -1e30, torch.inf, -torch.inf, torch.nan])
    x = torch.cat([extremes, torch.arange(-1200, 1200) / 2, extremes])
    result, on_npu = torch.empty(x.shape, dtype=dtype, device="npu"), x.npu()
    outputs = [result, None, torch.empty_like(on_npu)]
    with using_isa(isa):
        assert not _kernels.try_launch(kernels[0], x.dtype, x.shape, [on_npu] * 2, outputs, [0.5])
    limits = torch.iinfo(dtype)
    expected = (x / 2).round().clamp(limits.min, limits.max).nan_to_num()
    assert torch.equal(result.cpu(), expected.to(dtype))


@pytest.fixture(scope="module")
def custom_ops(kernels):
    """`exceeds`, which has no float result, and `ratio`, which has true_divide's kernels."""
    import npu_ops_truedivide  # noqa: F401

    with mock.patch.dict(_ops._imported):
        schema = "tested::exceeds(Tensor a, Tensor b, Tensor c) -> Tensor"
        with mock.patch.object(authoring, "_load", return_value=kernels[1:]):
            authoring.define_custom_op("tests", schema=schema, reference=lambda a, b, c: a + b > c)
        schema = "tested::ratio(Tensor x, Tensor y) -> Tensor"
        authoring.define_custom_op("npu_ops_truedivide", schema=schema, reference=torch.div)
    return torch.ops.tested


@pytest.mark.parametrize("last", [torch.float32, torch.int64], ids=str)
def test_integers_that_do_not_promote_and_an_input_that_needs_a_gradient(custom_ops, last):
    a, b = torch.tensor([1, 60000], dtype=torch.uint16), torch.tensor([-3, 5], dtype=torch.int8)
    c = torch.tensor([0, 60004], dtype=last).npu().requires_grad_(last.is_floating_point)
    with npu_ops.trace(strict=True) as trace:
        assert custom_ops.exceeds(a.npu(), b.npu(), c).tolist() == [False, True]
    assert [each.kernel for each in trace.launches] == ["exceeds"]


def with_a_tangent(ratio, x):
    with forward_ad.dual_level():
        ratio(forward_ad.make_dual(x, x), x)


@pytest.mark.parametrize(
    "use",
    [
        with_a_tangent,
        lambda ratio, x: torch.func.grad(lambda x: ratio(x, x))(x),
        lambda ratio, x: torch.autograd.grad(ratio(x.requires_grad_(), x), x, create_graph=True),
    ],
)
def test_the_trace_says_whenever_a_reference_runs(custom_ops, use):
    with (
        pytest.raises(RuntimeError, match=r"tested::ratio .*reference"),
        npu_ops.trace(strict=True),
    ):
        use(custom_ops.ratio, torch.ones((), device="npu"))
    with npu_ops.trace(strict=True):
        use(custom_ops.ratio, torch.ones(()))
