"""After this import, `torch.true_divide`, `torch.div`, `/` and `/=` run our kernels on npu."""

import npu_ops.authoring
import torch
from npu_ops_truedivide._autograd import x_gradient, y_gradient

__all__ = ["true_divide"]

npu_ops.authoring.define_op(
    __name__, aten="div", promotes_integers=True, gradients=(x_gradient, y_gradient)
)

true_divide = torch.true_divide
