"""Generated kernels in the model of a 910B2, beside times that Huawei measured for its own.

The figures are from hicann/cann-bench: SwiGlu 3 and 20, ApplyAdamW 4, and Exp 9 and 15.
"""

import pytest
import torch
import torch.nn.functional as F
from _npu_ops_cli.bench.corpus import adamw, decode_boxes, iou_loss
from npu_ops import estimate

pytestmark = pytest.mark.usefixtures("host_only")


def swiglu(x):
    gate, value = x.chunk(2, -1)
    return F.silu(gate) * value


def chain(x, scale, shift):
    return (x * scale + shift).exp()


LEVEL = 0.95


@pytest.mark.parametrize(
    ("function", "shapes", "dtype", "numbers", "measured", "gain"),
    [
        (swiglu, [(4096, 8192)], torch.bfloat16, (), 58.84, LEVEL),
        (swiglu, [(2, 3, 17, 512, 100)], torch.float32, (), 78.12, LEVEL),
        (adamw, [(4096, 4096)] * 4, torch.float32, (0.1, 1.0), 320.99, LEVEL),
        (chain, [(512, 2049)], torch.float32, (1.0, 0.5), 21.36, 2),
        (chain, [(363, 367, 373)], torch.bfloat16, (2.0, 0.5), 228.86, 2),
    ],
)
def test_against_a_measured_time(function, shapes, dtype, numbers, measured, gain):
    tensors = [torch.empty(shape, dtype=dtype, device="npu") for shape in shapes]
    assert measured / estimate(function, *tensors, *numbers).fused.forward_us >= gain


@pytest.mark.parametrize("function", [decode_boxes, iou_loss])
def test_columns_of_boxes_beat_op_by_op(function):
    boxes, others = (torch.empty(2**20, 4, device="npu") for _ in range(2))
    report = estimate(function, boxes.requires_grad_(), others, 4.0)
    assert report.unfused.forward_us >= 2 * report.fused.forward_us
    assert report.unfused.backward_us >= 2 * report.fused.backward_us
