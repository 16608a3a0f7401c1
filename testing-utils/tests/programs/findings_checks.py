"""Each rule of the report, with its near misses. test_run.py runs these under the plugin."""

import contextlib
import multiprocessing
import os
from pathlib import Path

import npu_ops
import pytest
import torch
import torch.distributed as dist
import torch_npu
from _npu_ops_startup.process import TALLY_VARIABLE
from npu_ops_testing._findings import calls, kernel_limits, rules, survey
from npu_ops_testing._findings.report import Report
from torch import nn
from torch.nn import functional

LAST = torch.channels_last


def findings(call, *arguments):
    report = Report(Path(os.environ[TALLY_VARIABLE]).parent)
    call(*arguments)
    return report.data()["findings"]


def names(call, *arguments):
    return sorted(each["name"] for each in findings(call, *arguments))


def ones(*shape, dtype=None):
    return torch.ones(shape, dtype=dtype, device="npu")


@pytest.mark.parametrize("size", [4, 300])
@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (torch.lgamma, ["aten::lgamma"]),
        (torch.Tensor.lgamma_, ["aten::lgamma"]),
        (lambda x: torch._foreach_lgamma([x, x]), ["aten::lgamma"]),
        (lambda x: x.requires_grad_().lgamma().sum().backward(), ["aten::digamma", "aten::lgamma"]),
        (torch.inference_mode()(torch.mode), ["aten::mode"]),
        (torch.linalg.inv, ["aten::linalg_inv_ex"]),
        (torch.inverse, []),
        (torch.linalg.cholesky, []),
        (lambda x: x.nanmedian(0), []),
        (lambda x: x.scatter_add(0, x.long(), x)[x > 0], []),
        (lambda x: torch.scatter_add(x, 0, x.long(), x, out=x.clone()), ["aten::scatter_add"]),
        (lambda x: torch.hypot(x, x), []),
        (lambda x: npu_ops.disabled()(torch.hypot)(x, x), ["aten::hypot"]),
        (lambda x: x.cpu().lgamma().double(), []),
    ],
)
def test_a_fallback_is_the_op_that_a_card_is_asked_for(call, expected, size):
    assert names(call, torch.eye(size, device="npu")) == expected


def test_a_fallback_has_its_line_count_bytes_and_advice():
    def call():
        for _ in range(3):
            ones(10, dtype=torch.half).lgamma()
        with npu_ops.disabled():
            ones(1).hypot(ones(1))

    lgamma, hypot = findings(call)
    assert (lgamma["file"], lgamma["line"]) == (__file__, call.__code__.co_firstlineno + 2)
    # The operand, and the result both ways.
    assert (lgamma["count"], lgamma["bytes_copied"]) == (3, 3 * 3 * 20)
    assert lgamma["message"] == "aten::lgamma, float16"
    assert "npu_ops.fuse" in lgamma["advice"]
    assert findings(torch.mode, ones(1))[0]["advice"] is None
    assert "npu-ops-hypot" in hypot["advice"]
    assert "npu_ops.fuse" in findings(torch.fmax, ones(1), ones(1))[0]["advice"]


def scatter(x, reduce, **options):
    return torch.scatter_reduce(x, 0, torch.zeros_like(x, dtype=torch.long), x, reduce, **options)


def resize(x, size, mode="bilinear"):
    return functional.interpolate(x[None, None], size, mode=mode, antialias=True)


def float8(x):
    return x.cpu().to(torch.float8_e4m3fn).npu()


def nine_axes(x):
    return x.view(*[1] * 7, *x.shape)


