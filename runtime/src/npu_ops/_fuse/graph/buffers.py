"""The tensors that a program holds: its arguments, and the results of torch's ops.

The tensors that kernels write are in `stores`.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from npu_ops._fuse.symbolic_sizes import Shape


@dataclass(eq=False, repr=False, kw_only=True)
class Buffer:
    """With no dtype, it is some other object than a tensor, such as a tuple of results."""

    name: str
    shape: Shape = ()
    strides: Shape = ()
    dtype: torch.dtype | None = None
    device: torch.device | None = None
    derived: dict[Any, Any] = field(default_factory=dict)
    """The loads from it, so that equal ones are one object."""


@dataclass(eq=False, repr=False, kw_only=True)
class Call(Buffer):
    """What one of torch's ops gives. Its arguments may hold buffers and sizes."""

    target: Any
    arguments: Any
    keywords: Any
    reads: Sequence[Buffer]
    is_view: bool = False
    keeps_its_turn: bool = False
    """It draws random numbers or checks values, so it must not pass another such call."""
    reason: str | None = None
    """Why no kernel does it, for a trace to show."""
    node: Any = None
    """Its node in torch's graph."""


@dataclass(eq=False, repr=False, kw_only=True)
class Ramp(Buffer):
    """The numbers 0, 1, 2 and so on. A row kernel counts them along its row and loads nothing. For
    any other use, the program makes the tensor."""


def with_viewed(buffers: Iterable[Buffer]) -> Iterator[Buffer]:
    """The buffers, and those that they are views of."""
    for buffer in buffers:
        yield buffer
        if isinstance(buffer, Call) and buffer.is_view:
            yield from with_viewed(buffer.reads)
