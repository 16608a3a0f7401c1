"""A graph of torch's ops as values and buffers. An op that has no value is a call of torch's."""

import copy
import operator
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import torch
from npu_ops._fuse.graph import stores, views
from npu_ops._fuse.graph.buffers import Buffer, Call
from npu_ops._fuse.graph.stores import Store
from npu_ops._fuse.graph.value_types import Kind
from npu_ops._fuse.graph.values import Merged, Pieces, Unfusable, Value, literal, load, post_order
from npu_ops._fuse.graph.windows import Window, dense_strides
from npu_ops._fuse.lowering import narrow_values
from npu_ops._fuse.lowering.conversions import INEXACT
from npu_ops._fuse.lowering.dispatch import Lowering, constant_of
from npu_ops._fuse.lowering.fx_nodes import example, has_effect, is_view, name_of
from npu_ops._fuse.symbolic_sizes import SYMBOLIC, Sizes, expression
from torch import fx

_aten = torch.ops.aten


class Reader:
    """Reads `nodes`, of which `stored` end up in memory.

    `names` name buffers in a kernel's source. The nodes in `left` stay torch's in any case.
    """

    def __init__(
        self,
        lowering: Lowering,
        nodes: Sequence[fx.Node],
        stored: Iterable[fx.Node],
        names: Mapping[fx.Node, str],
        left: Collection[fx.Node] = (),
    ) -> None:
        self.lowering, self._names = lowering, names
        compute = lowering.convert.compute
        self.rounded = set(narrow_values.origins(stored, compute))
        """The narrow nodes whose every use sees them rounded."""
        while True:  # only reading tells which ops stay torch's, and which decompose into jumps
            self.reasons: dict[fx.Node, str | None] = dict.fromkeys(left)
            """For each node that has no value of its own."""
            self._values: dict[fx.Node, Any] = {}
            self._buffers: dict[fx.Node, Buffer] = {}
            jumped = len(lowering.jumped)
            self._read(nodes)
            in_memory = [source for node in self.reasons for source in node.all_input_nodes]
            more = {*lowering.jumped, *narrow_values.origins([*in_memory, *self._buffers], compute)}
            more &= self._values.keys()
            if self.rounded >= more and jumped == len(lowering.jumped):
                break
            self.rounded |= more

    @property
    def sizes(self) -> Sizes:
        return self.lowering.sizes

    def _read(self, nodes: Iterable[fx.Node]) -> None:
        for node in nodes:
            if node.op == "output" or isinstance(node.meta.get("val"), SYMBOLIC):
                continue
            try:
                if node.op == "get_attr":
                    self._values[node] = constant_of(node)
                elif node.op != "placeholder" and node not in self.reasons:
                    self._values[node] = self._lower(node)
            except Unfusable as error:
                self.reasons[node] = str(error)
            if node not in self._values:
                self.buffer(node)  # now, which keeps recursion shallow

    def _lower(self, node: fx.Node) -> Any:
        if self._is_read_as_storage(node):
            raise Unfusable("`as_strided` may read between its elements")
        try:
            value = self.lowering.lower(node, self.value)
        except Unfusable:
            shaped = [
                x for x in node.all_input_nodes if isinstance(self._values.get(x), Pieces | Merged)
            ]
            if is_view(node) or not shaped:
                raise
            # The op may still fuse if it reads those from memory.
            placeholders = {each: load(Buffer(**self._layout(each))) for each in shaped}
            self.lowering.lower(node, lambda x: placeholders.get(x) or self.value(x))
            value = self.lowering.lower(
                node, lambda x: load(self.buffer(x)) if x in shaped else self.value(x)
            )
        if node in self.rounded:
            return self.lowering.convert.converted(value, node.meta["val"].dtype)
        return value

    def _is_read_as_storage(self, node: fx.Node) -> bool:
        if not torch.is_tensor(node.meta.get("val")) or is_view(node):
            return False
        seen = post_order(node.users, lambda each: each.users if is_view(each) else ())
        is_strided = any(name_of(each).startswith("as_strided") for each in seen)
        return is_strided and not _is_dense(self.sizes, Buffer(**self._layout(node)))

    def without(self, sizes: Sizes, nodes: list[fx.Node], zeros: Collection[fx.Node]) -> "Reader":
        """Reads `nodes` again for other sizes. `zeros` add nothing, not even a NaN."""
        reader = copy.copy(self)
        reader.lowering = self.lowering.with_sizes(sizes)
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
                reader._read([node])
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
        """Whether a kernel would write it, or the tensor that it is a view of."""
        while is_view(node) and node in self._values:
            node = node.args[0]  # type: ignore[assignment]
        if node not in self._values or node.op == "get_attr" or self._is_inexact(node):
            return False
        return not getattr(node.meta.get("val"), "is_cpu", False)

    def _is_inexact(self, node: fx.Node) -> bool:
        """A kernel can compare or index with a large integer, but it cannot write one."""
        value, result = self._values.get(node), node.meta.get("val")
        if not isinstance(value, Value) or result is None or result.is_floating_point():
            return False
        return any(each.type.kind == Kind.NEAREST for each in views.innermost(value))

    def buffer(self, node: fx.Node) -> Buffer:
        """The node's tensor, which shares memory with others as torch's does."""
        if node not in self._buffers:
            if node.op == "placeholder":
                made = Buffer(**self._layout(node))
            elif node.op == "get_attr":
                held = operator.attrgetter(str(node.target))(node.graph.owning_module)
                call: Any = {"target": lambda: held, "arguments": (), "keywords": {}, "reads": ()}
                made = Call(**self._layout(node), **call, is_view=True)
            elif self.is_computed(node) and not is_view(node) and torch.is_tensor(node.meta["val"]):
                made = self.store(node)
            else:
                made = self._call(node)
            self._buffers[node] = made
        return self._buffers[node]

    def result(self, node: fx.Node) -> Buffer:
        """As `buffer`, but a view of a tensor that nothing else sees is written directly."""
        return self.store(node) if is_view(node) and self.is_computed(node) else self.buffer(node)

    def store(self, node: fx.Node, into: Buffer | None = None) -> Store:
        """A tensor of its own, or an update of `into`."""
        store = Store(**self._layout(node), into=into)
        if not _is_dense(self.sizes, store):
            store.strides = dense_strides(store.shape)
        whole = Window.whole(store.shape)
        store.writes = list(stores.writes(self.sizes, self.value(node), store.shape, whole))
        return store

    def _layout(self, node: fx.Node) -> dict[str, Any]:
        tensor, name = node.meta.get("val"), self._names.get(node) or name_of(node) or "value"
        if not isinstance(tensor, torch.Tensor) or tensor.layout != torch.strided:
            return {"name": name}
        shape, strides = self.sizes.shape(tensor.shape), tuple(map(expression, tensor.stride()))
        kind = {"dtype": tensor.dtype, "device": tensor.device}
        return {"name": name, "shape": shape, "strides": strides, **kind}

    def _call(self, node: fx.Node) -> Call:
        reads = []

        def argument(each: fx.Node) -> Any:
            if isinstance(each.meta.get("val"), SYMBOLIC):
                return expression(each.meta["val"])
            reads.append(self.buffer(each))
            return reads[-1]

        arguments, keywords = fx.node.map_arg((node.args, node.kwargs), argument)
        on_npu = any(
            torch.is_tensor(each) and each.device.type == "npu"
            for each in [node.meta.get("val"), *example(node.all_input_nodes)]
        )
        reported = on_npu and isinstance(node.target, torch._ops.OpOverload) and not is_view(node)
        reason = self.reasons.get(node, INEXACT)
        return Call(
            **self._layout(node),
            target=_RESHAPES.get(node.target, node.target),
            arguments=arguments,
            keywords=keywords,
            reads=reads,
            is_view=is_view(node) or node.target is operator.getitem,
            keeps_its_turn=has_effect(node),
            reason=reason if reported else None,
            node=node,
        )


# A tensor's strides may not be as they were traced, as with an upstream gradient. Autograd must not
# take the result of `_unsafe_view` for a view, or it would refuse to update that in place.
_RESHAPES: dict[Any, Any] = {
    _aten.view.default: _aten.reshape.default,
    _aten._unsafe_view.default: lambda x, shape: x.reshape(shape).detach(),
}


def _zeros_like(result: Any) -> Any:
    return [literal(0)] * len(result) if isinstance(result, list | tuple) else literal(0)


def _is_plain_sum(node: fx.Node) -> bool:
    return node.target is _aten.add.Tensor and len(node.all_input_nodes) == 2 and not node.kwargs


def _is_dense(sizes: Sizes, buffer: Buffer) -> bool:
    reach = 1
    axes = zip(buffer.strides, buffer.shape, strict=True)
    for stride, size in sorted(axes, key=lambda axis: sizes.of(axis[0])):
        if size != 1 and sizes.of(stride) != reach:
            return False
        reach *= sizes.of(size)
    return True
