"""The NpuFused optimizers, as torch's own with the fused ones' rules for gradients."""

import torch
from npu_ops_testing.stand_ins import lacking

__getattr__ = lacking(__name__)


class _Fused(torch.optim.Optimizer):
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
