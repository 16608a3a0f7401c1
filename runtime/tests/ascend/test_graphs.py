"""On a card, a compiler gets torch's own ops, which it can fuse."""

import torch
from torch._dynamo.backends.common import aot_autograd


def test_compiled_graphs_hold_torchs_formulas():
    graphs = []

    def keep(graph, _inputs):
        graphs.append(graph.code)
        return graph

    x = torch.tensor([3.0, 5.0]).npu().requires_grad_()
    backend = aot_autograd(fw_compiler=keep, bw_compiler=keep)
    result = torch.compile(lambda x: torch.sqrt(x), backend=backend, fullgraph=True)(x)
    backward = result.grad_fn._forward_cls._lazy_backward_info.bw_module.code
    assert "aten.sqrt" in graphs[0]
    assert "aten.div" in backward
    assert "ops.npu_ops" not in graphs[0] + backward
