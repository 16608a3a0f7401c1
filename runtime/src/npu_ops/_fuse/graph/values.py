"""The fuser's graph. A value is a function of an index, with a type but with no shape or memory.

A value names the axes along which it varies, so broadcasting costs nothing. Within one trace, equal
values are one object: each is remembered by the buffer or value that it is made from.
"""

import math
import weakref
from collections.abc import Callable, Iterable, Iterator, MutableMapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import torch
from npu_ops._fuse.graph import value_types
from npu_ops._fuse.graph.buffers import Buffer, Ramp
from npu_ops._fuse.graph.value_types import LARGEST_COUNT, Kind, Type
from npu_ops._fuse.graph.windows import Window
from npu_ops._fuse.symbolic_sizes import Shape, Size

T = TypeVar("T")


class Unfusable(Exception):
    """An op has to run as torch's. The argument says why."""


class Op(NamedTuple):
    """Something that a kernel does to each element. `codegen.rendering` has the C++ for it."""

    name: str
    infer: Callable[..., Type] = lambda *_: value_types.REAL
    """Gives the result's type from the types of the operands."""
    masks_in: int = 0
    """How many of its first operands are masks. The others are floats."""
    takes_number: bool = False
    """Whether its last operand may be a number, and not a tensor filled with that number."""
    kernel: Any = None
    """The kernel of an imported op, if the op runs that."""


class Combiner(NamedTuple):
    """How a reduction makes one number of many."""

    name: str
    identity: float
    """A term that changes nothing, or NaN if there is none."""


SUM, MAXIMUM, MINIMUM = Combiner("sum", 0), Combiner("max", -math.inf), Combiner("min", math.inf)
# A kernel finds these two in one pass. The shift is the maximum, or 0 if that is infinite, and the
# second is the sum of exp(term - shift).
SHIFT, EXPONENTIALS = Combiner("shift", -math.inf), Combiner("exponentials", -math.inf)
# These two are also found in one pass. The second is the sum of (term - mean)^2.
MEAN, DEVIATIONS = Combiner("mean", math.nan), Combiner("deviations", math.nan)


class Value:
    operands: Sequence["Value"] = ()
    axes: frozenset[int] = frozenset()
    type: Type = value_types.REAL
    depth = 0
    derived: dict[Any, Any] | None = None
    """The values that are made from it. None for a constant, which reads no tensor."""

    @property
    def is_mask(self) -> bool:
        return self.type.kind == Kind.MASK

    @property
    def is_constant(self) -> bool:
        return self.derived is None


@dataclass(eq=False)
class Number(Value):
    value: float | None
    """None if only a call gives it."""
    code: str | None
    """The Python that gives it to the kernel as an attribute. With None, it is in the C++."""
    type: Type = field()


class Leaf(Value):
    """Elements that are not computed one by one, seen through a window."""

    window: Window

    def through(self, window: Window) -> "Leaf":
        raise NotImplementedError


@dataclass(eq=False)
class Load(Leaf):
    buffer: Buffer
    window: Window

    def __post_init__(self) -> None:
        self.axes, self.derived = self.window.axes, {}
        if isinstance(self.buffer, Ramp):
            self.type = value_types.whole(0, LARGEST_COUNT)
        elif self.buffer.dtype:
            self.type = value_types.of_dtype(self.buffer.dtype)

    def through(self, window: Window) -> "Load":
        return load(self.buffer, self.window.then(window))


@dataclass(eq=False, repr=False)
class Reduction(Leaf):
    """The combination of `terms` along the last axes of a space, which are called its row.

    The results have the shape `outer`, and the window is on those. They take memory only if a
    launch needs them that does not compute them.
    """

    combiner: Combiner
    terms: Value
    outer: Shape
    row: Shape
    order: tuple[int, ...]
    """For each axis of the space, its place in the tensor that was reduced."""
    window: Window
    type: Type = field()
    is_gradient: bool
    """Autograd made it, and not the user, so its terms may be rearranged."""
    device: torch.device

    def __post_init__(self) -> None:
        self.axes, self.derived = self.window.axes, {}
        self.depth = self.terms.depth + 1

    @property
    def space(self) -> Shape:
        return self.outer + self.row

    @property
    def whole(self) -> "Reduction":
        """All of its results, each once."""
        return self.changed(window=Window.whole(self.outer))

    def through(self, window: Window) -> "Reduction":
        return self.changed(window=self.window.then(window))

    def changed(self, **fields: Any) -> "Reduction":
        return reduction(**{name: getattr(self, name) for name in self.__match_args__} | fields)


