"""The tensors that kernels write, and the writes that put a value there."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from npu_ops._fuse.graph import ops, views
from npu_ops._fuse.graph.buffers import Buffer, Call
from npu_ops._fuse.graph.values import (
    SUM,
    Load,
    Merged,
    Operation,
    Pieces,
    Reduction,
    Value,
    post_order,
    sources_of,
    values_under,
)
from npu_ops._fuse.graph.windows import Window, dense_strides, long_axes, resized
from npu_ops._fuse.symbolic_sizes import ONE, Shape, Sizes


class Write(NamedTuple):
    """A value at each index of a space, which has no axis of size 1, and where in a store it goes.

    A launch adds up whatever several indexes send to one place. Only `as_terms` makes such a write.
    """

    value: Value
    space: Shape
    window: Window

    @classmethod
    def over(cls, sizes: Sizes, value: Value, shape: Shape, window: Window) -> "Write":
        return cls(ops.as_tensor(value), shape, window).seen(sizes, long_axes(shape))

    @property
    def adds_up(self) -> bool:
        return len(self.window.axes) < len(self.space)

    def seen(self, sizes: Sizes, axes: Sequence[int]) -> "Write":
        """The same write, with the axes of its space in that order."""
        return self.through(sizes, Window.ordering(axes), tuple(self.space[x] for x in axes))

    def through(self, sizes: Sizes, window: Window, space: Shape) -> "Write":
        if window == Window.whole(self.space):
            return self._replace(space=space)
        return Write(views.view(sizes, self.value, window, {}), space, self.window.then(window))

    def as_terms(self, sizes: Sizes) -> "Write | None":
        """If the value is a sum, the write of its terms, which a launch adds up as it stores them.

        That needs no row kernel, and so one launch can take sums along different axes.
        """
        found = _terms_of(sizes, self.value, self.space)
        return found and found._replace(window=self.window.then(found.window))


@dataclass(eq=False, repr=False, kw_only=True)
class Store(Buffer):
    writes: Sequence[Write] = field(default_factory=list)
    into: Buffer | None = None
    """The argument that it updates in place."""
    holds: Reduction | None = None
    """The reduction whose results it keeps for later launches."""


def writes(sizes: Sizes, value: Value, shape: Shape, window: Window) -> Iterator[Write]:
    """What stores a value of `shape` in that window of a buffer."""
    if isinstance(value, Merged):
        inner = window.then(views.split_window(value.groups, long_axes(shape), {}))
        yield from writes(sizes, value.inner, views.split_shape(value.groups, shape), inner)
    elif isinstance(value, Pieces):
        for part in value.parts:
            inner = window.then(views.part_window(long_axes(shape), value.axis, *part[:3]))
            yield from writes(sizes, part.value, resized(shape, [value.axis], part.length), inner)
    else:
        yield Write.over(sizes, value, shape, window)


def dense_store(
    name: str, value: Value, shape: Shape, dtype: torch.dtype, device: torch.device | None
) -> Store:
    """`shape` has no axis of size 1."""
    write = Write(ops.as_tensor(value), shape, Window.whole(shape))
    strides = dense_strides(shape)
    return Store(
        name=name, shape=shape, strides=strides, dtype=dtype, device=device, writes=[write]
    )


def memory_of(reduction: Reduction, dtype: torch.dtype) -> Store:
    """Where a reduction's results go if they are needed beyond the launch that computes them."""
    whole = reduction.whole
    assert whole.derived is not None
    if "memory" not in whole.derived:
        store = dense_store(whole.combiner.name, whole, whole.outer, dtype, whole.device)
        store.holds, whole.derived["memory"] = whole, store
    found: Store = whole.derived["memory"]
    return found


def needs(roots: Iterable[Buffer | Value], given: Iterable[Buffer] = ()) -> list[Buffer | Value]:
    """All that the roots are made from, each after its own sources, but for those of `given`."""
    ends: set[Buffer | Value] = set(given)
    held = {each.holds: each for each in ends if isinstance(each, Store) and each.holds}

    def sources(each: Buffer | Value) -> Sequence[Buffer | Value]:
        if each in ends:
            return ()
        if isinstance(each, Store):
            return [write.value for write in each.writes]
        if isinstance(each, Buffer):
            return each.reads if isinstance(each, Call) else ()
        if isinstance(each, Reduction) and each.whole in held:
            return [held[each.whole]]
        return [each.buffer] if isinstance(each, Load) else sources_of(each)

    return list(post_order(roots, sources))