@pytest.mark.parametrize("size", [4, 300])
@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (lambda x: scatter(x, "amin"), "aten::scatter_reduce, float32"),
        (lambda x: scatter(x, "sum", include_self=False), "aten::scatter_reduce, float32"),
        (lambda x: scatter(x.half(), "sum"), "aten::scatter_reduce, float16"),
        (lambda x: x.scatter_reduce_(0, x.long(), x + 1, "amax"), "aten::scatter_reduce, float32"),
        (lambda x: (scatter(x, "sum"), scatter(x, "amin", out=x.clone())), None),
        (lambda x: x.var(correction=0.5), "aten::var, float32"),
        (lambda x: torch.std_mean(x, 0, correction=1.5), "aten::std_mean, float32"),
        (lambda x: (x.var(), x.std(0, correction=2.0), torch.var_mean(x, unbiased=False)), None),
        (lambda x: torch._masked_softmax(x, x > 0, 1, 2), "aten::_masked_softmax, float32"),
        (lambda x: torch._masked_softmax(x[None, None], x[None, None] > 0, 3, 2), None),
        (lambda x: resize(x.repeat(60, 1), x.shape), "aten::_upsample_bilinear2d_aa, float32"),
        (lambda x: resize(x.repeat(50, 1), x.shape, "bicubic"), None),
        (
            lambda x: resize(x[:1, :1].requires_grad_(), 40, "bicubic").sum().backward(),
            "aten::_upsample_bicubic2d_aa_backward, float32",
        ),
        (lambda x: resize(x[:1, :1].requires_grad_(), 40).sum().backward(), None),
        (
            lambda x: functional.adaptive_max_pool3d(x.cpu().double().npu()[None, None], 1),
            "aten::adaptive_max_pool3d, float64",
        ),
        (lambda x: torch.complex(x, x)[x[0].long()], "aten::index of complex64 is refused"),
        (
            lambda x: (torch.complex(x, x)[1:], torch.complex(x, x).index_select(0, x[0].long())),
            None,
        ),
        (lambda x: float8(x).bfloat16(), "a cast from float8_e4m3fn to bfloat16 is refused"),
        (lambda x: x.to(torch.float8_e5m2), "a cast from float32 to float8_e5m2 is refused"),
        (lambda x: float8(x).clone().cpu().float(), None),
        (lambda x: nine_axes(x).mT.contiguous(), "aten::copy with more than 8 axes is refused"),
        (lambda x: nine_axes(x) + 1, "aten::add with more than 8 axes is refused"),
        (lambda x: (nine_axes(x).cpu().npu(), nine_axes(x)[0].mT.contiguous()), None),
        (lambda x: x.long() @ x.long(), "aten::mm of int64 is refused"),
        (lambda x: -x.byte(), "aten::neg of uint8 is refused"),
        (lambda x: functional.gelu(x.cpu().double().npu()), "aten::gelu of float64 is refused"),
        (lambda x: x.byte().masked_fill(x > 0, 1), "aten::masked_fill of uint8 is refused"),
        (lambda x: (-x.long(), x.long().masked_fill(x > 0, 1), x.long().tanh()), None),
        (lambda x: x.int().argsort(), "aten::sort, int32"),
        (lambda x: (x > 0).cumsum(-1), "aten::cumsum, int64"),
        (lambda x: x.long() ** 3, "aten::pow, int64"),
        (lambda x: x.cumprod(0), "aten::cumprod, float32"),
        (lambda x: x.cummax(0), "aten::cummax, float32"),
        (lambda x: torch.searchsorted(x, x), "aten::searchsorted, float32"),
        (lambda x: (x.argsort(), x.long() ** 0.5, x.long().cumsum(0, dtype=torch.int32)), None),
    ],
)
def test_what_happens_inside_an_op_that_has_a_kernel(call, expected, size):
    found = findings(call, torch.eye(size, device="npu"))
    assert [each["message"] for each in found] == [expected] * bool(expected)
    assert all(each["source"].startswith(("op-plugin/", "ops-")) for each in found)


def test_every_op_of_the_limits_exists():
    detours = [overload for each in kernel_limits.DETOURS for overload in each.overloads]
    known = set(torch._C._dispatch_get_all_op_names())
    assert {f"aten::{each}" for each in [*detours, *kernel_limits.ON_THE_AI_CPU]} <= known
    assert all(hasattr(torch.ops.aten, op) for op in kernel_limits.LIMITS)


def transformer():
    layer = nn.TransformerEncoderLayer(64, 2, 1024, 0.1, "gelu", batch_first=True)
    layer.self_attn.dropout = 0.0  # which the CPU's fused attention needs
    return nn.Sequential(nn.Embedding(9, 64), layer, nn.RMSNorm(64)), torch.randint(9, (4, 16))


