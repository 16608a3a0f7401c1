"""A small conditional UNet, forward and backward, against the CPU."""

import copy

import torch
from diffusers import UNet2DConditionModel
from diffusers.models import activations
from torch.nn import functional

torch.manual_seed(0)
model = UNet2DConditionModel(
    block_out_channels=(16, 32),
    down_block_types=("CrossAttnDownBlock2D", "DownBlock2D"),
    up_block_types=("UpBlock2D", "CrossAttnUpBlock2D"),
    layers_per_block=1,
    norm_num_groups=4,
    cross_attention_dim=8,
    attention_head_dim=2,
)
inputs = torch.randn(2, 4, 8, 8), torch.tensor([1, 500]), torch.randn(2, 3, 8)


def run(device):
    moved = copy.deepcopy(model).to(device)
    result = moved(*(each.to(device) for each in inputs)).sample
    result.square().mean().backward()
    assert result.device.type == device
    return result.cpu(), [each.grad.cpu() for each in moved.parameters()]


actual = run("npu")
# Beside torch_npu, diffusers calls npu_geglu even for CPU tensors, and asks for tanh's form.
activations.is_torch_npu_available = lambda: False
activations.GEGLU.gelu = lambda _, gate: functional.gelu(gate, approximate="tanh")
torch.testing.assert_close(actual, run("cpu"), rtol=1e-4, atol=1e-5)
