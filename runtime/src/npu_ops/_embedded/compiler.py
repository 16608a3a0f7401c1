"""torch.compile for graphs that hold npu tensors.

Inductor has no code generator for the device, and generated code would replace the very kernels
that are being tested. So such a graph is traced, differentiated and functionalised as usual, and
then runs as the aten calls that it consists of. Other graphs go to Inductor as before.
"""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from _npu_ops_startup.imports import after_import
from npu_ops._embedded import npu
from npu_ops._embedded.npu.devices import MOST, index_of
from torch.utils._pytree import tree_leaves


def _uses_npu(graph: torch.nn.Module, inputs: Sequence[Any]) -> bool:
    values = [
        node.meta.get(key)
        for module in graph.modules()
        if isinstance(module, torch.fx.GraphModule)
        for node in module.graph.nodes
        for key in ("example_value", "val")
    ]
    return any(
        isinstance(value, torch.Tensor) and value.device.type == "npu"
        for value in tree_leaves([list(inputs), values])
    )


def _divert_npu_graphs(module: Any) -> None:
    inductor = module.compile_fx

    @functools.wraps(inductor)
    def compile_fx(model_: Any, example_inputs_: Sequence[Any], *args: Any, **kwargs: Any) -> Any:
        if not _uses_npu(model_, example_inputs_):
            return inductor(model_, example_inputs_, *args, **kwargs)
        if module.V.aot_compilation is True:
            raise NotImplementedError(
                "AOTInductor cannot generate code for the embedded npu device. Use torch.compile, "
                "or run the exported program's module()."
            )
        return torch._dynamo.lookup_backend("aot_eager")(model_, list(example_inputs_))

    module.compile_fx = compile_fx


def _describe_device(module: Any) -> None:
    """Let Dynamo trace the functions of torch.npu."""
    functions = (
        "current_device current_stream device_count get_device_properties is_available "
        "is_bf16_supported memory_allocated set_device set_stream stream synchronize"
    )
    members: dict[str, Any] = {name: staticmethod(getattr(npu, name)) for name in functions.split()}
    members |= {name: getattr(npu, name) for name in ("Event", "Stream", "device")}
    interface = type("NpuInterface", (module.DeviceInterface,), members)
    for name in ("npu", *(f"npu:{index}" for index in range(MOST))):
        module.register_interface_for_device(name, interface)


def _allow_streams(module: Any) -> None:
    """Let a compiled function make streams and events. Dynamo has no public way to add these."""
    module.UserDefinedClassVariable._in_graph_classes().update((npu.Stream, npu.Event))


def _replay_random_ops(module: Any) -> None:
    """A compiled checkpoint draws its random numbers again, by two ops that list their devices."""
    key = torch._C.DispatchKey.BackendSelect
    saving, replaying = module.run_and_save_rng_state, module.run_with_rng_state
    stock_save, stock_replay = saving.py_kernels.pop(key), replaying.py_kernels.pop(key)

    def generator(args: Sequence[Any], kwargs: dict[str, Any]) -> torch.Generator | None:
        devices = (each.device for each in args if torch.is_tensor(each))
        device = torch.device(kwargs.get("device") or next(devices, "cpu"))
        return npu.default_generators[index_of(device)] if device.type == "npu" else None

    def save(op: Any, *args: Any, **kwargs: Any) -> Any:
        if (source := generator(args, kwargs)) is None:
            return stock_save(op, *args, **kwargs)
        return source.get_state(), op(*args, **kwargs)

    def replay(state: torch.Tensor, op: Any, *args: Any, **kwargs: Any) -> Any:
        if (source := generator(args, kwargs)) is None:
            return stock_replay(state, op, *args, **kwargs)
        current = source.get_state()
        source.set_state(state)
        try:
            return op(*args, **kwargs)
        finally:
            source.set_state(current)

    saving.py_impl(key)(save)
    replaying.py_impl(key)(replay)


def install() -> None:
    after_import("torch._prims.rng_prims", _replay_random_ops)
    after_import("torch._dynamo.variables.user_defined", _allow_streams)
    after_import("torch._dynamo.device_interface", _describe_device)
    after_import("torch._inductor.compile_fx", _divert_npu_graphs)
