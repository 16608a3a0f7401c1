"""Launches backward kernels from Python, and from the graphs that torch.compile makes.

A traced node cannot launch anything, so it leaves a call of `npu_ops::backward` in the graph.
That happens only where the graph will run call by call: on the embedded device. A card's compiler
can fuse torch's formulas, and an exported program must load without this package.
"""

from collections.abc import Sequence
from typing import Any

import torch
from npu_ops import _kernels
from npu_ops._kernels import Tensors
from npu_ops._native import core
from npu_ops._ops.description import Description
from npu_ops._ops.gradients import Gradients, Request

_HAS_DEVICE = core.has_device()
_ON_CARD = _HAS_DEVICE and not core.is_embedded()
_FLOATS = [torch.float32, torch.float16, torch.bfloat16, torch.float64]
# Tensors as a tracer shows them. Any other subclass knows torch's ops, and not ours.
_PLAIN = ("Tensor", "Parameter", "FakeTensor", "FunctionalTensor")

_registered: dict[str, "Backward"] = {}


def register(description: Description, by_formula: Gradients | None) -> "Backward | None":
    """Make the op serve npu tensors, and give its backward if it has gradients of its own."""
    if by_formula is None:
        _register_kernels(description, None)
        return None
    return Backward(description, by_formula)


def _register_kernels(description: Description, formulas: Any) -> None:
    if _HAS_DEVICE:
        core.register_op(description, formulas, _compiling_for_our_kernels)


def _compiling_for_our_kernels() -> bool:
    if torch.compiler.is_exporting() or _ON_CARD:
        return False
    return (
        torch.compiler.is_dynamo_compiling() or torch._guards.CompileContext.try_get() is not None
    )


class Backward:
    def __init__(self, description: Description, by_formula: Gradients) -> None:
        self._by_formula = by_formula
        self._kernel = description.backward if _HAS_DEVICE else None
        _register_kernels(description, self._for_node)
        self._name = description.name
        _registered[self._name] = self

    def on_demand(self, request: Request) -> list[torch.Tensor | None]:
        """Gradients with their targets' shapes and dtypes, for a caller that is not our node."""
        if self._is_traced(request):
            return self._record(request)
        if (
            self._kernel is None
            or request.grad.device.type != "npu"
            or torch.compiler.is_compiling()
        ):
            return self._reduced(request)
        # Only inside autograd does grad mode mean that a higher order was asked for.
        in_autograd = torch._C._current_graph_task_id() != -1
        with torch.set_grad_enabled(in_autograd and torch.is_grad_enabled()):
            gradients = _allocate(request, _models(request))
            launched = self._launch(request, gradients)
        return gradients if launched else self._reduced(request)

    def write(self, request: Request, gradients: Tensors) -> None:
        if not self._launch(request, gradients):
            for gradient, values in zip(gradients, self._reduced(request), strict=True):
                if gradient is not None and values is not None:
                    gradient.copy_(values)

    def _for_node(self, *fields: Any) -> list[torch.Tensor | None]:
        request = Request(*fields)
        return self._record(request) if self._is_traced(request) else self._by_formula(request)

    def _launch(self, request: Request, gradients: Tensors) -> bool:
        inputs = [*request.upstream, *request.saved]
        if self._kernel is None or not any(request.targets) or not core.kernel_may_read(inputs):
            return False
        upstream = [
            torch.zeros((), device="cpu") if each is None else each for each in request.upstream
        ]
        reason = _kernels.try_launch(
            self._kernel,
            request.result_type,
            request.grad.shape,
            [*upstream, *request.saved],
            gradients,
            request.attributes,
        )
        if reason:
            core.trace_refusal(self._kernel.name, reason)
        return not reason

    def _reduced(self, request: Request) -> list[torch.Tensor | None]:
        return [
            None if target is None or each is None else each.sum_to_size(target[0]).to(target[1])
            for each, target in zip(self._by_formula(request), request.targets, strict=True)
        ]

    def _is_traced(self, request: Request) -> bool:
        inputs = [each for each in (*request.upstream, *request.saved) if each is not None]
        return (
            self._kernel is not None
            and request.grad.device.type == "npu"
            and _compiling_for_our_kernels()
            and not (torch.is_grad_enabled() and any(each.requires_grad for each in inputs))
            and not torch._C._are_functorch_transforms_active()
            and all(type(each).__name__ in _PLAIN for each in inputs)
        )

    def _record(self, request: Request) -> list[torch.Tensor | None]:
        wanted = [target for target in request.targets if target is not None]
        made = torch.ops.npu_ops.backward(
            self._name,
            request.result_type,
            list(request.upstream),
            list(request.saved),
            list(request.attributes),
            [-1 if target is None else len(target[0]) for target in request.targets],
            [size for sizes, _ in wanted for size in sizes],
            [_FLOATS.index(dtype) for _, dtype in wanted],
            _models(request),
        )
        remaining = iter(made)
        return [None if target is None else next(remaining) for target in request.targets]


def _models(request: Request) -> list[int]:
    """For each gradient, which input it is laid out like, or -1. That keeps the launch flat."""
    shapes = [
        each if each is None else list(each.shape) for each in (*request.upstream, *request.saved)
    ]
    return [
        next((at for at, shape in enumerate(shapes) if target and shape == list(target[0])), -1)
        for target in request.targets
    ]


def _allocate(request: Request, models: Sequence[int]) -> list[torch.Tensor | None]:
    inputs: list[Any] = [*request.upstream, *request.saved]
    gradients: list[torch.Tensor | None] = []
    for target, model in zip(request.targets, models, strict=True):
        if target is None:
            gradients.append(None)
        elif model < 0 or not target[0] or _ON_CARD:  # there, a model may be in a private format
            gradients.append(request.grad.new_empty(target[0], dtype=target[1]))
        else:
            gradients.append(torch.empty_like(inputs[model], dtype=target[1]))
    return gradients


def _unflatten(
    result_type: torch.dtype,
    upstream: Tensors,
    saved: Tensors,
    attributes: Sequence[float],
    ranks: Sequence[int],
    sizes: Sequence[int],
    dtypes: Sequence[int],
) -> Request:
    size, dtype = iter(sizes), iter(dtypes)
    targets = [
        None if rank < 0 else ([next(size) for _ in range(rank)], _FLOATS[next(dtype)])
        for rank in ranks
    ]
    return Request(result_type, upstream, saved, targets, attributes)


def _run(name: str, *arguments: Any) -> list[torch.Tensor]:
    request = _unflatten(*arguments[:-1])
    gradients = _allocate(request, arguments[-1])
    _registered[name].write(request, gradients)
    return [each for each in gradients if each is not None]


def _fake(name: str, *arguments: Any) -> list[torch.Tensor]:
    gradients = _allocate(_unflatten(*arguments[:-1]), arguments[-1])
    return [each for each in gradients if each is not None]


_library = torch.library.Library("npu_ops", "FRAGMENT")
_library.define(
    "backward(str op, ScalarType result_type, Tensor?[] upstream, Tensor?[] saved, "
    "float[] attributes, int[] ranks, SymInt[] sizes, int[] dtypes, int[] models) -> Tensor[]"
)
_library.impl("backward", _run, "PrivateUse1")
_library.impl("backward", _fake, "Meta")
