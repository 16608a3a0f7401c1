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
    expanded_bytes: int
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
    instructions: dict[str, tuple[int, int]]
    """How many there were of each kind, and their cycles."""

    @property
    def bytes_moved(self) -> int:
        return self.bytes_read + self.bytes_written

    @property
    def copies(self) -> int:
        return sum(self.copy_sizes.values())

    @property
    def copy_seconds(self) -> float:
        """The busiest core's copies, at the rates fitted to their lengths and alignment."""
        return float(self.copy_cycles / self.chip.hertz)

    @property
    def memory_seconds(self) -> float:
        """All the bytes, at the memory's limit."""
        return float(self.bytes_moved / self.chip.bytes_per_second)

    @property
    def vector_seconds(self) -> float:
        return float(max(self.core_cycles) / self.chip.hertz)

    @property
    def seconds(self) -> float:
        return max(self.memory_seconds, self.vector_seconds)

    @property
    def is_memory_bound(self) -> bool:
        return self.memory_seconds >= self.vector_seconds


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
) -> Model:
    """Run `kernel`, for a result of `dtype`, under the checker.

    The tensors broadcast together, and an output is summed where it is broadcast. They are in host
    memory, or are meta tensors, with which the program runs without values at any size. A kernel
    that branches then takes its short path on `ordinary_data`. With `most_work`, raises ValueError
    rather than step through more instructions and rows of copies than that.
    """
    operands = [*inputs, *outputs]
    tensors = [each for each in operands if isinstance(each, torch.Tensor)]
    shape = torch.broadcast_shapes((1,), *(tensor.shape for tensor in tensors))
    has_values = not any(tensor.is_meta for tensor in tensors)
    described: list[Any] = []
    for index, operand in enumerate(operands):
        if isinstance(operand, torch.Tensor):
            address = operand.data_ptr() if has_values else (index + 1) << 56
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
    )
    sizes = [(_distinct_bytes(each), shape.numel() * each.element_size()) for each in tensors]
    expanded = sum(own if own == full else own + 2 * full for own, full in sizes)
    return Model(chip, sum(own for own, _ in sizes), expanded, **fields)