def buffers_needed(roots: Iterable[Buffer | Value], given: Iterable[Buffer] = ()) -> list[Buffer]:
    return [each for each in needs(roots, given) if isinstance(each, Buffer)]


def covers(sizes: Sizes, reduction: Reduction, space: Shape) -> bool:
    """Whether the reduction's window, over that space, shows each of its results exactly once."""
    if reduction.window.starts:
        return False
    for source in long_axes(reduction.outer):
        along = [move for move in reduction.window.moves if move[1] == source]
        reach = ONE
        for axis, _, stride in sorted(along, key=lambda move: sizes.of(move[2])):
            if not sizes.same(stride, reach):
                return False
            reach *= space[axis]
        if not sizes.same(reach, reduction.outer[source]):
            return False
    return True


def _terms_of(sizes: Sizes, value: Value, space: Shape) -> Write | None:
    """The write's window is on `space`. Autograd's sums move past the steps that follow them, so
    that a gradient takes the same kernel whether or not its argument was broadcast."""
    found: dict[Value, Write] = {}
    of_gradients: set[Value] = set()
    for each in values_under([value]):
        if isinstance(each, Reduction):
            terms = _own_terms(sizes, each, space) if each.is_gradient or each is value else None
            of_gradients.update([each] * each.is_gradient)
        elif isinstance(each, Operation) and not of_gradients.isdisjoint(each.operands):
            stuck = any(x in of_gradients and x not in found for x in each.operands)
            terms = None if stuck else _moved_past(sizes, each, found)
            of_gradients.add(each)
        else:
            continue
        if terms:
            found[each] = terms
    return found.get(value)


def _own_terms(sizes: Sizes, sum: Reduction, space: Shape) -> Write | None:
    if sum.combiner != SUM or len(sum.axes) != len(space) or not covers(sizes, sum, space):
        return None
    results = Window.ordering(long_axes(space), after=len(sum.row))
    moved = sum.through(results)
    terms = views.view(sizes, sum.terms, terms_window(moved), {})
    return Write(terms, space + sum.row, results).seen(sizes, natural_order(sizes, moved))


def terms_window(reduction: Reduction, row: Window | None = None) -> Window:
    """How a space that ends in the reduction's row sees its terms. `row` may split the row."""
    own, row = len(reduction.row), row or Window.whole(reduction.row)
    moves = [(axis, source - own, stride) for axis, source, stride in reduction.window.moves]
    return Window.of({}, [*moves, *row.moves])


def natural_order(sizes: Sizes, reduction: Reduction) -> list[int]:
    """The axes of a space that ends in the reduction's row, as they were before it was reduced."""
    whole = terms_window(reduction)
    moves = sorted(whole.moves, key=lambda move: (reduction.order[move[1]], -sizes.of(move[2])))
    return [axis for axis, _, _ in moves]


def _moved_past(sizes: Sizes, value: Operation, found: dict[Value, Write]) -> Write | None:
    """A factor must be finite: infinity times each term is NaN if the terms differ in sign."""
    op, operands = value.op, value.operands
    sums = {each: found[each] for each in operands if each in found}
    first = next(iter(sums.values()))
    if op in (ops.MUL, ops.DIV):
        (other, *more) = [each for each in operands if each not in sums] or [value, value]
        if op == ops.MUL:
            linear = not more and other.type.magnitude <= 2**16
        else:
            least = max(other.type.low, -other.type.high)
            linear = other is operands[1] and 2**-16 <= least < math.inf
    else:
        linear = op in (ops.ADD, ops.SUB, ops.SELECT) and all(
            sums[each].window == first.window and sizes.same_shape(sums[each].space, first.space)
            if each in sums
            else ops.is_literal(each, 0)
            for each in operands[op.masks_in :]
        )
    if not linear:
        return None
    terms = [
        sums[x].value if x in sums else views.view(sizes, x, first.window, {}) for x in operands
    ]
    return first._replace(value=ops.as_tensor(ops.step(op, *terms)))
