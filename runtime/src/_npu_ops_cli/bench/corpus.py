"""Formulas as models have them, for `npu-ops bench --only fuse`."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

ROWS, WIDTH = 1024, 4096


class Formula(NamedTuple):
    function: Callable[..., Any]
    operands: str
    """A word for each tensor, from `SHAPES`. A star marks one that needs no gradient."""
    numbers: tuple[float, ...] = ()


# The largest have 2^22 elements.
SHAPES = {
    "full": (ROWS, WIDTH),
    "row": (WIDTH,),
    "heads": (ROWS, 32, WIDTH // 32),
    "angles": (ROWS, 1, WIDTH // 32),
    "boxes": (ROWS * WIDTH // 4, 4),
}


def swiglu(gate: Tensor, value: Tensor) -> Tensor:
    return F.silu(gate) * value


def packed_swiglu(x: Tensor, bias: Tensor) -> Tensor:
    gate, value = (x + bias).chunk(2, -1)
    return F.silu(gate) * value


def bias_gelu(x: Tensor, bias: Tensor) -> Tensor:
    return F.gelu(x + bias)


def written_gelu(x: Tensor) -> Tensor:
    return 0.5 * x * (1 + torch.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))


def geglu(gate: Tensor, value: Tensor) -> Tensor:
    return F.gelu(gate, approximate="tanh") * value


def soft_cap(x: Tensor, cap: float) -> Tensor:
    return cap * torch.tanh(x / cap)


def rotary(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    first, second = x.chunk(2, -1)
    return x * cos + torch.cat((-second, first), -1) * sin


def rms_norm(x: Tensor, weight: Tensor, eps: float) -> Tensor:
    wide = x.float()
    return weight * (wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + eps)).to(x.dtype)


def modulation(x: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
    return x * (1 + scale) + shift


def mish(x: Tensor) -> Tensor:
    return x * torch.tanh(F.softplus(x))


def focal_loss(logits: Tensor, labels: Tensor, alpha: float) -> Tensor:
    p = logits.sigmoid()
    entropy = F.binary_cross_entropy_with_logits(logits, labels, reduction="none")
    wrong = 1 - (p * labels + (1 - p) * (1 - labels))
    return ((alpha * labels + (1 - alpha) * (1 - labels)) * entropy * wrong**2).mean()


def smooth_l1(x: Tensor, target: Tensor, weight: Tensor, beta: float) -> Tensor:
    error = (x - target).abs()
    return (
        torch.where(error < beta, 0.5 * error * error / beta, error - 0.5 * beta) * weight
    ).sum()


def decode_boxes(deltas: Tensor, anchors: Tensor, limit: float) -> Tensor:
    dx, dy, dw, dh = deltas.unbind(-1)
    left, top, right, bottom = anchors.unbind(-1)
    width, height = right - left, bottom - top
    x, y = left + (dx + 0.5) * width, top + (dy + 0.5) * height
    w, h = 0.5 * dw.clamp(max=limit).exp() * width, 0.5 * dh.clamp(max=limit).exp() * height
    return torch.stack((x - w, y - h, x + w, y + h), -1)


def iou_loss(a: Tensor, b: Tensor, eps: float) -> Tensor:
    """Of boxes that are given by their distances from a point."""
    (al, at, ar, ab), (bl, bt, br, bb) = a.unbind(-1), b.unbind(-1)
    width = torch.minimum(al, bl) + torch.minimum(ar, br)
    overlap = width * (torch.minimum(at, bt) + torch.minimum(ab, bb))
    union = (al + ar) * (at + ab) + (bl + br) * (bt + bb) - overlap
    return -torch.log((overlap + eps) / (union + eps))


def adamw(
    weight: Tensor, grad: Tensor, mean: Tensor, square: Tensor, rate: float, step: float
) -> None:
    mean.lerp_(grad, 0.1)
    square.mul_(0.999).addcmul_(grad, grad, value=0.001)
    divisor = square.sqrt() / (1 - 0.999**step) ** 0.5 + 1e-8
    weight.mul_(1 - rate * 0.01).addcdiv_(mean, divisor, value=-rate / (1 - 0.9**step))


def lion(weight: Tensor, grad: Tensor, mean: Tensor, rate: float) -> None:
    weight.mul_(1 - rate * 0.01).sub_((0.9 * mean + 0.1 * grad).sign(), alpha=rate)
    mean.mul_(0.99).add_(grad, alpha=0.01)


CORPUS = [
    Formula(swiglu, "full full"),
    Formula(packed_swiglu, "full row"),
    Formula(bias_gelu, "full row"),
    Formula(written_gelu, "full"),
    Formula(geglu, "full full"),
    Formula(soft_cap, "full", (30.0,)),
    Formula(rotary, "heads *angles *angles"),
    Formula(rms_norm, "full row", (1e-6,)),
    Formula(modulation, "full row row"),
    Formula(mish, "full"),
    Formula(focal_loss, "full *full", (0.25,)),
    Formula(smooth_l1, "full *full *full", (0.11,)),
    Formula(decode_boxes, "boxes *boxes", (4.1,)),
    Formula(iou_loss, "boxes *boxes", (1e-6,)),
    Formula(adamw, "*full *full *full *full", (1e-3, 10.0)),
    Formula(lion, "*full *full *full", (1e-4,)),
]
