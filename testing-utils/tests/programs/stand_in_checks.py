"""Tests of the stand-in for torch_npu. test_run.py runs them in a process that has it."""

import importlib.metadata
import math
import unittest

import numpy as np
import pytest
import torch
import torch_npu
from torch.nn import functional
from torch.testing import assert_close
from torch_npu.testing import common_utils, decorator, testcase


def test_it_says_what_it_is_and_what_it_lacks():
    assert "stand.in" in torch_npu.__version__ == importlib.metadata.version("torch_npu")
    assert torch_npu.npu is torch.npu
    assert torch.npu.get_device_name(0)[:10] == "Ascend910B"
    assert torch.npu.device_count() == 8
    for module in (torch_npu, torch_npu.npu, torch_npu.optim, torch_npu.profiler, common_utils):
        with pytest.raises(AttributeError, match=r"stand-in .* lacks 'npu_nms_v4'"):
            module.npu_nms_v4  # noqa: B018


def test_its_submodules_import():
    from torch_npu.npu.amp.autocast_mode import autocast
    from torch_npu.npu.utils import get_soc_version

    assert autocast is torch.npu.amp.autocast
    assert 220 <= get_soc_version() < 240


def test_mx_driving_has_the_ops_with_its_names(ran_on_npu):
    import mx_driving
    from mx_driving.ops.hypot import Hypot

    x, y = torch.tensor([[3.0], [4.0]]).npu()
    assert mx_driving.hypot(x, y).item() == Hypot.apply(x, y).item() == 5
    assert [launch.kernel for launch in ran_on_npu.launches] == ["hypot"] * 2
    assert not hasattr(mx_driving, "sqrt")
    assert importlib.util.find_spec("data_cache") is None


@pytest.mark.xfail(strict=True, raises=pytest.fail.Exception)
def test_the_fixture_fails_a_test_that_stays_on_the_cpu(ran_on_npu):
    torch.ones(1).sqrt()


def test_a_format_is_remembered():
    x = torch.rand(1, 2, 3, 4).npu()
    cast = torch_npu.npu_format_cast(x, 29)
    assert [str(torch_npu.get_npu_format(each)) for each in (x, cast)] == ["NCHW", "FRACTAL_NZ"]
    assert torch.equal(cast, x)
    with pytest.raises(ValueError, match="999"):
        torch_npu.npu_format_cast(x, 999)


LAYOUTS = {
    "BNSD": lambda x: x,
    "BSND": lambda x: x.transpose(1, 2),
    "BSH": lambda x: x.transpose(1, 2).flatten(2),
    "SBH": lambda x: x.permute(2, 0, 1, 3).flatten(2),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("sparse_mode", "diagonal"), [(0, 1), (1, 1), (2, 0), (3, 2)])
def test_attention_matches_torchs(layout, sparse_mode, diagonal):
    torch.manual_seed(0)
    q = torch.randn(2, 4, 3, 8, requires_grad=True)
    k, v = torch.randn(2, 2, 2, 5, 8)
    bias, seen = torch.randn(2, 4, 3, 5), torch.ones(3, 5, dtype=torch.bool).tril(diagonal)
    added = (bias * 0.3).masked_fill(~seen, -math.inf)
    expected = functional.scaled_dot_product_attention(q, k, v, added, scale=0.3, enable_gqa=True)
    mask = ~seen if sparse_mode < 2 else torch.ones(2048, 2048, dtype=torch.bool).triu(1)
    result, top, *_ = torch_npu.npu_fusion_attention(
        *(LAYOUTS[layout](x).npu() for x in (q, k, v)),
        4,
        layout,
        pse=bias.npu(),
        atten_mask=mask.npu(),
        scale=0.3,
        sparse_mode=sparse_mode,
    )
    assert top.shape == (2, 4, 3, 8)
    assert_close(result.cpu(), LAYOUTS[layout](expected))
    assert_close(*(torch.autograd.grad(each.square().sum(), q) for each in (result, expected)))


@pytest.mark.parametrize("sparse_mode", [None, 0, 2, 3])
def test_packed_attention_keeps_its_sequences_apart(sparse_mode):
    torch.manual_seed(0)
    q, (k, v) = torch.randn(6, 4, 8, requires_grad=True), torch.randn(2, 7, 2, 8)
    seen = torch.block_diag(
        *(
            torch.ones(shape).tril({None: 9, 3: shape[1] - shape[0]}.get(sparse_mode, 0))
            for shape in [(2, 3), (3, 4)]
        )
    )
    heads_first = (x.transpose(0, 1) for x in (q[:5], k, v))
    expected = functional.scaled_dot_product_attention(*heads_first, seen > 0, enable_gqa=True)
    mask = torch.ones((2048, 2048) if sparse_mode else (3, 4)).triu(1).bool().npu()
    result, top, *_ = torch.ops.npu.npu_fusion_attention(
        *(x.npu() for x in (q, k, v)),
        4,
        "TND",
        atten_mask=None if sparse_mode is None else mask,
        scale=8**-0.5,
        actual_seq_qlen=[2, 2, 5, 0],
        actual_seq_kvlen=[3, 3, 7, 0],
        sparse_mode=sparse_mode or 0,
    )
    assert (result.shape, top.shape) == (q.shape, (6, 4, 8))
    assert_close(result[:5].cpu(), expected.transpose(0, 1))
    assert_close(*(torch.autograd.grad(each.square().sum(), q) for each in (result, expected)))


@pytest.mark.parametrize("ends", [None, [], [3, 2], [5]])
def test_packed_attention_needs_its_sequences_ends(ends):
    x = torch.ones(4, 1, 2).npu()
    with pytest.raises(RuntimeError, match="where each sequence ends"):
        torch_npu.npu_fusion_attention(
            x, x, x, 1, "TND", actual_seq_qlen=ends, actual_seq_kvlen=[4]
        )


