"""Finds work on a broadcast operand, which a launch would repeat for each element.

Work that is the same all along a row is done once by a row kernel. Other work gets a launch of its
own, where that saves more than the launch costs.
"""

import math
from collections.abc import Iterator

from npu_ops._fuse.graph.frames import Frame
from npu_ops._fuse.graph.launches import Target
from npu_ops._fuse.graph.stores import Write
from npu_ops._fuse.graph.values import Operation, Reduction, Value, values_under
from npu_ops._fuse.symbolic_sizes import Shape, Sizes, expression

_LEAST_CYCLES = 6
"""Less work than this hides behind the memory's time."""
_LONG_ROW = 256
_LEAST_REPEATS = 4


def worth_a_launch(sizes: Sizes, target: Target, write: Write) -> list[Value]:
    repeated = _repeated(write)
    if any(row_frames(sizes, target, write)):
        repeated = [each for each in repeated if -1 in each.axes]
    if not _is_worth_it(sizes, target, write.space, repeated):
        return []

    def repeats(value: Value) -> bool:
        others = (
            size
            for axis, size in enumerate(write.space, -len(write.space))
            if axis not in value.axes
        )
        return not sizes.less(expression(math.prod(others)), expression(_LEAST_REPEATS))

    return [each for each in repeated if _cycles(target, [each]) > 2 and repeats(each)]


def row_frames(sizes: Sizes, target: Target, write: Write) -> Iterator[Frame]:
    per_row = [each for each in _repeated(write) if -1 not in each.axes]
    is_worth_it = _is_worth_it(sizes, target, write.space, per_row)
    if is_worth_it and not sizes.less(write.space[-1], expression(_LONG_ROW)):
        yield Frame.with_row(sizes, write.space, [-1])


def _repeated(write: Write) -> list[Value]:
    """The largest operations that lack an axis of the write, and wait for no reduction."""
    waiting: set[Value] = set()
    found: dict[Value, None] = {}
    for value in values_under([write.value]):
        if isinstance(value, Reduction) or not waiting.isdisjoint(value.operands):
            waiting.add(value)
        if len(value.axes) == len(write.space) or value in waiting:
            narrow = (each for each in value.operands if len(each.axes) < len(write.space))
            found |= dict.fromkeys(each for each in narrow if each not in waiting)
    return [x for x in found if isinstance(x, Operation) and not x.is_constant and not x.is_mask]


def _cycles(target: Target, values: list[Value]) -> float:
    return sum(
        target.cycles(each.op) for each in values_under(values) if isinstance(each, Operation)
    )


def _is_worth_it(sizes: Sizes, target: Target, space: Shape, values: list[Value]) -> bool:
    cycles = _cycles(target, values)
    if cycles < _LEAST_CYCLES:
        return False
    return sizes.less(expression(int(target.launch_cycles / cycles)), expression(math.prod(space)))
