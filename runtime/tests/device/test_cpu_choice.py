"""A call that falls back reaches the kernel that the CPU would choose, in one step."""

import copy

import npu_ops
import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.utils.rnn import pack_padded_sequence
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("size", [4, 100_000])
@pytest.mark.parametrize("loss", [functional.mse_loss, functional.smooth_l1_loss])
def test_a_loss_is_silent(loss, size):
    x, y = torch.rand(2, size)
    assert loss(x.npu(), y.npu()).item() == loss(x, y).item()


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize(
    ("layer", "op"), [(nn.LSTM, "lstm"), (nn.GRU, "gru"), (nn.RNN, "rnn_tanh")]
)
def test_a_recurrent_layer_is_one_fallback_with_the_cpus_bits(layer, op, packed):
    def run(model, x):
        x.requires_grad_()
        with npu_ops.trace() as trace:
            results = model(pack_padded_sequence(x, [20, 9, 9]) if packed else x)
        results = [each for each in tree_leaves(results) if getattr(each, "requires_grad", False)]
        upstream = [torch.ones_like(each) for each in results]
        return [*results, *torch.autograd.grad(results, [x, *model.parameters()], upstream)], trace

    torch.manual_seed(0)
    model, x = layer(4, 5, num_layers=2, bidirectional=True), torch.randn(20, 3, 4)
    actual, trace = run(copy.deepcopy(model).npu(), x.npu())
    assert f"aten::{op}.{'data' if packed else 'input'}" in trace.fallbacks
    assert len(trace.fallbacks) < 8
    assert all(each.is_npu for each in actual)
    assert_close(actual, run(model, x)[0], check_device=False, rtol=0, atol=0)


@pytest.mark.parametrize("layer", [nn.LSTM, nn.GRU])
def test_dropout_between_recurrent_layers_draws_from_the_device(layer):
    torch.manual_seed(0)
    model = layer(4, 5, num_layers=3, dropout=0.5, bidirectional=True).npu()
    x, cpu_state = torch.randn(6, 2, 4, device="npu"), torch.get_rng_state()
    results = []
    for seed in (1, 1, 2):
        torch.npu.manual_seed(seed)
        results.append(model(x)[0].tolist())
    assert results[0] == results[1] != results[2]
    assert torch.equal(torch.get_rng_state(), cpu_state)
    model.dropout = 1e-12
    assert_close(model(x), model.eval()(x))


def test_a_recurrent_layer_refuses_mixed_devices():
    with pytest.raises(RuntimeError, match="same device"):
        nn.LSTM(2, 2)(torch.ones(1, 1, 2, device="npu"))


def test_attention_is_the_cpus_fused_kernel():
    q = torch.randn(2, 2, 8, 4)
    with npu_ops.trace() as trace:
        result = functional.scaled_dot_product_attention(*[q.npu()] * 3, is_causal=True)
    assert trace.fallbacks == ["aten::_scaled_dot_product_flash_attention_for_cpu"]
    assert torch.equal(
        result.cpu(), functional.scaled_dot_product_attention(q, q, q, is_causal=True)
    )


def test_a_foreach_op_is_one_fallback_and_counts_its_writes():
    tensors = [torch.ones(2, device="npu") for _ in range(20)]
    versions = [each._version for each in tensors]
    with npu_ops.trace() as trace:
        torch._foreach_add_(tensors, torch._foreach_mul(tensors, 2))
    assert trace.fallbacks == ["aten::_foreach_mul.Scalar", "aten::_foreach_add_.List"]
    assert [each.tolist() for each in tensors] == [[3, 3]] * 20
    assert [each._version - 1 for each in tensors] == versions


def test_a_kernel_for_the_out_form_serves_the_others():
    x = torch.ones(2, device="npu")
    with torch.library._scoped_library("aten", "IMPL") as library:
        library.impl("cosh.out", lambda self, *, out: out.fill_(7), "PrivateUse1")
        assert x.cosh().tolist() == torch._foreach_cosh([x])[0].tolist() == [7, 7]


