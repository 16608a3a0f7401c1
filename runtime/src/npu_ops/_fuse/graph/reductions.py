"""Sums of values, and the writes that put a value in memory. A launch can only sum last."""

import math
from collections.abc import Collection, Iterator
from typing import NamedTuple

import torch
from npu_ops._fuse.graph import ops, views
from npu_ops._fuse.graph.ops import step
from npu_ops._fuse.graph.values import (
    Load,
    Number,
    Operation,
    Pieces,
    Sum,
    Value,
    Window,
    Write,
    load,
    long_axes,
    shared,
    values_under,
)
from npu_ops._fuse.symbolic_sizes import ONE, Shape, Sizes


class _Terms(NamedTuple):
    """A value as a sum that is yet to be taken. The write's window is on that value."""

    write: Write
    of_gradients: bool


def total(
    sizes: Sizes,
    value: Value,
    shape: Shape,
    axes: Collection[int],
    dtype: torch.dtype,
    device: torch.device,
    of_gradients: bool,
) -> Value:
    """The sum along `axes`, which stay in place."""

    def of(value: Value, shape: Shape) -> Value:
        return total(sizes, value, shape, axes, dtype, device, of_gradients)

    if isinstance(value, Pieces):
        parts = [(part, _resized(shape, value.axis, part.length)) for part in value.parts]
        if value.axis not in axes:
            summed = [part._replace(value=of(part.value, own)) for part, own in parts]
            return views.join(sizes, value.axis, summed)
        result, own = parts[0][0].value, parts[0][1]
        alike = all(sizes.same_shape(own, other) for _, other in parts)
        result = result if alike else of(result, own)
        for part, other in parts[1:]:
            more = part.value if alike else of(part.value, other)
            result = views.elementwise(sizes, lambda a, b: step(ops.ADD, a, b), [result, more])
        return of(result, own) if alike else result

    kept = Window((), tuple((axis, axis, ONE) for axis in long_axes(shape) if axis not in axes))
    if kept == Window.whole(shape):
        return value
    (terms,) = writes(sizes, value, shape, kept)
    own_axes = {axis for axis, _, _ in terms.window.moves}
    reduced = tuple(size if axis in own_axes else ONE for axis, size in _numbered(terms.space))
    write = terms._replace(window=Window.whole(reduced))
    buffer = shared(
        (write, of_gradients),
        lambda: Sum(
            name="sum",
            shape=reduced,
            strides=dense_strides(reduced),
            dtype=dtype,
            device=device,
            writes=[write],
            of_gradients=of_gradients,
        ),
    )
    return load(buffer, Window.of({}, ((old, axis, ONE) for axis, old, _ in terms.window.moves)))


def writes(sizes: Sizes, value: Value, shape: Shape, window: Window) -> Iterator[Write]:
    """What stores a value of `shape` in that window of a buffer. No space has an axis of size 1."""
    if isinstance(value, Pieces):
        for part in value.parts:
            inner = window.then(views.part_window(long_axes(shape), value.axis, *part[:3]))
            yield from writes(sizes, part.value, _resized(shape, value.axis, part.length), inner)
    elif terms := _as_terms(sizes, value, shape):
        yield terms.write._replace(window=window.then(terms.write.window))
    else:
        axes = long_axes(shape)
        squeezed = Window((), tuple((new, old, ONE) for new, old in _numbered(tuple(axes))))
        space = tuple(shape[axis] for axis in axes)
        tensor = ops.as_tensor(views.view(sizes, value, squeezed, {}))
        yield Write(tensor, space, window.then(squeezed))


def dense_strides(shape: Shape) -> Shape:
    strides = [ONE]
    for size in shape[:0:-1]:
        strides.insert(0, strides[0] * (size if size != 0 else 1))
    return tuple(strides[: len(shape)])


def _numbered(shape: Shape) -> Iterator[tuple[int, int]]:
    return zip(range(-len(shape), 0), shape, strict=True)


def _resized(shape: Shape, axis: int, size: int) -> Shape:
    return tuple(size if each == axis else own for each, own in _numbered(shape))


def _as_terms(sizes: Sizes, value: Value, shape: Shape) -> _Terms | None:
    """Moves the sum last, where the value is linear in sums that have its own shape.

    A sum that the user wrote keeps its terms, and may take a number as its factor. Autograd's
    move as far as they can, so that a gradient has one kernel whether or not it is broadcast.
    """
    found: dict[Value, _Terms] = {}
    waits: set[Value] = set()  # for sums that only this pass can take
    for each in values_under([value]):
        if isinstance(each, Load) and isinstance(each.buffer, Sum):
            terms = _loaded_terms(sizes, each, each.buffer, shape)
            waits.update([each] * each.buffer.of_gradients)
        elif isinstance(each, Operation):
            terms = _moved(sizes, each, found, waits) or _scaled(sizes, each, found)
            waits.update([each] * (not waits.isdisjoint(each.operands)))
        else:
            continue
        if terms:
            found[each] = terms
    return found.get(value)


def _loaded_terms(sizes: Sizes, value: Load, buffer: Sum, shape: Shape) -> _Terms | None:
    (write,), moves = buffer.writes, value.window.moves
    whole = (
        not value.window.starts
        and [axis for axis, _, _ in moves] == long_axes(shape)
        and sorted(source for _, source, _ in moves) == long_axes(buffer.shape)
        and all(by == 1 and sizes.same(shape[axis], buffer.shape[of]) for axis, of, by in moves)
    )
    if not whole:
        return None
    window = Window.of({}, ((source, axis, ONE) for axis, source, _ in moves))
    return _Terms(write._replace(window=window), buffer.of_gradients)


def _scaled(sizes: Sizes, value: Operation, found: dict[Value, _Terms]) -> _Terms | None:
    terms, by = found.get(value.operands[0]), value.operands[-1]
    by = by.operands[0] if ops.is_step(by, ops.FILL) else by
    if not terms or terms.of_gradients or not isinstance(by, Number) or 0 in terms.write.space:
        return None
    number = by.code or sizes.script.constant(by.value)
    if value.instruction == ops.DIV:
        number = f"{sizes.script.constant(_reciprocal)}({number})"
    elif value.instruction != ops.MUL:
        return None
    return _Terms(terms.write._replace(factor=f"{terms.write.factor} * {number}"), False)


def _reciprocal(number: float) -> float:
    return 1 / number if number else math.copysign(math.inf, number)


def _moved(
    sizes: Sizes, value: Operation, found: dict[Value, _Terms], waits: set[Value]
) -> _Terms | None:
    instruction, operands = value.instruction, value.operands
    sums = {x: found[x].write for x in operands if x in found and found[x].of_gradients}
    if not sums or any(each in waits and each not in sums for each in operands):
        return None
    first = next(iter(sums.values()))
    if instruction in (ops.MUL, ops.DIV):
        linear = operands[1] not in sums or (instruction == ops.MUL and operands[0] not in sums)
    else:
        linear = instruction in (ops.ADD, ops.SUB, ops.SELECT) and all(
            sums[each].window == first.window and sizes.same_shape(sums[each].space, first.space)
            if each in sums
            else ops.is_literal(each, 0)
            for each in operands[instruction.masks_in :]
        )
    if not linear:
        return None
    terms = [
        sums[x].value if x in sums else views.view(sizes, x, first.window, {}) for x in operands
    ]
    return _Terms(first._replace(value=ops.as_tensor(step(instruction, *terms))), True)
