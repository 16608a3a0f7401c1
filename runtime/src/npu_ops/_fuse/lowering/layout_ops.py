"""The rules for ops that move elements and compute nothing, by their names in aten or prims.

A rule takes the sizes, the shapes of the op's last tensor argument and of its result, and then the
op's arguments.
"""

from collections.abc import Callable, Sequence
from typing import Any

from npu_ops._fuse.graph import views
from npu_ops._fuse.graph.values import Part, Unfusable, Value, literal
from npu_ops._fuse.graph.windows import resized
from npu_ops._fuse.symbolic_sizes import ONE, ZERO, Shape, Size, Sizes, expression


def _axis(dim: int, shape: Shape) -> int:
    return dim - len(shape) if dim >= 0 else dim


def _position(sizes: Sizes, index: Any, size: Size) -> Size:
    at = expression(index or 0)
    return sizes.larger(ZERO, at + size) if sizes.less(at, ZERO) else sizes.smaller(at, size)


def _same(sizes: Sizes, old: Shape, new: Shape, x: Value, *_: Any, **__: Any) -> Value:
    return x


def _reshape(sizes: Sizes, old: Shape, new: Shape, x: Value, *_: Any) -> Value:
    return views.reshape(sizes, x, old, new)


def _permute(sizes: Sizes, old: Shape, new: Shape, x: Value, dims: Sequence[int]) -> Value:
    return views.arrange(sizes, x, {at: _axis(dim, old) for at, dim in enumerate(dims, -len(dims))})


def _transpose(sizes: Sizes, old: Shape, new: Shape, x: Value, a: Any = 0, b: int = -1) -> Value:
    if isinstance(a, Sequence):  # that of prims
        return _permute(sizes, old, new, x, a)
    dims = list(range(len(old)))
    if dims:
        dims[a], dims[b] = dims[b], dims[a]
    return _permute(sizes, old, new, x, dims)


def _broadcast(
    sizes: Sizes, old: Shape, new: Shape, x: Value, _: Any, dims: Sequence[int]
) -> Value:
    return views.arrange(sizes, x, {_axis(dim, new): at for at, dim in enumerate(dims, -len(old))})


def _slice(
    sizes: Sizes,
    old: Shape,
    new: Shape,
    x: Value,
    dim: int = 0,
    start: Any = 0,
    end: Any = None,
    step: Any = 1,
) -> Value:
    axis = _axis(dim, old)
    first = _position(sizes, start, old[axis])
    return views.narrow(sizes, x, axis, first, expression(step), new[axis])


def _select(sizes: Sizes, old: Shape, new: Shape, x: Value, dim: int, index: Any) -> Value:
    kept = resized(old, [_axis(dim, old)])
    return views.reshape(sizes, _slice(sizes, old, kept, x, dim, index), kept, new)


def _unbind(sizes: Sizes, old: Shape, new: Sequence[Shape], x: Value, dim: int = 0) -> list[Value]:
    return [_select(sizes, old, shape, x, dim, index) for index, shape in enumerate(new)]


def _split(
    sizes: Sizes, old: Shape, new: Sequence[Shape], x: Value, _: Any, dim: int = 0
) -> list[Value]:
    axis = _axis(dim, old)
    lengths = [shape[axis] for shape in new]
    return [
        views.narrow(sizes, x, axis, sum(lengths[:index], ZERO), ONE, length)
        for index, length in enumerate(lengths)
    ]


def _cat(
    sizes: Sizes, old: Sequence[Shape], new: Shape, xs: Sequence[Value], dim: int = 0
) -> Value:
    axis, start, parts = _axis(dim, new), ZERO, []
    for x, shape in zip(xs, old, strict=True):
        if 0 not in shape:
            parts.append(Part(start, ONE, shape[axis], x))
            start += shape[axis]
    return views.join(sizes, axis, parts)


def _stack(
    sizes: Sizes, old: Sequence[Shape], new: Shape, xs: Sequence[Value], dim: int = 0
) -> Value:
    each = resized(new, [_axis(dim, new)])
    return _cat(
        sizes, [each] * len(xs), new, [views.reshape(sizes, x, old[0], each) for x in xs], dim
    )


def _slice_scatter(
    sizes: Sizes,
    old: Shape,
    new: Shape,
    base: Value,
    x: Value,
    dim: int = 0,
    start: Any = 0,
    end: Any = None,
    step: Any = 1,
) -> Value:
    axis = _axis(dim, new)
    first = _position(sizes, start, new[axis])
    last = new[axis] if end is None else sizes.larger(first, _position(sizes, end, new[axis]))
    length = views.ceil_div(last - first, expression(step))
    if not sizes.same_shape(old, resized(new, [axis], length)):
        raise Unfusable("its source does not have the shape of its slice")
    return views.scatter(sizes, base, axis, new[axis], Part(first, expression(step), old[axis], x))


def _select_scatter(
    sizes: Sizes, old: Shape, new: Shape, base: Value, x: Value, dim: int, index: Any
) -> Value:
    axis = _axis(dim, new)
    if not sizes.same_shape(old, new[: len(new) + axis] + new[len(new) + axis + 1 :]):
        raise Unfusable("its source does not have the shape of its slice")
    source = views.reshape(sizes, x, old, resized(new, [axis]))
    part = Part(_position(sizes, index, new[axis]), ONE, ONE, source)
    return views.scatter(sizes, base, axis, new[axis], part)


def _into_zeros(scatter: Callable[..., Value]) -> Callable[..., Value]:
    return lambda sizes, old, new, x, _, *where: scatter(sizes, old, new, literal(0), x, *where)


VIEWS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("alias", "detach", "expand", "view_of", "lift_fresh"), _same),
    **dict.fromkeys(("view", "_unsafe_view", "squeeze", "unsqueeze", "split_dim"), _reshape),
    **dict.fromkeys(("split", "split_with_sizes"), _split),
    **dict.fromkeys(("transpose", "t"), _transpose),
    "permute": _permute,
    "broadcast_in_dim": _broadcast,
    "slice": _slice,
    "select": _select,
    "unbind": _unbind,
}
COPIES: dict[str, Callable[..., Value]] = {
    **dict.fromkeys(("clone", "copy_strided", "lift_fresh_copy"), _same),
    "cat": _cat,
    "stack": _stack,
    "slice_scatter": _slice_scatter,
    "select_scatter": _select_scatter,
    "slice_backward": _into_zeros(_slice_scatter),
    "select_backward": _into_zeros(_select_scatter),
}
