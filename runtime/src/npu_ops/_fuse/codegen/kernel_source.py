"""Writes the struct of a kernel, and the header that holds several."""

from collections.abc import Callable, Iterable, Sequence
from textwrap import indent

import torch
from npu_ops._fuse.codegen import row_actions, stage_source
from npu_ops._fuse.codegen.stage_source import Stage
from npu_ops._fuse.graph import ops
from npu_ops._fuse.graph.frames import Frame
from npu_ops._fuse.graph.launches import KernelText
from npu_ops._fuse.graph.stores import Store
from npu_ops._fuse.graph.values import Load, Number, Value


def header(kernels: dict[str, KernelText], namespace: str) -> str:
    """A kernel.h with a struct for each kernel."""
    borrowed = dict.fromkeys(text for kernel in kernels.values() for text in kernel.headers)
    return "\n".join(
        [
            '#include "npu_ops/formula.h"\n',
            *borrowed,
            f"namespace npu_ops::{namespace} {{\n\nusing namespace AscendC;\n",
            *(_struct(name, each.base, each.body) for name, each in kernels.items()),
            f"}}  // namespace npu_ops::{namespace}\n",
        ]
    )


def generate(compute: torch.dtype, frame: Frame, outputs: Sequence[Value]) -> KernelText:
    """Raises TooLarge."""
    return (
        _row_kernel(compute, outputs, frame)
        if frame.row_axes
        else _elementwise_kernel(compute, outputs)
    )


def op_kernel(
    outputs: Sequence[Value],
    inputs: Sequence[Load],
    attribute_count: int,
    spell_attribute: Callable[[Number], str],
) -> KernelText:
    """The kernel of one of torch's ops, whose schema fixes its inputs and its attributes.

    `spell_attribute` gives the C++ that works a number out from those attributes. Any input beyond
    `inputs` follows them. Raises TooLarge.
    """
    stage = stage_source.stage(
        outputs, lambda x: isinstance(x, Load), [], torch.float64, inputs, spell_attribute
    )
    loads = [each for each in stage.inputs if isinstance(each, Load)]
    body = _counts(loads, outputs, [stage], attribute_count) + _compute(stage)
    return _text("Elementwise", body, [stage], loads, [])


def _elementwise_kernel(compute: torch.dtype, outputs: Sequence[Value]) -> KernelText:
    attributes: list[Number] = []
    stage = stage_source.stage(outputs, lambda x: isinstance(x, Load), attributes, compute)
    loads = [each for each in stage.inputs if isinstance(each, Load)]

    def is_per_row(each: Value) -> bool:
        assert isinstance(each, Load)
        return isinstance(each.buffer, Store) and bool(each.buffer.holds) and -1 not in each.axes

    body = _counts(loads, outputs, [stage], len(attributes))
    body += _row_inputs(loads, is_per_row) + _compute(stage)
    return _text("Elementwise", body, [stage], loads, attributes)


def _row_kernel(compute: torch.dtype, outputs: Sequence[Value], frame: Frame) -> KernelText:
    wiring = row_actions.Wiring(frame, outputs, compute)
    stages = [stage for stage, _ in wiring.stages]
    body = _counts(wiring.inputs, outputs, stages, len(wiring.attributes))
    body += _row_inputs(wiring.inputs, frame.is_per_row)
    for number, (stage, results) in enumerate(wiring.stages, 1):
        own = _counts(stage.inputs, results, [stage], len(wiring.attributes))
        own += _row_inputs(stage.inputs, frame.is_per_row)
        own += "static constexpr bool kCheap = true;\n" * _is_cheap(stage, results)
        body += "\n" + _struct(f"Stage{number}", "Elementwise", own + _compute(stage))
    body += "\nusing Actions = ActionList<\n" + indent(",\n".join(wiring.actions), "    ") + ">;\n"
    return _text("RowKernel", body, stages, wiring.inputs, wiring.attributes, wiring.reductions)


def _is_cheap(stage: Stage, results: Sequence[Value]) -> bool:
    """Whether the host would sooner run the stage again in a later pass than hold its results."""
    simple = {ops.ADD, ops.SUB, ops.MUL, ops.MAX, ops.MIN, ops.ABS, ops.FILL, ops.SELECT}
    simple.update(ops.ROUNDINGS.values())
    is_simple = all(each.op in simple or each.is_mask for each in stage.steps)
    return is_simple and len(stage.steps) <= 4 * len(results)


def _text(
    base: str,
    body: str,
    stages: Sequence[Stage],
    inputs: Sequence[Load],
    attributes: Sequence[Number],
    reductions: Sequence[str] = (),
) -> KernelText:
    used = [each.op for stage in stages for each in stage.steps if each.op != ops.FILL]
    headers = [op.kernel.source for op in used if op.kernel]
    names = [*reductions, *(op.name.lower().removeprefix("coarse::") for op in used)]
    return KernelText(base, body, headers, names, inputs, attributes)


def _counts(
    inputs: Sequence[Value], outputs: Sequence[Value], stages: Iterable[Stage], attributes: int
) -> str:
    branches = any(each.op.name.startswith("PowNumber") for stage in stages for each in stage.steps)
    return (
        f"static constexpr int kInputs = {max(len(inputs), 1)}, kOutputs = {len(outputs)}, "
        f"kAttributes = {attributes};\n"
        f"static constexpr bool kBranchesOnAttributes = {str(branches).lower()};\n"
    )


def _row_inputs(inputs: Sequence[Value], is_per_row: Callable[[Value], bool]) -> str:
    bits = sum(1 << index for index, each in enumerate(inputs) if is_per_row(each))
    return f"static constexpr uint32_t kRowInputs = {bits};\n"


def _compute(stage: Stage) -> str:
    signature = "template <typename T>\n__aicore__ static inline void Compute(const Tile<T>& tile)"
    return f"\n{signature} {{\n" + indent("\n".join(stage.lines), "  ") + "\n}\n"


def _struct(name: str, base: str, body: str) -> str:
    return f"struct {name} : {base} {{\n{indent(body, '  ')}}};\n"
