"""Ops without a kernel run torch's CPU code on the device's memory."""

import copy

import npu_ops
import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves

CALLS = {
    "several results": lambda x: x.sort(dim=0),
    "data-dependent shape": lambda x: (x[x > 0.5], x.unique(return_counts=True)),
    "tensor list": lambda x: torch.cat([x, x[:2]]),
    "list result": lambda x: torch.histogramdd(x[:, :2], bins=[2, 2]),
    "optional tensors": lambda x: (x.clamp(max=x[0]), x[:, x[0].argsort()]),
    "device argument": lambda x: torch.tril_indices(3, 3, device=x.device),
    "conjugate bit": lambda x: torch.complex(x, x.flip(0)).mH @ torch.complex(x, x),
    "negative bit": lambda x: torch.linalg.solve_triangular(x._neg_view(), x, upper=True),
    "linear algebra": lambda x: torch.linalg.lu_factor(x),
    "empty": lambda x: x[:0].cumsum(0),
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_results_are_the_cpus_and_on_the_device(call):
    x = torch.rand(4, 4, generator=torch.Generator().manual_seed(0))
    results, expected = tree_leaves(call(x.npu())), tree_leaves(call(x))
    assert all(result.is_npu for result in results)
    assert [result.stride() for result in results] == [value.stride() for value in expected]
    assert_close(results, expected, check_device=False)


def test_a_fallback_is_traced_by_its_overload():
    x = torch.ones(3).npu()
    with npu_ops.trace() as trace:
        torch.gt(x, 0)
        torch.nonzero(x)
    assert trace.fallbacks == ["aten::gt.Scalar_out", "aten::nonzero"]


@pytest.fixture
def library():
    with torch.library._scoped_library("npu_ops_probe", "DEF") as library:
        yield library


def test_cpu_code_sees_the_devices_memory_and_its_result_is_not_copied(library):
    seen = {}

    def probe(first, again, view):
        result = torch.ones(1000)
        seen.update(
            device=first.device.type,
            address=first.data_ptr(),
            same_tensor=first is again,
            same_storage=torch._C._is_alias_of(first, view),
            result=result.data_ptr(),
        )
        return result, result[1:]

    library.define("probe(Tensor first, Tensor again, Tensor view) -> (Tensor, Tensor)")
    library.impl("probe", probe, "CPU")
    x = torch.ones(4, device="npu")
    result, tail = torch.ops.npu_ops_probe.probe(x, x, x[1:])
    assert seen == {
        "device": "cpu",
        "address": x.data_ptr(),
        "same_tensor": True,
        "same_storage": True,
        "result": result.data_ptr(),
    }
    assert result.is_npu
    assert torch._C._is_alias_of(result, tail)


def test_an_op_with_no_cpu_kernel_is_named(library):
    library.define("nowhere(Tensor x) -> Tensor")
    with pytest.raises(NotImplementedError, match="npu_ops_probe::nowhere cannot run"):
        torch.ops.npu_ops_probe.nowhere(torch.ones(1, device="npu"))


def test_in_place_writes_through_a_view_and_bumps_the_version():
    x = torch.zeros(4, device="npu")
    version, view = x._version, x[::2]
    assert view.add_(1) is view
    assert x.tolist() == [1, 0, 1, 0]
    assert x._version == version + 1


def test_overlap_is_checked_as_on_the_cpu():
    x = torch.ones(4, device="npu")
    assert torch.add(x, x, out=x).tolist() == [2] * 4
    with pytest.raises(RuntimeError, match="refer to a single memory location"):
        torch.add(x[1:], 1, out=x[:-1])
    with pytest.raises(RuntimeError, match="more than one element"):
        x[:1].expand(4).add_(1)
    assert x.tolist() == [2] * 4


def test_out_is_resized_and_its_views_follow():
    out = torch.empty(0, device="npu")
    view = out.view(-1)
    x = torch.arange(6.0).view(2, 3).T
    assert torch.neg(x.npu(), out=out) is out
    assert out.stride() == x.neg().stride()
    assert_close(out.cpu(), -x)
    assert view.untyped_storage().data_ptr() == out.data_ptr()
    assert out.untyped_storage().device == out.device


@pytest.mark.parametrize(
    "call",
    [
        lambda npu, cpu: npu + cpu,
        lambda npu, cpu: torch.add(npu, npu, out=cpu),
        lambda npu, cpu: cpu[0].add_(npu[0]),
        lambda npu, cpu: torch.cat([npu, cpu]),
        lambda npu, cpu: torch.dot(npu, cpu),
        lambda npu, cpu: cpu[npu.long()],
        lambda npu, cpu: npu.index_select(0, cpu.long()),
        lambda npu, cpu: functional.conv1d(npu[None], cpu[None, None]),
    ],
)
def test_mixed_devices_are_refused(call):
    cpu = torch.ones(3)
    with pytest.raises(RuntimeError, match="same device"):
        call(cpu.npu(), cpu)
    assert cpu.tolist() == [1] * 3


def test_numbers_and_indices_may_stay_on_the_cpu():
    x = torch.arange(4.0, device="npu")
    x[torch.tensor([0])] = torch.tensor(9.0)
    assert (torch.tensor(2.0) * x[torch.tensor([0, 3])]).tolist() == [18, 6]


def test_npu_indices_may_write_to_a_cpu_tensor():
    x = torch.zeros(2, 2)
    x[torch.tensor([1]).npu()] = 1
    x[:, torch.tensor([True, False]).npu()] = torch.tensor([[2.0], [3.0]])
    x.index_put_([torch.tensor([0, 0]).npu()], torch.tensor(4.0).npu(), accumulate=True)
    assert x.tolist() == [[10, 8], [3, 1]]
    with pytest.raises(RuntimeError, match="same device"):
        x.index_put_([torch.tensor([0]).npu()], torch.ones(2).npu())


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
@pytest.mark.parametrize(
    "call",
    [
        lambda x: functional.interpolate(x, (3, 4), mode="bilinear", antialias=True),
        lambda x: functional.interpolate(x, (3, 4), mode="bicubic", antialias=True),
        lambda x: functional.avg_pool3d(x, 2),
    ],
)
def test_what_a_card_runs_in_half_precision_is_widened_for_the_cpu(call, dtype):
    def run(x):
        result = call(x.requires_grad_())
        return result, *torch.autograd.grad(result.sum(), x)

    x = torch.rand(1, 2, 7, 9).to(dtype)
    assert_close(run(x.npu()), [each.to("npu", dtype) for each in run(x.float())], rtol=0, atol=0)


def test_cpu_autocast_does_not_reach_the_device():
    x = torch.rand(3, 4, 4)
    expected = torch.linalg.matrix_exp(x)
    with torch.autocast("cpu"):
        assert_close(torch.linalg.matrix_exp(x.npu()).cpu(), expected)


def test_sparse_results_are_refused():
    with pytest.raises(NotImplementedError, match="dense tensors only"):
        torch.ones(2, device="npu").to_sparse()


# torch sends each of these down a path of its own on an accelerator.
LAYERS = {
    "conv": lambda: nn.Conv1d(4, 6, 3, groups=2),
    "conv_transpose": lambda: nn.ConvTranspose1d(4, 2, 3),
    "batch_norm": lambda: nn.BatchNorm1d(4),
    "group_norm": lambda: nn.GroupNorm(2, 4),
    "layer_norm": lambda: nn.LayerNorm(8),
    "rms_norm": lambda: nn.RMSNorm(8),
    "lstm": lambda: nn.LSTM(8, 5, num_layers=2, bidirectional=True),
    "lstm_without_bias": lambda: nn.LSTM(8, 5, bias=False),
    "gru": lambda: nn.GRU(8, 5),
    "attention": lambda: nn.TransformerEncoderLayer(8, 2, 16, dropout=0.0),
    "silu": nn.SiLU,
}


@pytest.mark.parametrize("make", LAYERS.values(), ids=LAYERS)
def test_layers_match_the_cpu_forward_and_backward(make):
    def run(layer, x):
        outputs = tree_leaves(layer(x.requires_grad_()))
        loss = sum(output.sin().sum() for output in outputs)
        return outputs, torch.autograd.grad(loss, [x, *layer.parameters()]), list(layer.buffers())

    torch.manual_seed(0)
    layer, x = make().double(), torch.randn(3, 4, 8, dtype=torch.float64)
    assert_close(run(copy.deepcopy(layer).npu(), x.npu()), run(layer, x), check_device=False)


@torch.no_grad()
def test_a_padded_transformer_runs_in_inference():
    torch.manual_seed(0)
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    model = nn.TransformerEncoder(layer, 2).eval()
    x, padding = torch.randn(2, 3, 8), torch.tensor([[False, False, True], [False] * 3])
    expected = model(x[:1, :2])
    result = model.npu()(x.npu(), src_key_padding_mask=padding.npu())
    assert_close(result[:1, :2].cpu(), expected)


def test_forward_mode_works():
    x, y = (torch.rand(3, dtype=torch.float64, device="npu", requires_grad=True) for _ in "xy")
    assert torch.autograd.gradcheck(torch.mul, (x, y), check_forward_ad=True)


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64, torch.float32], ids=str)
def test_a_histogram_takes_integers_as_on_a_card(dtype):
    counts = torch.histc(torch.tensor([0, 2, 2, 3, 9], dtype=dtype, device="npu"), 4, 0, 3)
    assert (counts.tolist(), counts.dtype) == ([1, 0, 2, 1], dtype)
