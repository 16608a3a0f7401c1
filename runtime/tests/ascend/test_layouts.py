"""Random layouts through torch_npu's allocator and copies, which differ from the embedded ones."""

import random

import npu_ops
import pytest
import torch
from npu_ops import _ops

FLOATS = [torch.float32, torch.float16, torch.bfloat16]
OTHERS = [torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]


def views(shape, dtype, draw):
    """One random view of equal memory on the CPU and on the card."""
    order = draw.sample(range(len(shape)), len(shape))
    steps = [draw.choice([1, 1, 1, 2]) for _ in shape]
    spans = [size * step + step - 1 for size, step in zip(shape, steps, strict=True)]
    base = (torch.rand([spans[axis] for axis in order]) * 9 + 1).to(dtype)
    restore = [order.index(axis) for axis in range(len(shape))]
    window = tuple(slice(step - 1, None, step) for step in steps)
    return [memory.permute(restore)[window] for memory in (base, base.npu())]


@pytest.mark.parametrize("private_formats", [False, True])
@pytest.mark.parametrize("op", _ops.import_installed(), ids=lambda op: op.name)
def test_results_and_gradients_match_the_cpu(op, private_formats):
    torch.npu.init()
    torch.npu.config.allow_internal_format = private_formats
    draw = random.Random(0)
    torch.manual_seed(0)
    for _ in range(60):
        shape = [draw.choice([1, 2, 3, 5, 9]) for _ in range(draw.randint(0, 5))]
        other = [draw.choice([size, size, 1]) for size in shape[draw.choice([0, 0, 1]) :]]
        dtypes = [draw.choice(FLOATS), draw.choice(FLOATS + OTHERS)]
        pairs = [views(*each, draw) for each in zip((shape, other), dtypes, strict=True)]
        on_cpu, on_card = zip(*pairs[: op.arity], strict=True)
        leaves = [on_cpu[0].double().requires_grad_(), on_card[0].requires_grad_()]

        with npu_ops.trace(strict=True) as trace:
            result = op.aten(*on_card)
            exact = op.aten(leaves[0], *(operand.double() for operand in on_cpu[1:]))
            got, want = [result], [exact]
            if result.requires_grad:
                upstream = views(shape, result.dtype, draw)
                want += torch.autograd.grad(exact, leaves[0], upstream[0].double())
                got += torch.autograd.grad(result, leaves[1], upstream[1])
        assert len(trace.launches) == len(op.kernels)
        stock = op.aten(*on_cpu)
        assert result.dtype == stock.dtype
        if op.name in ("hypot", "ones_like"):  # test_strides.py asks torch_npu itself
            assert result.stride() == stock.stride()
        else:
            assert result.is_contiguous()
        got = [tensor.detach().cpu().double() for tensor in got]
        torch.testing.assert_close(got, want, rtol=4 * torch.finfo(dtypes[0]).eps, atol=1e-5)
