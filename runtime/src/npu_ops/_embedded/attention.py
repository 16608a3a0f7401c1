"""Keeps torch's fused attention from escaping autocast, and from losing its second derivative."""

import math
from typing import Any

import torch
from torch import Tensor

_library = torch.library.Library("aten", "IMPL")
_FUSED_BACKWARD = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu_backward.default


def _backward(grad: Tensor, *arguments: Any, **options: Any) -> Any:
    """The fused kernel, unless a graph is being built: that needs the composition."""
    if not torch.is_grad_enabled():
        with torch._C._AutoDispatchBelowAutograd():
            return _FUSED_BACKWARD(grad, *arguments, **options)
    *operands, _result, _logsumexp, dropout, is_causal = arguments
    # Views keep apart the gradients of one tensor in several roles.
    query, key, value = (
        each.view_as(each) if each.requires_grad else each.detach().requires_grad_()
        for each in operands
    )
    if is_causal and (mask := options.get("attn_mask")) is not None:
        # The composition takes only one of the two.
        seen = mask.new_ones(query.size(-2), key.size(-2), dtype=torch.bool).tril()
        options["attn_mask"], is_causal = mask.where(seen, -math.inf), False
    result, _ = torch.ops.aten._scaled_dot_product_attention_math(
        query,
        key,
        value,
        dropout_p=dropout,
        is_causal=is_causal,
        enable_gqa=query.size(1) != key.size(1),
        **options,
    )
    return torch.autograd.grad(result, (query, key, value), grad, create_graph=True)


def get_fastpath_enabled() -> bool:
    """torch's layers leave their fused path under autocast, but ask only whether CUDA's is on."""
    # TorchScript compiles this, and skips the branch.
    if not torch.jit.is_scripting():  # type: ignore[attr-defined]
        # Dynamo would refuse a call to the function that this replaces.
        return torch.backends.mha._is_fastpath_enabled and not torch.is_autocast_enabled("npu")
    return True


def install() -> None:
    torch.backends.mha.get_fastpath_enabled = get_fastpath_enabled
    _library.impl(_FUSED_BACKWARD, _backward, "AutogradPrivateUse1")
