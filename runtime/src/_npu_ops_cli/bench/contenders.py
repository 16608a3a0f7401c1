"""The same piece of work, as a call for us and for each peer."""

import functools
import importlib.util
from collections.abc import Callable, Sequence
from typing import Any

import npu_ops
import torch
from npu_ops._ops import Op

Call = Callable[[], Any]
Operands = Sequence[torch.Tensor]

OURS, EAGER, COMPILED, ARRAYS = "ours", "torch eager", "torch.compile", "NumPy/SciPy"
LIMIT, EAGER_INTO, STOCK = "streaming limit", "torch eager, out=", "torch_npu"


def declared(op: Op, name: str, default: Any = None) -> Any:
    """A setting from the `_bench` module that an op's package may have."""
    module = f"{op.package}._bench"
    if importlib.util.find_spec(module) is None:
        return default
    return getattr(importlib.import_module(module), name, default)


def _declared_peer(op: Op, name: str) -> Callable[..., Any] | None:
    module, _, function = declared(op, name, "").rpartition(".")
    try:
        return getattr(importlib.import_module(module), function) if module else None
    except ImportError:
        return None


def _on_device(tensor: torch.Tensor) -> torch.Tensor:
    """With the same strides. A 0-dim tensor is a scalar operand, and stays."""
    if tensor.dim() == 0:
        return tensor
    return torch.empty_strided(
        tensor.shape, tensor.stride(), dtype=tensor.dtype, device="npu"
    ).copy_(tensor)


class Work:
    """An op on given CPU operands: allocating, into an existing output, or with its backward."""

    def __init__(
        self, op: Op, operands: Operands, *, into: bool = False, train: bool = False
    ) -> None:
        self.op, self.operands, self.train = op, operands, train
        self.into = into and not op.kernels[0].fills
        self.function = getattr(torch, op.name, op.aten)
        self.on_device = self._mirror(operands)

    @staticmethod
    def _mirror(operands: Operands) -> Operands:
        base = operands[0]._base
        if base is not None and all(each._base is base for each in operands):
            shared = _on_device(base)
            return [shared.as_strided(x.shape, x.stride(), x.storage_offset()) for x in operands]
        return [_on_device(x.detach()).requires_grad_(x.requires_grad) for x in operands]

    def _bind(self, function: Callable[..., Any], operands: Operands) -> Call:
        if self.into:
            return functools.partial(function, *operands, out=self.function(*operands))
        if not self.train:
            return functools.partial(function, *operands)
        grad = torch.full_like(self.function(*operands), 0.75)
        return lambda: torch.autograd.grad(function(*operands), operands, grad)

    def ours(self) -> Call:
        return self._bind(self.function, self.on_device)

    def eager(self) -> Call:
        return self._bind(self.function, self.operands)

    def peers(self, names: Sequence[str]) -> dict[str, Call]:
        """Those of `names` that can do this work. On a card, the card's own ops instead."""
        if npu_ops.backend() == "ascend":
            return self._card_peers()
        makers = {
            EAGER: self.eager,
            COMPILED: self._compiled,
            ARRAYS: self._arrays,
            LIMIT: self._limit,
            EAGER_INTO: self._eager_into,
        }
        return {name: call for name in names if (call := makers[name]()) is not None}

    def _card_peers(self) -> dict[str, Call]:
        peers = {STOCK: self.ours()}  # timed inside npu_ops.disabled()
        if (other := _declared_peer(self.op, "CARD_PEER")) and not self.into:
            peers[declared(self.op, "CARD_PEER")] = self._bind(other, self.on_device)
        return peers

    def _compiled(self) -> Call:
        torch.compiler.reset()
        function = self.function
        return self._bind(torch.compile(lambda *xs: function(*xs), dynamic=False), self.operands)

    def _arrays(self) -> Call | None:
        function = _declared_peer(self.op, "ARRAY_PEER")
        if function is None or self.train or self.operands[0].dtype == torch.bfloat16:
            return None
        arrays = [operand.numpy() for operand in self.operands]
        return functools.partial(
            function, *arrays, **{"out": function(*arrays)} if self.into else {}
        )

    def _limit(self) -> Call:
        out = torch.zeros_like(self.operands[0])
        if self.op.kernels[0].fills:
            return functools.partial(out.fill_, 1)
        if len(self.operands) == 1:
            return functools.partial(out.copy_, self.operands[0])
        return functools.partial(torch.add, *self.operands[:2], out=out)

    def _eager_into(self) -> Call:
        if self.op.kernels[0].fills:
            return self._limit()
        return functools.partial(self.function, *self.operands, out=self.function(*self.operands))
