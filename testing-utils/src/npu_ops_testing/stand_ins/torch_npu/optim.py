"""The NpuFused optimizers, as torch's own with the fused ones' rules for gradients."""

from typing import Any

import torch
from npu_ops_testing._findings.calls import short
from npu_ops_testing._findings.record import notice
from npu_ops_testing.stand_ins import lacking

__getattr__ = lacking(__name__)


def _check_dtypes(optimizer: torch.optim.Optimizer, *_: object) -> None:
    groups = optimizer.param_groups
    dtypes = {each.dtype for group in groups for each in group["params"] if each.grad is not None}
    for dtype in dtypes - {torch.float32, torch.float16}:
        notice("fused-optimizer", short(dtype))


class _Fused(torch.optim.Optimizer):
    def add_param_group(self, param_group: dict[str, Any]) -> None:
        """Not __init__, whose signature libraries read."""
        super().add_param_group(param_group)
        if _check_dtypes not in self._optimizer_step_pre_hooks.values():
            self.register_step_pre_hook(_check_dtypes)

    def zero_grad(self, set_to_none: bool = False) -> None:
        """On a card the gradients are views of one buffer, so they cannot be dropped."""
        if set_to_none:
            raise ValueError("set_to_none is not supported by the NpuFused optimizers.")
        super().zero_grad(set_to_none=False)

    def clip_grad_norm_fused_(self, max_norm: float, norm_type: float = 2) -> torch.Tensor:
        parameters = [each for group in self.param_groups for each in group["params"]]
        return torch.nn.utils.clip_grad_norm_(parameters, max_norm, norm_type)


class NpuFusedAdadelta(_Fused, torch.optim.Adadelta):
    pass


class NpuFusedAdam(_Fused, torch.optim.Adam):
    pass


class NpuFusedAdamW(_Fused, torch.optim.AdamW):
    pass


class NpuFusedRMSprop(_Fused, torch.optim.RMSprop):
    pass


class NpuFusedSGD(_Fused, torch.optim.SGD):
    pass
