"""After this import, `torch.ones_like` runs our kernel whenever its result is on an npu."""

import npu_ops.authoring
import torch

__all__ = ["ones_like"]

npu_ops.authoring.define_op(__name__, aten="ones_like")

ones_like = torch.ones_like
