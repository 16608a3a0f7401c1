"""The space that one launch runs over, and how a write fits into it.

In a row kernel the last axes of the space are the row. A reduction along exactly those axes is
computed inside the launch. Any other reduction has to be in memory before the launch.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from npu_ops._fuse.graph import ops, stores, value_types, views
from npu_ops._fuse.graph.buffers import Ramp
from npu_ops._fuse.graph.stores import Write
from npu_ops._fuse.graph.values import (
    SUM,
    Load,
    Reduction,
    Value,
    post_order,
    reduction,
    rewritten,
    sources_of,
    values_under,
)
from npu_ops._fuse.graph.windows import Window, dense_strides, long_axes, numbered
from npu_ops._fuse.symbolic_sizes import ONE, ZERO, Shape, Sizes, expression


class Blocked(Exception):
    """A write can only join the launch once this reduction is in memory."""

    def __init__(self, reduction: Reduction) -> None:
        self.reduction = reduction


class Frame(NamedTuple):
    sizes: Sizes
    space: Shape
    row_axes: int = 0
    order: tuple[int, ...] = ()
    """In a row kernel, the axis of a full-sized write that each axis of the space stands for."""

    @classmethod
    def with_row(cls, sizes: Sizes, space: Shape, row: list[int]) -> "Frame":
        order = [*(axis for axis in long_axes(space) if axis not in row), *row]
        return cls(sizes, tuple(space[axis] for axis in order), len(row), tuple(order))

    @property
    def outer(self) -> Shape:
        return self.space[: len(self.space) - self.row_axes]

    @property
    def row(self) -> Shape:
        return self.space[len(self.space) - self.row_axes :]

    def is_per_row(self, value: Value) -> bool:
        return all(axis < -self.row_axes for axis in value.axes)

    def is_position(self, value: Value) -> bool:
        """Whether it is each element's index along the row, which a row kernel does not load."""
        if not (self.row_axes and isinstance(value, Load) and isinstance(value.buffer, Ramp)):
            return False
        starts, moves = value.window
        return (
            not starts
            and [axis for axis, _, _ in moves] == list(range(-self.row_axes, 0))
            and self.sizes.same_shape(tuple(by for _, _, by in moves), dense_strides(self.row))
        )

    def place(
        self, write: Write, recall: Callable[[Value, Shape], Value], beside: Sequence[Load] = ()
    ) -> Write | None:
        """The write over this space, or None if it has another shape. Raises Blocked.

        `recall` puts loads in the place of whatever earlier launches have left in memory. `beside`
        are the loads that the launch has already.
        """
        blocked = None
        for each in filter(None, [write, write.as_terms(self.sizes)]):
            each = each._replace(value=recall(each.value, each.space))
            try:
                if (placed := self._place(each, recall)) and not _transposes(placed.value, beside):
                    return placed
            except Blocked as error:
                blocked = error
        if blocked:
            raise blocked
        return None

    def _place(self, write: Write, recall: Callable[[Value, Shape], Value]) -> Write | None:
        sizes, per_row = self.sizes, False
        if not self.row_axes:
            aligned = sizes.same_shape(write.space, self.space)
            placed = write._replace(space=self.space) if aligned else None
        elif len(write.space) == len(self.space):
            placed = write.seen(sizes, self.order)
            placed = placed if sizes.same_shape(placed.space, self.space) else None
        else:
            window, per_row = views.splitting(sizes, write.space, self.outer), True
            shift = Window.ordering(long_axes(self.outer), after=self.row_axes)
            placed = window and write.through(sizes, window.then(shift), self.space)
        if not placed:
            return None
        value = self._inline(placed.value, recall)
        if self.row_axes:
            stored_along = [axis for axis in placed.window.axes if axis >= -self.row_axes]
            if per_row != self.is_per_row(value):
                return None
            if not per_row and not stored_along:
                value = reduction(combiner=SUM, terms=value, **self._geometry)
            elif not per_row and len(stored_along) < self.row_axes:
                return None
        return Write(value, self.space, placed.window)

    def parts_of(self, write: Write, launch_cycles: int) -> list[Write]:
        """A write of another shape as writes over this space, if there is a cheap way."""
        sizes, space = self.sizes, self.space
        if self.row_axes or not space:
            return []
        if write.value is ops.as_tensor(0) and 0 < len(write.space) < len(space):
            # The zeros beside a gradient that is summed can be sums of zeros.
            fits = sizes.same_shape(write.space, space[-len(write.space) :])
            is_cheap = fits and sizes.less(expression(math.prod(space)), expression(launch_cycles))
            return [write._replace(space=space)] if is_cheap else []
        axes, half = long_axes(write.space), space[-1]
        if sizes.same_shape(write.space, (*space[:-1], 2 * half)):
            windows = [views.part_window(axes, -1, start, ONE, half) for start in (ZERO, half)]
        elif sizes.same_shape(write.space, (*space, expression(2))):
            moves = Window.ordering(axes[:-1]).moves
            windows = [Window.of({-1: start}, moves) for start in (ZERO, ONE)]
        else:
            return []
        return (
            [write.through(sizes, each, space) for each in windows]
            if -1 in write.window.axes
            else []
        )

    def _inline(self, root: Value, recall: Callable[[Value, Shape], Value]) -> Value:
        """With each reduction's terms over this space."""

        def inlined(each: Value) -> Value | None:
            if not isinstance(each, Reduction):
                return None
            fits = self.row_axes and each.axes == self._outer_axes
            row = fits and views.splitting(self.sizes, each.row, self.row)
            if not row or not stores.covers(self.sizes, each, self.space):
                raise Blocked(each)
            terms = recall(each.terms, each.space)
            terms = views.view(self.sizes, terms, stores.terms_window(each, row), {})
            return each.changed(terms=self._inline(terms, recall), **self._geometry)

        return rewritten(root, inlined)

    @property
    def _outer_axes(self) -> frozenset[int]:
        return frozenset(range(-len(self.space), -self.row_axes))

    @property
    def _geometry(self) -> dict[str, object]:
        """The fields that all reductions in this frame share, so that equal ones are one object."""
        window = Window.ordering(long_axes(self.outer), after=self.row_axes)
        shapes = {"outer": self.outer, "row": self.row, "order": self.order}
        return {
            **shapes,
            "window": window,
            "type": value_types.REAL,
            "is_gradient": False,
            "device": None,
        }


