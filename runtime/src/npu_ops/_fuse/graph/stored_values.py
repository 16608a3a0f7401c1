"""What a schedule's launches have left in memory, which later launches load and do not compute."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence

from npu_ops._fuse.graph import ops
from npu_ops._fuse.graph.buffers import Buffer
from npu_ops._fuse.graph.stores import Store
from npu_ops._fuse.graph.values import (
    Load,
    Operation,
    Reduction,
    Value,
    load,
    post_order,
    rewritten,
    sources_of,
)
from npu_ops._fuse.symbolic_sizes import Shape, Sizes


class StoredValues:
    """`given` are in memory from the start, and `roots` are all that the schedule has to write."""

    def __init__(self, sizes: Sizes, given: Collection[Buffer], roots: Iterable[Value]) -> None:
        self._sizes = sizes
        self._reductions = {x.holds: x for x in given if isinstance(x, Store) and x.holds}
        self._values: dict[Value, list[tuple[Shape, Load]]] = defaultdict(list)
        self._computed: set[Value] = set()
        self._users: dict[Value, list[Value]] = defaultdict(list)
        for value in post_order(roots, sources_of):
            for source in sources_of(value):
                self._users[source].append(value)

    def add_reduction(self, store: Store) -> None:
        assert store.holds is not None
        self._reductions[store.holds] = store

    def add(self, value: Value, space: Shape, found: Load) -> None:
        self._values[ops.as_tensor(value)].append((space, found))

    def recall(self, root: Value, space: Shape) -> Value:
        """The value with loads for all that is in memory.

        That takes more than one round where a stored value was itself made from such loads.
        """
        while (now := rewritten(root, lambda each: self._find(each, space))) is not root:
            root = now
        return root

    def buffers_read(self, root: Value) -> set[Buffer]:
        """Through any reduction that is not in memory yet."""

        def sources(value: Value) -> Sequence[Value]:
            is_stored = isinstance(value, Reduction) and value.whole in self._reductions
            return () if is_stored else sources_of(value)

        return {each.buffer for each in post_order([root], sources) if isinstance(each, Load)}

    def worth_keeping(
        self, written: Sequence[Value], space: Shape, temporary: Collection[Buffer]
    ) -> Iterator[Value]:
        """Of the values that a launch computes, those that later launches use too, and for which
        they would hold on to several `temporary` tensors. A residual stream is such a value."""
        found: dict[Value, Value | None] = {}

        def operands(value: Value) -> Sequence[Value]:
            found[value] = self._find(value, space)
            return () if found[value] else value.operands

        self._computed.update(
            post_order(written, lambda x: () if x in self._computed else sources_of(x))
        )
        holding: dict[Value, set[Buffer]] = {}
        for value in list(post_order(written, operands)):
            own = found[value] or value
            if isinstance(own, Load):
                is_held = own.buffer in temporary and len(own.axes) == len(space)
                holding[value] = {own.buffer} if is_held else set()
            elif found[value] or not isinstance(value, Operation):
                holding[value] = set()
            else:
                holding[value] = set().union(*(holding[each] for each in value.operands))
                is_used_later = not self._computed.issuperset(self._users[value])
                if is_used_later and len(holding[value]) > 1 and value not in written:
                    yield value

    def _find(self, value: Value, space: Shape) -> Value | None:
        if isinstance(value, Reduction) and value.whole in self._reductions:
            return load(self._reductions[value.whole], value.window)
        for own, found in self._values.get(ops.as_tensor(value) if value.is_mask else value, ()):
            if self._sizes.same_shape(own, space):
                return ops.as_mask(found) if value.is_mask else found
        return None
