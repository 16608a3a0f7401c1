"""What `explain` and `source` say of a fused function. Its times on a card are modelled."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from npu_ops import _checked, _model
from npu_ops._fuse.codegen import kernel_cache, kernel_source
from npu_ops._fuse.codegen.program import Program, result_type, window_arguments
from npu_ops._fuse.functions.variant import Variant
from npu_ops._fuse.graph.values import Buffer, Call, Window, post_order
from npu_ops._fuse.lowering.dispatch import example, is_fill
from npu_ops._fuse.lowering.graph_reader import is_view
from npu_ops._fuse.python_source import Untraceable
from npu_ops._fuse.symbolic_sizes import Shape, Sizes, expression
from npu_ops._native import core
from torch import fx
from torch.utils._pytree import tree_leaves

CHIP = "910B2"


class Timing(NamedTuple):
    """One pass, in seconds."""

    kernels: list[float]
    left: float
    """The calls that are left to torch."""
    op_by_op: list[float]
    """Each op of the formula as it is written, at the memory's limit."""

    @property
    def fused(self) -> float:
        return sum(self.kernels) + self.left


def source(name: str, trace: Callable[[], Variant]) -> str:
    try:
        variant = trace()
    except Untraceable as error:
        raise ValueError(f"{name} runs unfused, because {error}") from None
    stages = {
        f"{title.title()}{count if count > 1 else ''}": launch.stage
        for title, program in _passes(variant)
        for count, launch in enumerate(program.launches, 1)
    }
    return kernel_source.header(stages, f"{kernel_source.identifier(name)}_op")


def explain(name: str, trace: Callable[[], Variant]) -> str:
    try:
        variant = trace()
    except Untraceable as error:
        return f"{name} runs unfused, because {error}."
    lines = [f"{name}, with times that are modelled for an Ascend {CHIP}, and not measured"]
    for title, program in _passes(variant):
        times = timing(variant, program)
        seconds = iter(times.kernels if times else [None] * len(program.launches))
        names = iter(program.kernel_names)
        lines.append(f"{title}:")
        for task in program.schedule.tasks:
            if not isinstance(task, Call):
                shape, stage = [program.sizes.of(size) for size in task.space], task.stage
                taken = next(seconds)
                lines.append(
                    f"  kernel   {next(names)} over {shape}: {len(stage.inputs)} in, "
                    f"{len(task.outputs)} out, {len(stage.step_names)} steps"
                    + (f", {taken * 1e6:.1f} us" if taken else "")
                )
            elif task.reason:
                lines.append(f"  unfused  {task.target.name()}, because {task.reason}")
        if times is None:
            lines.append("  no time is modelled, since a card has no float64")
        elif times.fused:
            alone = sum(times.op_by_op)
            lines.append(
                f"  {times.fused * 1e6:.1f} us, against {alone * 1e6:.1f} us for its "
                f"{len(times.op_by_op)} ops one by one: {alone / times.fused:.1f} times as fast"
            )
    return "\n".join(lines)


def _passes(variant: Variant) -> Iterator[tuple[str, Program]]:
    return zip(("forward", "backward"), variant.programs, strict=False)


def timing(variant: Variant, program: Program, chip_name: str = CHIP) -> Timing | None:
    """None where a card has no arithmetic for it."""
    if program.schedule.compute == torch.float64:
        return None
    chip, sizes = _checked.CHIPS[chip_name], program.sizes
    kernels = []

    @functools.cache  # so that the planner sees which operands are columns of one tensor
    def memory(buffer: Buffer) -> torch.Tensor:
        shape, strides = (list(map(sizes.of, each)) for each in (buffer.shape, buffer.strides))
        return torch.empty_strided(shape, strides, dtype=buffer.dtype, device="meta")

    def seen(buffer: Buffer, window: Window, space: Shape) -> Any:
        view = (list(map(sizes.of, each)) for each in window_arguments(buffer, window, space))
        return core.window(memory(buffer), *view)

    for kernel, launch in zip(
        kernel_cache.kernels(program.orders(on_host=False)), program.launches, strict=True
    ):
        space, stage = launch.space, launch.stage
        model = _model.simulate(
            kernel,
            result_type(launch, torch.float32),
            [
                1.0
                if each.buffer.device == torch.device("cpu")
                else seen(each.buffer, each.window, space)
                for each in stage.inputs
            ]
            or [0.0],
            [seen(each.store, each.write.window, space) for each in launch.outputs],
            chip,
            attributes=[sizes.evaluate(str(each.code)) for each in stage.attributes],
        )
        kernels.append(model.seconds)

    def alone(node: fx.Node) -> float:
        return _model.stock_seconds(
            _bytes(sizes, node.all_input_nodes), _bytes(sizes, [node]), chip
        )

    forward = set(post_order(variant.traced.results, lambda node: node.all_input_nodes))
    backward = post_order(filter(None, variant.traced.gradients), lambda node: node.all_input_nodes)
    nodes = [each for each in backward if each not in forward]
    if program is variant.forward:
        nodes = list(set(variant.forward_nodes).difference(nodes))
    ops = [x for x in nodes if x.op == "call_function" and _bytes(sizes, [x]) and not is_view(x)]
    ops = [each for each in ops if not is_fill(each) or example(each).dim()]
    left = sum(alone(node) for node in ops if node in variant.reader.reasons)
    return Timing(kernels, left, list(map(alone, ops)))


def _bytes(sizes: Sizes, nodes: list[fx.Node]) -> int:
    total = 0
    for tensor in tree_leaves(example(nodes)):
        if isinstance(tensor, torch.Tensor) and not tensor.is_cpu:
            count = tensor.element_size()
            for size, stride in zip(tensor.shape, tensor.stride(), strict=True):
                count *= sizes.of(expression(size)) if sizes.of(expression(stride)) else 1
            total += count
    return total
