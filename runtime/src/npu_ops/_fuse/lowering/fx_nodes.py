"""Questions about the nodes of a graph of torch's ops."""

import operator
from typing import Any

import torch
from npu_ops._fuse.lowering import layout_ops
from torch import fx

CASTS = ("_to_copy", "convert_element_type", "copy")


def name_of(node: fx.Node) -> str:
    """The op's name in aten or prims, without its overload. For any other node it is empty."""
    target = node.target
    is_torchs = isinstance(target, torch._ops.OpOverload) and target.namespace in ("aten", "prims")
    return str(target.overloadpacket.__name__) if is_torchs else ""  # type: ignore[union-attr]


def example(argument: Any) -> Any:
    """With the fake tensor or the symbol of each node in its place."""
    return fx.node.map_arg(argument, lambda node: node.meta.get("val"))


def is_view(node: fx.Node) -> bool:
    if node.target is operator.getitem:
        return is_view(node.args[0])  # type: ignore[arg-type]
    return name_of(node) in layout_ops.VIEWS or getattr(node.target, "is_view", False)


def has_effect(node: fx.Node) -> bool:
    """Whether it draws random numbers, or is there for something other than a result."""
    seeded = torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
    is_check = name_of(node).startswith("_assert")
    return (
        seeded or is_check or (node.op == "call_function" and not node.users and node.is_impure())
    )


def arguments_of(node: fx.Node) -> list[Any]:
    """All that the op's schema declares, in its order, with the defaults."""
    declared = node.target._schema.arguments  # type: ignore[union-attr]
    rest = (node.kwargs.get(each.name, each.default_value) for each in declared[len(node.args) :])
    return [*node.args, *rest]
