"""The cost model: what a launch would move and compute on a card. Nothing here is measured."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from npu_ops._checked import Chip
from npu_ops._native import core

Input = torch.Tensor | float | None

# In the order of NpuOpsDType. Complex and 8-bit floats are left out: no kernel computes in them.
DTYPES = (
    *("float32", "float16", "bfloat16", "float64", "bool", "uint8", "int8"),
    *("int16", "int32", "int64", "uint16", "uint32", "uint64"),
)


@dataclass(frozen=True)
class Model:
    """One launch on `chip`. The figures that a trace also has mean the same here."""

    chip: Chip
    least_bytes: int
    """Every element of every tensor, once."""
    broadcasts: bool
    expanded_seconds: float
    """If broadcast inputs were expanded in memory first, and gradients summed afterwards."""
    steps: list[dict[str, Any]]
    """The tiling of each run of the device program."""
    workspace_bytes: int
    bytes_read: int
    bytes_written: int
    vector_cycles: int
    copy_sizes: dict[int, int]
    core_bytes: list[int]
    core_cycles: list[int]
    copy_cycles: float
    """The busiest core's copies alone, as in a sample that flushes nothing and may bypass L2."""
    seconds: float
    """The whole launch, from a cold L2. It takes no gain from reads that ask to bypass L2."""
    seconds_past_l2: float
    """The same with that gain."""
    memory_seconds: float
    vector_seconds: float
    scalar_seconds: float
    compute_seconds: float
    """Of those two units together, which sometimes wait for each other."""
    instructions: dict[str, tuple[int, int]]
    """How many there were of each kind, and their cycles."""

    @property
    def bytes_moved(self) -> int:
        return self.bytes_read + self.bytes_written

    @property
    def copies(self) -> int:
        return sum(self.copy_sizes.values())

    @property
    def launch_seconds(self) -> float:
        return float(len(self.steps) * self.chip.launch_seconds)

    @property
    def is_memory_bound(self) -> bool:
        return self.memory_seconds >= self.compute_seconds

    @property
    def bound_by(self) -> str:
        if self.launch_seconds > max(self.memory_seconds, self.compute_seconds):
            return "launch"
        if self.is_memory_bound:
            return "memory"
        return "vector" if self.vector_seconds >= self.scalar_seconds else "scalar"


def stock_seconds(bytes_read: int, bytes_written: int, chip: Chip) -> float:
    """One launch of an op that only the memory holds back, from a cold L2."""
    return float(chip.stock_seconds(bytes_read, bytes_written))


def _code(dtype: torch.dtype) -> int:
    return DTYPES.index(str(dtype).removeprefix("torch."))


def _distinct_bytes(tensor: torch.Tensor) -> int:
    distinct = tensor.element_size()
    for size, stride in zip(tensor.shape, tensor.stride(), strict=True):
        distinct *= size if stride else 1
    return distinct


def simulate(
    kernel: Any,
    dtype: torch.dtype,
    inputs: Sequence[Input],
    outputs: Sequence[torch.Tensor | None],
    chip: Chip,
    *,
    attributes: Sequence[float] = (),
    ordinary_data: bool = True,
    most_work: int | None = None,
    row_axes: int = 0,
) -> Model:
    """Run `kernel`, for a result of `dtype`, under the checker.

    The tensors broadcast together, and an output is summed where it is broadcast. They are in host
    memory, or are meta tensors, with which the program runs without values at any size. A kernel
    that branches then takes its short path on `ordinary_data`. With `most_work`, raises ValueError
    rather than step through more instructions and lines of copies than that. For a row kernel, the
    last `row_axes` axes make up the row.
    """
    operands = [*inputs, *outputs]
    tensors = [each for each in operands if isinstance(each, torch.Tensor)]
    shape = torch.broadcast_shapes((1,), *(tensor.shape for tensor in tensors))
    has_values = not any(tensor.is_meta for tensor in tensors)
    described: list[Any] = []
    storages = [each.untyped_storage() for each in tensors]
    for operand in operands:
        if isinstance(operand, torch.Tensor):
            address = operand.data_ptr()  # of a meta tensor, its offset
            address += 0 if has_values else (storages.index(operand.untyped_storage()) + 1) << 56
            described.append((_code(operand.dtype), address, operand.expand(shape).stride()[::-1]))
        else:
            described.append(operand)
    fields = core.simulate(
        kernel,
        _code(dtype),
        shape[::-1],
        described[: len(inputs)],
        described[len(inputs) :],
        attributes,
        chip,
        has_values,
        ordinary_data,
        most_work,
        row_axes,
    )
    least = sum(map(_distinct_bytes, tensors))
    broadcasts = least < sum(shape.numel() * each.element_size() for each in tensors)
    expanded = _expanded_seconds(inputs, outputs, shape.numel(), chip)
    return Model(chip, least, broadcasts, expanded, **fields)


def launches(
    description: Any, operands: Sequence[Input], results: Sequence[torch.Tensor]
) -> list[tuple[Any, Sequence[Input], Sequence[torch.Tensor | None]]]:
    """The kernel of an op's call and that of its backward pass, with their inputs and outputs."""
    if description.forward.fills:
        return [(description.forward, [], [results[0].new_empty(results[0].numel())])]
    if description.backward is None:
        return [(description.forward, operands, results)]
    upstream = [each for each in results if each.is_floating_point()]
    saved = results if description.saves_result else operands
    gradients = [torch.empty_like(x) if isinstance(x, torch.Tensor) else None for x in operands]
    return [
        (description.forward, operands, results),
        (description.backward, [*upstream, *saved], gradients),
    ]


def _expanded_seconds(
    inputs: Sequence[Input], outputs: Sequence[Input], elements: int, chip: Chip
) -> float:
    """Stock ops that expand each broadcast input, do the arithmetic, and sum each small output."""
    read, written = (
        [
            (_distinct_bytes(x), elements * x.element_size())
            for x in side
            if isinstance(x, torch.Tensor)
        ]
        for side in (inputs, outputs)
    )
    ops = [
        *((own, full) for own, full in read if own < full),
        (sum(full for _, full in read), sum(full for _, full in written)),
        *((full, own) for own, full in written if own < full),
    ]
    return sum(stock_seconds(*moved, chip) for moved in ops)
