"""Kernels by themselves: loaded from a file and launched on tensors, with no op around them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol, TypeAlias

import torch
from npu_ops._native import core

Kernel: TypeAlias = Any  # core.Kernel, which is npu_ops::Kernel
Tensors = Sequence[torch.Tensor | None]


def load(library: Path, source: str) -> list[Kernel]:
    """The kernels of a library, which was built from the text `source`. They stay loaded."""
    return list(core.load_kernels(bytes(library), source))


class _TryLaunch(Protocol):
    def __call__(
        self,
        kernel: Kernel,
        result_type: torch.dtype,
        shape: Sequence[int],
        inputs: Tensors,
        outputs: Tensors,
        attributes: Sequence[float],
        row_axes: int = 0,
    ) -> str | None: ...


try_launch: _TryLaunch = core.try_launch
"""Runs a kernel and returns None, or with nothing written, returns why it cannot run now.

The tensors must be just data, as `core.kernel_may_read` tells. Inputs broadcast to the shape, and
an output that is smaller receives sums. An output is None if it is not wanted. For a row kernel,
the last `row_axes` axes of the shape are the row.
"""
