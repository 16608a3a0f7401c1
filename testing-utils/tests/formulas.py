"""Functions as a user would have them, for `new_op` to make packages of."""

import math

import npu_ops
import torch
import torch.nn.functional as F
from npu_ops import fuse

ROOT = math.sqrt(2 / math.pi)
SLOPES = {}
SLOPES["low"] = 0.125
LIMITS = {"high": 30.0}


def configure():
    LIMITS["high"] = 50.0


configure()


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


def limited(x):
    return x.clamp(max=LIMITS["high"]) * 2


def rms_norm(x, weight, eps):
    wide = x.float()
    return weight * (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + eps)).to(x.dtype)


def rotate_half(x):
    first, second = x.chunk(2, dim=-1)
    return torch.cat((-second, first), dim=-1)


def rotary(q, k, cos, sin, unsqueeze_dim=1):
    cos, sin = cos.unsqueeze(unsqueeze_dim), sin.unsqueeze(unsqueeze_dim)
    return q * cos + rotate_half(q) * sin, k * cos + rotate_half(k) * sin


def cross_entropy(logits, labels):
    return F.cross_entropy(logits.float().view(-1, logits.shape[-1]), labels.view(-1))


def masked_loss(prediction, target, mask):
    return ((prediction - target).square() * mask).sum() / mask.sum()


def adam_step(param, grad, exp_avg, exp_avg_sq, lr, beta1, beta2, eps):
    exp_avg.lerp_(grad, 1 - beta1)
    exp_avg_sq.mul_(beta2).addcmul_(grad, grad, value=1 - beta2)
    param.addcdiv_(exp_avg, exp_avg_sq.sqrt() + eps, value=-lr)


def grpo(logp, old, ref, adv, eps: float = 0.2, beta: float = 0.04):
    r, d = (logp - old).exp(), ref - logp
    return -torch.minimum(r * adv, r.clamp(1 - eps, 1 + eps) * adv) + beta * (d.exp() - d - 1)
