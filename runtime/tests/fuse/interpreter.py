"""Runs a program's launches in Python, so that many formulas can be tested without a compiler.

It checks all of the fuser but the C++: the lowering, the windows, the schedule and the program.
"""

import operator

import torch
from npu_ops._fuse.graph import ops
from npu_ops._fuse.graph.values import (
    DEVIATIONS,
    EXPONENTIALS,
    MAXIMUM,
    MEAN,
    MINIMUM,
    SHIFT,
    SUM,
    Load,
    Number,
    Reduction,
    post_order,
    sources_of,
)

STEPS = {
    ops.MAX: torch.maximum,
    ops.MIN: torch.minimum,
    ops.AND: operator.and_,
    ops.OR: operator.or_,
    ops.NOT: operator.invert,
    ops.SELECT: torch.where,
    ops.FILL: torch.clone,
    ops.SLOPE: torch.clone,
    ops.PLUS_ZERO: lambda x: x + 0,
    **{op: lambda x, dtype=dtype: x.to(dtype).to(x.dtype) for dtype, op in ops.ROUNDINGS.items()},
}


FUNCTIONS = {
    "ln": torch.log,
    "fineexp": torch.exp,
    "roundsmall": lambda x: x.round() + 0,
    "quotient": torch.div,
    "pownumber": lambda x, exponent: x ** exponent.item(),
    "geluslope": lambda x: torch.ops.aten.gelu_backward(torch.ones_like(x), x),
    "gelu": lambda x: x * torch.erfc(-x * 0.5**0.5) / 2,
    "trigamma": lambda x: torch.polygamma(1, x),
    "logndtr": torch.special.log_ndtr,
    "softplus": torch.nn.functional.softplus,
}


def _function(name):
    name = name.removeprefix("coarse::").partition("<")[0].lower()
    return FUNCTIONS.get(name) or getattr(torch, name, None) or getattr(torch.special, name)


def _shift(terms, axes):
    largest = terms.amax(axes, keepdim=True)
    return largest.masked_fill(largest.isinf(), 0)


COMBINERS = {
    SUM: lambda terms, axes: terms.sum(axes, keepdim=True, dtype=torch.float64).to(terms.dtype),
    MAXIMUM: lambda terms, axes: terms.amax(axes, keepdim=True),
    MINIMUM: lambda terms, axes: terms.amin(axes, keepdim=True),
    MEAN: lambda terms, axes: terms.mean(axes, keepdim=True),
    DEVIATIONS: lambda x, axes: (x - x.mean(axes, keepdim=True)).square().sum(axes, keepdim=True),
    SHIFT: _shift,
    EXPONENTIALS: lambda x, axes: (x - _shift(x, axes)).exp().sum(axes, keepdim=True),
}


def run(launch, compute, result_type, shape, inputs, outputs, attributes, *rest):
    """Takes a launch and the dtype of its arithmetic, and then the arguments of `try_launch`."""
    with torch.no_grad(), torch._C._DisableAutocast():
        kernel, row = launch.kernel, tuple(range(-launch.frame.row_axes, 0))
        known = {
            x: y.cpu().to(compute, copy=True) for x, y in zip(kernel.inputs, inputs, strict=False)
        }
        numbers = dict(zip(kernel.attributes, attributes, strict=True))
        for value in post_order((write.value for _, write in launch.outputs), sources_of):
            if isinstance(value, Number):
                known[value] = torch.tensor(
                    float(numbers.get(value, value.value)), dtype=torch.float64
                ).to(compute)
            elif isinstance(value, Reduction):
                known[value] = COMBINERS[value.combiner](known[value.terms].expand(shape), row)
            elif isinstance(value, Load):
                if value not in known:
                    sizes = torch.Size(shape[-len(row) :])
                    known[value] = torch.arange(sizes.numel(), dtype=compute).view(sizes)
            else:
                step = STEPS.get(value.op) or _function(value.op.name)
                known[value] = step(*(known[each] for each in value.operands))
        for (_, write), output in zip(launch.outputs, outputs, strict=True):
            is_per_row = row and launch.frame.is_per_row(write.value)
            own = [
                1 if is_per_row and axis in row else size
                for axis, size in enumerate(shape, -len(shape))
            ]
            results = known[write.value].expand(own)
            if results.numel() != output.numel():
                results = results.double().sum_to_size(output.shape).to(compute)
            if output.dtype in (torch.int8, torch.uint8):
                limits = torch.iinfo(output.dtype)
                results = results.nan_to_num().round().clamp(limits.min, limits.max)
            output.data.copy_(results.reshape(output.shape))


def install(monkeypatch):
    """Gives the list of the launches that run from now on."""
    from npu_ops import _kernels
    from npu_ops._fuse.codegen import kernel_cache
    from npu_ops._fuse.codegen.program import Program

    def refusal(program):
        program._kernels = [(launch, program.compute) for launch in program.launches]

    def try_launch(kernel, *arguments):
        launched.append(kernel[0])
        run(*kernel, *arguments)

    launched = []
    monkeypatch.setattr(Program, "refusal", refusal)
    monkeypatch.setattr(kernel_cache, "kernels", lambda orders: [])
    monkeypatch.setattr(_kernels, "try_launch", try_launch)
    return launched
