"""Recurrent layers, run whole by the code that the CPU would choose.

For an accelerator, torch unrolls such a layer into several ops for each time step, and each would
be a fallback. Here the operands go to the CPU and the results come back, both under autograd.
"""

import functools
from typing import Any

import torch
from npu_ops._embedded.npu.devices import native
from torch import Tensor

_library = torch.library.Library("aten", "IMPL")
_CPU_AUTOCAST = torch._C.DispatchKeySet(torch._C.DispatchKey.AutocastCPU)


def _is_plain_call(tensors: list[Tensor]) -> bool:
    """Whether torch's own way would give the same, and nothing is watching its steps."""
    return (
        {type(t) for t in tensors} <= {Tensor, torch.nn.Parameter}
        and len({t.device for t in tensors}) == 1
        and not torch.is_autocast_enabled("npu")
        and not torch._C._len_torch_dispatch_stack()
        and not torch._C._are_functorch_transforms_active()
        and torch.autograd.forward_ad._current_level < 0
        and not torch._C._is_tracing()
    )


def _run(op: Any, *arguments: Any) -> Any:
    packed = op._overloadname == "data"
    x, *batch_sizes = arguments[: 1 + packed]
    state, weights, biased, layers, dropout, train, both_ways, *rest = arguments[1 + packed :]
    # An LSTM has two states.
    states = [state] if isinstance(state, Tensor) else state
    if not _is_plain_call([x, *states, *weights]):
        return op._op_dk(torch._C.DispatchKey.CompositeImplicitAutograd, *arguments)
    native.note_fallback(op._schema.name, op._overloadname)

    def on_cpu(x: Tensor, states: list[Tensor], weights: list[Tensor], layers: int) -> Any:
        states, weights = [each.cpu() for each in states], [each.cpu() for each in weights]
        first = states[0] if isinstance(state, Tensor) else states
        with torch._C._ExcludeDispatchKeyGuard(_CPU_AUTOCAST):
            results = op(
                x.cpu(), *batch_sizes, first, weights, biased, layers, 0.0, train, both_ways, *rest
            )
        return tuple(result.to(x.device) for result in results)

    if not (train and dropout) or layers == 1:
        return on_cpu(x, states, weights, layers)
    # The dropout between layers draws from the device's generator, so they run one by one.
    finals = []
    share = len(weights) // layers
    for layer in range(layers):
        x = torch.dropout(x, dropout, train=layer > 0)
        own_states = [each.chunk(layers)[layer] for each in states]
        x, *final = on_cpu(x, own_states, weights[layer * share : (layer + 1) * share], 1)
        finals.append(final)
    return x, *map(torch.cat, zip(*finals, strict=True))


def install() -> None:
    for name in ("lstm", "gru", "rnn_tanh", "rnn_relu"):
        packet = getattr(torch.ops.aten, name)
        for op in (packet.input, packet.data):
            for key in ("PrivateUse1", "AutogradPrivateUse1"):
                _library.impl(op, functools.partial(_run, op), key)
