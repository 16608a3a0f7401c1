"""Traces torch's decomposition of an op that has no rule of its own."""

from typing import Any

import torch
from npu_ops._backend import backend
from npu_ops._fuse.capture.recording import record_graph
from npu_ops._fuse.graph.values import Unfusable
from npu_ops._fuse.lowering.fx_nodes import example, name_of
from torch import fx
from torch._decomp import decomposition_table
from torch._dispatch.python import enable_python_dispatcher
from torch.utils._pytree import tree_flatten, tree_map, tree_unflatten

NO_STEP = "no kernel has such a step"


def _gather_backward(
    grad: torch.Tensor, shape: list[int], dim: int, index: torch.Tensor, *_: Any
) -> torch.Tensor:
    return grad.new_zeros(shape).scatter_add(dim, index, grad)


OF_TORCH_NPU = {"npu.npu_gather_backward.default": _gather_backward}
"""torch_npu gives some of torch's ops a derivative of its own, for which torch has no entry."""


class Decompositions:
    def __init__(self) -> None:
        self._graphs: dict[str, fx.Graph | str] = {}

    def of(self, node: fx.Node) -> fx.Graph:
        """Its placeholders are the nodes among the op's arguments. Raises Unfusable."""
        key = repr(node.target) + describe_arguments(node)
        if key not in self._graphs:
            self._graphs[key] = _trace(node)
        if isinstance(graph := self._graphs[key], str):
            raise Unfusable(graph)
        return graph


def describe_arguments(node: fx.Node) -> str:
    def describe(x: Any) -> Any:
        return (x.dtype, x.device, x.shape) if torch.is_tensor(x) else (type(x), x)

    return repr(tree_map(describe, example((node.args, node.kwargs))))


def _trace(node: fx.Node) -> fx.Graph | str:
    """The graph, or why there is none."""
    target: Any = node.target
    if name_of(node) == "hypot":
        return "it needs `import npu_ops_hypot`"
    if name_of(node) == "native_dropout_backward" and backend() == "ascend":
        return "torch_npu packs dropout's mask into bits"
    decompose = decomposition_table.get(target) or OF_TORCH_NPU.get(str(target))
    if decompose is None:
        return NO_STEP
    leaves, structure = tree_flatten((node.args, node.kwargs))
    inputs = [example(each) for each in leaves if isinstance(each, fx.Node)]

    def decomposed(*given: Any) -> Any:
        remaining = iter(given)
        filled = [next(remaining) if isinstance(each, fx.Node) else each for each in leaves]
        arguments, keywords = tree_unflatten(filled, structure)
        results = decompose(*arguments, **keywords)
        return list(results) if isinstance(results, tuple) else results

    try:
        with torch._guards.detect_fake_mode(inputs), enable_python_dispatcher(), torch.no_grad():  # type: ignore[union-attr]
            module = record_graph(
                decomposed, [x.detach() if torch.is_tensor(x) else x for x in inputs]
            )
    except Exception as error:
        return f"torch cannot decompose it: {type(error).__name__}"
    module.graph.eliminate_dead_code()
    return module.graph
