"""An op in its author's namespace, made from a schema and a reference in torch ops."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from npu_ops._backend import backend
from npu_ops._native import core
from npu_ops._ops import shards
from npu_ops._ops.description import (
    Attribute,
    Form,
    Interface,
    as_tuple,
    find_result_types,
    isolated,
)
from npu_ops._ops.gradients import Request

MAX_OPERANDS, MAX_RESULTS, MAX_ATTRIBUTES = 8, 4, 8

# An op lasts only as long as the library that defined it.
_libraries: list[torch.library.Library] = []


def parse(text: str) -> Interface:
    """The interface that a schema describes, with float results. Raises ValueError if it is bad."""
    try:
        schema = torch._C.parse_schema(text)
    except RuntimeError as error:
        raise ValueError(f"{text!r} is not a schema: {error}") from None
    namespace, separator, _ = schema.name.partition("::")
    if not separator or namespace in ("aten", "prim", "prims", "npu_ops") or schema.overload_name:
        raise ValueError(f"{text}: name it `yours::name`, in your own namespace, with no overload")
    operands, attributes = [], []
    for position, argument in enumerate(schema.arguments):
        kind = str(argument.real_type)
        if kind == "Tensor" and not argument.alias_info and not argument.kwarg_only:
            operands.append(position)
        elif kind in ("float", "int", "bool"):
            attributes.append(position)
        else:
            raise ValueError(
                f"{text}: `{argument.name}` must be a positional Tensor that is only read, or a "
                "float, an int or a bool"
            )
    if not 1 <= len(operands) <= MAX_OPERANDS:
        raise ValueError(f"{text}: it must take 1 to {MAX_OPERANDS} tensors")
    if len(attributes) > MAX_ATTRIBUTES:
        raise ValueError(
            f"{text}: it takes {len(attributes)} numbers, and may take {MAX_ATTRIBUTES}. "
            "Combine some before the call, or pass them as 0-dim tensors"
        )
    plain = all(str(each.type) == "Tensor" and not each.alias_info for each in schema.returns)
    if not plain or not 1 <= len(schema.returns) <= MAX_RESULTS:
        raise ValueError(f"{text}: it must return 1 to {MAX_RESULTS} new tensors")

    node_name = schema.name.partition("::")[2].title().replace("_", "") + "Backward0"
    forms = [
        Form(each, operands, attributes, [], node_name) for each in (schema, _with_out(schema))
    ]
    return Interface(
        name=schema.name,
        forms=forms,
        principal=forms[0],
        attributes=[Attribute.of(schema.arguments[position]) for position in attributes],
        results=[None] * len(schema.returns),
        custom=True,
    )


def _with_out(schema: Any) -> Any:
    count = len(schema.returns)
    names = ["out"] if count == 1 else [f"out{index}" for index in range(count)]
    if taken := {argument.name for argument in schema.arguments}.intersection(names):
        raise ValueError(f"{schema}: the name `{taken.pop()}` is kept for the `out=` form")
    types = [f"Tensor({letter}!)" for letter in "abcd"[:count]]
    arguments = str(schema).partition("(")[2].rpartition(") -> ")[0]
    outs = ", ".join(f"{kind} {name}" for kind, name in zip(types, names, strict=True))
    star = "" if schema.arguments[-1].kwarg_only else "*, "
    return torch._C.parse_schema(
        f"{schema.name}.out({arguments}, {star}{outs}) -> ({', '.join(types)})"
    )


def promote(operands: Sequence[torch.Tensor]) -> torch.dtype:
    """The dtype of a float result. As in torch, a 0-dim tensor counts only by its kind."""

    def kind(dtype: torch.dtype) -> int:
        return 2 * dtype.is_complex + dtype.is_floating_point

    highest = max(kind(each.dtype) for each in operands)
    if highest == 0:
        return torch.get_default_dtype()
    deciding = [each for each in operands if kind(each.dtype) == highest]
    if highest == 2:  # a complex number takes the width of the real tensors beside it
        deciding += [each for each in operands if each.dim() and each.is_floating_point()]
    with_axes = [each.dtype for each in deciding if each.dim()]
    dtype = functools.reduce(torch.promote_types, with_axes or [each.dtype for each in deciding])
    return dtype.to_complex() if highest == 2 else dtype


class Reference:
    """An author's function, with the promotion, broadcasting and layout that the kernels have."""

    def __init__(self, interface: Interface, function: Callable[..., Any]) -> None:
        self._interface = interface
        self._form = interface.principal
        self._function = function

    def find_result_types(self) -> Sequence[torch.dtype | None]:
        name, scalars = self._interface.name, [each.sample for each in self._interface.attributes]
        with isolated():
            types = find_result_types(
                f"the reference of {name}",
                self._interface.arity,
                lambda *xs: self._raw(xs, scalars),
            )
        if len(types) != len(self._interface.results):
            raise ValueError(f"{self._form.schema}: its reference gives {len(types)} results")
        return types

    def define(self) -> None:
        """Give torch the op, served by the reference on every device."""
        namespace, _ = self._interface.name.split("::")
        library = torch.library.Library(namespace, "FRAGMENT")
        _libraries.append(library)
        for form, kernel in zip(self._interface.forms, (self._call, self._call_into), strict=True):
            library.define(str(form.schema).removeprefix(f"{namespace}::"))
            library.impl(form.overload, kernel, "CompositeExplicitAutograd")
            # At the autograd key too, so that derivatives and compilers see the reference's ops.
            above = self._call_above_autograd if form is self._form else kernel
            library.impl(form.overload, above, "Autograd")
        torch.library.register_fake(self._interface.name, self._call, lib=library)
        torch.library.register_vmap(self._interface.name, self._call_batched, lib=library)

    def gradients(self, request: Request) -> list[torch.Tensor | None]:
        """Differentiates the reference, to any order."""
        compute = torch.promote_types(request.result_type, torch.float32)
        device = _common_device([request.grad, *(x for x in request.saved if x is not None)])
        higher_order = torch.is_grad_enabled()
        self._trace_refusal([request.grad], "its gradients came from its reference")
        with torch.enable_grad():
            operands, wanted = [], []
            for operand, target in zip(request.saved, request.targets, strict=True):
                assert operand is not None
                if target and not operand.requires_grad:
                    operand = operand.detach().requires_grad_()
                # A view keeps apart the uses of one tensor as several operands.
                operands.append(operand.view_as(operand).to(device, compute))
                wanted += operands[-1:] if target else []
            results = self._raw(operands, request.scalars(self._interface))
            floats = [each for each in results if each.is_floating_point()]
            pairs = [
                (result.expand_as(grad), grad.to(compute))
                for result, grad in zip(floats, request.upstream, strict=True)
                if grad is not None and result.requires_grad
            ]
            found = iter(
                torch.autograd.grad(
                    [result for result, _ in pairs],
                    wanted,
                    [grad for _, grad in pairs],
                    create_graph=higher_order,
                    materialize_grads=True,
                )
            )
        return [target and next(found) for target in request.targets]

    def _raw(
        self, operands: Sequence[torch.Tensor], scalars: Sequence[Any]
    ) -> tuple[torch.Tensor, ...]:
        positional, keywords = self._form.bind(operands, scalars)
        return as_tuple(self._function(*positional, **keywords))

    def _split(
        self, positional: Sequence[Any], keywords: dict[str, Any]
    ) -> tuple[list[Any], list[Any]]:
        values = [*positional] + [
            keywords.get(argument.name, argument.default_value)
            for argument in self._form.schema.arguments[len(positional) :]
        ]
        return [values[at] for at in self._form.operands], [
            values[at] for at in self._form.attributes
        ]

    def _trace_refusal(self, tensors: Sequence[torch.Tensor], reason: str) -> None:
        tracing = torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE) is not None
        if not tracing and any(each.device.type == "npu" for each in tensors):
            core.trace_refusal(self._interface.name, reason)

    def _call_above_autograd(self, *positional: Any, **keywords: Any) -> Any:
        operands, scalars = self._split(positional, keywords)
        if shards.are_sharded(operands):
            results = shards.on_shards(lambda local: self._form.call(local, scalars), operands)
            return results[0] if len(results) == 1 else tuple(results)
        self._trace_refusal(operands, "its reference ran, for a transform, a mode or a subclass")
        return self._call(*positional, **keywords)

    def _call(self, *positional: Any, **keywords: Any) -> Any:
        operands, scalars = self._split(positional, keywords)
        dtype, device = promote(operands), _common_device(operands)
        compute = torch.promote_types(dtype, torch.float32)
        expanded = torch.broadcast_tensors(*operands)[0]
        model = next((each for each in operands if each.shape == expanded.shape), None)
        results: list[torch.Tensor] = []
        for result in self._raw([each.to(device, compute) for each in operands], scalars):
            if result.is_floating_point() or result.is_complex():
                result = result.to(dtype)
            results.append(_laid_out(result, expanded.shape, model, [*operands, *results]))
        return results[0] if len(results) == 1 else tuple(results)

    def _call_into(self, *positional: Any, **keywords: Any) -> Any:
        names = [each.name for each in self._interface.forms[1].schema.arguments if each.is_out]
        outs = [keywords.pop(name) for name in names]
        tensors = [*self._split(positional, keywords)[0], *outs]
        if torch.is_grad_enabled() and any(each.requires_grad for each in tensors):
            raise RuntimeError(
                f"{self._interface.name}(): functions with out=... arguments don't support "
                "automatic differentiation, but one of the arguments requires grad."
            )
        results = as_tuple(self._form.overload(*positional, **keywords))
        for result, out in zip(results, outs, strict=True):
            _common_device([result, out], allow_scalars=False)
            if not torch.can_cast(result.dtype, out.dtype):
                raise RuntimeError(
                    f"result type {result.dtype} can't be cast to the desired output type "
                    f"{out.dtype}"
                )
        for result, out in zip(results, outs, strict=True):
            # Multiplying by true changes no value, and resizes and checks `out` as torch's ops do.
            torch.mul(result, True, out=out)
        return outs[0] if len(outs) == 1 else tuple(outs)

    def _call_batched(
        self, info: Any, axes: Sequence[int | None], *positional: Any, **keywords: Any
    ) -> Any:
        arguments = list(positional)
        # What each operand looks like from inside the map.
        inner = {
            at: each if axes[at] is None else each.new_empty([1] * (each.dim() - 1))
            for at, each in enumerate(arguments)
            if at in self._form.operands
        }
        dtype, rank = promote(list(inner.values())), max(each.dim() for each in inner.values())
        for at, seen in inner.items():
            if (axis := axes[at]) is not None:
                batch = arguments[at].movedim(axis, 0)
                arguments[at] = batch[(slice(None), *[None] * (rank - seen.dim()))]
        if promote([arguments[at] for at in inner]) != dtype:
            for at in inner:
                arguments[at] = arguments[at].to(dtype)
        return self._form.overload(*arguments, **keywords), 0


def _common_device(tensors: Sequence[torch.Tensor], allow_scalars: bool = True) -> torch.device:
    placed = [x.device for x in tensors if x.dim() or not x.is_cpu or not allow_scalars]
    for device in placed:
        if device != placed[0]:
            raise RuntimeError(
                "Expected all tensors to be on the same device, but found at least two devices, "
                f"{placed[0]} and {device}!"
            )
    return placed[0] if placed else tensors[0].device


def _laid_out(
    result: torch.Tensor,
    shape: torch.Size,
    model: torch.Tensor | None,
    others: Sequence[torch.Tensor],
) -> torch.Tensor:
    """A tensor of its own with the strides of `model`, the first operand of the full shape.

    On a card it is contiguous, like the results of torch_npu's own ops.
    """
    shared = result._is_view() or any(result is each for each in others)
    if torch._C._are_functorch_transforms_active():
        return result.expand(shape).clone()
    if model is None or (result.device.type == "npu" and backend() == "ascend"):
        fresh = result.new_empty(shape)
    else:
        fresh = torch.empty_like(model, dtype=result.dtype, device=result.device)
    fits = not shared and result.shape == shape and result.stride() == fresh.stride()
    return result if fits else fresh.copy_(result)
