"""Runs an elementwise op on the local shards of DTensors."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

import torch


def are_sharded(operands: Sequence[torch.Tensor]) -> bool:
    """Whether they are DTensors, apart from any 0-dim constants."""
    module = sys.modules.get("torch.distributed.tensor")
    plain = [x for x in operands if module is None or not isinstance(x, module.DTensor)]
    return len(plain) < len(operands) and not any(x.dim() or x.requires_grad for x in plain)


def on_shards(
    call: Callable[[list[torch.Tensor]], Sequence[torch.Tensor]], operands: Sequence[Any]
) -> list[torch.Tensor]:
    """Along each axis of the mesh, the results are cut as the first operand that is cut there."""
    from torch.distributed.tensor import DTensor, Partial, Replicate

    sharded = [each for each in operands if isinstance(each, DTensor)]
    mesh = sharded[0].device_mesh
    if any(each.device_mesh != mesh for each in sharded):
        raise ValueError("the operands must be on one device mesh: redistribute them first")
    shape = torch.broadcast_shapes(*(each.shape for each in operands))

    def moved(placement: Any, source: Sequence[int], target: Sequence[int]) -> Any:
        """The same cut of a tensor of the shape `target`, unless either is broadcast along it."""
        if not hasattr(placement, "dim"):
            return None
        axis = placement.dim - len(source)
        if -axis > len(target) or source[axis] != target[axis]:
            return None
        if len(source) == len(target):
            return placement
        options = {
            name: getattr(placement, name) for name in ["split_factor"] if hasattr(placement, name)
        }
        return type(placement)(axis + len(target), **options)

    cuts = [
        next(filter(None, (moved(x.placements[axis], x.shape, shape) for x in sharded)), None)
        for axis in range(mesh.ndim)
    ]

    def local(operand: Any) -> torch.Tensor:
        own = [moved(cut, shape, operand.shape) for cut in cuts]
        whole = operand.redistribute(mesh, [each or Replicate() for each in own])
        # Where only the others are cut, each rank has a part of this one's gradient.
        parts = [
            mine or (Partial() if cut else Replicate()) for mine, cut in zip(own, cuts, strict=True)
        ]
        shard: torch.Tensor = whole.to_local(grad_placements=parts)
        return shard

    results = call([local(each) if isinstance(each, DTensor) else each for each in operands])
    placements = [cut or Replicate() for cut in cuts]
    stride = torch.empty(shape, device="meta").stride()
    return [
        DTensor.from_local(each.contiguous(), mesh, placements, shape=shape, stride=stride)
        for each in results
    ]
