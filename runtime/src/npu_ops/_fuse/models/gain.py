"""Whether a traced function's kernels do less work than the ops that they would replace."""

import math
from collections.abc import Iterable
from typing import Any

import torch
from npu_ops._fuse.functions.variant import Variant
from npu_ops._fuse.graph.values import post_order
from npu_ops._fuse.lowering.fx_nodes import example, is_view
from npu_ops._fuse.symbolic_sizes import expression
from torch.utils._pytree import tree_leaves


def saves_work(variant: Variant) -> bool:
    """Whether forward has fewer launches, or moves a quarter less memory.

    A lone op is left to the device, whose own kernel needs no build.
    """
    traced, reader, launches = variant.traced, variant.driver.reader, variant.forward.launches
    replaced = [
        node
        for node in post_order(traced.written, lambda each: each.all_input_nodes)
        if node.op == "call_function" and not is_view(node) and reader.is_computed(node)
        if any(map(torch.is_tensor, tree_leaves(example(node))))
    ]

    def size(tensors: Iterable[Any]) -> int:
        dense = (each for each in tensors if getattr(each, "dtype", None))
        return sum(
            int(reader.sizes.of(expression(math.prod(x.shape)))) * x.dtype.itemsize for x in dense
        )

    eager = size(tree_leaves(example([[node, *node.all_input_nodes] for node in replaced])))
    fused = size(x for each in launches for x in {*each.reads, *(out for out, _ in each.outputs)})
    return bool(launches) and (len(launches) < len(replaced) or fused < 0.75 * eager)
