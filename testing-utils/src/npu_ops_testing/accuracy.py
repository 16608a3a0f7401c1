"""Exact references, and errors in units in the last place (ULP)."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt
import torch

__all__ = ["assert_within_ulps", "reference", "ulp_errors"]

Array = npt.NDArray[Any]
Operand = torch.Tensor | float


def _widen(values: torch.Tensor, dtype: torch.dtype) -> Array:
    """As float64, or as long double to judge results that are float64 themselves."""
    array = values.detach().cpu().resolve_neg().double().numpy()
    return array.astype(np.longdouble) if dtype == torch.float64 else array


def reference(function: Callable[..., Array], *operands: Operand, dtype: torch.dtype) -> Array:
    """The unrounded result of a NumPy function, for an op whose result has `dtype`.

    Each operand is first converted to the compute type: float32, or float64 for float64.
    """
    compute = torch.promote_types(dtype, torch.float32)
    as_tensor = functools.partial(torch.as_tensor, device="cpu")
    tensors = [
        as_tensor(operand, dtype=torch.float64 if isinstance(operand, float) else None)
        for operand in operands
    ]
    with np.errstate(all="ignore"):
        return np.asarray(function(*(_widen(each.to(compute), dtype) for each in tensors)))


def ulp_errors(actual: torch.Tensor, exact: Array, dtype: torch.dtype | None = None) -> Array:
    """Each element's distance from `exact`, in ULP of `dtype` (by default, `actual`'s).

    A wrong NaN, a missing infinity and a zero of the wrong sign are infinitely far off.
    """
    info = torch.finfo(dtype or actual.dtype)
    got = _widen(actual, dtype or actual.dtype)
    exact = np.broadcast_to(exact, got.shape)
    with np.errstate(all="ignore"):
        # Rounding treats infinity as the next power of two.
        overflow = np.ldexp(got.dtype.type(1), int(np.frexp(info.max)[1]))
        magnitude = np.clip(np.abs(exact), info.tiny, info.max)
        ulp = np.ldexp(got.dtype.type(info.eps), np.frexp(magnitude)[1] - 1)
        errors = (
            np.abs(np.clip(got, -overflow, overflow) - np.clip(exact, -overflow, overflow)) / ulp
        )
    wrong = (
        (np.isnan(got) != np.isnan(exact))
        | (np.isinf(exact) & (got != exact))
        | ((got == 0) & (np.signbit(got) != np.signbit(exact)))
    )
    return np.where(wrong, np.inf, np.where(np.isnan(exact), 0, errors)).astype(np.float64)


def assert_within_ulps(
    actual: torch.Tensor,
    exact: Array,
    ulps: float,
    dtype: torch.dtype | None = None,
    *,
    operands: Sequence[Array] = (),
) -> None:
    """Fail, naming the worst element and its `operands`, if any is over `ulps` from `exact`."""
    errors = ulp_errors(actual, exact, dtype)
    if errors.size == 0 or errors.max() <= ulps:
        return
    worst = tuple(map(int, np.unravel_index(errors.argmax(), errors.shape)))
    given = ", ".join(str(np.broadcast_to(each, errors.shape)[worst]) for each in operands)
    raise AssertionError(
        f"{(errors > ulps).sum()} of {errors.size} {actual.dtype} elements are over {ulps} ULP off;"
        f" the worst, at {worst}, is {actual[worst].item()!r} for"
        f" {np.broadcast_to(exact, errors.shape)[worst]} ({errors.max():.3f} ULP)"
        + (f", from the operands {given}" if operands else "")
    )
