"""Kernels by themselves: loaded from a file and launched on tensors, with no op around them."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import torch
from npu_ops._native import core

Kernel: TypeAlias = Any  # core.Kernel, which is npu_ops::Kernel
Tensors = Sequence[torch.Tensor | None]


def load(library: Path, source: str) -> list[Kernel]:
    """The kernels of a library, which was built from the text `source`. They stay loaded."""
    return list(core.load_kernels(str(library), source))


Floats = Sequence[float]
try_launch: Callable[
    [Kernel, torch.dtype, Sequence[int], Tensors, Tensors, Floats, Floats], str | None
] = core.try_launch
"""Takes a kernel, its result type, a shape, its inputs, outputs and attributes, and a factor for
each output's sums, or none.

The tensors must be just data, as `core.kernel_may_read` tells. Inputs broadcast to the shape, and
an output that is smaller receives sums. An output is None if it is not wanted. Returns None, or
with nothing written, why the kernel cannot run now.
"""
