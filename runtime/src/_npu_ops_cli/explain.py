"""Predict how long a call takes on a card, and what bounds it. A model, not a measurement."""

from __future__ import annotations

import argparse
import json
import math
import sys
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import torch
    from npu_ops._model import Model

_NUMBER = "number"
# The model steps through every slab. These keep that to seconds.
_MOST_ELEMENTS = 2**33
_MOST_WORK = 30_000_000
_STEPS_SHOWN = 6
_BOUNDS = {
    "launch": "the launch itself",
    "memory": "memory",
    "vector": "the vector unit",
    "scalar": "the scalar unit",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("op", help="an installed op, such as hypot")
    parser.add_argument(
        "operands",
        nargs="+",
        metavar="SHAPE",
        help=f"for each operand: sizes as 64,128, sizes and strides as 64,128:1,64, or '{_NUMBER}'",
    )
    parser.add_argument("--dtype", choices=("float32", "float16", "bfloat16"), default="float32")
    parser.add_argument("--chip", help="910B2 (the default), 910B1, 910B3, 910B4, 910B4-1 or 950")
    parser.add_argument(
        "--verbose", action="store_true", help="show the tiling and each instruction"
    )
    parser.add_argument("--json", action="store_true", help="print the figures as JSON")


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

    launches = _model.launches(op.description, operands, results)
    attributes = [each.sample for each in op.description.attributes]

    def simulate(launch: Any, *, ordinary_data: bool = True) -> Model:
        kernel, inputs, outputs = launch
        return _model.simulate(
            kernel,
            dtype,
            inputs,
            outputs,
            chip,
            attributes=attributes,
            ordinary_data=ordinary_data,
            most_work=_MOST_WORK,
        )

    # The backward pass first: it is the longer, so a call that is too long is refused at once.
    models = [simulate(launch) for launch in launches[::-1]][::-1]
    if arguments.json:
        kernels = [
            _figures(each[0].name, model) for each, model in zip(launches, models, strict=True)
        ]
        call = {"op": op.name, "dtype": arguments.dtype, "chip": chip_name, "modelled": True}
        yield json.dumps({**call, "kernels": kernels}, indent=2)
        return

    for (kernel, _, _), model in zip(launches, models, strict=True):
        yield f"{kernel.name:<21} {_time(model.seconds):>12}, bound by {_BOUNDS[model.bound_by]}"
    if expanded := _against_expanding(models):
        yield expanded
    yield (
        f"A model, not a measurement: {arguments.dtype} on an Ascend {chip_name} from a cold L2, "
        f"giving {list(results[0].shape)}."
    )
    if not arguments.verbose:
        return
    yield f"It has {chip.cores} cores at {chip.hertz / 1e9:g} GHz and {_size(chip.l2_bytes)} of L2."
    for launch, model in zip(launches, models, strict=True):
        yield f"\n{launch[0].name}"
        rows = [*_tiling(model, launch[0].fills), *_copies(model)]
        rows += _path("vector", model, results[0].numel(), "")
        if "All" in model.instructions:
            careful = simulate(launch, ordinary_data=False)
            rows += _path(
                "careful", careful, results[0].numel(), ", if every test of the data fails"
            )
        yield from (f"  {label:<11}{text}" for label, text in rows)


def _figures(name: str, model: Model) -> dict[str, object]:
    return {
        "name": name,
        "microseconds": model.seconds * 1e6,
        "bound_by": model.bound_by,
        **{f"{part}_microseconds": getattr(model, f"{part}_seconds") * 1e6 for part in _BOUNDS},
        "microseconds_past_l2": model.seconds_past_l2 * 1e6,
        "microseconds_expanded": model.expanded_seconds * 1e6,
        "bytes_read": model.bytes_read,
        "bytes_written": model.bytes_written,
        "vector_cycles": model.vector_cycles,
    }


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
        slabs = f"{step['slabs']:,} on {step['cores']} core(s)"
        if not fills:
            slabs += f", of up to {step['slab'] or [1]} elements, {step['tile']} at a time"
        yield "then sums" if step["only_sums"] else "slabs", slabs
        queues, work = step["queue_bytes"], step["work_bytes"]
        used = f"{_size(queues + work)} of {_size(model.chip.buffer_bytes)}"
        yield "UB", f"{used}, {_size(queues)} of it in queues"
        for noun in () if step["only_sums"] else ("input", "output"):
            for index, operand in enumerate(step[f"{noun}s"]):
                notes = ["summed"] if operand["summed"] else []
                notes += [f"stays in UB for {operand['run']:,} slabs"] if operand["run"] > 1 else []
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


def _copies(model: Model) -> Iterator[tuple[str, str]]:
    moved = f"{_size(model.bytes_read)} read and {_size(model.bytes_written)} written"
    yield "memory", f"{moved}, {model.bytes_moved / model.least_bytes:.3f}x the minimum"
    average, smallest = model.bytes_moved / model.copies, min(model.copy_sizes)
    yield "copies", f"{model.copies:,} of {_size(average)} on average, {_size(smallest)} at least"
    excess = max(model.core_bytes) * len(model.core_bytes) / model.bytes_moved - 1
    yield "balance", f"the busiest core moves {excess:.1%} more than the average"
    if model.seconds_past_l2 < model.seconds:
        yield "past L2", f"{_time(model.seconds_past_l2)} in all, if the card honours the bypass"


def _path(label: str, model: Model, elements: int, remark: str) -> Iterator[tuple[str, str]]:
    share = 64 / elements
    cycles = model.vector_cycles
    yield label, f"{cycles:,} cycles, {cycles * share:.1f} for each 64 elements{remark}"
    for name, (count, cycles) in sorted(model.instructions.items(), key=lambda kind: -kind[1][1]):
        yield "", f"{name:<15}{cycles * share:6.1f}  from {count:,} of {cycles / count:,.0f} cycles"
    parts = ", ".join(f"{part} {_time(getattr(model, f'{part}_seconds'))}" for part in _BOUNDS)
    yield "time", f"{_time(model.seconds)}: {parts}"


def _against_expanding(models: Sequence[Model]) -> str | None:
    """The rival is given its arithmetic for nothing."""
    if not any(model.broadcasts for model in models):
        return None
    seconds = sum(model.expanded_seconds for model in models)
    ratio = seconds / sum(model.seconds for model in models)
    return f"Expanding first would take {_time(seconds)}, {ratio:.2f} times as long."
