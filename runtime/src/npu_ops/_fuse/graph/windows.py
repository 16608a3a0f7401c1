"""Views as data. Axes count from the right, as -1, -2 and so on, so broadcasting renames none."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, TypeVar

from npu_ops._fuse.symbolic_sizes import ONE, ZERO, Shape, Size

T = TypeVar("T")


class Window(NamedTuple):
    """A view of a source: the index of its first element, and how each of its axes moves."""

    starts: tuple[tuple[int, Size], ...]
    """An axis of the source and where the view starts along it, unless that is at 0."""
    moves: tuple[tuple[int, int, Size], ...]
    """An axis of the view, the axis of the source that it runs along, and its stride there."""

    @classmethod
    def of(cls, starts: dict[int, Size], moves: Iterable[tuple[int, int, Size]]) -> "Window":
        kept = sorted((axis, start) for axis, start in starts.items() if start != 0)
        return cls(tuple(kept), tuple(sorted(moves, key=lambda move: move[:2])))

    @classmethod
    def whole(cls, shape: Shape) -> "Window":
        return cls((), tuple((axis, axis, ONE) for axis in long_axes(shape)))

    @classmethod
    def ordering(cls, sources: Sequence[int], after: int = 0) -> "Window":
        """The view whose axes are these of the source, followed by `after` axes that stay still."""
        return cls((), tuple((axis - after, source, ONE) for axis, source in numbered(sources)))

    @property
    def axes(self) -> frozenset[int]:
        """The view's axes that move."""
        return frozenset(axis for axis, _, _ in self.moves)

    def start(self, axis: int) -> Size:
        return dict(self.starts).get(axis, ZERO)

    def then(self, view: "Window") -> "Window":
        """The window through which a `view` of this window sees the source."""
        starts, moves = dict(self.starts), []
        for axis, source, stride in self.moves:
            starts[source] = starts.get(source, ZERO) + stride * view.start(axis)
            moves += [(new, source, stride * by) for new, old, by in view.moves if old == axis]
        return Window.of(starts, moves)


def numbered(shape: Sequence[T]) -> Iterator[tuple[int, T]]:
    return enumerate(shape, -len(shape))


def long_axes(shape: Shape) -> list[int]:
    return [axis for axis, size in numbered(shape) if size != 1]


def resized(shape: Shape, axes: Iterable[int], size: Size = ONE) -> Shape:
    changed = set(axes)
    return tuple(size if axis in changed else own for axis, own in numbered(shape))


def dense_strides(shape: Shape) -> Shape:
    strides = [ONE]
    for size in shape[:0:-1]:
        strides.insert(0, strides[0] * (size if size != 0 else 1))
    return tuple(strides[: len(shape)])
