"""The doctor's checks: each kernel on the device against torch's CPU op in float64."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import npu_ops
import torch

_DTYPES = (torch.float32, torch.float16, torch.bfloat16)
# In units of the dtype's epsilon. It leaves room for a card's unstated rounding.
_TOLERANCE = 8
# Each operand takes the next shape. They broadcast, and no row is a whole number of vectors.
_SHAPES = ((37, 5, 67), (5, 1), (67,))

# Moves tensors to a device and runs a kernel's op there.
_Compute = Callable[[Callable[[torch.Tensor], torch.Tensor]], Sequence[torch.Tensor]]


@dataclass(frozen=True)
class Check:
    kernel: str
    dtype: str
    ok: bool
    detail: str


def check(op: Any) -> Iterator[Check]:
    """Check the op's forward kernel, and its backward kernel if it has one, in each dtype."""
    for kernel, make in zip(op.kernels, (_forward, _backward), strict=False):
        for dtype in _DTYPES:
            try:
                error = _worst_error(kernel.name, make(op, dtype), dtype, summed=make is _backward)
                ok, detail = error <= _TOLERANCE, f"largest error {error:.2g} eps"
            except RuntimeError as failure:
                ok, detail = False, str(failure).strip()
            yield Check(kernel.name, str(dtype).removeprefix("torch."), ok, detail)


def _ordinary(shapes: Sequence[Sequence[int]], dtype: torch.dtype) -> list[torch.Tensor]:
    generator = torch.Generator().manual_seed(0)
    return [torch.empty(shape).uniform_(1.5, 4, generator=generator).to(dtype) for shape in shapes]


def _forward(op: Any, dtype: torch.dtype) -> _Compute:
    limits = torch.finfo(dtype)
    extremes = [limits.max / 4, limits.tiny, limits.tiny / 4]
    values = torch.tensor([0, 3, -2, math.inf, -math.inf, math.nan, *extremes], dtype=dtype)
    special = [grid.contiguous() for grid in torch.meshgrid([values] * op.arity, indexing="ij")]
    cases = (_ordinary(_SHAPES[: op.arity], dtype), special)
    return lambda move: [op.aten(*map(move, operands)) for operands in cases]


def _backward(op: Any, dtype: torch.dtype) -> _Compute:
    *operands, upstream = _ordinary([*_SHAPES[: op.arity], _SHAPES[0]], dtype)

    def compute(move: Callable[[torch.Tensor], torch.Tensor]) -> Sequence[torch.Tensor]:
        leaves = [move(operand).requires_grad_() for operand in operands]
        return torch.autograd.grad(op.aten(*leaves), leaves, move(upstream))

    return compute


def _worst_error(kernel: str, compute: _Compute, dtype: torch.dtype, *, summed: bool) -> float:
    with npu_ops.trace(strict=True) as trace:
        results = [result.cpu() for result in compute(lambda tensor: tensor.to("npu"))]
    if all(launch.kernel != kernel for launch in trace.launches):
        raise RuntimeError("the kernel did not run")

    limits, worst = torch.finfo(dtype), 0.0
    for got, want in zip(results, compute(torch.Tensor.double), strict=True):
        same = (got == want.to(dtype)) | (got.isnan() & want.isnan())
        # The terms of a sum may cancel, so it is measured against its neighbours too.
        scale = want.abs().clamp(min=float(want.abs().mean()) if summed else limits.tiny)
        errors = ((got - want).abs() / scale / limits.eps).nan_to_num(math.inf, math.inf)
        worst = max(worst, float(errors.masked_fill(same, 0).max()))
    return worst