@torch.no_grad()
def test_the_fused_transformer_path_respects_autocast():
    torch.manual_seed(0)
    layer = nn.TransformerEncoderLayer(8, 2, 16, 0.0, batch_first=True).npu()
    x = torch.randn(2, 3, 8, device="npu")
    with torch.autocast("npu", dtype=torch.bfloat16):
        unfused = layer(x)
        assert_close(layer.eval()(x), unfused)
        assert layer.self_attn(x, x, x)[0].dtype == torch.bfloat16
    with npu_ops.trace() as trace:
        layer(x)
    assert trace.fallbacks == ["aten::_transformer_encoder_layer_fwd"]


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
@pytest.mark.parametrize("hooked", [False, True])
@torch.no_grad()
def test_an_encoder_that_does_not_check_its_mask_matches_the_cpu(hooked):
    torch.manual_seed(0)
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    model = nn.TransformerEncoder(layer, 2, mask_check=False).eval()
    if hooked:  # which takes a layer off its fused path
        model.layers[0].register_forward_hook(lambda *_: None)
    x, padding = torch.randn(2, 3, 8), torch.tensor([[False, False, True], [False] * 3])
    expected = model(x, src_key_padding_mask=padding)
    result = model.npu()(x.npu(), src_key_padding_mask=padding.npu())
    assert result.is_npu
    assert_close(result.cpu(), expected)


@torch.no_grad()
def test_transformer_layers_can_still_be_scripted_and_compiled():
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).eval()
    x = torch.randn(2, 3, 8)
    assert_close(torch.jit.script(layer)(x), layer(x))
    assert_close(torch.compile(layer, fullgraph=True, backend="eager")(x), layer(x))


@pytest.mark.filterwarnings("ignore:Warning only once for all operators")
def test_a_cpu_kernel_may_keep_and_return_its_operand():
    kept = []

    def keep(x):
        kept.append(x)
        return x

    with torch.library._scoped_library("aten", "IMPL") as library:
        library.impl("sinh", keep, "CPU")
        results = [torch.tensor([value], device="npu").sinh() for value in (1.0, 2.0)]
    torch.zeros(1, device="npu").cos()
    assert [each.item() for each in kept] == [each.item() for each in results] == [1, 2]


@pytest.mark.parametrize(
    "options", [{"is_causal": True}, {"attn_mask": torch.eye(5) > 0.5, "scale": 0.3}, {}]
)
def test_attention_has_second_derivatives_and_a_forward_mode(options):
    def derivatives(x):
        given = {k: v.to(x.device) if torch.is_tensor(v) else v for k, v in options.items()}

        def loss(x):
            return functional.scaled_dot_product_attention(x, x.cos(), x, **given).square().sum()

        (first,) = torch.autograd.grad(loss(x.requires_grad_()), x, create_graph=True)
        (second,) = torch.autograd.grad(first.square().sum(), x)
        with torch.autograd.forward_ad.dual_level():
            dual = loss(torch.autograd.forward_ad.make_dual(x, x))
            tangent = torch.autograd.forward_ad.unpack_dual(dual).tangent
        nested = torch.func.grad(lambda x: torch.func.grad(loss)(x).square().sum())(x)
        return [each.detach().cpu() for each in (first, second, tangent, nested)]

    x = torch.rand(2, 3, 5, 8, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    actual = derivatives(x.npu())
    with sdpa_kernel(SDPBackend.MATH):
        assert_close(actual, derivatives(x))


@pytest.mark.parametrize("mask", [torch.tensor([[True, False, True, True]]), torch.eye(3, 4)])
def test_attention_takes_a_mask_beside_is_causal_in_every_gradient(mask):
    def loss(x):
        attend = functional.scaled_dot_product_attention
        return attend(x[:, :, :3], x.cos(), x, mask.to(x.device), is_causal=True).square().sum()

    x = torch.rand(2, 2, 4, 8, generator=torch.Generator().manual_seed(0)).requires_grad_()
    if torch.__version__ >= "2.14":  # which refuses the pair
        for device in ("cpu", "npu"):
            with pytest.raises(RuntimeError, match="attn_mask should not be set"):
                loss(x.to(device))
        return
    (expected,) = torch.autograd.grad(loss(x), x)
    assert_close(torch.autograd.grad(loss(x.npu()), x, create_graph=True)[0], expected)
    assert_close(torch.func.grad(loss)(x.detach().npu()).cpu(), expected)


@pytest.mark.parametrize("layer", [nn.LSTM, nn.GRU, nn.RNN])
def test_recurrent_layers_have_second_derivatives(layer):
    def second(model, x):
        (first,) = torch.autograd.grad(model(x.requires_grad_())[0].sum(), x, create_graph=True)
        return torch.autograd.grad(first.square().sum(), x)[0].cpu()

    model, x = layer(4, 3), torch.rand(5, 2, 4)
    assert_close(second(copy.deepcopy(model).npu(), x.npu()), second(model, x))