@pytest.mark.parametrize(
    "option",
    [
        {"input_layout": "NTD"},
        {"sparse_mode": 4},
        {"prefix": [1]},
        {"sink": torch.ones(1)},
        {"next_tockens": 0, "atten_mask": torch.zeros(2, 2, dtype=torch.bool).npu()},
    ],
)
def test_an_option_that_is_not_modelled_raises(option):
    x = torch.ones(1, 1, 2, 2).npu()
    with pytest.raises(NotImplementedError, match=f"does not model .*{next(iter(option))}"):
        torch_npu.npu_fusion_attention(x, x, x, 1, **{"input_layout": "BNSD", **option})


def test_the_small_fused_ops():
    x, gamma = torch.tensor([[1.0, 2, 3, 4]]).npu(), torch.rand(4).npu()
    normalised, rstd = torch_npu.npu_rms_norm(x.half(), gamma.half())
    assert_close(normalised, functional.rms_norm(x.half(), [4], gamma.half(), 1e-6))
    assert_close(rstd.cpu(), torch.tensor([[7.5**-0.5]]))
    assert_close(torch_npu.npu_swiglu(x), x[:, :2] * x[:, :2].sigmoid() * x[:, 2:])
    cos, sin = torch.full_like(x, 10), torch.ones_like(x)
    assert torch_npu.npu_rotary_mul(x, cos, sin).tolist() == [[7, 16, 31, 42]]
    assert torch_npu.npu_rotary_mul(x, cos, sin, "interleave").tolist() == [[8, 21, 26, 43]]
    with pytest.raises(NotImplementedError, match="npu tensors"):
        torch_npu.npu_swiglu(x.cpu())


@pytest.mark.parametrize("ops", [torch_npu, torch.ops.npu])
def test_the_gelus_and_the_added_norm(ops):
    def near(actual, *expected):
        assert torch.cat(actual).flatten().tolist() == pytest.approx(expected, abs=2e-6)

    x = torch.tensor([3.0, 1.0]).npu()
    erf, tanh = 0.841345, 0.841192  # at 1
    near([ops.npu_gelu(x[1:]), ops.npu_gelu(x[1:], approximate="tanh")], erf, tanh)
    near([ops.npu_fast_gelu(x[1:])], 1 / (1 + math.exp(-1.702)))
    near(ops.npu_geglu(x), 3 * tanh, tanh)
    near(ops.npu_geglu(x.flip(0), 0, 0, activate_left=True), 3 * erf, erf)
    near(ops.npu_add_rms_norm(x, x.flip(0), x, 9.0), 2.4, 0.8, 0.2, 4, 4)


def test_a_fused_optimizer_keeps_its_gradients():
    weight = torch.ones(1, device="npu", requires_grad=True)
    optimizer = torch_npu.optim.NpuFusedSGD([weight], lr=0.5)
    (weight * 4).backward()
    assert optimizer.clip_grad_norm_fused_(1.0).item() == 4
    optimizer.step()
    optimizer.zero_grad()
    assert (weight.item(), weight.grad.item()) == (pytest.approx(0.5), 0)


def test_data_parallel_spreads_a_batch_and_sums_the_gradients():
    layer, seen = torch.nn.Linear(2, 1).npu(), set()
    layer.register_forward_hook(lambda _, __, result: seen.add(result.device.index))
    torch.nn.DataParallel(layer)(torch.ones(6, 2)).sum().backward()
    assert (seen, layer.weight.grad.tolist()) == (set(range(6)), [[6, 6]])


def test_the_profiler_writes_a_trace_with_our_kernels(tmp_path):
    profiler = torch_npu.profiler
    with profiler.profile(
        activities=[profiler.ProfilerActivity.CPU, profiler.ProfilerActivity.NPU],
        schedule=profiler.schedule(wait=0, warmup=1, active=1, repeat=1),
        on_trace_ready=profiler.tensorboard_trace_handler(str(tmp_path)),
        experimental_config=profiler._ExperimentalConfig(profiler.ProfilerLevel.Level1),
    ) as profile:
        for _ in range(2):
            torch.ones(1).npu().sqrt()
            profile.step()
    assert "npu_ops::sqrt" in next(tmp_path.iterdir()).read_text()


def test_the_decorators_make_a_test_for_each_variant():
    seen = []

    @decorator.instantiate_tests
    class Case(testcase.TestCase):
        @decorator.Dtypes(torch.half, torch.int)
        @decorator.Formats(0)
        def test(self, dtype, npu_format, device):
            self.assertEqual(*common_utils.create_dtype_tensor((2,), dtype, npu_format))  # noqa: PT009
            seen.append((dtype, npu_format, device))

    suite = unittest.defaultTestLoader.loadTestsFromTestCase(Case)
    assert suite.run(unittest.TestResult()).wasSuccessful()
    assert seen == [(torch.half, 0, "npu"), (torch.int, 0, "npu")]


@pytest.mark.parametrize(
    ("a", "b", "equal"),
    [
        ([1e-5, 1e6, math.nan, math.inf], [-1e-5, 1e6 + 50, math.nan, math.inf], True),
        ([1.0] * 99_999 + [1.001], [1.0] * 100_000, False),
        ([math.nan], [1.0], False),
        ([math.inf], [-math.inf], False),
        ([1.0], [[1.0]], False),
        ([1.0], [1], False),
    ],
)
def test_the_comparison_lets_no_element_differ(a, b, equal):
    compare = testcase.TestCase().assertRtolEqual
    if equal:
        compare(np.array(a), np.array(b))
    else:
        with pytest.raises(AssertionError):
            compare(np.array(a), np.array(b))
