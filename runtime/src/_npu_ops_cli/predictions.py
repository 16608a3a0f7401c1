"""The model's time for a call on the card at hand, to set beside a measured one."""

import statistics
from collections.abc import Iterator, Sequence
from typing import Any

import npu_ops
import torch
from npu_ops import _model
from npu_ops._native import core

# Bound by the launch, by the memory, and by the vector unit if the op can broadcast.
_SHAPES = (((1024,), (1024,)), ((2**22,), (2**22,)), ((4096, 1024), (4096, 1)))
_ROUNDS = 5


def predict(op: Any, operands: Sequence[torch.Tensor], *, train: bool = False) -> float | None:
    """Seconds from a cold L2, for the forward kernel or for both. None without a card."""
    if npu_ops.backend() != "ascend":
        return None
    chip = _chip()
    metas = [
        torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device="meta") for x in operands
    ]
    results = op.sample(*metas)
    dtype = next(
        (each.dtype for each in (*results, *metas) if each.is_floating_point()), torch.float32
    )
    attributes = [each.sample for each in op.description.attributes]
    inputs = [x if x.dim() else 1.0 for x in metas]
    return sum(
        _model.simulate(kernel, dtype, ins, outs, chip, attributes=attributes).seconds
        for kernel, ins, outs in _model.launches(op.description, inputs, results)[: 1 + train]
    )


def _chip() -> Any:
    cores = core.ascend.vector_cores(torch.accelerator.current_device_index())
    return core.find_chip(core.ascend.chip()).with_cores(cores)


def pairs(op: Any) -> Iterator[dict[str, Any]]:
    """A few float32 calls of the op, each timed on the card by events and predicted."""
    npu: Any = torch.get_device_module("npu")
    # Writing it drives the operands out of L2, and keeps the card busy while the call is queued.
    flush = torch.empty(_chip().l2_bytes, dtype=torch.uint8, device="npu")
    for first, other in _SHAPES[: 2 + (op.arity > 1)]:
        operands = [
            torch.full(shape, 2.0).to("npu") for shape in (first, *[other] * (op.arity - 1))
        ]
        seconds = []
        for _ in range(_ROUNDS):
            start, end = (npu.Event(enable_timing=True) for _ in range(2))
            flush.zero_()
            start.record()
            with npu_ops.trace(strict=True):
                op.sample(*operands)
            end.record()
            end.synchronize()
            seconds.append(start.elapsed_time(end) / 1e3)
        yield {
            "kernel": op.name,
            "shapes": [list(each.shape) for each in operands],
            "measured_microseconds": statistics.median(seconds) * 1e6,
            "predicted_microseconds": (predict(op, operands) or 0) * 1e6,
        }
