"""The stand-in refuses what a card would, and what it does not model."""

from torch import Tensor


def require_npu(op: str, *tensors: Tensor) -> None:
    for tensor in tensors:
        if tensor.device.type != "npu":
            raise NotImplementedError(
                f"torch_npu.{op} takes npu tensors, not {tensor.device} ones."
            )


def not_modelled(op: str, option: str) -> NotImplementedError:
    return NotImplementedError(
        f"The stand-in for torch_npu.{op} in npu-ops-testing does not model {option}."
    )
