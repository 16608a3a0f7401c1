"""Runs the unpacked wheels that are first on the path, and compares them with the CPU."""

import sys

import npu_ops
import npu_ops_hypot
import npu_ops_truedivide
import torch

for package in (npu_ops_hypot, npu_ops_truedivide):
    assert package.__file__.startswith(sys.argv[1]), package.__file__


def evaluate(function, operands, move):
    x, y = (move(each).requires_grad_() for each in operands)
    result = function(x, y)
    return [result, *torch.autograd.grad(result, (x, y), result.detach())]


torch.manual_seed(0)
for name, function in [("hypot", npu_ops_hypot.hypot), ("true_divide", torch.div)]:
    for dtype in (torch.float32, torch.bfloat16):
        for shapes in [((5000,), (5000,)), ((40, 1, 3), (70, 3))]:
            operands = [torch.empty(shape).uniform_(1, 9).to(dtype) for shape in shapes]
            with npu_ops.trace() as record:
                ours = evaluate(function, operands, lambda tensor: tensor.npu())
            assert [launch.kernel for launch in record.launches] == [name, f"{name}_backward"]
            for actual, exact in zip(ours, evaluate(function, operands, torch.clone), strict=True):
                torch.testing.assert_close(
                    actual.cpu(), exact, rtol=8 * torch.finfo(dtype).eps, atol=0
                )
print("as the CPU")