def _transposes(value: Value, beside: Sequence[Load]) -> bool:
    """Whether the value reads a tensor across the way that the launch reads it. Two axes of one
    size let a write fit a frame the wrong way round."""

    def axes(load: Load) -> dict[int, int]:
        return {source: axis for axis, source, _ in load.window.moves}

    for load in (each for each in post_order([value], sources_of) if isinstance(each, Load)):
        own, others = axes(load), [axes(each) for each in beside if each.buffer is load.buffer]
        if others and all(any(own.get(x, y) != y for x, y in each.items()) for each in others):
            return True
    return False


def reductions_in(value: Value) -> list[Reduction]:
    """Those that it reads itself, and not those inside their terms."""
    return [each for each in values_under([value]) if isinstance(each, Reduction)]


def row_frames(sizes: Sizes, write: Write) -> Iterator[Frame]:
    """The frames in which a launch could compute one of the write's reductions, widest first."""
    space = write.space
    for each in sorted(reductions_in(write.value), key=lambda x: (-len(x.axes), -len(x.row))):
        if not stores.covers(sizes, each, space):
            continue
        if row := [axis for axis in long_axes(space) if axis not in each.axes]:
            if views.splitting(sizes, each.row, tuple(space[axis] for axis in row)):
                yield Frame.with_row(sizes, space, row)
        else:
            moved = each.through(Window.ordering(long_axes(space), after=len(each.row)))
            natural = {axis: place for place, axis in numbered(stores.natural_order(sizes, moved))}
            order = tuple(natural[axis] for axis in sorted(natural))
            yield Frame(sizes, space + each.row, len(each.row), order)


def position_frames(sizes: Sizes, write: Write) -> Iterator[Frame]:
    """The frames in which a launch could count one of the write's ramps."""
    for each in values_under([write.value]):
        if isinstance(each, Load) and isinstance(each.buffer, Ramp) and each.axes:
            yield Frame.with_row(sizes, write.space, sorted(each.axes))
