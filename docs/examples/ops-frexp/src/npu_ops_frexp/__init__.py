"""`torch.frexp`: two results, one of them an integer. The gradient is left to torch."""

from npu_ops.authoring import define_op

define_op(__name__, aten="frexp")
