"""What a formula becomes: values, which are functions of an index, and buffers in memory.

A value has no shape. Axes count from the right, as -1, -2 and so on, and a value names those along
which it varies, so broadcasting costs nothing. Equal values are one object.
"""

import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import torch
from npu_ops._fuse.symbolic_sizes import ONE, ZERO, Shape, Size

T = TypeVar("T")


class Unfusable(Exception):
    """An op has to run as torch's. The argument says why."""


class Window(NamedTuple):
    """A view, as the index of its first element and the way that each of its axes moves."""

    starts: tuple[tuple[int, Size], ...]
    """An axis of the source and where it starts, unless that is at 0."""
    moves: tuple[tuple[int, int, Size], ...]
    """An axis of the view, the axis of the source that it runs along, and its step."""

    @classmethod
    def of(cls, starts: dict[int, Size], moves: Iterable[tuple[int, int, Size]]) -> "Window":
        kept = sorted((axis, start) for axis, start in starts.items() if start != 0)
        return cls(tuple(kept), tuple(sorted(moves)))

    @classmethod
    def whole(cls, shape: Shape) -> "Window":
        return cls((), tuple((axis, axis, ONE) for axis in long_axes(shape)))

    def start(self, axis: int) -> Size:
        return dict(self.starts).get(axis, ZERO)

    def then(self, view: "Window") -> "Window":
        """The window through which `view` of this window sees the source."""
        starts, moves = dict(self.starts), []
        for axis, source, step in self.moves:
            starts[source] = starts.get(source, ZERO) + step * view.start(axis)
            moves += [(new, source, step * by) for new, old, by in view.moves if old == axis]
        return Window.of(starts, moves)


def long_axes(shape: Shape) -> list[int]:
    return [axis for axis in range(-len(shape), 0) if shape[axis] != 1]


class Value:
    operands: Sequence["Value"] = ()
    axes: frozenset[int] = frozenset()
    depth = 0


@dataclass(eq=False)
class Number(Value):
    value: float | None
    """None if only a call gives it."""
    code: str | None = None
    """The Python that gives it to the kernel as an attribute. Without, it is written there."""


@dataclass(eq=False)
class Load(Value):
    buffer: "Buffer"
    window: Window

    def __post_init__(self) -> None:
        self.axes = frozenset(axis for axis, _, _ in self.window.moves)


@dataclass(eq=False, repr=False)
class Operation(Value):
    """One line of a kernel."""

    instruction: Any
    operands: Sequence[Value]

    def __post_init__(self) -> None:
        self.axes = frozenset().union(*(each.axes for each in self.operands))
        self.depth = 1 + max(each.depth for each in self.operands)


class Part(NamedTuple):
    start: Size
    step: Size
    length: Size
    value: Value


@dataclass(eq=False, repr=False)
class Pieces(Value):
    """Parts that cover an axis between them. No step or sum has pieces inside it."""

    axis: int
    parts: Sequence[Part]

    def __post_init__(self) -> None:
        self.operands = [part.value for part in self.parts]
        self.axes = frozenset([self.axis]).union(*(each.axes for each in self.operands))


@dataclass(eq=False, repr=False, kw_only=True)
class Buffer:
    """A tensor that a program holds. With no dtype, it is some other object."""

    name: str
    shape: Shape = ()
    strides: Shape = ()
    dtype: torch.dtype | None = None
    device: torch.device | None = None


@dataclass(eq=False, repr=False, kw_only=True)
class Call(Buffer):
    """What one of torch's ops gives. Its arguments may hold buffers and sizes."""

    target: Any
    arguments: Any
    keywords: Any
    reads: Sequence[Buffer]
    is_view: bool = False
    keeps_its_turn: bool = False
    reason: str | None = None


class Write(NamedTuple):
    """A value over a space. It is summed along each axis that the window does not move along."""

    value: Value
    space: Shape
    window: Window
    factor: str = "1"
    """Python for a number that multiplies the sums."""

    @property
    def sums(self) -> bool:
        return len(self.window.moves) < len(self.space)


@dataclass(eq=False, repr=False, kw_only=True)
class Store(Buffer):
    """What kernels write."""

    writes: Sequence[Write] = field(default_factory=list)
    into: Buffer | None = None
    """The argument that it updates in place."""


@dataclass(eq=False, repr=False, kw_only=True)
class Sum(Store):
    """One write, with the axes of its space."""

    of_gradients: bool


_shared: weakref.WeakValueDictionary[Any, Any] = weakref.WeakValueDictionary()


def shared(key: Any, make: Callable[[], T]) -> T:
    found: T | None = _shared.get(key)
    if found is None:
        found = _shared[key] = make()
    return found


def literal(value: float) -> Number:
    return shared(repr(float(value)), lambda: Number(float(value)))  # repr tells 0.0 from -0.0


def attribute(code: str) -> Number:
    return shared(("attribute", code), lambda: Number(None, code))


def load(buffer: Buffer, window: Window | None = None) -> Load:
    through = Window.whole(buffer.shape) if window is None else window
    return shared((buffer, through), lambda: Load(buffer, through))


def raw_step(instruction: Any, operands: Sequence[Value]) -> Operation:
    return shared((instruction, *operands), lambda: Operation(instruction, tuple(operands)))


def post_order(roots: Iterable[T], children: Callable[[T], Iterable[T]]) -> Iterator[T]:
    """Each node after its children, once. Formulas are too deep for recursion."""
    seen: set[T] = set()
    stack: list[tuple[Any, Iterator[T]]] = [(None, iter(roots))]
    while stack:
        node, remaining = stack[-1]
        child = next((each for each in remaining if each not in seen), None)
        if child is not None:
            seen.add(child)
            stack.append((child, iter(children(child))))
        elif stack.pop() and stack:
            yield node


def values_under(roots: Iterable[Value]) -> Iterator[Value]:
    """With the deepest operand first, which keeps the fewest values waiting."""
    return post_order(roots, lambda value: sorted(value.operands, key=lambda each: -each.depth))


def buffers_under(values: Iterable[Value]) -> list[Buffer]:
    return list({each.buffer: 0 for each in values_under(values) if isinstance(each, Load)})


def sources(buffer: Buffer) -> Sequence[Buffer]:
    if isinstance(buffer, Store):
        return buffers_under(write.value for write in buffer.writes)
    return buffer.reads if isinstance(buffer, Call) else ()
