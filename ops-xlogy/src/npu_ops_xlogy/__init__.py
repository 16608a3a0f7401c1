"""After this import, every form of `torch.xlogy` runs our kernels on npu tensors."""

import npu_ops.authoring
import torch
from npu_ops_xlogy._autograd import x_gradient, y_gradient

__all__ = ["xlogy"]

npu_ops.authoring.define_op(
    __name__, aten="xlogy", promotes_integers=True, gradients=(x_gradient, y_gradient)
)

xlogy = torch.xlogy
