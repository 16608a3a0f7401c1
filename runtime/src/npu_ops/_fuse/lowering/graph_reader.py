"""A graph of torch's ops as values and buffers. An op that has no value is a call of torch's."""

import copy
import operator
from collections.abc import Collection, Iterable
from typing import Any

import torch
from npu_ops._fuse.graph import ops, reductions
from npu_ops._fuse.graph.values import Buffer, Call, Store, Unfusable, Window, literal, load
from npu_ops._fuse.lowering import layout_ops
from npu_ops._fuse.lowering.dispatch import Lowering, constant_of, example, name_of
from npu_ops._fuse.symbolic_sizes import SYMBOLIC, Sizes, expression
from torch import fx

_aten = torch.ops.aten


def is_view(node: fx.Node) -> bool:
    if node.target is operator.getitem:
        return is_view(node.args[0])  # type: ignore[arg-type]
    return name_of(node) in layout_ops.VIEWS or getattr(node.target, "is_view", False)


def has_effect(node: fx.Node) -> bool:
    """Whether it draws random numbers, or is there for something other than a result."""
    seeded = torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
    return seeded or (node.op == "call_function" and not node.users and node.is_impure())


class Reader:
    """`names` name buffers in a kernel's source. `left` are nodes to leave to torch in any case."""

    def __init__(
        self, lowering: Lowering, names: dict[fx.Node, str], left: Collection[fx.Node] = ()
    ) -> None:
        self.lowering = lowering
        self.reasons: dict[fx.Node, str | None] = dict.fromkeys(left)
        """For each node that has no value of its own."""
        self._names = names
        self._values: dict[fx.Node, Any] = {}
        self._buffers: dict[fx.Node, Buffer] = {}

    @property
    def sizes(self) -> Sizes:
        return self.lowering.sizes

    def read(self, nodes: Iterable[fx.Node]) -> None:
        for node in nodes:
            if node.op == "output" or isinstance(node.meta.get("val"), SYMBOLIC):
                continue
            try:
                if node.op == "get_attr":
                    self._values[node] = constant_of(node)
                elif node.op != "placeholder" and node not in self.reasons:
                    self._values[node] = self.lowering.lower(node, self.value)
            except Unfusable as error:
                self.reasons[node] = str(error)
            if node not in self._values:
                self.buffer(node)  # now, which keeps recursion shallow

    def without(self, sizes: Sizes, nodes: list[fx.Node], zeros: Collection[fx.Node]) -> "Reader":
        """Reads `nodes` again for other sizes. `zeros` add nothing, not even a NaN."""
        reader = copy.copy(self)
        reader.lowering = copy.copy(self.lowering)
        reader.lowering.sizes = sizes
        again = set(nodes)
        for name in ("reasons", "_values", "_buffers"):
            kept = {node: each for node, each in getattr(self, name).items() if node not in again}
            setattr(reader, name, kept)
        for node in nodes:
            others = [each for each in node.all_input_nodes if each not in zeros]
            if node in zeros:
                reader._values[node] = _zeros_like(node.meta.get("val"))
            elif _is_plain_sum(node) and len(others) < len(node.all_input_nodes):
                reader._values[node] = reader.value(others[0])
            else:
                reader.read([node])
        return reader

    def value(self, node: fx.Node) -> Any:
        found = node.meta.get("val")
        if isinstance(found, SYMBOLIC):
            return found
        if node in self._values:
            return self._values[node]
        if not isinstance(found, torch.Tensor):
            raise Unfusable("it takes what is not a tensor")
        return load(self.buffer(node))

    def is_computed(self, node: fx.Node) -> bool:
        """Whether a kernel would compute it, or what it is a view of."""
        while is_view(node) and node in self._values:
            node = node.args[0]  # type: ignore[assignment]
        found = node.meta.get("val")
        return (
            node in self._values and node.op != "get_attr" and not getattr(found, "is_cpu", False)
        )

    def buffer(self, node: fx.Node) -> Buffer:
        """The node's tensor, which shares memory with others as torch's does."""
        if node not in self._buffers:
            if node.op == "placeholder":
                made = Buffer(**self._layout(node))
            elif node.op == "get_attr":
                held = operator.attrgetter(str(node.target))(node.graph.owning_module)
                made = Call(
                    **self._layout(node),
                    target=lambda: held,
                    arguments=(),
                    keywords={},
                    reads=(),
                    is_view=True,
                )
            elif self.is_computed(node) and not is_view(node) and torch.is_tensor(node.meta["val"]):
                made = self.store(node)
            else:
                made = self._call(node)
            self._buffers[node] = made
        return self._buffers[node]

    def result(self, node: fx.Node) -> Buffer:
        """The same, but a view of what nothing else sees is written as it is wanted."""
        return self.store(node) if is_view(node) and self.is_computed(node) else self.buffer(node)

    def store(self, node: fx.Node, into: Buffer | None = None) -> Store:
        """A tensor of its own, or an update of `into`."""
        store = Store(**self._layout(node), into=into)
        if not _is_dense(self.sizes, store):
            store.strides = reductions.dense_strides(store.shape)
        value, place = self.value(node), (store.shape, Window.whole(store.shape))
        store.writes = list(reductions.writes(self.sizes, value, *place))
        rounding = ops.ROUNDINGS.get(node.meta["val"].dtype)
        if rounding and ops.is_step(value, rounding):  # which storing a sum does anyway
            unrounded = list(reductions.writes(self.sizes, value.operands[0], *place))
            store.writes = unrounded if unrounded[0].sums else store.writes
        return store

    def _layout(self, node: fx.Node) -> dict[str, Any]:
        tensor, name = node.meta.get("val"), self._names.get(node) or name_of(node) or "value"
        if not isinstance(tensor, torch.Tensor) or tensor.layout != torch.strided:
            return {"name": name}
        shape, strides = self.sizes.shape(tensor.shape), tuple(map(expression, tensor.stride()))
        return {
            "name": name,
            "shape": shape,
            "strides": strides,
            "dtype": tensor.dtype,
            "device": tensor.device,
        }

    def _call(self, node: fx.Node) -> Call:
        reads = []

        def argument(each: fx.Node) -> Any:
            if isinstance(each.meta.get("val"), SYMBOLIC):
                return expression(each.meta["val"])
            reads.append(self.buffer(each))
            return reads[-1]

        arguments, keywords = fx.node.map_arg((node.args, node.kwargs), argument)
        # A tensor's strides may not be as they were traced, as with an upstream gradient.
        reshapes = node.target in (_aten.view.default, _aten._unsafe_view.default)
        on_npu = any(
            torch.is_tensor(each) and each.device.type == "npu"
            for each in [node.meta.get("val"), *example(node.all_input_nodes)]
        )
        reported = on_npu and isinstance(node.target, torch._ops.OpOverload) and not is_view(node)
        return Call(
            **self._layout(node),
            target=_aten.reshape.default if reshapes else node.target,
            arguments=arguments,
            keywords=keywords,
            reads=reads,
            is_view=is_view(node) or node.target is operator.getitem,
            keeps_its_turn=has_effect(node),
            reason=self.reasons.get(node) if reported else None,
        )


def _zeros_like(result: Any) -> Any:
    return [literal(0)] * len(result) if isinstance(result, list | tuple) else literal(0)


def _is_plain_sum(node: fx.Node) -> bool:
    return node.target is _aten.add.Tensor and len(node.all_input_nodes) == 2 and not node.kwargs


def _is_dense(sizes: Sizes, buffer: Buffer) -> bool:
    reach = 1
    for stride, size in sorted(
        zip(buffer.strides, buffer.shape, strict=True), key=lambda axis: sizes.of(axis[0])
    ):
        if size != 1 and sizes.of(stride) != reach:
            return False
        reach *= sizes.of(size)
    return True
