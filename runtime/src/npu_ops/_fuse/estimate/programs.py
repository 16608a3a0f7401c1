"""A program's launches in the cost model, and the memory that it holds."""

import functools
import math
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import torch
from npu_ops import _model
from npu_ops._checked import Chip
from npu_ops._fuse.codegen import kernel_cache
from npu_ops._fuse.codegen.program import Program, result_type, window_arguments
from npu_ops._fuse.estimate import traffic
from npu_ops._fuse.graph.buffers import Buffer, Call, with_viewed
from npu_ops._fuse.graph.launches import Launch
from npu_ops._fuse.graph.stores import Store
from npu_ops._fuse.graph.windows import Window
from npu_ops._fuse.lowering.fx_nodes import example
from npu_ops._fuse.symbolic_sizes import Shape, expression
from npu_ops._native import core
from torch.utils._pytree import tree_leaves

_BOUNDS = {
    "memory": "memory",
    "launch": "the launch",
    "vector": "the vector unit",
    "scalar": "the scalar unit",
}


class Line(NamedTuple):
    """A kernel, or one of torch's ops."""

    seconds: float
    text: str
    left: str | None = None
    """For one of torch's ops, its name and why it is not fused."""


def lines(program: Program, chip: Chip) -> Iterator[Line]:
    sizes = program.sizes
    kernels = zip(
        program.kernel_names, kernel_cache.kernels(program.orders(on_host=False)), strict=True
    )
    for task in program.schedule.tasks:
        if isinstance(task, Launch):
            name, kernel = next(kernels)
            model, kernel_text = simulate(program, task, kernel, chip), task.kernel
            shape = [sizes.of(size) for size in task.frame.space]
            yield Line(
                model.seconds,
                f"kernel   {name} over {shape}: {len(kernel_text.inputs)} in, {len(task.outputs)} "
                f"out, {len(kernel_text.step_names)} steps, {model.seconds * 1e6:.1f} us, "
                f"bound by {_BOUNDS[model.bound_by]}",
            )
        elif task.reason:
            node, name = task.node, task.target.name()
            given = example(node.args), example(node)
            seconds = traffic.seconds(node.target, *given, chip, lambda n: sizes.of(expression(n)))
            text = f"unfused  {name}, because {task.reason}: {seconds * 1e6:.1f} us"
            yield Line(seconds, text, f"{name} ({task.reason})")


def simulate(program: Program, launch: Launch, kernel: Any, chip: Chip) -> _model.Model:
    sizes, space = program.sizes, launch.frame.space

    @functools.cache  # so that the planner sees which operands are columns of one tensor
    def memory(buffer: Buffer) -> torch.Tensor:
        shape, strides = (list(map(sizes.of, each)) for each in (buffer.shape, buffer.strides))
        return torch.empty_strided(shape, strides, dtype=buffer.dtype, device="meta")

    def seen(buffer: Buffer, window: Window, space: Shape = space) -> Any:
        if buffer.device == torch.device("cpu"):
            return 1.0
        view = (list(map(sizes.of, each)) for each in window_arguments(buffer, window, space))
        return core.window(memory(buffer), *view).expand(list(map(sizes.of, space)))

    return _model.simulate(
        kernel,
        result_type(launch, torch.float32),
        [seen(each.buffer, each.window) for each in launch.kernel.inputs] or [0.0],
        [seen(store, write.window) for store, write in launch.outputs],
        chip,
        attributes=[sizes.evaluate(str(each.code)) for each in launch.kernel.attributes],
        row_axes=launch.frame.row_axes,
    )


def memory(program: Program, kept: Collection[Buffer]) -> tuple[int, int]:
    """The most bytes that the program holds at once, and those that it leaves for `kept`."""
    tasks, sizes = program.schedule.tasks, program.sizes

    def bytes_of(buffer: Buffer) -> int:
        tensors: list[Any] = []
        if isinstance(buffer, Call) and not buffer.is_view:
            results = tree_leaves(example(buffer.node))
            tensors = [each for each in results if torch.is_tensor(each) and not each.is_cpu]
        elif isinstance(buffer, Store) and (not buffer.into or buffer in program.schedule.copied):
            tensors = [buffer]
        counts = (sizes.of(math.prod(map(expression, each.shape))) for each in tensors)
        return sum(count * x.dtype.itemsize for count, x in zip(counts, tensors, strict=True))

    last_use = {each: at for at, task in enumerate(tasks) for each in with_viewed(task.reads)}
    last_use |= dict.fromkeys(with_viewed([*kept, *program.schedule.copied]), len(tasks))
    held: dict[Buffer, int] = {}
    peak = 0
    for at, task in enumerate(tasks):
        made = [task] if isinstance(task, Call) else [store for store, _ in task.outputs]
        held |= {each: bytes_of(each) for each in made}
        peak = max(peak, sum(held.values()))
        held = {each: count for each, count in held.items() if last_use.get(each, at + 1) > at}
    return peak, sum(held.get(each, 0) for each in with_viewed(kept))
