"""The fused ops that models call most, from their documented formulas. They compute in float32."""

import torch
from torch import Tensor
from torch.nn import functional

from ._checks import not_modelled, require_npu

_UNLIMITED = 2**31 - 1
# For each layout, where its batch, head and sequence axes are once the heads have their own.
_AXES = {"BNSD": (0, 1, 2), "BSND": (0, 2, 1), "BSH": (0, 2, 1), "SBH": (1, 2, 0)}
# The options that may only keep their defaults, in the order of the real signature.
_ALWAYS_DEFAULT = {"softmax_layout": "", "sink": None, "dropout_mask": None, "seed": 0, "offset": 0}


def _wide(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))


def _halves(op: str, x: Tensor, dim: int) -> tuple[Tensor, ...]:
    if x.size(dim) % 2:
        raise RuntimeError(f"torch_npu.{op} needs an even size on axis {dim}, not {x.size(dim)}.")
    return x.chunk(2, dim)


def npu_rms_norm(self: Tensor, gamma: Tensor, epsilon: float = 1e-6) -> tuple[Tensor, Tensor]:
    """The normalised tensor, and the reciprocal of the root mean square."""
    require_npu("npu_rms_norm", self, gamma)
    if gamma.dim() == 0 or self.shape[-gamma.dim() :] != gamma.shape:
        raise RuntimeError(
            f"torch_npu.npu_rms_norm needs gamma to have the last axes of {list(self.shape)}, "
            f"but it has {list(gamma.shape)}."
        )
    x = _wide(self)
    rstd = (x.square().mean(list(range(-gamma.dim(), 0)), keepdim=True) + epsilon).rsqrt()
    return (x * rstd * gamma).to(self.dtype), rstd


def npu_swiglu(input: Tensor, dim: int = -1) -> Tensor:
    require_npu("npu_swiglu", input)
    gate, value = _halves("npu_swiglu", _wide(input), dim)
    return (functional.silu(gate) * value).to(input.dtype)


def npu_rotary_mul(
    input: Tensor, r1: Tensor, r2: Tensor, rotary_mode: str = "half", rotate: Tensor | None = None
) -> Tensor:
    """`r1` holds the cosines and `r2` the sines."""
    op = "npu_rotary_mul"
    require_npu(op, input, r1, r2)
    if rotate is not None:
        raise not_modelled(op, "rotate")
    x = _wide(input)
    first, second = _halves(op, x, -1)
    if rotary_mode == "half":
        turned = torch.cat([-second, first], -1)
    elif rotary_mode == "interleave":
        turned = torch.stack([-x[..., 1::2], x[..., ::2]], -1).flatten(-2)
    else:
        raise not_modelled(op, f"rotary_mode={rotary_mode!r}")
    return (x * r1 + turned * r2).to(input.dtype)


def _hidden(mask: Tensor, scores: Tensor, sparse_mode: int, before: int, after: int) -> Tensor:
    """Which scores take no part."""
    if mask.dtype not in (torch.bool, torch.uint8) or mask.dim() not in (2, 4):
        raise RuntimeError(
            "torch_npu.npu_fusion_attention needs a bool or uint8 atten_mask with 2 or 4 axes, "
            f"not {mask.dtype} with {mask.dim()}."
        )
    queries, keys = scores.shape[-2:]
    rows, columns = (torch.arange(size, device=scores.device) for size in (queries, keys))
    ahead = columns - rows[:, None]
    # In the causal modes, the mask is a fixed triangle that stands for one of any size.
    if sparse_mode == 2:
        return ahead > 0
    if sparse_mode == 3:
        return ahead > keys - queries
    mask = mask.bool()
    banded = sparse_mode == 0 and (before < queries - 1 or after < keys - 1)
    if banded and (((ahead < -before) | (ahead > after)) & ~mask).any():
        raise not_modelled(
            "npu_fusion_attention", "an atten_mask that is wider than pre_tockens and next_tockens"
        )
    return mask


def npu_fusion_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    head_num: int,
    input_layout: str,
    pse: Tensor | None = None,
    padding_mask: Tensor | None = None,
    atten_mask: Tensor | None = None,
    scale: float = 1.0,
    keep_prob: float = 1.0,
    pre_tockens: int = _UNLIMITED,
    next_tockens: int = _UNLIMITED,
    inner_precise: int = 0,
    prefix: list[int] | None = None,
    actual_seq_qlen: list[int] | None = None,
    actual_seq_kvlen: list[int] | None = None,
    sparse_mode: int = 0,
    gen_mask_parallel: bool = True,
    sync: bool = False,
    **options: object,
) -> tuple[Tensor, Tensor, Tensor, Tensor, int, int, int]:
    """The result, softmax's maximum and sum, and placeholders for what a card's backward needs."""
    op = "npu_fusion_attention"
    require_npu(op, query, key, value)
    options |= {"padding_mask": padding_mask, "prefix": prefix}
    options |= {"actual_seq_qlen": actual_seq_qlen, "actual_seq_kvlen": actual_seq_kvlen}
    for name, given in options.items():
        if given is not None and (isinstance(given, Tensor) or given != _ALWAYS_DEFAULT.get(name)):
            raise not_modelled(op, name)
    if input_layout not in _AXES:
        raise not_modelled(op, f"input_layout={input_layout!r}")
    if sparse_mode not in range(4):
        raise not_modelled(op, f"sparse_mode={sparse_mode}")
    if not 0 < keep_prob <= 1:
        raise RuntimeError(f"torch_npu.{op} needs a keep_prob in (0, 1], not {keep_prob}.")

    q, k, v = map(_wide, (query, key, value))
    if input_layout.endswith("H"):
        q = q.unflatten(-1, (head_num, -1))
        k = k.unflatten(-1, (-1, q.size(-1)))
        v = v.unflatten(-1, (k.size(-2), -1))
    axes = _AXES[input_layout]
    q, k, v = (x.movedim(axes, (0, 1, 2)) for x in (q, k, v))
    if q.size(1) != head_num or head_num % k.size(1):
        raise RuntimeError(
            f"torch_npu.{op} got head_num={head_num}, but in layout {input_layout} the query has "
            f"{q.size(1)} heads and the key {k.size(1)}."
        )
    k, v = (x.repeat_interleave(head_num // x.size(1), 1) for x in (k, v))

    with torch.autocast("npu", enabled=False):
        scores = q @ k.mT
        scores = (scores if pse is None else scores + pse) * scale
        if atten_mask is not None:
            hidden = _hidden(atten_mask, scores, sparse_mode, pre_tockens, next_tockens)
            scores = scores.masked_fill(hidden, torch.finfo(scores.dtype).min)
        weights = functional.dropout(scores.softmax(-1), 1 - keep_prob)
        if atten_mask is not None and (inner_precise == 2 or sparse_mode == 3):
            weights = weights.masked_fill(hidden, 0)  # so a row that sees nothing gives zeros
        result = (weights @ v).movedim((0, 1, 2), axes)
    result = (result.flatten(-2) if input_layout.endswith("H") else result).contiguous()

    top = scores.detach().amax(-1, keepdim=True)
    total = (scores.detach() - top).exp().sum(-1, keepdim=True)
    top, total = (x.float().repeat(1, 1, 1, 8) for x in (top, total))
    return result.to(query.dtype), top, total, query.new_empty(0), 0, 0, 0
