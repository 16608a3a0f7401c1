"""Works out the interface of one of torch's ops, from its schemas and by trying it on the CPU."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any

import torch
from npu_ops._ops.description import (
    Attribute,
    Form,
    Interface,
    find_result_types,
    is_number,
    is_optional,
    isolated,
    probe_operands,
    type_of,
)


def describe(name: str, arity: int | None = None, attributes: int | None = None) -> Interface:
    """The interface of `name`, such as `hypot` or `special.entr`, for a kernel with these counts.

    By default the kernel takes all that it can. Raises ValueError if the op cannot have one.
    """
    qualified, schemas = _find(name)
    if arity is None:
        arity = max(sum(str(a.type) == "Tensor" for a in _inputs(each)) for each in schemas)
    tensors = {a.name for each in schemas for a in _inputs(each) if type_of(a) == "Tensor"}
    # An operand is a tensor, or a number that another overload has a tensor for.
    places = [
        [at for at, argument in enumerate(_inputs(each)) if argument.name in tensors][:arity]
        for each in schemas
    ]
    numbers: dict[str, Any] = {}
    for schema, operands in zip(schemas, places, strict=True):
        for position, argument in enumerate(_inputs(schema)):
            if position not in operands and is_number(argument):
                numbers.setdefault(argument.name, argument)
    served = list(numbers.values())
    # A kernel may leave out those that can be None, and calls that set them then fall back.
    while attributes is not None and len(served) > attributes and is_optional(served[-1]):
        served.pop()
    forms = [
        _form(schema, arity, operands, [each.name for each in served])
        for schema, operands in zip(schemas, places, strict=True)
    ]
    interface = Interface(
        name=qualified,
        forms=forms,
        principal=_principal(qualified, forms),
        attributes=[Attribute.of(each) for each in served],
    )
    with isolated():
        return _try_on_cpu(interface)


def describe_factory(name: str) -> Interface:
    """The interface of a `*_like` factory."""
    qualified, schemas = _find(name)
    expected = ["self", "dtype", "layout", "device", "pin_memory", "memory_format"]
    for schema in schemas:
        if [argument.name for argument in schema.arguments] != expected:
            raise ValueError(f"a fill kernel serves a factory like ones_like, and not {schema}")
    forms = [Form(schema, [0], [], []) for schema in schemas]
    return Interface(name=qualified, forms=forms, principal=forms[0])


def _find(name: str) -> tuple[str, list[Any]]:
    """Every form of the op, in place too, except those that torch builds from the others."""
    name = name.replace("special.", "special_", 1)
    packets = [getattr(torch.ops.aten, each, None) for each in (name, f"{name}_")]
    overloads = [
        getattr(packet, overload)
        for packet in packets
        if isinstance(packet, torch._ops.OpOverloadPacket)
        for overload in packet.overloads()
    ]
    overloads = [
        each
        for each in overloads
        if torch._C._dispatch_has_kernel(each.name()) and torch.Tag.generated not in each.tags
    ]
    if not overloads:
        raise ValueError(f"torch has no op named aten::{name}")
    return f"aten::{name}", [each._schema for each in overloads]


def _inputs(schema: Any) -> list[Any]:
    return [argument for argument in schema.arguments if not argument.is_out]


def _form(schema: Any, arity: int, operands: list[int], attribute_names: Sequence[str]) -> Form:
    arguments = _inputs(schema)
    others = {each.name: at for at, each in enumerate(arguments) if at not in operands}
    attributes = [
        others.pop(name) if name in others and is_number(arguments[others[name]]) else -1
        for name in attribute_names
    ]
    defaults = all(
        is_optional(arguments[at]) or arguments[at].has_default_value() for at in others.values()
    )
    tensors = all(str(each.type) == "Tensor" for each in schema.returns)
    views = not schema.is_mutable and any(each.alias_info for each in schema.returns)
    if len(operands) != arity or not defaults or not tensors or views:
        raise ValueError(f"{schema} is not an elementwise op of {arity} operands")
    return Form(schema, operands, attributes, list(others.values()))


def _principal(name: str, forms: Sequence[Form]) -> Form:
    candidates = [
        form
        for form in forms
        if not form.schema.is_mutable
        and all(type_of(form.schema.arguments[at]) == "Tensor" for at in form.operands)
        and torch.Tag.nondeterministic_seeded not in form.overload.tags
    ]
    if not candidates or not candidates[0].operands:
        raise ValueError(f"{name} is not an elementwise op")
    return min(candidates, key=lambda form: (list(form.attributes).count(-1), len(form.options)))


def _try_on_cpu(interface: Interface) -> Interface:
    name, arity = interface.name, interface.arity
    try:
        results = find_result_types(name, arity, interface.sample)
    except (RuntimeError, IndexError) as error:
        raise ValueError(f"{name} is not an elementwise op of float tensors: {error}") from None
    for form in interface.forms:
        if len(form.schema.returns) != len(results):
            raise ValueError(f"{form.schema} is not an elementwise op with {len(results)} results")
    # torch's iterator gives an axis of size 1 the usual stride, and `empty_like` keeps the odd one.
    odd = [each[:1].as_strided([1, 3], [7, 1]) for each in probe_operands(arity, torch.float32)]
    forms = [dataclasses.replace(f, node_name=_node_name(interface, f)) for f in interface.forms]
    return dataclasses.replace(
        interface,
        forms=forms,
        principal=_principal(name, forms),
        results=results,
        keeps_strides=interface.sample(*odd)[0].stride(0) == 7,
        rehearses=bool(interface.attributes) or results != [None] or _is_choosy(interface),
    )


def _node_name(interface: Interface, form: Form) -> str:
    if any(argument.is_out for argument in form.schema.arguments):
        return ""
    operands = [
        each.requires_grad_().clone() if type_of(form.schema.arguments[at]) == "Tensor" else 2.0
        for each, at in zip(
            probe_operands(interface.arity, torch.float32), form.operands, strict=True
        )
    ]
    try:
        node = form.call(operands, [each.sample for each in interface.attributes])[0].grad_fn
    except RuntimeError:  # clamp.Tensor, say, which is no call without its options
        node = None
    return "NpuOpsBackward" if node is None else node.name()


def _is_choosy(interface: Interface) -> bool:
    """Whether the CPU refuses any dtypes that promote to a float."""
    dtypes = (torch.float16, torch.bfloat16, torch.int32, torch.bool)
    floats = probe_operands(interface.arity, torch.float32)
    calls = [[each.to(half) for each in floats] for half in dtypes[:2]]
    for place, dtype in itertools.product(range(len(floats) * (len(floats) > 1)), dtypes):
        calls.append([*floats[:place], floats[place].to(dtype), *floats[place + 1 :]])
    try:
        for operands in calls:
            interface.sample(*operands)
    except RuntimeError:
        return True
    return False
