"""The distance between points, in one pass each way. `eps` keeps its gradient finite at 0."""

import torch
from npu_ops.authoring import define_custom_op
from torch import Tensor


def reference(x1: Tensor, y1: Tensor, x2: Tensor, y2: Tensor, eps: float) -> Tensor:
    return ((x1 - x2).square() + (y1 - y2).square() + eps).sqrt()


schema = "examples::distance(Tensor x1, Tensor y1, Tensor x2, Tensor y2, float eps) -> Tensor"
define_custom_op(__name__, schema=schema, reference=reference)
distance = torch.ops.examples.distance
