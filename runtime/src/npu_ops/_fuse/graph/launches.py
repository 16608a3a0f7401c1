"""A launch in a schedule, and what the schedule has to know of the kernels that it can have."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from npu_ops._fuse.graph.buffers import Buffer, Call
from npu_ops._fuse.graph.frames import Frame
from npu_ops._fuse.graph.stores import Store, Write
from npu_ops._fuse.graph.values import Load, Number, Op, Value, load
from npu_ops._fuse.symbolic_sizes import Sizes


class TooLarge(Exception):
    """A kernel cannot hold all the steps. With `waiting` in memory, a smaller one does the rest."""

    def __init__(self, waiting: list[Value]) -> None:
        self.waiting = waiting


class KernelText(NamedTuple):
    """The C++ of one kernel, and what a launch has to pass it."""

    base: str
    body: str
    """The members of its struct, which derives from `base`."""
    headers: Sequence[str]
    step_names: Sequence[str]
    inputs: Sequence[Load]
    attributes: Sequence[Number]


class Target(NamedTuple):
    compute: torch.dtype
    """The dtype that its kernels compute in."""
    generate: Callable[[Frame, Sequence[Value]], KernelText]
    """Gives the kernel with these outputs. Raises TooLarge."""
    cycles: Callable[[Op], float]
    """What an op costs, in simple steps."""
    launch_cycles: int
    """How many simple steps, each on one element, take as long as one more launch."""


@dataclass(eq=False)
class Launch:
    frame: Frame
    outputs: Sequence[tuple[Store, Write]]
    """Each write is over the frame's space."""
    kernel: KernelText

    @classmethod
    def of(cls, target: Target, frame: Frame, outputs: Sequence[tuple[Store, Write]]) -> "Launch":
        return cls(frame, outputs, target.generate(frame, [write.value for _, write in outputs]))

    @property
    def reads(self) -> Sequence[Buffer]:
        return [each.buffer for each in self.kernel.inputs]


Task = Call | Launch


def overwrites_too_soon(sizes: Sizes, tasks: Sequence[Task], store: Store) -> bool:
    """Whether anything reads an updated argument after, or other than, where it is written."""
    if store.into is None:
        return False
    aliases = {store.into}
    is_written = False
    for task in tasks:
        if isinstance(task, Call):
            if is_written and not aliases.isdisjoint(task.reads):
                return True
            aliases.update([task] if task.is_view and aliases.intersection(task.reads) else [])
            continue
        read = [each for each in task.kernel.inputs if each.buffer in aliases]
        now = [write for own, write in task.outputs if own is store]
        # The runtime may take several passes over a launch that has sums or rows.
        has_passes = task.frame.row_axes or any(write.adds_up for _, write in task.outputs)
        if now and read and has_passes and (len(task.outputs) > 1 or now[0].adds_up):
            return True
        # The parts of an update do not overlap, so a launch may read a part that is yet to come.
        later = tasks[tasks.index(task) :]
        intact = [
            load(store.into, write.window)
            for launch in later
            if isinstance(launch, Launch) and sizes.same_shape(launch.frame.space, task.frame.space)
            for own, write in launch.outputs
            if own is store
        ]
        if (is_written or now) and any(each not in intact for each in read):
            return True
        is_written |= bool(now)
    return False
