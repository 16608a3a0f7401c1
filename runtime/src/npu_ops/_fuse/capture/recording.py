"""Records the ops that a function dispatches, as `make_fx` does, without disturbing other threads.

While `make_fx` runs, it replaces methods of `nn.Module` and sets a flag for the whole process, and
`torch.compile` on another thread then raises. Only its dispatch mode is needed here, and a mode
belongs to one thread.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from npu_ops._fuse.symbolic_sizes import SYMBOLIC
from torch import fx
from torch.fx.experimental import proxy_tensor
from torch.utils._pytree import tree_map_only

_KEPT_WHOLE = torch.ops.aten.silu_backward.default, torch.ops.aten.mish_backward.default


class _Recorder(proxy_tensor.ProxyTorchDispatchMode):
    """torch 2.7 would split these derivatives into half-precision ops, though eager does not."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func not in _KEPT_WHOLE:
            return super().__torch_dispatch__(func, types, args, kwargs)
        tracer: Any = self.tracer
        proxy = tracer.create_proxy("call_function", func, (*map(tracer.unwrap_proxy, args),), {})
        return proxy_tensor.track_tensor_tree(func(*args), proxy, constant=None, tracer=tracer)


def current_graph() -> fx.Graph:
    return _tracer().graph  # type: ignore[no-any-return]


def add_input(value: Any) -> fx.Node:
    """Makes a fake tensor or a symbol a placeholder of the graph that is being recorded."""
    tracer = _tracer()
    proxy = tracer.create_proxy("placeholder", f"input{len(tracer.graph.nodes)}", (), {})
    with torch._C.DisableTorchFunction():
        proxy_tensor.track_tensor_tree(value, proxy, constant=None, tracer=tracer)
    return proxy.node  # type: ignore[no-any-return]


def record_graph(function: Callable[..., Any], inputs: Sequence[Any] = ()) -> fx.GraphModule:
    """The graph of `function(*inputs)`. The inputs are fake, and their mode must be active."""
    tracer: Any = proxy_tensor.PythonKeyTracer()
    tracer.root, tracer.graph, tracer.tensor_attrs = torch.nn.Module(), fx.Graph(), {}
    with _Recorder(tracer, tracing_mode="real"), proxy_tensor.disable_autocast_cache():
        for each in inputs:
            add_input(each)
        results = tree_map_only((torch.Tensor, *SYMBOLIC), tracer.unwrap_proxy, function(*inputs))
        tracer.create_node("output", "output", (tracer.create_arg(results),), {})
    for node in reversed(tracer.graph.nodes):
        is_number = isinstance(node.meta.get("val"), SYMBOLIC) and node.op == "call_function"
        if is_number and not node.users:
            tracer.graph.erase_node(node)
    return fx.GraphModule(tracer.root, tracer.graph)


def _tracer() -> Any:
    return proxy_tensor.get_proxy_mode().tracer  # type: ignore[union-attr]
