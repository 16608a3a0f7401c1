"""Importing this makes a program that was written for CUDA use npu in its place."""

import functools
import re
from collections.abc import Callable, Iterable
from typing import Any

import torch
import torch.distributed as dist
from _npu_ops_startup.imports import after_import
from npu_ops_testing._findings.record import notice
from npu_ops_testing._findings.rules import NOT_TRANSLATED
from torch.utils._device import DeviceContext, _device_constructors

from .. import profiler
from .._npu import npu

_DEVICE = re.compile(r"cuda(:\d+)?")
_BACKENDS = re.compile(r"(\w+:\w+,)*(cuda:)?nccl(,\w+:\w+)*")


def _translate(value: Any) -> Any:
    """An argument, with npu for cuda and hccl for nccl. A path that has those words is kept."""
    if isinstance(value, str):
        if _DEVICE.fullmatch(value) or _BACKENDS.fullmatch(value):
            return value.replace("cuda", "npu").replace("nccl", "hccl")
    elif isinstance(value, torch.device) and value.type == "cuda":
        return torch.device("npu", value.index)
    elif type(value) is dict:  # a map_location
        return {_translate(key): _translate(each) for key, each in value.items()}
    return value


def _notice(call: str) -> None:
    if not torch.compiler.is_compiling():  # it would break the graph
        notice("transfer_to_npu", call)


def _translating(function: Callable[..., Any], only_here: str = "") -> Callable[..., Any]:
    """`only_here` names a function whose arguments the real transfer_to_npu leaves alone."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if only_here and any(_translate(each) is not each for each in (*args, *kwargs.values())):
            _notice(f'{only_here}("cuda")')
        if kwargs.get("device_ids"):
            kwargs["device_ids"] = [_translate(each) for each in kwargs["device_ids"]]
        return function(*map(_translate, args), **{k: _translate(v) for k, v in kwargs.items()})

    return call


def _still_cudas(function: Callable[..., Any], name: str) -> Callable[..., Any]:
    """For a function that the real transfer_to_npu does not replace at all."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        _notice(name)
        return function(*args, **kwargs)

    return call


def _translate_arguments(owner: Any, names: Iterable[str]) -> None:
    for name in names:
        setattr(owner, name, _translating(getattr(owner, name), name * (name in NOT_TRANSLATED)))


def _translating_class(base: Any) -> type:
    """For a class whose instances are of `base` itself, and whose `isinstance` is too."""

    class Translating(type):
        def __call__(cls, *args: Any, **kwargs: Any) -> Any:
            return _translating(base)(*args, **kwargs)

        def __instancecheck__(cls, value: Any) -> bool:
            return isinstance(value, base)

    return Translating(base.__name__, (), {"__module__": base.__module__})


def _replace_cuda_module() -> None:
    for name, member in vars(npu).items():
        if name.startswith("_") or not hasattr(torch.cuda, name):
            continue
        if name in ("amp", "memory", "random"):
            for inner in member.__all__:
                function = _translating(getattr(member, inner))
                if name == "memory":
                    function = _still_cudas(function, f"torch.cuda.memory.{inner}")
                setattr(getattr(torch.cuda, name), inner, function)
        elif name == "default_generators" or isinstance(member, type):
            setattr(torch.cuda, name, member)
        elif callable(member):
            setattr(torch.cuda, name, member)
            _translate_arguments(torch.cuda, [name])
    vars(torch.cuda.amp)["GradScaler"] = npu.amp.GradScaler
    vars(torch.cuda)["DoubleTensor"] = npu.FloatTensor  # as on a card, which has no float64
    _translate_arguments(npu.device, ["__init__"])
    _translate_arguments(npu.Stream, ["__new__"])


def _translate_factories() -> None:
    # Listed first, because `with torch.device(...)` recognises the originals.
    factories = {each.__name__ for each in _device_constructors()}
    factories |= {name for name in vars(torch) if name.endswith("_like") and name[0] != "_"}
    factories |= {"normal", "load", "set_default_device", "get_device_module"}
    _translate_arguments(torch, sorted(factories & vars(torch).keys()))
    _translate_arguments(torch.fft, ["fftfreq", "rfftfreq"])
    _translate_arguments(DeviceContext, ["__init__"])
    vars(torch)["Generator"] = _translating_class(torch.Generator)


def _translate_tensors_and_modules() -> None:
    tensor: Any = torch.Tensor
    module: Any = torch.nn.Module
    makers = ["new_empty", "new_empty_strided", "new_full", "new_ones", "new_tensor", "new_zeros"]
    _translate_arguments(tensor, ["to", *makers])
    _translate_arguments(module, ["to", "to_empty"])
    convert = tensor.type

    def to_type(self: torch.Tensor, dtype: Any = None, *args: Any, **kwargs: Any) -> Any:
        # A type that was imported before us is still CUDA's, and so is one given by its name.
        name = f"{dtype.__module__}.{dtype.__name__}" if isinstance(dtype, type) else dtype
        if isinstance(name, str) and name.startswith("torch.cuda."):
            _notice(f"Tensor.type({name!r})")
            dtype = getattr(torch.cuda, name.removeprefix("torch.cuda."))
        return convert(self, dtype, *args, **kwargs)

    tensor.type = to_type
    tensor.cuda = _translating(tensor.npu, "Tensor.cuda")
    module.cuda = _translating(module.npu, "Module.cuda")
    tensor.is_cuda = tensor.is_npu
    # A lazy module's parameters allow only the methods in this list.
    lazy = vars(torch.nn.parameter)["UninitializedTensorMixin"]
    lazy._allowed_methods += [
        tensor.to,
        tensor.cuda,
        to_type,
    ]


def _translate_autocast() -> None:
    _translate_arguments(torch.autocast, ["__init__"])
    _translate_arguments(torch.amp.GradScaler, ["__init__"])
    _translate_arguments(torch.amp, ["custom_fwd", "custom_bwd"])
    _translate_arguments(torch, ["get_autocast_dtype", "set_autocast_dtype"])
    is_enabled = _translating(torch.is_autocast_enabled)
    vars(torch)["is_autocast_enabled"] = lambda device_type="npu": is_enabled(device_type)


def _translate_distributed() -> None:
    _translate_arguments(dist, ["init_process_group", "new_group", "init_device_mesh"])
    _translate_arguments(dist.device_mesh, ["init_device_mesh"])
    _translate_arguments(dist.device_mesh.DeviceMesh, ["__init__"])
    _translate_arguments(torch.nn.parallel.DistributedDataParallel, ["__init__"])
    vars(dist)["is_nccl_available"] = vars(dist)["is_hccl_available"]
    after_import(
        "torch.distributed.fsdp",
        lambda fsdp: _translate_arguments(fsdp.FullyShardedDataParallel, ["__init__"]),
    )


def _unscripted(code: Any, *args: Any, **kwargs: Any) -> Any:
    """TorchScript cannot compile the functions replaced here, so it is off, as on a card."""
    return code


_replace_cuda_module()
_translate_factories()
_translate_tensors_and_modules()
_translate_autocast()
_translate_distributed()
vars(torch.profiler)["profile"] = profiler.profile
vars(torch.jit).update(script=_unscripted, script_method=_unscripted)
