"""The same piece of work, as a call for us and for each peer."""

import functools
import importlib.util
from collections.abc import Callable, Sequence
from typing import Any

import npu_ops
import torch
from npu_ops._ops import Op
from npu_ops._ops.description import as_tuple

Call = Callable[[], Any]
Operands = Sequence[torch.Tensor]

OURS, EAGER, COMPILED, ARRAYS = "ours", "torch eager", "torch.compile", "NumPy/SciPy"
LIMIT, STOCK = "streaming limit", "torch_npu"
UNCOMPILED, FUSED = "ours, eager", "npu_ops.fuse"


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


def _plain_call(op: Op, function: Callable[..., Any] | None = None) -> Callable[..., Any]:
    """A function of the operands alone, with as little Python in it as the op allows."""
    described = op.description
    name = described.name.partition("::")[2]
    if function is None and not described.custom and not described.attributes:
        homes = [(torch, op.name), (torch, name), (torch.special, name.removeprefix("special_"))]
        function = next((getattr(*home) for home in homes if hasattr(*home)), None)
    function = function or op.aten.overloadpacket
    if not described.attributes:
        return function
    values = {each.name: each.sample for each in described.attributes}
    if list(described.principal.operands) == list(range(op.arity)) and not described.custom:
        return functools.partial(function, **values)
    call, bind, scalars = function, described.principal.bind, list(values.values())

    def with_attributes(*operands: torch.Tensor, **out: Any) -> Any:
        positional, keywords = bind(operands, scalars)
        return call(*positional, **keywords, **out)

    return with_attributes


def _compile(function: Callable[..., Any]) -> Callable[..., Any]:
    torch.compiler.reset()
    return torch.compile(lambda *operands: function(*operands), dynamic=False)


def takes_out(op: Op) -> bool:
    described = op.description
    return len(described.results) == 1 and any(
        form.schema.arguments[-1].name == "out" for form in described.forms
    )


class Work:
    """An op on given CPU operands: allocating, into an existing output, or with its backward."""

    def __init__(
        self,
        op: Op,
        operands: Operands,
        *,
        into: bool = False,
        train: bool = False,
        compiled: bool = False,
    ) -> None:
        self.op, self.operands, self.train = op, operands, train
        self.into, self.compiled = into and takes_out(op), compiled
        self.function = _plain_call(op)
        # What the CPU's users would write. A reference has no `out=`, and the op adds that to it.
        self.in_torch = self.function if self.into else _plain_call(op, op.description.reference)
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
        results = as_tuple(self.function(*operands))
        floats = [at for at, each in enumerate(results) if each.is_floating_point()]
        upstream = [torch.full_like(results[at], 0.75) for at in floats]

        def forward_and_backward() -> Any:
            found = as_tuple(function(*operands))
            return torch.autograd.grad([found[at] for at in floats], operands, upstream)

        return forward_and_backward

    def ours(self) -> Call:
        return self._bind(
            _compile(self.function) if self.compiled else self.function, self.on_device
        )

    def eager(self) -> Call:
        return self._bind(self.in_torch, self.operands)

    def expected(self) -> Any:
        return self._bind(self.function, self.operands)()

    def peers(self, names: Sequence[str]) -> dict[str, Call]:
        """Those of `names` that can do this work. On a card, the card's own ops instead."""
        if npu_ops.backend() == "ascend":
            return self._card_peers()
        makers = {
            EAGER: self.eager,
            UNCOMPILED: lambda: self._bind(self.function, self.on_device),
            COMPILED: self._compiled,
            ARRAYS: self._arrays,
            LIMIT: self._limit,
            FUSED: lambda: self._bind(npu_ops.fuse(self.in_torch), self.on_device),
        }
        return {name: call for name in names if (call := makers[name]()) is not None}

    def _card_peers(self) -> dict[str, Call]:
        peers = {STOCK: self.ours()}  # timed inside npu_ops.disabled()
        if (other := _declared_peer(self.op, "CARD_PEER")) and not self.into:
            peers[declared(self.op, "CARD_PEER")] = self._bind(other, self.on_device)
        return peers

    def _compiled(self) -> Call:
        return self._bind(_compile(self.in_torch), self.operands)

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
        if self.op.description.forward.fills:
            return functools.partial(out.fill_, 1)
        if len(self.operands) == 1:
            return functools.partial(out.copy_, self.operands[0])
        return functools.partial(torch.add, *self.operands[:2], out=out)