@dataclass(eq=False, repr=False)
class Operation(Value):
    """One step of a kernel."""

    op: Op
    operands: Sequence[Value]

    def __post_init__(self) -> None:
        self.axes = frozenset().union(*(each.axes for each in self.operands))
        self.depth = 1 + max(each.depth for each in self.operands)
        self.type = self.op.infer(*(each.type for each in self.operands))
        self.derived = None if all(each.is_constant for each in self.operands) else {}


class Part(NamedTuple):
    start: Size
    stride: Size
    length: Size
    value: Value


@dataclass(eq=False, repr=False)
class Pieces(Value):
    """Parts that cover an axis between them, as `cat` gives. No operation has pieces inside it."""

    axis: int
    parts: Sequence[Part]

    def __post_init__(self) -> None:
        self.operands = [part.value for part in self.parts]
        self.axes = frozenset([self.axis]).union(*(each.axes for each in self.operands))


@dataclass(eq=False, repr=False)
class Merged(Value):
    """A value some of whose axes are several of `inner`'s, as `flatten` gives.

    Operands may not be dense, so kernels never merge axes. They work on `inner`, and split every
    other operand to match. Neither an operation nor pieces have a merged value inside.
    """

    inner: Value
    groups: dict[int, Shape]
    """For each merged axis, the sizes of the axes that it stands for."""
    axes: frozenset[int]

    def __post_init__(self) -> None:
        self.operands = [self.inner]


# A constant holds no tensor, dtype or device, so all traces may share it.
_constants: MutableMapping[Any, Any] = weakref.WeakValueDictionary()


def _shared(table: dict[Any, Any] | None, key: Any, make: Callable[[], T]) -> T:
    known = _constants if table is None else table
    found: T | None = known.get(key)
    if found is None:
        found = known[key] = make()
    return found


def literal(value: float) -> Number:
    number = float(value)
    # repr tells 0.0 from -0.0.
    return _shared(None, repr(number), lambda: Number(number, None, value_types.of_number(number)))


def attribute(code: str, known: Type = value_types.REAL) -> Number:
    return _shared(None, (code, known), lambda: Number(None, code, known))


def load(buffer: Buffer, window: Window | None = None) -> Load:
    through = Window.whole(buffer.shape) if window is None else window
    return _shared(buffer.derived, through, lambda: Load(buffer, through))


def operation(op: Op, operands: Sequence[Value]) -> Operation:
    """Exactly this op of these operands. `ops.step` also converts and simplifies them."""
    table = next((each.derived for each in operands if not each.is_constant), None)
    return _shared(table, (op, *operands), lambda: Operation(op, tuple(operands)))


def reduction(**fields: Any) -> Reduction:
    key = tuple(fields[name] for name in Reduction.__match_args__)
    return _shared(fields["terms"].derived, key, lambda: Reduction(**fields))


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
    """Down to the leaves, with the deepest operand first, which keeps the fewest values waiting."""
    return post_order(roots, lambda value: sorted(value.operands, key=lambda each: -each.depth))


def sources_of(value: Value) -> Sequence[Value]:
    """Its operands, or the terms of a reduction."""
    return [value.terms] if isinstance(value, Reduction) else value.operands


def rewritten(root: Value, replace: Callable[[Value], Value | None]) -> Value:
    """The same operations, on whatever `replace` gives for the values that they read."""
    now: dict[Value, Value] = {}

    def operands(value: Value) -> Sequence[Value]:
        if (found := replace(value)) is None:
            return value.operands
        now[value] = found
        return ()

    for each in post_order([root], operands):
        if each not in now:
            is_step = isinstance(each, Operation)
            now[each] = operation(each.op, [now[x] for x in each.operands]) if is_step else each  # type: ignore[attr-defined]
    return now[root]
