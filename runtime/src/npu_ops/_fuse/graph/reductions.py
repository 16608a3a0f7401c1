"""Makes reductions of values, with the rewrites that spare a launch a pass over its rows."""

import functools
import math
from collections.abc import Collection
from typing import NamedTuple

import torch
from npu_ops._fuse.graph import ops, stores, value_types, views
from npu_ops._fuse.graph.buffers import Ramp
from npu_ops._fuse.graph.value_types import LARGEST_COUNT, Kind, Type
from npu_ops._fuse.graph.values import (
    DEVIATIONS,
    EXPONENTIALS,
    MAXIMUM,
    MINIMUM,
    SHIFT,
    SUM,
    Combiner,
    Load,
    Merged,
    Pieces,
    Reduction,
    Unfusable,
    Value,
    attribute,
    literal,
    load,
    reduction,
    rewritten,
    values_under,
)
from npu_ops._fuse.graph.windows import Window, long_axes, resized
from npu_ops._fuse.symbolic_sizes import ONE, Shape, Size, Sizes, code, expression

_PAIRWISE = {SUM: ops.add, MAXIMUM: ops.as_rule(ops.MAX), MINIMUM: ops.as_rule(ops.MIN)}


class Rows(NamedTuple):
    """Some axes of a shape, along which values are reduced. Results keep them, with the size 1."""

    sizes: Sizes
    shape: Shape
    axes: Collection[int]
    device: torch.device
    is_gradient: bool = False
    counts: bool = False
    """Whether sums of whole numbers have to be exact."""

    @property
    def length(self) -> Size:
        return expression(math.prod(self.shape[axis] for axis in self.axes))

    @property
    def kept_shape(self) -> Shape:
        return resized(self.shape, self.axes)

    def reduce(self, combiner: Combiner, value: Value) -> Value:
        if 0 in self.shape:
            raise Unfusable("it has no elements")
        if isinstance(value, Merged):
            inner = self._split(value.groups)
            found = inner.reduce(combiner, value.inner)
            return views.reshape(self.sizes, found, inner.kept_shape, self.kept_shape)
        if isinstance(value, Pieces):
            return self._reduce_pieces(combiner, value)
        if value.axes.isdisjoint(self.axes):
            return self._reduce_repeats(combiner, value)
        if combiner == SUM and (known := self._sum_without_a_pass(value)):
            return known
        return self._reduction(combiner, ops.as_tensor(value))

    def positions(self, ramp: Ramp) -> Value:
        """Each element's place in its row. The ramp has the row's length."""
        axes = sorted(set(self.axes).intersection(long_axes(self.shape)))
        if not self.sizes.less(self.length, expression(LARGEST_COUNT)):
            raise Unfusable(f"its rows have more than {LARGEST_COUNT} elements")
        strides = [math.prod(self.shape[x] for x in axes if x > axis) * ONE for axis in axes]
        moves = [(axis, -1, stride) for axis, stride in zip(axes, strides, strict=True)]
        return load(ramp, Window.of({}, moves)) if axes else literal(0)

    def pick(self, value: Value, index: Value, positions: Value) -> Value:
        """The element of each row at its index, or NaN if the index is outside the row.

        A step that waits for a reduction is done after the choice, on one element, so that picking
        from a log-softmax needs no further pass.
        """
        if groups := views.common_groups(self.sizes, [value, index]):
            inner = self._split(groups)
            found = inner.pick(
                *(views.split(self.sizes, x, groups) for x in (value, index, positions))
            )
            return views.reshape(self.sizes, found, inner.kept_shape, self.kept_shape)
        if isinstance(value, Pieces) or isinstance(index, Pieces):
            raise Unfusable("it picks from a tensor that was joined")
        waiting: set[Value] = set()
        for each in values_under([value]):
            is_per_row = isinstance(each, Reduction) and each.axes.isdisjoint(self.axes)
            if is_per_row or not waiting.isdisjoint(each.operands):
                waiting.add(each)

        def picked(each: Value) -> Value | None:
            if each.axes.isdisjoint(self.axes):
                return each
            if each in waiting or each.is_mask:
                return None
            chosen = ops.where(ops.equal(positions, index), each, MAXIMUM.identity)
            return self._reduction(MAXIMUM, chosen)

        return ops.where(self._holds(index), rewritten(value, picked), math.nan)

    def _split(self, groups: views.Groups) -> "Rows":
        axes = [inner for axis in self.axes for inner in views.split_axes(groups, axis)]
        return self._replace(shape=views.split_shape(groups, self.shape), axes=axes)

    def _holds(self, index: Value) -> Value:
        return ops.both(ops.step(ops.GE, index, 0), ops.less(index, attribute(code(self.length))))

    def _reduce_repeats(self, combiner: Combiner, value: Value) -> Value:
        """Every element of a row is the same."""
        if combiner == DEVIATIONS:
            return ops.sub(value, value)
        if combiner in (SHIFT, EXPONENTIALS):
            shift = ops.where(ops.equal(ops.step(ops.ABS, value), math.inf), 0, value)
            if combiner == SHIFT:
                return shift
            value, combiner = ops.exp(ops.sub(value, shift)), SUM
        if combiner != SUM or self.length == 1:
            return value
        return ops.mul(
            value, count(self.sizes, self.length) if self.counts else attribute(code(self.length))
        )

    def _sum_without_a_pass(self, value: Value) -> Value | None:
        """The gradient of `pick` is zero but at the index, so its sum is that one element."""
        if not self.is_gradient:
            return None
        if value.axes.isdisjoint(self.axes):
            return self._reduce_repeats(SUM, value)
        if ops.is_step(value, ops.ADD) and value.depth < 64:
            terms = [self._sum_without_a_pass(each) for each in value.operands]
            return ops.add(*terms) if all(terms) else None
        if not ops.is_step(value, ops.SELECT) or not ops.is_step(value.operands[0], ops.EQ):
            return None
        (positions, index), chosen, other = value.operands[0].operands, *value.operands[1:]
        is_one_hot = (
            isinstance(positions, Load)
            and isinstance(positions.buffer, Ramp)
            and positions is self.positions(positions.buffer)
            and index.type.is_integer
            and ops.is_literal(other, 0)
            and (index.axes | chosen.axes).isdisjoint(self.axes)
        )
        return ops.where(self._holds(index), chosen, 0) if is_one_hot else None

    def _reduce_pieces(self, combiner: Combiner, value: Pieces) -> Value:
        parts = [
            (part, self._replace(shape=resized(self.shape, [value.axis], part.length)))
            for part in value.parts
        ]
        if value.axis not in self.axes:
            each = [part._replace(value=own.reduce(combiner, part.value)) for part, own in parts]
            return views.join(self.sizes, value.axis, each)
        if combiner not in _PAIRWISE:
            raise Unfusable("its rows were joined from parts")

        def combined(values: list[Value]) -> Value:
            return functools.reduce(
                lambda a, b: views.elementwise(self.sizes, _PAIRWISE[combiner], [a, b]), values
            )

        first = parts[0][1]
        if all(self.sizes.same_shape(first.shape, own.shape) for _, own in parts):
            return first.reduce(combiner, combined([part.value for part, _ in parts]))
        return combined([own.reduce(combiner, part.value) for part, own in parts])

    def _reduction(self, combiner: Combiner, value: Value) -> Value:
        kept = [axis for axis in long_axes(self.shape) if axis not in self.axes]
        shape = resized(self.shape, set(kept) - value.axes)
        write = stores.Write.over(self.sizes, value, shape, Window.whole(resized(shape, self.axes)))
        if combiner == SUM and not self.counts:  # a sum of sums is one sum
            write = write.as_terms(self.sizes) or write
        outer = sorted(write.window.axes)
        row = [axis for axis in long_axes(write.space) if axis not in outer]
        ordered = write.seen(self.sizes, outer + row)
        places = ((source, axis + len(row), ONE) for axis, source, _ in ordered.window.moves)
        return reduction(
            combiner=combiner,
            terms=ordered.value,
            outer=ordered.space[: len(outer)],
            row=ordered.space[len(outer) :],
            order=tuple(outer + row),
            window=Window.of({}, places),
            type=self._type(combiner, value.type),
            is_gradient=self.is_gradient and combiner == SUM,
            device=self.device,
        )

    def _type(self, combiner: Combiner, terms: Type) -> Type:
        if combiner in (MAXIMUM, MINIMUM):
            return terms
        if combiner == SUM and self.counts and terms.kind == Kind.WHOLE:
            most = min(max(terms.magnitude, 1), LARGEST_COUNT)
            if self.sizes.less(self.length * int(most), expression(LARGEST_COUNT)):
                return value_types.whole(0 if terms.low >= 0 else -LARGEST_COUNT, LARGEST_COUNT)
        is_positive = combiner in (EXPONENTIALS, DEVIATIONS) or (combiner == SUM and terms.low >= 0)
        return Type(low=0) if is_positive else value_types.REAL


def count(sizes: Sizes, size: Size) -> Value:
    """A size as a number for integer arithmetic, which is exact if the size is small enough."""
    bound = expression(LARGEST_COUNT)
    is_small = sizes.less(size, bound) and sizes.less(-bound, size)
    low = 0 if size.is_nonnegative else -LARGEST_COUNT
    return attribute(
        code(size), value_types.whole(low, LARGEST_COUNT) if is_small else value_types.REAL
    )
