"""Formulas as models have them, for `npu-ops bench --only fuse`."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

WIDTH, CLASSES = 4096, 151_936


class Formula(NamedTuple):
    function: Callable[..., Any]
    operands: str
    """A word for each tensor, from `shapes`. A star marks one that needs no gradient."""
    numbers: tuple[float, ...] = ()

    @property
    def is_vocabulary_loss(self) -> bool:
        return "logits" in self.operands


def shapes(tokens: int, predictions: int) -> dict[str, tuple[int, ...]]:
    return {
        "full": (tokens, WIDTH),
        "row": (WIDTH,),
        "heads": (tokens, 32, WIDTH // 32),
        "angles": (tokens, 1, WIDTH // 32),
        "boxes": (tokens * WIDTH // 4, 4),
        "batch": (4, tokens // 4, WIDTH),
        "condition": (4, 1, WIDTH),
        "scores": (tokens // 256, 1024, 1024),
        "image": (tokens // 512, 512, 64, 64),
        "channels": (512,),
        "logits": (predictions, CLASSES),
        "labels": (predictions,),
    }


# The largest measured tensors have about 2^22 elements. The modelled ones are a trainer's.
MEASURED, MODELLED = shapes(1024, 28), shapes(4096, 4096)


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


def residual_rms_norm(
    x: Tensor, residual: Tensor, weight: Tensor, eps: float
) -> tuple[Tensor, Tensor]:
    total = x + residual
    return rms_norm(total, weight, eps), total


def layer_norm(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return F.layer_norm(x, x.shape[-1:], weight, bias)


def adaptive_layer_norm(x: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
    return F.layer_norm(x, x.shape[-1:], eps=1e-6) * (1 + scale) + shift


def gated_residual(x: Tensor, branch: Tensor, gate: Tensor) -> Tensor:
    return x + gate * branch


def group_norm_silu(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return F.silu(F.group_norm(x, 32, weight, bias))


def scaled_softmax(scores: Tensor, scale: float) -> Tensor:
    return (scores * scale).softmax(-1, dtype=torch.float32).to(scores.dtype)


def quantise(x: Tensor) -> tuple[Tensor, Tensor]:
    wide = x.float()
    scale = wide.abs().amax(-1, keepdim=True).clamp(min=1e-12) / 127
    return (wide / scale).round().clamp(-128, 127).to(torch.int8), scale


def grpo(new: Tensor, old: Tensor, reference: Tensor, advantage: Tensor, eps: float) -> Tensor:
    ratio, gap = (new - old).exp(), reference - new
    gain = torch.minimum(ratio * advantage, ratio.clamp(1 - eps, 1 + eps) * advantage)
    return 0.04 * (gap.exp() - gap - 1) - gain


def cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    return F.cross_entropy(logits.float(), labels)


def log_probabilities(logits: Tensor, labels: Tensor, temperature: float) -> Tensor:
    return (logits.float() / temperature).log_softmax(-1).gather(-1, labels[:, None])


def entropy(logits: Tensor) -> Tensor:
    wide = logits.float()
    return wide.logsumexp(-1) - (wide.softmax(-1) * wide).sum(-1)


def distillation(student: Tensor, teacher: Tensor) -> Tensor:
    ours, theirs = student.float().log_softmax(-1), teacher.float().log_softmax(-1)
    return (theirs.exp() * (theirs - ours)).sum(-1)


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
    Formula(residual_rms_norm, "full full row", (1e-6,)),
    Formula(layer_norm, "full row row"),
    Formula(adaptive_layer_norm, "batch condition condition"),
    Formula(gated_residual, "batch batch condition"),
    Formula(group_norm_silu, "image channels channels"),
    Formula(scaled_softmax, "scores", (0.125,)),
    Formula(quantise, "*full"),
    Formula(grpo, "full *full *full *full", (0.2,)),
    Formula(cross_entropy, "logits *labels"),
    Formula(log_probabilities, "logits *labels", (0.7,)),
    Formula(entropy, "logits"),
    Formula(distillation, "logits *logits"),
]
