"""The doctor's checks: each kernel on the device against the op on the CPU in float64."""

import functools
import itertools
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
    roles = [(op.description.forward, _forward), (op.description.backward, _backward)]
    for kernel, make in roles:
        for dtype in filter(functools.partial(_exists, op), _DTYPES if kernel else ()):
            try:
                error = _worst_error(kernel.name, make(op, dtype), dtype, summed=make is _backward)
                ok, detail = error <= _TOLERANCE, f"largest error {error:.2g} eps"
            except RuntimeError as failure:
                ok, detail = False, str(failure).strip()
            yield Check(kernel.name, str(dtype).removeprefix("torch."), ok, detail)


def _exists(op: Any, dtype: torch.dtype) -> bool:
    try:
        op.sample(*[torch.ones(1, dtype=dtype)] * op.arity)
    except RuntimeError:  # torch lacks some ops in the half types
        return False
    return True


def _ordinary(op: Any, dtype: torch.dtype, extra: int = 0) -> list[torch.Tensor]:
    """The operands, and then `extra` tensors of the result's shape."""
    shapes = [*itertools.islice(itertools.cycle(_SHAPES), op.arity), *[_SHAPES[0]] * extra]
    generator = torch.Generator().manual_seed(0)
    return [torch.empty(shape).uniform_(1.5, 4, generator=generator).to(dtype) for shape in shapes]


def _forward(op: Any, dtype: torch.dtype) -> _Compute:
    limits = torch.finfo(dtype)
    values = [0, 3, -2, math.inf, -math.inf, math.nan]
    # torch's ops stay accurate at the ends of the range. A custom op makes no such promise.
    if not op.description.custom:
        values += [limits.max / 4, limits.tiny, limits.tiny / 4]
    # Any two operands that are neighbours take every pair of values.
    pairs = torch.meshgrid([torch.tensor(values, dtype=dtype)] * 2, indexing="ij")
    special = [each.contiguous() for each in itertools.islice(itertools.cycle(pairs), op.arity)]
    cases = (_ordinary(op, dtype), special)
    return lambda move: [each for operands in cases for each in op.sample(*map(move, operands))]


def _backward(op: Any, dtype: torch.dtype) -> _Compute:
    tensors = _ordinary(op, dtype, extra=op.description.float_results)
    operands, upstream = tensors[: op.arity], tensors[op.arity :]

    def compute(move: Callable[[torch.Tensor], torch.Tensor]) -> Sequence[torch.Tensor]:
        leaves = [move(operand).requires_grad_() for operand in operands]
        floats = [each for each in op.sample(*leaves) if each.is_floating_point()]
        return torch.autograd.grad(floats, leaves, [move(each) for each in upstream])

    return compute


def _worst_error(kernel: str, compute: _Compute, dtype: torch.dtype, *, summed: bool) -> float:
    with npu_ops.trace(strict=True) as trace:
        results = [result.cpu() for result in compute(lambda tensor: tensor.to("npu"))]
    if all(launch.kernel != kernel for launch in trace.launches):
        raise RuntimeError("the kernel did not run")

    limits, worst = torch.finfo(dtype), 0.0
    for got, want in zip(results, compute(torch.Tensor.double), strict=True):
        if not got.is_floating_point():
            worst = worst if torch.equal(got, want) else math.inf
            continue
        same = (got == want.to(dtype)) | (got.isnan() & want.isnan())
        # The terms of a sum may cancel, so it is measured against its neighbours too.
        scale = want.abs().clamp(min=float(want.abs().nanmean()) if summed else limits.tiny)
        errors = ((got - want).abs() / scale / limits.eps).nan_to_num(math.inf, math.inf)
        worst = max(worst, float(errors.masked_fill(same, 0).max()))
    return worst
