"""What op-plugin's manual allows the fused ops. Each function yields whatever is beyond that."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from npu_ops_testing._findings.calls import short
from npu_ops_testing._findings.record import notice
from torch import Tensor

_FLOATS = (torch.float16, torch.bfloat16, torch.float32)
# By rank and mode, the leading axes along which cosines and sines may vary.
_ROTARY_AXES = {
    (3, "half"): [{0}, {0, 1}],
    (3, "interleave"): [{0}],
    (4, "half"): [{0}, {1}, {2}, {0, 1}, {0, 2}, {0, 1, 2}],
    (4, "interleave"): [{0}, {1}, {2}],
}


def check(limits: Callable[..., Iterator[str]], *arguments: Any) -> None:
    if not torch.compiler.is_compiling():  # a finding would break the graph
        for detail in limits(*arguments):
            notice(limits.__name__, detail)


def _dtypes(*tensors: Tensor) -> str:
    return " with ".join(dict.fromkeys(short(each.dtype) for each in tensors))


def npu_rms_norm(x: Tensor, gamma: Tensor) -> Iterator[str]:
    if x.dtype not in _FLOATS or gamma.dtype not in (x.dtype, torch.float32):
        yield _dtypes(x, gamma)
    if not 2 <= x.dim() <= 8:
        yield f"an input of rank {x.dim()}"


def npu_rotary_mul(x: Tensor, cos: Tensor, sin: Tensor, mode: str) -> Iterator[str]:
    if any(each.dtype not in _FLOATS for each in (x, cos, sin)):
        yield _dtypes(x, cos, sin)
    if x.dim() not in (3, 4):
        yield f"an input of rank {x.dim()}"
        return
    *leading, width = x.shape
    if width >= 896:
        yield f"a last axis of {width}"
    shapes = [
        (*(size if axis in axes else 1 for axis, size in enumerate(leading)), width)
        for axes in _ROTARY_AXES[x.dim(), mode]
    ]
    if cos.shape not in shapes or sin.shape not in shapes:
        yield f"this broadcast of r1 and r2 in {mode} mode"


def npu_fusion_attention(
    operands: Sequence[Tensor],
    sizes: tuple[int, int, int, int],
    pse: Tensor | None,
    mask: Tensor | None,
    sparse_mode: int,
    packed: bool,
) -> Iterator[str]:
    """`operands` have their heads apart, and `sizes` are the scores', or the longest sequences'."""
    batch, heads, queries, keys = sizes
    given = [*operands, *([] if pse is None else [pse])]
    if given[0].dtype not in _FLOATS or len({each.dtype for each in given}) > 1:
        yield _dtypes(*given)
    width, _, value_width = (each.size(-1) for each in operands)
    if not value_width <= width <= 768:
        yield f"a head of size {width} with values of size {value_width}"
    if heads > 256:
        yield f"head_num={heads}"

    def spelled(shape: Sequence[int]) -> str:
        """In the manual's letters, so that one mistake is one finding at every size."""
        letters = zip(shape[::-1], sizes[::-1], "SSNB", strict=False)
        names = [name if size == full != 1 else str(size) for size, full, name in letters]
        return f"[{', '.join(names[::-1])}]"

    if pse is not None:
        rows = {queries, min(queries, 1024)}  # an ALiBi bias may be cut to its last rows
        shapes = [(b, heads, s, keys) for b in (1, batch) for s in rows] + [(batch, heads, 1, keys)]
        if pse.shape not in shapes:
            yield f"a pse of {spelled(pse.shape)}"
    if mask is not None and sparse_mode in (2, 3):
        if mask.shape != (2048, 2048):
            yield f"sparse_mode={sparse_mode} with a mask that is not [2048, 2048]"
    elif mask is not None:
        leading = [()] if packed else [(), (1, 1), (batch, 1), (batch, heads)]
        if mask.shape not in [(*each, queries, keys) for each in leading]:
            yield f"a mask of {spelled(mask.shape)}"
