"""Show how a call would be tiled on a card, and what would bound it. A model, not a measurement."""

from __future__ import annotations

import argparse
import functools
import math
import sys
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import torch
    from npu_ops._model import Model

_NUMBER = "number"
# The model steps through every tile. These keep that to seconds.
_MOST_ELEMENTS = 2**33
_MOST_WORK = 30_000_000
_STEPS_SHOWN = 6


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
    except KeyboardInterrupt:
        return 130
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
    results = _results_of(op, operands)

    yield f"A model, not a measurement: {op.name} in {arguments.dtype} on an Ascend {chip_name}"
    yield (
        f"({chip.cores} vector cores at {chip.hertz / 1e9:g} GHz, "
        f"{chip.bytes_per_second / 1e12:g} TB/s), giving {list(results[0].shape)}."
    )
    attributes = [each.sample for each in op.description.attributes]
    simulate = functools.partial(
        _model.simulate, chip=chip, attributes=attributes, most_work=_MOST_WORK
    )
    launches = list(_launches(op.description, operands, results))
    # The backward pass first: it is the longer, so a call that is too long is refused at once.
    models = [simulate(kernel, dtype, ins, outs) for kernel, ins, outs in launches[::-1]][::-1]
    for (kernel, inputs, outputs), model in zip(launches, models, strict=True):
        yield f"\n{kernel.name}"
        branches = "All" in model.instructions
        careful = (
            simulate(kernel, dtype, inputs, outputs, ordinary_data=False) if branches else None
        )
        rows = [*_tiling(model, kernel.fills), *_costs(model, careful, results[0].numel())]
        yield from (f"  {label:<11}{text}" for label, text in rows)
    if len(models) > 1 and any(model.expanded_bytes > model.least_bytes for model in models):
        yield f"\nboth passes\n  {'expanded':<11}{_against_expanding(models)}"


def _launches(
    description: Any, operands: Sequence[torch.Tensor | float], results: Sequence[torch.Tensor]
) -> Iterator[tuple[Any, Sequence[Any], Sequence[Any]]]:
    """Each kernel of a call and of its backward pass, with its inputs and outputs."""
    import torch

    if description.forward.fills:
        yield description.forward, [], [results[0].new_empty(results[0].numel())]
    else:
        yield description.forward, operands, results
    if description.backward is not None:
        upstream = [each for each in results if each.is_floating_point()]
        saved = results if description.saves_result else operands
        gradients = [None if isinstance(x, float) else torch.empty_like(x) for x in operands]
        yield description.backward, [*upstream, *saved], gradients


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


def _results_of(op: Any, operands: Sequence[torch.Tensor | float]) -> Sequence[torch.Tensor]:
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
        raise ValueError(
            f"the result has {math.prod(shape):,} elements, past the model's limit of "
            f"{_MOST_ELEMENTS:,}."
        )
    number = tensors[0].new_empty(())
    return list(op.sample(*(number if isinstance(x, float) else x for x in operands)))


def _size(count: float) -> str:
    for unit in ("B", "KiB", "MiB"):
        if count < 1024:
            return f"{count:.4g} {unit}"
        count /= 1024
    return f"{count:.4g} GiB"


def _tiling(model: Model, fills: bool) -> Iterator[tuple[str, str]]:
    for step in model.steps[:_STEPS_SHOWN]:
        tiles = f"{step['tiles']:,} on {step['cores']} core(s)"
        if not fills:
            tiles += f", of up to {step['tile'] or [1]} elements, {step['chunk']} at a time"
        yield "then sums" if step["only_sums"] else "tiles", tiles
        queues, work = step["queue_bytes"], step["work_bytes"]
        used = f"{_size(queues + work)} of {_size(model.chip.buffer_bytes)}"
        yield "UB", f"{used}, {_size(queues)} of it in queues"
        for noun in () if step["only_sums"] else ("input", "output"):
            for index, operand in enumerate(step[f"{noun}s"]):
                notes = ["summed"] if operand["summed"] else []
                notes += [f"stays in UB for {operand['run']:,} tiles"] if operand["run"] > 1 else []
                notes += ["rearranged by Gather"] if operand["gathered"] else []
                notes += [f"repeats after {operand['seed']:,} lanes"] if operand["seed"] else []
                notes += ["bypasses L2"] if operand["bypasses_l2"] else []
                if notes:
                    yield f"{noun} {index}", ", ".join(notes)
    if len(model.steps) > _STEPS_SHOWN:
        yield "then", f"{len(model.steps) - _STEPS_SHOWN:,} more steps"
    if model.workspace_bytes:
        yield "workspace", f"{_size(model.workspace_bytes)} of partial sums"


def _time(seconds: float) -> str:
    return f"{seconds * 1e6:,.1f} us"


def _costs(model: Model, careful: Model | None, elements: int) -> Iterator[tuple[str, str]]:
    moved = f"{_size(model.bytes_read)} read and {_size(model.bytes_written)} written"
    yield "memory", f"{moved}, {model.bytes_moved / model.least_bytes:.3f}x the minimum"
    average, smallest = model.bytes_moved / model.copies, min(model.copy_sizes)
    copies = f"{model.copies:,} of {_size(average)} on average, {_size(smallest)} at least"
    yield "copies", f"{copies}; {_time(model.copy_seconds)} at the fitted rates"
    excess = max(model.core_bytes) * len(model.core_bytes) / model.bytes_moved - 1
    yield "balance", f"the busiest core moves {excess:.1%} more than the average"
    yield from _path("vector", model, elements, "" if careful is None else ", on ordinary data")
    if model.expanded_bytes > model.least_bytes:
        yield "expanded", _against_expanding([model])
    if careful is not None:
        yield from _path("careful", careful, elements, ", if every test of the data fails")


def _path(label: str, model: Model, elements: int, remark: str) -> Iterator[tuple[str, str]]:
    share = 64 / elements
    cycles = model.vector_cycles
    yield label, f"{cycles:,} cycles, {cycles * share:.1f} for each 64 elements{remark}"
    for name, (count, cycles) in sorted(model.instructions.items(), key=lambda kind: -kind[1][1]):
        yield "", f"{name:<14}{cycles * share:6.1f}  from {count:,} of {cycles / count:,.0f} cycles"
    memory, vector = _time(model.memory_seconds), _time(model.vector_seconds)
    times = f"{memory} of copies, {vector} of vector instructions"
    yield "bound by", f"{'memory' if model.is_memory_bound else 'arithmetic'} ({times})"


def _against_expanding(models: Sequence[Model]) -> str:
    """The rival is given the memory's full rate, and its arithmetic for nothing."""
    moved = sum(model.expanded_bytes for model in models)
    seconds = moved / models[0].chip.bytes_per_second
    ratio = seconds / sum(model.seconds for model in models)
    return f"expanding first would move {_size(moved)} in {_time(seconds)}, {ratio:.2f}x our time"
