"""Functions as a user would have them, for `new_op` to make packages of."""

import math

import npu_ops
import torch
import torch.nn.functional as F
from npu_ops import fuse

ROOT = math.sqrt(2 / math.pi)
SLOPES = {}
SLOPES["low"] = 0.125


def normal_cdf(x):
    # The tanh form.
    return 0.5 * (1 + torch.tanh(ROOT * (x + 0.044715 * x**3)))


@npu_ops.fuse
def bias_gelu(x, bias):
    return (x + bias) * normal_cdf(x + bias)


gated = fuse(lambda gate, value: F.silu(gate) * value)


@fuse
def blend(x, y, rate: float, squared=True, *, blend=30.0):
    mixed = rate * x + (1 - rate) * (y * y if squared else y)
    return blend * torch.tanh(mixed / blend), mixed.clamp(min=-blend)


@fuse
def leaky(x):
    return torch.where(x > 0, x, SLOPES["low"] * x)
