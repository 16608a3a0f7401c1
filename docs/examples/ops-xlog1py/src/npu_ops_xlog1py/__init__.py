"""`torch.special.xlog1py`, which has no in-place form. The gradient is left to torch."""

from npu_ops.authoring import define_op

define_op(__name__, aten="special.xlog1py", promotes_integers=True)
