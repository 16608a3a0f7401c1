"""The small fused ops that models call most, from their documented formulas, in float32."""

import torch
from npu_ops_testing._findings import limits
from torch import Tensor
from torch.nn import functional

from ._checks import not_modelled, require_npu


def widened(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))


def _halves(op: str, x: Tensor, dim: int) -> tuple[Tensor, ...]:
    if x.size(dim) % 2:
        raise RuntimeError(f"torch_npu.{op} needs an even size on axis {dim}, not {x.size(dim)}.")
    return x.chunk(2, dim)


def _normalise(op: str, x: Tensor, gamma: Tensor, epsilon: float) -> tuple[Tensor, Tensor]:
    if gamma.dim() == 0 or x.shape[-gamma.dim() :] != gamma.shape:
        raise RuntimeError(
            f"torch_npu.{op} needs gamma to have the last axes of {list(x.shape)}, "
            f"but it has {list(gamma.shape)}."
        )
    rstd = (x.square().mean(list(range(-gamma.dim(), 0)), keepdim=True) + epsilon).rsqrt()
    return x * rstd * gamma, rstd


def npu_rms_norm(self: Tensor, gamma: Tensor, epsilon: float = 1e-6) -> tuple[Tensor, Tensor]:
    """The normalised tensor, and the reciprocal of the root mean square."""
    require_npu("npu_rms_norm", self, gamma)
    limits.check(limits.npu_rms_norm, self, gamma)
    result, rstd = _normalise("npu_rms_norm", widened(self), gamma, epsilon)
    return result.to(self.dtype), rstd


def npu_add_rms_norm(
    x1: Tensor, x2: Tensor, gamma: Tensor, epsilon: float = 1e-6
) -> tuple[Tensor, Tensor, Tensor]:
    """The results of npu_rms_norm for the sum, and then the sum."""
    require_npu("npu_add_rms_norm", x1, x2, gamma)
    total = widened(x1) + x2
    result, rstd = _normalise("npu_add_rms_norm", total, gamma, epsilon)
    return result.to(x1.dtype), rstd, total.to(x1.dtype)


def npu_gelu(input: Tensor, *, approximate: str = "none") -> Tensor:
    require_npu("npu_gelu", input)
    return functional.gelu(input, approximate=approximate)


def npu_fast_gelu(input: Tensor) -> Tensor:
    require_npu("npu_fast_gelu", input)
    x = widened(input)
    return (x * (1.702 * x).sigmoid()).to(input.dtype)


def npu_geglu(
    self: Tensor, dim: int = -1, approximate: int = 1, activate_left: bool = False
) -> tuple[Tensor, Tensor]:
    """One half times the GELU of the other, and that GELU. `approximate` is 1 for tanh's form."""
    require_npu("npu_geglu", self)
    if approximate not in (0, 1):
        raise RuntimeError(f"torch_npu.npu_geglu needs approximate of 0 or 1, not {approximate}.")
    left, right = _halves("npu_geglu", widened(self), dim)
    gate, value = (left, right) if activate_left else (right, left)
    gate = functional.gelu(gate, approximate="tanh" if approximate else "none")
    return (gate * value).to(self.dtype), gate.to(self.dtype)


def npu_swiglu(input: Tensor, dim: int = -1) -> Tensor:
    require_npu("npu_swiglu", input)
    gate, value = _halves("npu_swiglu", widened(input), dim)
    return (functional.silu(gate) * value).to(input.dtype)


def npu_rotary_mul(
    input: Tensor, r1: Tensor, r2: Tensor, rotary_mode: str = "half", rotate: Tensor | None = None
) -> Tensor:
    """`r1` holds the cosines and `r2` the sines."""
    op = "npu_rotary_mul"
    require_npu(op, input, r1, r2)
    if rotate is not None:
        raise not_modelled(op, "rotate")
    x = widened(input)
    first, second = _halves(op, x, -1)
    if rotary_mode == "half":
        turned = torch.cat([-second, first], -1)
    elif rotary_mode == "interleave":
        turned = torch.stack([-x[..., 1::2], x[..., ::2]], -1).flatten(-2)
    else:
        raise not_modelled(op, f"rotary_mode={rotary_mode!r}")
    limits.check(limits.npu_rotary_mul, input, r1, r2, rotary_mode)
    return (x * r1 + turned * r2).to(input.dtype)
