"""npu_fusion_attention, from its documented formula, in float32."""

import itertools
from collections.abc import Sequence

import torch
from npu_ops_testing._findings import limits
from torch import Tensor
from torch.nn import functional

from ._checks import not_modelled, require_npu
from ._fused import widened

_UNLIMITED = 2**31 - 1
# For each layout, where its batch, head and sequence axes are once the heads have their own.
_AXES = {"BNSD": (0, 1, 2), "BSND": (0, 2, 1), "BSH": (0, 2, 1), "SBH": (1, 2, 0), "TND": (0, 2, 1)}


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


def _spans(ends: Sequence[int] | None, total: int) -> list[slice]:
    """Each sequence's tokens in layout TND. Zeros at the end stand for unused sequences."""
    bounds = [0, *(ends or [])]
    while len(bounds) > 1 and bounds[-1] == 0:
        bounds.pop()
    if bounds != sorted(bounds) or not 0 < bounds[-1] <= total:
        raise RuntimeError(
            "torch_npu.npu_fusion_attention needs actual_seq_qlen and actual_seq_kvlen in layout "
            f"TND: where each sequence ends, in order and up to {total}. It got {ends}."
        )
    return list(itertools.starmap(slice, itertools.pairwise(bounds)))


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
    prefix: Sequence[int] | None = None,
    actual_seq_qlen: Sequence[int] | None = None,
    actual_seq_kvlen: Sequence[int] | None = None,
    sparse_mode: int = 0,
    gen_mask_parallel: bool = True,
    sync: bool = False,
    softmax_layout: str | None = "",
    sink: Tensor | None = None,
    dropout_mask: Tensor | None = None,
    seed: int | None = 0,
    offset: int | None = 0,
) -> tuple[Tensor, Tensor, Tensor, Tensor, int, int, int]:
    """The result, softmax's maximum and sum, and placeholders for what a card's backward needs."""
    op = "npu_fusion_attention"
    require_npu(op, query, key, value)
    packed = input_layout == "TND"
    lacked: dict[str, object] = {"padding_mask": padding_mask, "prefix": prefix, "sink": sink}
    lacked |= {"dropout_mask": dropout_mask, "seed": seed or None, "offset": offset or None}
    lacked |= {"softmax_layout": softmax_layout or None}
    lengths = {"actual_seq_qlen": actual_seq_qlen, "actual_seq_kvlen": actual_seq_kvlen}
    for name, given in (lacked | ({"pse": pse} if packed else lengths)).items():
        if given is not None:
            raise not_modelled(op, f"{name} in layout {input_layout}")
    if input_layout not in _AXES:
        raise not_modelled(op, f"input_layout={input_layout!r}")
    if sparse_mode not in range(4):
        raise not_modelled(op, f"sparse_mode={sparse_mode}")
    if not 0 < keep_prob <= 1:
        raise RuntimeError(f"torch_npu.{op} needs a keep_prob in (0, 1], not {keep_prob}.")

    q, k, v = (x[None] if packed else x for x in (query, key, value))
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
    sequences = [(slice(0, q.size(2)), slice(0, k.size(2)))]
    if packed:
        spans = _spans(actual_seq_qlen, q.size(2)), _spans(actual_seq_kvlen, k.size(2))
        if len(spans[0]) != len(spans[1]):
            raise RuntimeError(f"torch_npu.{op} needs as many sequences of each, not {lengths}.")
        sequences = list(zip(*spans, strict=True))
    longest = [max([each[i].stop - each[i].start for each in sequences]) for i in (0, 1)]
    sizes = (q.size(0), head_num, *longest)
    limits.check(
        limits.npu_fusion_attention, (q, k, v), sizes, pse, atten_mask, sparse_mode, packed
    )
    q, k, v = map(widened, (q, k, v))
    k, v = (x.repeat_interleave(head_num // x.size(1), 1) for x in (k, v))

    def attend(rows: slice, columns: slice) -> tuple[Tensor, ...]:
        scores = q[:, :, rows] @ k[:, :, columns].mT
        scores = (scores if pse is None else scores + pse) * scale
        if atten_mask is not None:
            # Packed sequences share one mask, which fits the longest.
            mask = atten_mask[..., : scores.size(2), : scores.size(3)] if packed else atten_mask
            hidden = _hidden(mask, scores, sparse_mode, pre_tockens, next_tockens)
            scores = scores.masked_fill(hidden, torch.finfo(scores.dtype).min)
        weights = functional.dropout(scores.softmax(-1), 1 - keep_prob)
        if atten_mask is not None and (inner_precise == 2 or sparse_mode == 3):
            weights = weights.masked_fill(hidden, 0)  # so a row that sees nothing gives zeros
        # The extra column serves a sequence that has no keys.
        top = functional.pad(scores.detach(), (0, 1), value=-torch.inf).amax(-1, keepdim=True)
        total = (scores.detach() - top).exp().sum(-1, keepdim=True)
        return weights @ v[:, :, columns], top, total

    with torch.autocast("npu", enabled=False):
        parts = [attend(rows, columns) for rows, columns in sequences]
    unused = (0, 0, 0, q.size(2) - sequences[-1][0].stop)
    result, top, total = (
        functional.pad(torch.cat(each, 2), unused) for each in zip(*parts, strict=True)
    )
    result = result.movedim((0, 1, 2), axes)
    result = (result.flatten(-2) if input_layout.endswith("H") else result).contiguous()
    top, total = (x.float().repeat(1, 1, 1, 8) for x in (top, total))
    if packed:  # the manual has softmax's figures in the order N, T, under the shape T, N
        result, top, total = result[0], top.view(-1, head_num, 8), total.view(-1, head_num, 8)
    return result.to(query.dtype), top, total, query.new_empty(0), 0, 0, 0
