"""What the example ops promise beside the contract."""

import pytest
import torch
from npu_ops import _ops
from npu_ops._checked import CHIPS
from npu_ops._model import simulate

OPS = {op.name: op for op in _ops.import_installed()}


@pytest.mark.parametrize("name", ["distance", "swiglu"])
@pytest.mark.parametrize("chip", CHIPS)
def test_the_fused_ones_are_bound_by_memory_in_the_model(name, chip):
    described = OPS[name].description
    for kernel in (described.forward, described.backward):
        inputs, outputs = (
            [torch.empty(2**22, device="meta") for _ in range(count)]
            for count in (kernel.inputs, kernel.outputs)
        )
        assert simulate(kernel, torch.float32, inputs, outputs, CHIPS[chip]).is_memory_bound
