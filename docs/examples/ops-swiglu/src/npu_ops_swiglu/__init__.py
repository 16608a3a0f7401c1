"""SwiGLU, the gated activation of many transformers, in one pass each way."""

import torch
from npu_ops.authoring import define_custom_op


def reference(gate: torch.Tensor, value: torch.Tensor) -> torch.Tensor:
    return torch.nn.functional.silu(gate) * value


schema = "examples::swiglu(Tensor gate, Tensor value) -> Tensor"
define_custom_op(__name__, schema=schema, reference=reference)
swiglu = torch.ops.examples.swiglu
