"""Show how a call would be tiled on a card, and what would bound it. A model, not a measurement."""

from __future__ import annotations

import argparse
import math
import sys
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import torch
    from npu_ops._model import Model

_NUMBER = "number"
# The model steps through every tile, a few billion elements in a second.
_MOST_ELEMENTS = 2**38


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("op", help="an installed op, such as hypot")
    parser.add_argument(
        "operands",
        nargs="+",
        metavar="SHAPE",
        help=f"for each operand: sizes as 64,128, sizes and strides as 64,128:1,64, or '{_NUMBER}'",
    )
    parser.add_argument("--dtype", choices=("float32", "float16", "bfloat16"), default="float32")
    parser.add_argument("--chip", help="910B1 (the default), 910B3 or 950")


def run(arguments: argparse.Namespace) -> int:
    try:
        print("\n".join(_explain(arguments)))
    except ValueError as error:
        print(f"npu-ops explain: {error}", file=sys.stderr)
        return 2
    return 0


def _explain(arguments: argparse.Namespace) -> Iterator[str]:
    # npu_ops has to be imported before torch is.
    from npu_ops import _checked, _model, _ops  # isort: skip
    import torch

    ops = {op.name: op for op in _ops.import_installed()}
    if arguments.op not in ops:
        raise ValueError(f"{arguments.op!r} is not an installed op. Use one of: {', '.join(ops)}.")
    chip_name = arguments.chip or _checked.chip_name()
    if chip_name not in _checked.CHIPS:
        raise ValueError(f"{chip_name!r} is not a chip. Use one of: {', '.join(_checked.CHIPS)}.")
    op, chip = ops[arguments.op], _checked.CHIPS[chip_name]
    if len(arguments.operands) != op.arity:
        raise ValueError(f"{op.name} takes {op.arity} operand(s), not {len(arguments.operands)}.")
    dtype = getattr(torch, arguments.dtype)
    operands = [_parse(text, dtype) for text in arguments.operands]
    result = _result_of(op, operands)

    yield f"A model, not a measurement: {op.name} in {arguments.dtype} on an Ascend {chip_name}"
    yield (
        f"({chip.cores} vector cores at {chip.hertz / 1e9:g} GHz, "
        f"{chip.bytes_per_second / 1e12:g} TB/s), giving {list(result.shape)}."
    )
    forward = op.kernels[0]
    launches: list[tuple[Any, Sequence[Any], Sequence[Any]]] = [(forward, operands, [result])]
    if forward.fills:
        launches = [(forward, [], [result.new_empty(result.numel())])]
    for backward in op.kernels[1:2]:
        saved = [result] if op.saves_result else operands
        gradients = [None if isinstance(x, float) else torch.empty_like(x) for x in operands]
        launches.append((backward, [result, *saved], gradients))
    for kernel, inputs, outputs in launches:
        yield f"\n{kernel.name}"
        model = _model.simulate(kernel, dtype, inputs, outputs, chip)
        rows = [*_tiling(model, kernel.fills), *_costs(model, result.numel())]
        yield from (f"  {label:<11}{text}" for label, text in rows)


def _parse(text: str, dtype: torch.dtype) -> torch.Tensor | float:
    import torch

    if text == _NUMBER:
        return 1.0
    try:
        sizes, *strides = ([int(each) for each in part.split(",")] for part in text.split(":"))
        if min(sizes) < 1 or len(strides) > 1:
            raise ValueError(text)
        if strides:
            span = sum(map(math.prod, zip(sizes, strides[0], strict=True)))
            if min(strides[0]) < 0 or span > 2**50:
                raise ValueError(text)
            return torch.empty_strided(sizes, strides[0], dtype=dtype, device="meta")
        return torch.empty(sizes, dtype=dtype, device="meta")
    except (ValueError, RuntimeError, TypeError):
        raise ValueError(
            f"{text!r} is not a shape. Give sizes of 1 or more as 64,128, sizes and strides as "
            f"64,128:1,64, or '{_NUMBER}'."
        ) from None


def _result_of(op: Any, operands: Sequence[torch.Tensor | float]) -> torch.Tensor:
    import torch

    tensors = [each for each in operands if not isinstance(each, float)]
    if not tensors:
        raise ValueError("at least one operand must be a shape.")
    shapes = " and ".join(str(list(tensor.shape)) for tensor in tensors)
    try:
        shape = torch.broadcast_shapes(*(tensor.shape for tensor in tensors))
    except RuntimeError:
        raise ValueError(f"{shapes} do not broadcast.") from None
    if math.prod(shape) > _MOST_ELEMENTS:
        raise ValueError(f"the result of {shapes} is too large for any card.")
    number = tensors[0].new_empty(())
    result: torch.Tensor = op.aten(*(number if isinstance(x, float) else x for x in operands))
    return result


def _size(count: float) -> str:
    for unit in ("B", "KiB", "MiB"):
        if count < 1024:
            return f"{count:.4g} {unit}"
        count /= 1024
    return f"{count:.4g} GiB"


def _tiling(model: Model, fills: bool) -> Iterator[tuple[str, str]]:
    for step in model.steps:
        tiles = f"{step['tiles']:,} on {step['cores']} core(s)"
        if not fills:
            tiles += f", of up to {step['tile'] or [1]} elements, {step['chunk']} at a time"
        yield "then sums" if step["only_sums"] else "tiles", tiles
        queues, work = step["queue_bytes"], step["work_bytes"]
        yield (
            "UB",
            f"{_size(queues + work)} of {_size(model.chip.buffer_bytes)}, {_size(queues)} in queues",
        )
        for noun in () if step["only_sums"] else ("input", "output"):
            for index, stream in enumerate(step[f"{noun}s"]):
                notes = ["summed"] if stream["summed"] else []
                notes += [f"stays in UB for {stream['run']:,} tiles"] if stream["run"] > 1 else []
                notes += ["rearranged by Gather"] if stream["gathered"] else []
                if notes:
                    yield f"{noun} {index}", ", ".join(notes)
    if model.workspace_bytes:
        yield "workspace", f"{_size(model.workspace_bytes)} of partial sums"


def _costs(model: Model, elements: int) -> Iterator[tuple[str, str]]:
    moved = f"{_size(model.bytes_read)} read and {_size(model.bytes_written)} written"
    yield "memory", f"{moved}, {model.bytes_moved / model.least_bytes:.3f}x the minimum"
    average, smallest = model.bytes_moved / model.copies, min(model.copy_sizes)
    yield "copies", f"{model.copies:,} of {_size(average)} on average, {_size(smallest)} at least"
    per_repeat = model.vector_cycles * 64 / elements
    yield "vector", f"{model.vector_cycles:,} cycles, {per_repeat:.1f} for each 64 elements"
    excess = max(model.core_bytes) * len(model.core_bytes) / model.bytes_moved - 1
    yield "balance", f"the busiest core moves {excess:.1%} more than the average"
    times = (
        f"{model.memory_seconds * 1e6:,.1f} us of copies, "
        f"{model.vector_seconds * 1e6:,.1f} us of vector instructions"
    )
    yield "bound by", f"{'memory' if model.is_memory_bound else 'arithmetic'} ({times})"