def convolutional():
    first = nn.utils.parametrizations.weight_norm(nn.Conv2d(3, 16, 3))
    layers = [nn.BatchNorm2d(16), nn.ReLU(), nn.Upsample(scale_factor=2), nn.GroupNorm(2, 16)]
    layers += [nn.ZeroPad2d(1), nn.MaxPool2d(2), nn.Hardsigmoid(), nn.AdaptiveAvgPool2d(1)]
    # Images often arrive in this layout.
    return nn.Sequential(first, *layers), torch.rand(4, 32, 32, 3).permute(0, 3, 1, 2)


@pytest.mark.parametrize("mixed", [False, True])
@pytest.mark.parametrize("make", [transformer, convolutional])
def test_ordinary_training_has_no_finding(make, mixed):
    def train(model, x):
        model.npu()
        for options in ({}, {"foreach": False}, {"fused": True}):
            with torch.autocast("npu", torch.bfloat16, enabled=mixed):
                loss = functional.cross_entropy(model(x.npu()).flatten(1), ones(4).long())
            scaler = torch.amp.GradScaler("npu", init_scale=1.0)
            scaler.scale(loss).backward()
            scaler.unscale_(optimizer := torch.optim.AdamW(model.parameters(), **options))
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            scaler.step(optimizer)
        assert "npu" in repr(loss.expand(2))

    assert names(train, *make()) == []


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (lambda x: x.double(), ["float64"]),
        (lambda x: x.to(torch.float64), ["float64"]),
        (lambda x: x.to("npu", torch.float64).double(), []),
        (lambda x: x.cpu().double().contiguous(memory_format=LAST).npu().clone().half(), []),
        (lambda x: x.to(memory_format=LAST), ["channels-last"]),
        (lambda x: x.cpu().to("npu", memory_format=LAST), ["channels-last"]),
        (lambda x: x.contiguous(memory_format=LAST), ["channels-last"]),
        (lambda x: torch.empty(x.shape, device="npu", memory_format=LAST), ["channels-last"]),
        (lambda x: x.clone(memory_format=LAST), ["channels-last-ignored"]),
        (lambda x: torch.zeros_like(x, memory_format=LAST), ["channels-last-ignored"]),
    ],
)
def test_dtypes_and_layouts(call, expected):
    assert names(call, ones(2, 3, 4, 5)) == expected


@contextlib.contextmanager
def group(backend, **options):
    dist.init_process_group(backend, store=dist.HashStore(), rank=0, world_size=1, **options)
    try:
        yield
    finally:
        dist.destroy_process_group()


def test_hccls_limits():
    table = ones(2, 2)
    with group("hccl"):
        assert names(dist.all_reduce, table) == names(dist.all_reduce, table.short()) == []
        assert names(dist.broadcast, ones(2, dtype=torch.float64), 0) == []
        assert names(dist.all_reduce, ones(2, dtype=torch.float64)) == ["hccl-reduction"]
        assert names(dist.all_reduce, table.int(), dist.ReduceOp.BXOR) == ["hccl-reduction"]
        assert names(dist.all_reduce, table.T) == ["hccl-strided"]
        assert names(dist.all_gather, [table.T], ones(2, 2)) == []
        assert names(dist.all_gather, [table[:, 0]], ones(2)) == ["hccl-strided"]


@pytest.mark.parametrize(
    ("backend", "options", "expected"),
    [
        ("gloo", {}, ["gloo"]),
        ("cpu:gloo,npu:hccl", {}, []),
        (None, {}, []),
        (None, {"device_id": torch.device("npu", 0)}, []),
    ],
)
def test_gloo_is_a_finding_only_where_it_was_asked_for(backend, options, expected):
    with group(backend, **options):
        assert names(dist.all_reduce, ones(2)) == expected
        assert names(dist.barrier) == names(dist.all_gather_object, [None], 1) == []


def test_the_device_in_a_fork():
    def in_fork(target):
        child = multiprocessing.get_context("fork").Process(target=target)
        child.start()
        child.join()
        assert child.exitcode == 0

    x = ones(2)
    assert names(in_fork, lambda: torch.ones(torch.npu.device_count())) == []
    assert names(in_fork, lambda: x + x + x) == ["fork"]


