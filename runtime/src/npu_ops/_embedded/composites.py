"""Ops that torch expects of an accelerator and has no CPU code for, written with other ops."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor

_Kernel = TypeVar("_Kernel", bound=Callable[..., Any])

_library = torch.library.Library("aten", "IMPL")


def _kernel(name: str, *, differentiate: bool = False) -> Callable[[_Kernel], _Kernel]:
    """With `differentiate`, autograd records the kernel's steps and needs no backward op."""

    def register(kernel: _Kernel) -> _Kernel:
        _library.impl(name, kernel, "PrivateUse1")
        if differentiate:
            _library.impl(name, kernel, "AutogradPrivateUse1")
        return kernel

    return register


@_kernel("native_dropout")
def _dropout(x: Tensor, p: float, train: bool | None) -> tuple[Tensor, Tensor]:
    """The CPU's kernel takes no generator, so it would draw from the CPU's."""
    keep = torch.empty_like(x, dtype=torch.bool)
    if train is False:
        return x.clone(), keep.fill_(True)
    keep.bernoulli_(1 - p)
    return (x * keep).mul_(0.0 if p == 1 else 1 / (1 - p)), keep


@_kernel("histc")
def _histogram(x: Tensor, bins: int = 100, min: float = 0, max: float = 0) -> Tensor:
    """A card takes integers too, with which a mixture of experts counts its tokens."""
    wide = x if x.is_floating_point() or x.dtype == torch.bool else x.to(x.device, torch.float64)
    counts = torch.histc(wide, bins, min, max, out=wide.new_empty(0))
    return counts.to(x.dtype)


@_kernel("_nested_tensor_from_mask_left_aligned")
def _may_nest(source: Tensor, mask: Tensor) -> bool:
    """Keep nn.TransformerEncoder off its nested-tensor path: the device has no such tensors."""
    return False


def _biased(gates: Tensor, bias: Tensor | None) -> Tensor:
    return gates if bias is None else gates + bias


@_kernel("_thnn_fused_lstm_cell", differentiate=True)
def _lstm_cell(
    input_gates: Tensor,
    hidden_gates: Tensor,
    cell: Tensor,
    input_bias: Tensor | None = None,
    hidden_bias: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    gates = _biased(input_gates, input_bias) + _biased(hidden_gates, hidden_bias)
    admit, forget, candidate, emit = gates.chunk(4, dim=1)
    cell = forget.sigmoid() * cell + admit.sigmoid() * candidate.tanh()
    return emit.sigmoid() * cell.tanh(), cell, gates.new_empty(0)


@_kernel("_thnn_fused_gru_cell", differentiate=True)
def _gru_cell(
    input_gates: Tensor,
    hidden_gates: Tensor,
    hidden: Tensor,
    input_bias: Tensor | None = None,
    hidden_bias: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    input_reset, input_update, input_new = _biased(input_gates, input_bias).chunk(3, dim=1)
    hidden_reset, hidden_update, hidden_new = _biased(hidden_gates, hidden_bias).chunk(3, dim=1)
    new = (input_new + (input_reset + hidden_reset).sigmoid() * hidden_new).tanh()
    return new + (input_update + hidden_update).sigmoid() * (hidden - new), hidden.new_empty(0)


# The steps of nn.SyncBatchNorm. Statistics are per channel, and in float32 or wider.


def _wide(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))


def _other_axes(x: Tensor) -> list[int]:
    return [0, *range(2, x.dim())]


def _spread(per_channel: Tensor, x: Tensor) -> Tensor:
    return per_channel.reshape(-1, *[1] * (x.dim() - 2))


@_kernel("batch_norm_stats")
def _local_statistics(x: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    variance, mean = torch.var_mean(_wide(x), _other_axes(x), correction=0)
    return mean, (variance + eps).rsqrt()


@_kernel("batch_norm_gather_stats_with_counts")
def _global_statistics(
    x: Tensor,
    means: Tensor,
    invstds: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    momentum: float,
    eps: float,
    counts: Tensor,
) -> tuple[Tensor, Tensor]:
    counts = _wide(counts)
    total = counts.sum()
    shares = (counts / total).unsqueeze(1)
    mean = (shares * means).sum(0)
    variance = (shares * (invstds.pow(-2) - eps + (means - mean).square())).sum(0)
    for running, value in (running_mean, mean), (running_var, variance * total / (total - 1)):
        if running is not None:
            running.lerp_(value.to(running.dtype), momentum)
    return mean, (variance + eps).rsqrt()


@_kernel("batch_norm_elemt")
def _normalise(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, mean: Tensor, invstd: Tensor, eps: float
) -> Tensor:
    result = (x - _spread(mean, x)) * _spread(invstd if weight is None else invstd * weight, x)
    return (result if bias is None else result + _spread(bias, x)).to(x.dtype)


@_kernel("batch_norm_backward_reduce")
def _local_gradient_sums(
    grad: Tensor, x: Tensor, mean: Tensor, invstd: Tensor, weight: Tensor | None, *needed: bool
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    plain = _wide(grad).sum(_other_axes(x))
    centred = (grad * (x - _spread(mean, x))).sum(_other_axes(x))
    dtype = plain.dtype if weight is None else weight.dtype
    return plain, centred, (centred * invstd).to(dtype), plain.to(dtype, copy=True)


@_kernel("batch_norm_backward_elemt")
def _input_gradient(
    grad: Tensor,
    x: Tensor,
    mean: Tensor,
    invstd: Tensor,
    weight: Tensor | None,
    plain: Tensor,
    centred: Tensor,
    counts: Tensor,
) -> Tensor:
    total = counts.sum()
    slope = _spread(invstd.square() * centred / total, x)
    result = grad - _spread(plain / total, x) - (x - _spread(mean, x)) * slope
    return (result * _spread(invstd if weight is None else invstd * weight, x)).to(x.dtype)
