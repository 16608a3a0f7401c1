"""Views and joins of values. They move through the steps, until only leaves and writes see them."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from npu_ops._fuse.graph.values import Leaf, Merged, Part, Pieces, Unfusable, Value, rewritten
from npu_ops._fuse.graph.windows import Window, dense_strides, long_axes, numbered
from npu_ops._fuse.symbolic_sizes import ONE, ZERO, Shape, Size, Sizes, expression
from torch.utils._sympy.functions import FloorDiv

MOST_PARTS = 32

Groups = dict[int, Shape]


def view(sizes: Sizes, value: Value, window: Window, lengths: dict[int, Size]) -> Value:
    """`lengths` has the view's size along each axis, unless it takes the source's as it is."""
    if isinstance(value, Merged):
        return _view_merged(sizes, value, window, lengths)
    if isinstance(value, Pieces):
        return _view_pieces(sizes, value, window, lengths)
    return rewritten(value, lambda each: each.through(window) if isinstance(each, Leaf) else None)


def narrow(sizes: Sizes, value: Value, axis: int, start: Size, stride: Size, length: Size) -> Value:
    if axis not in value.axes:
        return value
    return view(sizes, value, part_window(value.axes, axis, start, stride, length), {axis: length})


def arrange(sizes: Sizes, value: Value, sources: dict[int, int]) -> Value:
    """Each axis takes the place of its source. Any other axis of the value is read at 0."""
    return view(sizes, value, Window.of({}, ((*pair, ONE) for pair in sources.items())), {})


def part_window(axes: Iterable[int], axis: int, start: Size, stride: Size, length: Size) -> Window:
    """A slice along `axis`, of something that varies along `axes`."""
    moves = [(each, each, stride if each == axis else ONE) for each in axes]
    return Window.of({axis: start}, (each for each in moves if each[0] != axis or length != 1))


def elementwise(sizes: Sizes, rule: Callable[..., Value], operands: Sequence[Any]) -> Value:
    """What `rule` makes of the operands, which it gets with no pieces and no merged axes."""
    if groups := common_groups(sizes, operands):
        inner = [split(sizes, x, groups) if isinstance(x, Value) else x for x in operands]
        return merge(elementwise(sizes, rule, inner), groups)
    cut = next((each for each in operands if isinstance(each, Pieces)), None)
    if cut is None:
        return rule(*operands)

    def inside(operand: Any, part: Part) -> Any:
        if operand is cut:
            return part.value
        return (
            narrow(sizes, operand, cut.axis, *part[:3]) if isinstance(operand, Value) else operand
        )

    parts = [
        part._replace(value=elementwise(sizes, rule, [inside(each, part) for each in operands]))
        for part in cut.parts
    ]
    return join(sizes, cut.axis, parts)


def innermost(value: Value) -> list[Value]:
    """The plain values that pieces or merged axes are made of."""
    if isinstance(value, Pieces | Merged):
        return [each for operand in value.operands for each in innermost(operand)]
    return [value]


# Pieces


def join(sizes: Sizes, axis: int, parts: Iterable[Part]) -> Value:
    flat = []
    for part in parts:
        if isinstance(part.value, Merged):
            raise Unfusable("it joins tensors whose axes were merged")
        if isinstance(part.value, Pieces) and part.value.axis == axis:
            flat += [
                Part(part.start + part.stride * each.start, part.stride * each.stride, *each[2:])
                for each in part.value.parts
            ]
        elif part.length != 0:
            flat.append(part)
    if not flat:
        raise Unfusable("it has no elements")
    if sum(len(innermost(part.value)) for part in flat) > MOST_PARTS:
        raise Unfusable(f"it has more than {MOST_PARTS} parts")
    flat.sort(key=lambda part: sizes.of(part.start))
    return flat[0].value if len(flat) == 1 else Pieces(axis, flat)


def scatter(sizes: Sizes, base: Value, axis: int, size: Size, part: Part) -> Value:
    """`base`, which has `size` elements along the axis, with a part replaced."""
    start, stride, length, _ = part
    if stride == 1 or length == 1:
        around = [(ZERO, ONE, start), (start + length, ONE, size - start - length)]
    else:
        every = sizes.pin(stride)
        first = sizes.pin(start) if sizes.less(start, stride) and every <= MOST_PARTS else None
        if first is None or not sizes.same(length, ceil_div(size - first, every)):
            raise Unfusable("its slice has a step, and stops short")
        stride = expression(every)
        around = [
            (expression(at), stride, ceil_div(size - at, every))
            for at in range(every)
            if at != first
        ]
    spans = [(at, by, sizes.length(count)) for at, by, count in around]
    rest = [Part(*span, narrow(sizes, base, axis, *span)) for span in spans if span[2] != 0]
    return join(sizes, axis, [part._replace(stride=ONE if length == 1 else stride), *rest])


def ceil_div(a: Size, b: Size) -> Size:
    return a if b == 1 else FloorDiv(a + b - 1, b)


def _view_pieces(sizes: Sizes, value: Pieces, window: Window, lengths: dict[int, Size]) -> Value:
    along = [move for move in window.moves if move[1] == value.axis]
    others = [move for move in window.moves if move[1] != value.axis]
    if len(along) > 1 or not all(stride.is_Integer for _, _, stride in along):
        raise Unfusable("it splits an axis that was joined")
    axis, _, step = along[0] if along else (0, 0, ONE)
    parts = []
    for part in value.parts:
        if along and axis not in lengths:
            found: Any = (*part[:3], ZERO, ONE)
        else:
            found = _overlap(sizes, window.start(value.axis), step, lengths.get(axis, ONE), part)
        if found is not None:
            start, stride, length, inner_start, inner_stride = found
            moves = [(axis, value.axis, inner_stride)] if length != 1 else []
            inner = Window.of({**dict(window.starts), value.axis: inner_start}, others + moves)
            inside = view(sizes, part.value, inner, {**lengths, axis: length})
            parts.append(Part(start, stride, length, inside))
    return join(sizes, axis, parts)


def _overlap(sizes: Sizes, start: Size, step: Size, length: Size, part: Part) -> Shape | None:
    """Where a slice meets a part: as a slice of the slice, then as a start and step in the part."""
    if (start, length) == (part.start, part.length) and (step == part.stride or length == 1):
        return ZERO, ONE, length, ZERO, ONE
    ours, theirs, distance = int(step), int(part.stride), start - part.start
    stride, inner_step = (each // math.gcd(ours, theirs) for each in (theirs, ours))
    phase = sizes.pin(distance % theirs) if theirs > 1 else 0
    first = next((i for i in range(stride) if (phase + ours * i) % theirs == 0), None)
    if first is None:
        return None
    inner = distance + ours * first
    inner = inner if theirs == 1 else FloorDiv(inner, theirs)
    begin = sizes.larger(ZERO, ceil_div(-inner, inner_step))
    end = sizes.smaller(ceil_div(length - first, stride), ceil_div(part.length - inner, inner_step))
    if not sizes.less(begin, end):
        return None
    found = first + stride * begin, stride, sizes.length(end - begin), inner + inner_step * begin
    return tuple(map(expression, (*found, inner_step)))


# Merged axes


def split_axes(groups: Groups, axis: int) -> list[int]:
    """The axes that stand for `axis` once the groups are split, the outermost first."""
    last = axis - sum(len(sizes) - 1 for other, sizes in groups.items() if other > axis)
    return list(range(last - len(groups.get(axis, [axis])) + 1, last + 1))


def split_shape(groups: Groups, shape: Shape) -> Shape:
    return tuple(each for axis, size in numbered(shape) for each in groups.get(axis, [size]))


def split_window(groups: Groups, axes: Iterable[int], already: Groups) -> Window:
    """Splits the groups of something that varies along `axes`, and has some `already` split."""
    moves = []
    for axis in axes:
        news, olds = split_axes(groups, axis), split_axes(already, axis)
        if len(news) == len(olds):
            moves += [(new, old, ONE) for new, old in zip(news, olds, strict=True)]
        else:
            strides = dense_strides(groups[axis])
            moves += [(new, olds[0], by) for new, by in zip(news, strides, strict=True)]
    return Window.of({}, moves)


def common_groups(sizes: Sizes, operands: Iterable[Any]) -> Groups:
    groups: Groups = {}
    for operand in operands:
        for axis, own in operand.groups.items() if isinstance(operand, Merged) else ():
            if not sizes.same_shape(groups.setdefault(axis, own), own):
                raise Unfusable("its operands merge different axes")
    return groups


def split(sizes: Sizes, value: Value, groups: Groups) -> Value:
    """The value over the axes that the groups stand for. They include any groups of its own."""
    inner, already = (value.inner, value.groups) if isinstance(value, Merged) else (value, {})
    if already.keys() == groups.keys():
        return inner
    return view(sizes, inner, split_window(groups, value.axes, already), {})


def merge(inner: Value, groups: Groups) -> Value:
    outermost = min(inner.axes, default=0)
    axes = [x for x in range(outermost, 0) if inner.axes.intersection(split_axes(groups, x))]
    if not groups or not axes:
        return inner
    if not groups.keys() <= set(axes):
        raise Unfusable("it is the same all along an axis that was merged")
    return Merged(inner, groups, frozenset(axes))


def reshape(sizes: Sizes, value: Value, old: Shape, new: Shape) -> Value:
    if not value.axes:
        return value
    if 0 in old:
        raise Unfusable("it has no elements")
    if isinstance(value, Merged):
        old = split_shape(value.groups, old)
        value = value.inner
    factors: dict[int, list[_Factor]] = {}
    for axis, factor in _common_factors(sizes, old, new):
        factors.setdefault(axis, []).insert(0, factor)
    varying = {axis: own for axis, own in factors.items() if any(x[0] in value.axes for x in own)}
    groups = {axis: tuple(x[2] for x in own) for axis, own in varying.items() if len(own) > 1}
    moves = [
        (inner, source, stride)
        for axis, own in varying.items()
        for inner, (source, stride, _) in zip(split_axes(groups, axis), own, strict=True)
    ]
    return merge(view(sizes, value, Window.of({}, moves), {}), groups)


def splitting(sizes: Sizes, old: Shape, new: Shape) -> Window | None:
    """The window that shows `old` in the shape `new`, if that takes no more than splitting axes."""
    moves, remaining, products = [], long_axes(new), list[Size]()
    for source in reversed(long_axes(old)):
        stride = ONE
        while remaining and sizes.of(stride) < sizes.of(old[source]):
            moves.append((remaining[-1], source, stride))
            stride *= new[remaining.pop()]
        products.insert(0, stride)
    fits = not remaining and sizes.same_shape(tuple(products), tuple(x for x in old if x != 1))
    return Window.of({}, moves) if fits else None


_Factor = tuple[int, Size, Size]
"""An axis of the old shape, a stride along it, and a length."""


def _common_factors(sizes: Sizes, old: Shape, new: Shape) -> Iterable[tuple[int, _Factor]]:
    """Cuts both shapes into the same factors, from the right. Each comes with its new axis."""
    olds = [(axis, ONE, old[axis]) for axis in long_axes(old)]
    news = [(axis, new[axis]) for axis in long_axes(new)]

    def quotient(a: Size, b: Size) -> Size:
        if not sizes.same(FloorDiv(a, b) * b, a):
            raise Unfusable("its axes cut across the old ones")
        return sizes.length(FloorDiv(a, b))

    while olds and news:
        (source, stride, have), (axis, want) = olds.pop(), news.pop()
        length = want if sizes.of(want) <= sizes.of(have) else have
        if sizes.of(want) < sizes.of(have):
            olds.append((source, stride * length, quotient(have, length)))
        elif not sizes.same(want, have):
            news.append((axis, quotient(want, length)))
        yield axis, (source, stride, length)


def _view_merged(sizes: Sizes, value: Merged, window: Window, lengths: dict[int, Size]) -> Value:
    """A view may move a merged axis, but not slice or split it."""
    groups: Groups = {}
    for source in value.axes & value.groups.keys():
        along = [(axis, by) for axis, old, by in window.moves if old == source]
        if len(along) != 1 or along[0][1] != 1 or along[0][0] in lengths or window.start(source):
            raise Unfusable("it takes part of an axis that was merged")
        groups[along[0][0]] = value.groups[source]
    moves = [
        (new, old, by)
        for axis, source, by in window.moves
        if source in value.axes
        for new, old in zip(split_axes(groups, axis), split_axes(value.groups, source), strict=True)
    ]
    starts = {split_axes(value.groups, axis)[0]: start for axis, start in window.starts}
    inner_lengths = {split_axes(groups, axis)[0]: length for axis, length in lengths.items()}
    return merge(view(sizes, value.inner, Window.of(starts, moves), inner_lengths), groups)