def test_which_visible_devices_leave_none():
    assert all(calls.leaves_no_device(each, 8) for each in ["", "1,0", "2,2", "8,1", "-1", "cpu"])
    assert not any(calls.leaves_no_device(each, 8) for each in ["0", "4,7", "0,9,2", "1, 0"])


@pytest.mark.parametrize(
    ("dtype", "expected"), [(torch.half, []), (torch.bfloat16, ["fused-optimizer"])]
)
def test_a_fused_optimizers_dtypes(dtype, expected):
    weight = ones(2, dtype=dtype).requires_grad_()
    weight.sum().backward()
    assert names(torch_npu.optim.NpuFusedAdamW([weight]).step) == expected


def attend(mask=None, dtype=None, **options):
    x = ones(2, 4, 3, 8, dtype=dtype)
    mask = mask and ones(*mask, dtype=torch.bool)
    torch_npu.npu_fusion_attention(x, x, x, 4, "BNSD", atten_mask=mask, **options)


def rotate(shape, angles, mode="half"):
    torch_npu.npu_rotary_mul(ones(*shape), ones(*angles), ones(*angles), mode)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: (attend((3, 3)), attend((2, 1, 3, 3)), attend(pse=ones(2, 4, 1, 3))), None),
        (lambda: attend((2, 1, 1, 3)), "a mask of [B, 1, 1, S]"),
        (lambda: attend((3, 3), sparse_mode=2), "not [2048, 2048]"),
        (lambda: attend(pse=ones(1, 1, 3, 3)), "a pse of [1, 1, S, S]"),
        (lambda: attend(dtype=torch.half, pse=ones(2, 4, 3, 3)), "float16 with float32"),
        (lambda: (rotate((2, 3, 4, 6), (2, 1, 4, 6)), rotate((2, 3, 6), (2, 1, 6))), None),
        (lambda: rotate((2, 3, 4, 6), (2, 1, 4, 6), "interleave"), "in interleave mode"),
        (lambda: rotate((2, 3, 4, 6), (4, 6)), "in half mode"),
        (lambda: rotate((4, 6), (4, 6)), "rank 2"),
        (lambda: torch_npu.npu_rms_norm(ones(2, 2).half(), ones(2)), None),
        (lambda: torch.ops.npu.npu_rms_norm(ones(2, 2), ones(2).half()), "float32 with float16"),
    ],
)
def test_the_fused_ops_documented_limits(call, message):
    assert [message in each["message"] for each in findings(call)] == [True] * bool(message)


def test_a_strict_finding_raises_before_its_call_unless_it_is_allowed(monkeypatch):
    monkeypatch.setattr(os, "environ", dict(os.environ))
    Report(Path()).configure(True, ["float64", "aten::digamma"])
    x = ones(2)
    with pytest.raises(RuntimeError, match="would use the CPU: aten::lgamma, float32"):
        x.lgamma_()
    assert x.tolist() == [1, 1]
    with pytest.raises(RuntimeError, match="--allow aten::polygamma"):
        x.requires_grad_().digamma().sum().backward()
    assert [each["allowed"] for each in findings(x.double)] == [True]
    assert [each["verdict"] for each in findings(x.long().argsort)] == ["use the AI CPU"]


def test_autocast_covers_the_ops_that_it_does_on_a_card():
    if torch.__version__.startswith(rules.survey()["version"]):
        theirs = {each for each in rules.survey()["autocast"] if "cudnn" not in each}
        assert survey.overloads_with("AutocastPrivateUse1") == theirs
    x = ones(1, 2, 4, 4, dtype=torch.half)
    with torch.autocast("npu"):
        kept = [functional.rms_norm(x, [4], ones(4)), functional.interpolate(x, 2)]
        kept += [functional.interpolate(x, 2, mode="bicubic", antialias=True)]
        assert {each.dtype for each in kept} == {torch.half}
        assert torch.ops.aten.norm.Scalar(x, 2).dtype == torch.float32
