"""`torch.npu.FloatTensor` and its kin: constructors, and types for `isinstance` and `.type()`."""

from typing import Any

import torch

__all__ = [
    "BFloat16Tensor",
    "BoolTensor",
    "ByteTensor",
    "CharTensor",
    "DoubleTensor",
    "FloatTensor",
    "HalfTensor",
    "IntTensor",
    "LongTensor",
    "ShortTensor",
]


class _TensorType(type):
    dtype: torch.dtype
    on_cpu: Any

    def __call__(cls, *args: Any, device: Any = None, **kwargs: Any) -> torch.Tensor:
        target = torch.device("npu" if device is None else device)
        if target.type != "npu":
            raise RuntimeError(f"{cls.__name__} makes npu tensors, but the device is {target}.")
        if len(args) == 1 and isinstance(args[0], cls):
            return torch.ops.aten.alias(args[0])
        made: torch.Tensor = cls.on_cpu(*args, **kwargs)
        return made.to(target)

    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(value, torch.Tensor) and value.type() == cls.__name__


def _like(on_cpu: Any) -> _TensorType:
    members = {"is_npu": True, "is_cuda": False, "is_sparse": False, "layout": torch.strided}
    members |= {"on_cpu": on_cpu, "dtype": on_cpu.dtype, "__module__": "torch.npu"}
    # Tensor.type() reads the device and the dtype from the class's name.
    return _TensorType(
        f"torch.npu.{on_cpu.__name__}", (), {**members, "__qualname__": on_cpu.__name__}
    )


BFloat16Tensor = _like(torch.BFloat16Tensor)
BoolTensor = _like(torch.BoolTensor)
ByteTensor = _like(torch.ByteTensor)
CharTensor = _like(torch.CharTensor)
DoubleTensor = _like(torch.DoubleTensor)
FloatTensor = _like(torch.FloatTensor)
HalfTensor = _like(torch.HalfTensor)
IntTensor = _like(torch.IntTensor)
LongTensor = _like(torch.LongTensor)
ShortTensor = _like(torch.ShortTensor)
