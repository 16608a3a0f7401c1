"""Decides which half values are rounded. The others stay in float32, where nothing can tell.

A half value is rounded, once and for all its uses, if it is stored or returned, if one of torch's
ops reads it, or if it is an operand of a step that can jump. On the host the same holds for float32
values in a graph that computes in float64.
"""

import operator
from collections.abc import Iterable, Iterator, Mapping

import torch
from npu_ops._fuse.graph.values import post_order
from npu_ops._fuse.lowering import layout_ops
from npu_ops._fuse.lowering.fx_nodes import CASTS, is_view, name_of
from torch import fx

JUMPS = {
    *("eq", "ne", "lt", "le", "gt", "ge", "isinf", "isposinf", "isneginf", "sign", "sgn"),
    *("logical_and", "logical_or", "logical_xor", "logical_not", "any", "all"),
    *("floor", "ceil", "trunc", "round", "frac", "fmod", "remainder"),
    *("maximum", "minimum", "fmax", "fmin", "clamp", "clamp_min", "clamp_max"),
    *("amax", "amin", "max", "min", "argmax", "argmin"),
}


def can_jump(node: fx.Node) -> bool:
    name, result = name_of(node), node.meta.get("val")
    if name in CASTS:
        return torch.is_tensor(result) and not result.is_floating_point()
    return name in JUMPS or bool(node.kwargs.get("rounding_mode"))


def origins(
    nodes: Iterable[fx.Node],
    compute: torch.dtype,
    outer: Mapping[fx.Node, fx.Node] | None = None,
) -> Iterator[fx.Node]:
    """The narrow nodes whose elements these nodes hand on unchanged.

    For the operands of a jump, `outer` has the node that each input of a decomposition stands for.
    A jump also sees through a cast to a wider dtype.
    """

    def handed_on(node: fx.Node) -> list[fx.Node]:
        name, result = name_of(node), node.meta.get("val")
        if outer and node in outer:
            return [outer[node]]
        if is_view(node) or name in layout_ops.COPIES:
            return node.all_input_nodes
        if name in CASTS and isinstance(source := node.args[name == "copy"], fx.Node):
            old, new = (getattr(each, "dtype", None) for each in (source.meta.get("val"), result))
            widens = outer is not None and old and new and old.itemsize < new.itemsize
            return [source] if old == new or widens else []
        return []

    for node in post_order(nodes, handed_on):
        result = node.meta.get("val")
        is_step = node.op == "call_function" and not is_view(node)
        if is_step and torch.is_tensor(result) and result.is_floating_point():
            moves = node.target is not operator.getitem and handed_on(node)
            if result.itemsize < compute.itemsize and not moves:
                yield node
