"""Puts the writes of a graph together into launches, in an order with the calls of torch's ops."""

import math
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from npu_ops._fuse.graph import frames, ops, repeated_work, stores
from npu_ops._fuse.graph.buffers import Buffer, Call, with_viewed
from npu_ops._fuse.graph.frames import Blocked, Frame
from npu_ops._fuse.graph.launches import Launch, Target, Task, TooLarge, overwrites_too_soon
from npu_ops._fuse.graph.stored_values import StoredValues
from npu_ops._fuse.graph.stores import Store, Write
from npu_ops._fuse.graph.values import (
    Load,
    Reduction,
    Value,
    load,
    rewritten,
)
from npu_ops._fuse.graph.windows import Window
from npu_ops._fuse.symbolic_sizes import Shape, Sizes


@dataclass(eq=False)
class _Output:
    """One write of a store, which no launch has made yet."""

    store: Store
    write: Write
    reads: set[Buffer]
    rest: Write | None = None
    """What is left of the write, once earlier launches have been made for some of it."""


@dataclass
class _Draft:
    """A launch that more outputs may still join."""

    launch: Launch
    outputs: list[_Output]
    reads: set[Buffer] = field(default_factory=set)


class Schedule:
    """The tasks that make `roots`, from the buffers in `given` and those that nothing makes.

    Whatever is made early holds memory. So calls keep their order, and writes share a launch only
    if they read the same tensor, or if no call is left to wait for.
    """

    def __init__(
        self, sizes: Sizes, target: Target, roots: Iterable[Buffer], given: Collection[Buffer] = ()
    ) -> None:
        self.tasks: list[Task] = []
        self._sizes, self._target = sizes, target
        needed = stores.buffers_needed(roots, given)
        order = [x for x in needed if isinstance(x, Call | Store) and x not in given]
        self._made_here = set[Buffer](order)
        self._undone: dict[Buffer, None] = dict.fromkeys(order)
        writes = [
            (store, write)
            for store in order
            if isinstance(store, Store)
            for write in store.writes
            if not (store.into and write.value is load(store.into, write.window))
        ]
        self._stored = StoredValues(sizes, given, (write.value for _, write in writes))
        self._pending = [self._output(*each) for each in writes]
        for buffer in order:
            self._make(buffer)
        self.copied = [
            each
            for each in order
            if isinstance(each, Store) and overwrites_too_soon(sizes, self.tasks, each)
        ]
        """Updates that cannot be made in place, since something still reads the old values."""

    @property
    def launches(self) -> list[Launch]:
        return [task for task in self.tasks if isinstance(task, Launch)]

    def _output(self, store: Store, write: Write) -> _Output:
        return _Output(store, write, self._stored.buffers_read(write.value))

    def _make(self, buffer: Buffer) -> None:
        if isinstance(buffer, Call) and buffer in self._undone:
            self._call(buffer)
        while own := [each for each in self._pending if each.store is buffer]:
            self._call_early(own[0])
            self._advance(own[0])
        self._undone.pop(buffer, None)

    def _call(self, call: Call) -> None:
        self.tasks.append(call)
        del self._undone[call]

    def _call_early(self, first: _Output) -> None:
        """Runs torch's ready ops first, where their results let more outputs share this launch."""
        related = (each for each in self._pending if not first.reads.isdisjoint(each.reads))
        reads = (buffer for each in related for buffer in each.reads)
        awaited = set(with_viewed(reads))
        for call in [each for each in self._undone if isinstance(each, Call)]:
            is_early = call.is_view or (call in awaited and not call.keeps_its_turn)
            if is_early and self._undone.keys().isdisjoint(call.reads):
                self._call(call)

    def _finish(self, output: _Output) -> None:
        if output not in self._pending:
            self._pending.append(output)
        while output in self._pending:
            self._advance(output)

    def _advance(self, first: _Output) -> None:
        """Emits the launch that makes `first`, or else one that has to come before it."""
        write = self._as_launched(first)
        repeated = repeated_work.worth_a_launch(self._sizes, self._target, write)
        if repeated:
            first.rest = write._replace(
                value=self._apart(write.value, repeated, write.space, first)
            )
            return
        try:
            draft = self._start(first, write)
        except Blocked as error:
            self._finish(self._memory_output(error.reduction))
            return
        except TooLarge as error:
            self._cut(first, write, error.waiting)
            return
        left_out = [
            other
            for other in self._pending
            if other not in draft.outputs and self._may_join(other, first, draft.reads)
            if not self._join(draft, other)
        ]
        for other in left_out:
            if not self._join_in_parts(draft, other):
                self._join_reductions(draft, other.rest or other.write)
        space = first.write.space
        written = [each.write.value for each in draft.outputs if each.write.space == space]
        for value in self._stored.worth_keeping(written, space, self._made_here):
            self._join(draft, self._intermediate(value, space, first))
        self._emit(draft)

    def _as_launched(self, output: _Output) -> Write:
        """Its write with all that is in memory loaded, and as terms to add up if it is a sum."""
        write = self._unrounded(output)
        write = write._replace(value=self._stored.recall(write.value, write.space))
        write = write.as_terms(self._sizes) or write
        return write._replace(value=self._stored.recall(write.value, write.space))

    def _unrounded(self, output: _Output) -> Write:
        value = ops.before_rounding(output.write.value, output.store.dtype)
        return output.rest or output.write._replace(value=value)

    def _start(self, first: _Output, write: Write) -> _Draft:
        """A launch of `first` alone, in the frame that suits it. Raises Blocked and TooLarge."""
        sizes, reductions = self._sizes, frames.reductions_in(write.value)
        for frame in frames.row_frames(sizes, write):
            if draft := self._draft(frame, first, write):
                return draft
        if reductions:
            raise Blocked(reductions[0])
        # An output that needs no row may still share the row kernel of a neighbour.
        others = (each for each in self._pending if each is not first)
        neighbours = [x for x in others if not first.reads.isdisjoint(x.reads)]
        for other in (x for x in neighbours if self._may_join(x, first, first.reads)):
            own = self._as_launched(other)
            for frame in (*frames.row_frames(sizes, own), *frames.position_frames(sizes, own)):
                if (draft := self._try_draft(frame, first, write)) and self._join(draft, other):
                    return draft
        per_row = repeated_work.row_frames(sizes, self._target, write)
        for frame in (*frames.position_frames(sizes, write), *per_row):
            if draft := self._try_draft(frame, first, write):
                return draft
        launch = Launch.of(self._target, Frame(sizes, write.space), [(first.store, write)])
        return _Draft(launch, [first], set(first.reads))

    def _draft(self, frame: Frame, first: _Output, write: Write) -> _Draft | None:
        placed = frame.place(write, self._stored.recall)
        if placed is None:
            return None
        return _Draft(
            Launch.of(self._target, frame, [(first.store, placed)]), [first], set(first.reads)
        )

    def _try_draft(self, frame: Frame, first: _Output, write: Write) -> _Draft | None:
        try:
            return self._draft(frame, first, write)
        except (Blocked, TooLarge):
            return None

    def _may_join(self, other: _Output, first: _Output, reads: set[Buffer]) -> bool:
        if other.store.device != first.store.device or not self._undone.keys().isdisjoint(
            other.reads
        ):
            return False
        calls_are_left = any(isinstance(each, Call) for each in self._undone)
        if other.store.into and not first.store.into:
            # An update waits while anything else may still read the old values.
            spaces = {each.write.space for each in self._pending}
            reduces = any(frames.reductions_in(each.write.value) for each in self._pending)
            return not (calls_are_left or len(spaces) > 1 or reduces)
        return not calls_are_left or any(each.shape for each in reads & other.reads)

    def _join(self, draft: _Draft, output: _Output) -> bool:
        frame, launch = draft.launch.frame, draft.launch
        try:
            placed = frame.place(self._unrounded(output), self._stored.recall, launch.kernel.inputs)
            if placed is None:
                return False
            draft.launch = Launch.of(self._target, frame, [*launch.outputs, (output.store, placed)])
        except (Blocked, TooLarge):
            return False
        draft.outputs.append(output)
        draft.reads |= output.reads
        return True

    def _join_in_parts(self, draft: _Draft, output: _Output) -> bool:
        """A launch over one half of an axis can write both halves of an output that spans it."""
        writes = draft.launch.frame.parts_of(self._as_launched(output), self._target.launch_cycles)
        parts = [_Output(output.store, each, output.reads) for each in writes]
        trial = _Draft(draft.launch, [*draft.outputs, output], set(draft.reads))
        if output.store.into or not parts or not all(self._join(trial, each) for each in parts):
            return False
        draft.launch, draft.reads = trial.launch, trial.reads
        draft.outputs.append(output)
        return True

    def _join_reductions(self, draft: _Draft, later: Write) -> None:
        """A later launch would pass over the same elements for these, so this one takes them."""

        def elements(shape: Shape) -> int:
            return int(math.prod(map(self._sizes.of, shape)))

        for each in frames.reductions_in(self._stored.recall(later.value, later.space)):
            output = self._memory_output(each)
            if any(other.store is output.store for other in draft.outputs):
                continue
            is_as_large = elements(each.space) == elements(draft.launch.frame.space)
            if not (is_as_large and self._join(draft, output)):
                self._join_reductions(draft, later._replace(value=each.terms, space=each.space))

    def _memory_output(self, reduction: Reduction) -> _Output:
        store = stores.memory_of(reduction, self._target.compute)
        known = (each for each in self._pending if each.store is store)
        return next(known, None) or self._output(store, store.writes[0])

    def _cut(self, output: _Output, write: Write, waiting: list[Value]) -> None:
        """Puts some of an output that is too large for one kernel in memory."""
        for each in frames.reductions_in(write.value):
            terms = self._stored.recall(each.terms, each.space)
            is_own = each.whole is output.store.holds
            for other in frames.reductions_in(terms) if is_own else [each]:
                return self._finish(self._memory_output(other))
            loaded = self._apart(terms, [terms], each.space, output)
            output.rest = write._replace(value=each.changed(terms=loaded))
            return None
        # A mask that is only a test of a load would be no smaller for being stored.
        waiting = [each for each in waiting if not each.is_mask or each.depth > 2]
        if not waiting:
            raise RuntimeError("a step of it is beyond a kernel's limits")
        output.rest = write._replace(value=self._apart(write.value, waiting, write.space, output))
        return None

    def _apart(self, root: Value, values: list[Value], space: Shape, user: _Output) -> Value:
        """Makes launches that store the values, and gives `root` with loads in their place."""
        parts = [self._intermediate(each, space, user) for each in values]
        self._pending += parts
        loads: dict[Value, Value] = {}
        for part, value in zip(parts, values, strict=True):
            if part in self._pending:
                self._finish(part)
            moves = Window.ordering(sorted(value.axes)).moves
            found = load(part.store, Window.of({}, ((old, new, by) for new, old, by in moves)))
            self._stored.add(value, space, found)
            loads[value] = ops.as_mask(found) if value.is_mask else found
        return rewritten(root, loads.get)

    def _intermediate(self, value: Value, space: Shape, user: _Output) -> _Output:
        """It has only the axes along which the value varies."""
        own = Write(value, space, Window((), ())).seen(self._sizes, sorted(value.axes))
        compute, device = self._target.compute, user.store.device
        store = stores.dense_store("part", own.value, own.space, compute, device)
        self._made_here.add(store)
        return self._output(store, store.writes[0])

    def _emit(self, draft: _Draft) -> None:
        self.tasks.append(draft.launch)
        self._pending = [each for each in self._pending if each not in draft.outputs]
        for output in draft.outputs:
            store, (value, space, window) = output.store, output.write
            if all(each.store is not store for each in self._pending):
                self._undone.pop(store, None)
            is_exact = store.dtype == self._target.compute or store.dtype in value.type.fits
            if store.holds:
                self._stored.add_reduction(store)
            elif (
                is_exact
                and not store.into
                and not value.is_constant
                and not isinstance(value, Load)
            ):
                self._stored.add(value, space, load(store, window))
