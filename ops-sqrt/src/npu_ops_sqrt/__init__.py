"""After this import, every form of `torch.sqrt` runs our kernels on npu tensors."""

import npu_ops.authoring
import torch
from npu_ops_sqrt._autograd import gradient

__all__ = ["sqrt"]

npu_ops.authoring.define_op(
    __name__, aten="sqrt", promotes_integers=True, gradients=(gradient,), saves_result=True
)

sqrt = torch.sqrt
