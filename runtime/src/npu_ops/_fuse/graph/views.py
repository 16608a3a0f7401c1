"""Views and joins of values. They move through the steps, until only loads and writes see them."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from npu_ops._fuse.graph.values import (
    Load,
    Operation,
    Part,
    Pieces,
    Unfusable,
    Value,
    Window,
    load,
    long_axes,
    raw_step,
    values_under,
)
from npu_ops._fuse.symbolic_sizes import ONE, ZERO, Shape, Size, Sizes, expression
from torch.utils._sympy.functions import FloorDiv

MOST_PARTS = 32


def _ceil_div(a: Size, b: int) -> Size:
    return a if b == 1 else FloorDiv(a + b - 1, b)


def part_window(axes: Iterable[int], axis: int, start: Size, step: Size, length: Size) -> Window:
    """Of something that varies along `axes`."""
    moves = [(each, each, step if each == axis else ONE) for each in axes]
    return Window.of({axis: start}, (each for each in moves if each[0] != axis or length != 1))


def join(sizes: Sizes, axis: int, parts: Iterable[Part]) -> Value:
    flat = []
    for part in parts:
        if isinstance(part.value, Pieces) and part.value.axis == axis:
            flat += [
                Part(part.start + part.step * each.start, part.step * each.step, *each[2:])
                for each in part.value.parts
            ]
        elif part.length != 0:
            flat.append(part)
    if not flat:
        raise Unfusable("it has no elements")
    if sum(_count(part.value) for part in flat) > MOST_PARTS:
        raise Unfusable(f"it has more than {MOST_PARTS} parts")
    flat.sort(key=lambda part: sizes.of(part.start))
    return flat[0].value if len(flat) == 1 else Pieces(axis, flat)


def _count(value: Value) -> int:
    return sum(map(_count, value.operands)) if isinstance(value, Pieces) else 1


def view(sizes: Sizes, value: Value, window: Window, lengths: dict[int, Size]) -> Value:
    """`lengths` has the view's size along each axis, unless it takes the source's as it is."""
    if isinstance(value, Pieces):
        return _view_pieces(sizes, value, window, lengths)
    moved: dict[Value, Value] = {}
    for each in values_under([value]):
        if isinstance(each, Operation):
            moved[each] = raw_step(each.instruction, [moved[operand] for operand in each.operands])
        else:
            moved[each] = (
                load(each.buffer, each.window.then(window)) if isinstance(each, Load) else each
            )
    return moved[value]


def _view_pieces(sizes: Sizes, value: Pieces, window: Window, lengths: dict[int, Size]) -> Value:
    along = [move for move in window.moves if move[1] == value.axis]
    others = [move for move in window.moves if move[1] != value.axis]
    if len(along) > 1 or not all(step.is_Integer for _, _, step in along):
        raise Unfusable("it splits an axis that was joined")
    axis, _, step = along[0] if along else (0, 0, ONE)
    parts = []
    for part in value.parts:
        if along and axis not in lengths:
            found: Any = (*part[:3], ZERO, ONE)
        else:
            found = _overlap(sizes, window.start(value.axis), step, lengths.get(axis, ONE), part)
        if found is not None:
            start, stride, length, inner_start, inner_step = found
            moves = [(axis, value.axis, inner_step)] if length != 1 else []
            inner = Window.of({**dict(window.starts), value.axis: inner_start}, others + moves)
            inside = view(sizes, part.value, inner, {**lengths, axis: length})
            parts.append(Part(start, stride, length, inside))
    return join(sizes, axis, parts)


def _overlap(sizes: Sizes, start: Size, step: Size, length: Size, part: Part) -> Shape | None:
    """Where a slice meets a part: as a slice of the slice, then as a start and step in the part."""
    if (start, length) == (part.start, part.length) and (step == part.step or length == 1):
        return ZERO, ONE, length, ZERO, ONE
    ours, theirs, distance = int(step), int(part.step), start - part.start
    stride, inner_step = (each // math.gcd(ours, theirs) for each in (theirs, ours))
    phase = sizes.pin(distance % theirs) if theirs > 1 else 0
    first = next((i for i in range(stride) if (phase + ours * i) % theirs == 0), None)
    if first is None:
        return None
    inner = distance + ours * first
    inner = inner if theirs == 1 else FloorDiv(inner, theirs)
    begin = sizes.larger(ZERO, _ceil_div(-inner, inner_step))
    end = sizes.smaller(
        _ceil_div(length - first, stride), _ceil_div(part.length - inner, inner_step)
    )
    if not sizes.less(begin, end):
        return None
    found = first + stride * begin, stride, sizes.length(end - begin), inner + inner_step * begin
    return tuple(map(expression, (*found, inner_step)))


def narrow(sizes: Sizes, value: Value, axis: int, start: Size, step: Size, length: Size) -> Value:
    if axis not in value.axes:
        return value
    return view(sizes, value, part_window(value.axes, axis, start, step, length), {axis: length})


def elementwise(sizes: Sizes, row: Callable[..., Value], operands: Sequence[Any]) -> Value:
    """A row of its operands, part by part if any is in pieces."""
    cut = next((each for each in operands if isinstance(each, Pieces)), None)
    if cut is None:
        return row(*operands)

    def inside(operand: Any, part: Part) -> Any:
        if operand is cut:
            return part.value
        return (
            narrow(sizes, operand, cut.axis, *part[:3]) if isinstance(operand, Value) else operand
        )

    parts = [
        part._replace(value=elementwise(sizes, row, [inside(each, part) for each in operands]))
        for part in cut.parts
    ]
    return join(sizes, cut.axis, parts)


def arrange(sizes: Sizes, value: Value, sources: dict[int, int]) -> Value:
    """Each axis takes the place of its source. Any other axis of the value is read at 0."""
    return view(sizes, value, Window.of({}, ((*pair, ONE) for pair in sources.items())), {})


def reshape(sizes: Sizes, value: Value, old: Shape, new: Shape) -> Value:
    """Axes of size 1 may come and go, and others may be split. Few can be merged."""
    if not value.axes:
        return value
    if 0 in old:
        raise Unfusable("it has no elements")
    if _interleaves(sizes, value, old, new):
        assert isinstance(value, Pieces)
        rows = (*old[:-1], ONE), (*new[:-1], old[-2])
        count = expression(len(value.parts))
        parts = [
            Part(expression(index), count, old[-2], reshape(sizes, part.value, *rows))
            for index, part in enumerate(value.parts)
        ]
        return join(sizes, -1, parts)
    moves, remaining = [], long_axes(new)
    for source in reversed(long_axes(old)):
        step = ONE
        while remaining and sizes.of(step) < sizes.of(old[source]):
            moves.append((remaining[-1], source, step))
            step *= new[remaining.pop()]
        if not sizes.same(step, old[source]):
            raise Unfusable("it merges axes")
    return view(sizes, value, Window.of({}, moves), {})


def _interleaves(sizes: Sizes, value: Value, old: Shape, new: Shape) -> bool:
    """Whether it flattens a stack into the axis before."""
    stacked = isinstance(value, Pieces) and value.axis == -1 and len(old) > 1
    return (
        stacked
        and sizes.same(old[-1], len(value.operands))
        and sizes.same(new[-1], old[-1] * old[-2])
    )


def scatter(sizes: Sizes, base: Value, axis: int, size: Size, part: Part) -> Value:
    """`base`, which has `size` elements along the axis, with a part replaced."""
    start, step, length, _ = part
    if step == 1 or length == 1:
        around = [(ZERO, ONE, start), (start + length, ONE, size - start - length)]
    else:
        every = sizes.pin(step)
        first = sizes.pin(start) if sizes.less(start, step) and every <= MOST_PARTS else None
        if first is None or not sizes.same(length, _ceil_div(size - first, every)):
            raise Unfusable("its slice has a step, and stops short")
        step = expression(every)
        around = [
            (expression(at), step, _ceil_div(size - at, every))
            for at in range(every)
            if at != first
        ]
    spans = [(at, by, sizes.length(count)) for at, by, count in around]
    rest = [Part(*span, narrow(sizes, base, axis, *span)) for span in spans if span[2] != 0]
    return join(sizes, axis, [part._replace(step=ONE if length == 1 else step), *rest])
