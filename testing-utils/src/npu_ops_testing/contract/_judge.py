"""Holds values to the bounds that an op states."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from npu_ops_testing.accuracy import Array, assert_within_ulps, reference
from npu_ops_testing.contract._op import Elementwise

Tensors = Sequence[torch.Tensor]


def widened(operands: Sequence[Any], dtype: torch.dtype) -> list[Array]:
    """The operands as a kernel sees them, broadcast, in a type that is wider than `dtype`."""
    arrays = [reference(np.asarray, each, dtype=dtype) for each in operands]
    shape = torch.broadcast_shapes(*(each.shape for each in arrays))  # NumPy's stops at 32 axes
    return [np.broadcast_to(each, shape) for each in arrays]


def as_tensor(array: Array) -> torch.Tensor:
    return torch.from_numpy(np.array(array, dtype=np.float64))


def inside(op: Elementwise, arrays: Sequence[Array]) -> Array:
    """Where the op's bounds hold."""
    if op.domain is None:
        return np.ones(arrays[0].shape, dtype=bool)
    return np.broadcast_to(op.domain(*map(as_tensor, arrays)).numpy(), arrays[0].shape)


def slack(
    op: Elementwise,
    function: Callable[..., Sequence[Array]],
    arrays: Sequence[Array],
    exact: Sequence[Array],
    step: float,
    always: bool = False,
) -> list[Any]:
    """How far each exact value moves when every operand moves by `step` of itself.

    It is 0 for an op that does not cancel, unless `always` is set.
    """
    total: list[Any] = [0] * len(exact)
    with np.errstate(all="ignore"):
        for index in range(len(arrays) * (op.cancels or always)):
            moved = function(*arrays[:index], arrays[index] * (1 + step), *arrays[index + 1 :])
            for at, (before, after) in enumerate(zip(exact, moved, strict=True)):
                if before.dtype.kind == "f":
                    total[at] = total[at] + np.nan_to_num(np.abs(after - before), posinf=0)
    return total


def compute_eps(dtype: torch.dtype) -> float:
    return torch.finfo(torch.promote_types(dtype, torch.float32)).eps


def assert_bounded(
    op: Elementwise,
    actual: torch.Tensor,
    exact: Array,
    allowance: Any,
    ulps: float,
    arrays: Sequence[Array],
) -> None:
    """`arrays` end with the operands. Outside the op's domain, NaN must still be passed on."""
    actual = actual.detach().cpu().resolve_neg()
    exact = np.broadcast_to(exact, actual.shape)
    arrays = [np.broadcast_to(each, actual.shape) for each in arrays]
    if np.any(allowance):
        with np.errstate(all="ignore"):
            nearest = np.clip(actual.double().numpy(), exact - allowance, exact + allowance)
        exact = np.where(np.isfinite(nearest) & (allowance != 0), nearest, exact)
    if op.domain is not None:
        operands = arrays[-op.arity :]
        judged = inside(op, operands) | np.isnan(operands).any(0) & np.isnan(exact)
        actual, exact = actual[torch.from_numpy(np.asarray(judged))], exact[judged]
        arrays = [each[judged] for each in arrays]
    assert_within_ulps(actual, exact, ulps, operands=arrays)


def assert_results(
    op: Elementwise, operands: Sequence[Any], results: Tensors, dtype: torch.dtype
) -> None:
    """`dtype` is what the operands promote to. A float result may have been cast since."""
    arrays = widened(operands, dtype)
    if op.description.rounds_operands:
        arrays = widened([as_tensor(each).to(dtype) for each in arrays], dtype)

    def function(*values: Array) -> list[Array]:
        return op.exactly(dtype, *values)

    exact = function(*arrays)
    # As the judge of float64, torch's own op is only right for operands that are a little off.
    is_rough = op.exact is None and dtype == torch.float64 and not op.description.custom
    step = (op.bound(dtype) if is_rough else op.ulps) * compute_eps(dtype)
    allowances = slack(op, function, arrays, exact, step, is_rough)
    for fixed, result, truth, allowance in zip(
        op.description.results, results, exact, allowances, strict=True
    ):
        values = result.cpu().real if result.is_complex() else result.cpu()
        if fixed is not None:
            whole = torch.from_numpy(np.array(truth)).to(fixed).to(values.dtype)
            assert_bounded(op, values.double() + 0, whole.double().numpy() + 0, 0, 0, arrays)
        elif values.dtype == dtype:
            if is_rough:  # torch's `i0`, for one, overflows a little before the true value does
                ours = values.detach().resolve_neg().numpy()
                is_early = np.isinf(truth) & (np.sign(truth) * ours > 2.0**1014)
                truth = np.where(is_early, ours, truth)
            assert_bounded(op, values, truth, allowance, op.bound(dtype), arrays)
        else:
            # A cast to `out` can round again, and cannot restore what the result's dtype has lost.
            coarser = max(dtype, values.dtype, key=lambda each: torch.finfo(each).eps)
            rounded = as_tensor(truth).to(dtype).to(values.dtype).to(coarser).double().numpy()
            assert_bounded(
                op, values.to(coarser), rounded, allowance, op.bound(coarser) + 2, arrays
            )
