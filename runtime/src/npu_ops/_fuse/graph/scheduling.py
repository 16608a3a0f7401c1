"""Puts the writes of a formula together into launches, in an order with torch's calls."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field

import torch
from npu_ops._fuse.codegen import kernel_source
from npu_ops._fuse.graph import ops, reductions
from npu_ops._fuse.graph.values import (
    Buffer,
    Call,
    Load,
    Operation,
    Store,
    Value,
    Window,
    Write,
    load,
    post_order,
    raw_step,
    sources,
    values_under,
)
from npu_ops._fuse.symbolic_sizes import Shape, Sizes


@dataclass(eq=False)
class Output:
    """One write of a store."""

    store: Store
    write: Write
    values: set[Value] = field(init=False)
    needs: set[Buffer] = field(init=False)

    def __post_init__(self) -> None:
        self.values = {
            v for v in values_under([self.write.value]) if isinstance(v, Operation | Load)
        }
        self.needs = {each.buffer for each in self.values if isinstance(each, Load)}


@dataclass
class Group:
    space: Shape
    outputs: list[Output]
    stage: kernel_source.Stage


Task = Call | Group


def reads(task: Task) -> Sequence[Buffer]:
    return task.reads if isinstance(task, Call) else [each.buffer for each in task.stage.inputs]


class Schedule:
    """The tasks that make `roots`, given the buffers in `given` and those that nothing makes.

    In a `large` graph, calls keep their order and only writes that share something share a launch,
    since anything done early holds memory.
    """

    def __init__(
        self,
        sizes: Sizes,
        compute: torch.dtype,
        roots: Iterable[Buffer],
        given: Collection[Buffer] = (),
        large: bool = False,
    ) -> None:
        self.tasks: list[Task] = []
        self.compute = compute
        self._sizes, self._large = sizes, large
        self.buffers = list(post_order(roots, lambda each: () if each in given else sources(each)))
        order = [
            each for each in self.buffers if isinstance(each, Call | Store) and each not in given
        ]
        self._undone: dict[Buffer, None] = dict.fromkeys(order)
        self._pending = [
            Output(each, write)
            for each in order
            if isinstance(each, Store)
            for write in each.writes
            if not (each.into and write.value is load(each.into, write.window))
        ]
        self._stored: dict[Value, list[tuple[Shape, Load]]] = defaultdict(list)
        self._users: dict[Value, list[Value]] = defaultdict(list)
        for value in values_under(each.write.value for each in self._pending):
            for operand in value.operands:
                self._users[operand].append(value)
        self._computed: set[Value] = set()
        for buffer in order:
            self._make(buffer)
        self.copied = [each for each in order if isinstance(each, Store) and self._clobbers(each)]
        """Updates that cannot be made in place, since something still reads the old values."""

    def _make(self, buffer: Buffer) -> None:
        if isinstance(buffer, Call) and buffer in self._undone:
            self._call(buffer)
        while own := [each for each in self._pending if each.store is buffer]:
            # What those give may let more writes join the launch.
            for call in [each for each in self._undone if isinstance(each, Call)]:
                early = call.is_view or not (self._large or call.keeps_its_turn)
                if early and self._undone.keys().isdisjoint(call.reads):
                    self._call(call)
            self._launch(own[0])
        self._undone.pop(buffer, None)

    def _call(self, call: Call) -> None:
        self.tasks.append(call)
        del self._undone[call]

    def _launch(self, first: Output) -> None:
        space, group = first.write.space, [first]
        stage = self._cut_to_fit(first)
        shared = set(first.values)
        # An update waits while anything else may still read the old values.
        may_update = first.store.into or not (
            any(isinstance(each, Call) for each in self._undone)
            or any(each.write.sums or each.write.space != space for each in self._pending)
        )
        for other in self._pending:
            if other is first or not self._undone.keys().isdisjoint(other.needs):
                continue
            related = not self._large or any(each.axes for each in shared & other.values)
            alike = other.store.device == first.store.device and (
                may_update or not other.store.into
            )
            if related and alike and self._sizes.same_shape(space, other.write.space):
                stage = self._try_adding(group, other) or stage
                shared |= other.values if group[-1] is other else set()
        for value in self._worth_keeping(group):
            stage = self._try_adding(group, self._intermediate(value, first)) or stage
        self._emit(Group(space, group, stage))

    def _try_adding(self, group: list[Output], output: Output) -> kernel_source.Stage | None:
        try:
            stage = self._stage([*group, output])
        except kernel_source.TooLarge:
            return None
        group.append(output)
        return stage

    def _cut_to_fit(self, output: Output) -> kernel_source.Stage:
        """Its stage alone, after launches for as much of it as one kernel cannot hold."""
        while True:
            try:
                return self._stage([output])
            except kernel_source.TooLarge as error:
                originals = [self._originals[each] for each in error.waiting]
            if not originals:
                raise RuntimeError("a step of it is beyond a kernel's limits")
            parts = [self._intermediate(each, output) for each in originals]
            while parts:
                group = [parts.pop(0)]
                stage = self._cut_to_fit(group[0])
                for other in parts:
                    stage = self._try_adding(group, other) or stage
                parts = [each for each in parts if each not in group]
                self._emit(Group(output.write.space, group, stage))

    def _intermediate(self, value: Value, beside: Output) -> Output:
        space = beside.write.space
        write = Write(ops.as_tensor(value), space, Window.whole(space))
        strides, device = reductions.dense_strides(space), beside.store.device
        store = Store(
            name="part",
            shape=space,
            strides=strides,
            dtype=self.compute,
            device=device,
            writes=[write],
        )
        return Output(store, write)

    def _worth_keeping(self, group: list[Output]) -> list[Value]:
        """Values that later launches use, and would read several tensors to compute again."""
        space, roots = group[0].write.space, [each.write.value for each in group]
        inside = list(
            post_order(roots, lambda each: () if self._recall(each, space) else each.operands)
        )
        self._computed.update(inside)
        reading: dict[Value, set[Value]] = {}
        for value in inside:
            if isinstance(value, Load) or self._recall(value, space):
                reading[value] = {value} if len(value.axes) == len(space) else set()
            else:
                reading[value] = set().union(*(reading[each] for each in value.operands))
        written = {each.write.value for each in group if not each.write.sums}
        return [
            value
            for value in inside
            if self._large and len(reading[value]) > 1 and value not in written
            if not self._computed.issuperset(self._users[value])
        ]

    def _recall(self, value: Value, space: Shape) -> Value | None:
        """The value from memory, if a launch over this space has put it there."""
        key = ops.as_tensor(value) if ops.is_mask(value) else value
        for own, found in self._stored.get(key, ()):
            if self._sizes.same_shape(own, space):
                return ops.as_mask(found) if ops.is_mask(value) else found
        return None

    def _stage(self, group: list[Output]) -> kernel_source.Stage:
        space, roots = group[0].write.space, [each.write.value for each in group]
        now: dict[Value, Value] = {}
        for value in post_order(
            roots, lambda each: () if self._recall(each, space) else each.operands
        ):
            found = self._recall(value, space)
            if found is None and isinstance(value, Operation):
                found = raw_step(value.instruction, [now[each] for each in value.operands])
            now[value] = found or value
        self._originals = {new: old for old, new in now.items()}
        outputs = [now[each] for each in roots]
        for index, (output, value) in enumerate(zip(group, outputs, strict=True)):
            rounding = ops.ROUNDINGS.get(output.store.dtype or self.compute)
            if rounding and ops.is_step(value, rounding) and not output.write.sums:
                outputs[index] = value.operands[0]  # storing rounds
        return kernel_source.stage(outputs, self.compute)

    def _emit(self, launch: Group) -> None:
        self.tasks.append(launch)
        self._pending = [each for each in self._pending if each not in launch.outputs]
        for output in launch.outputs:
            store, (value, space, window, _) = output.store, output.write
            if all(each.store is not store for each in self._pending):
                self._undone.pop(store, None)
            # A model's half tensors are read again as eager's are. A formula's stay in float32.
            exact = store.dtype == self.compute or self._large
            worth = isinstance(value, Operation) and value.instruction != ops.FILL
            if exact and worth and not output.write.sums and not store.into:
                self._stored[value].append((space, load(store, window)))

    def _clobbers(self, store: Store) -> bool:
        """Whether anything reads the argument after, or other than, where it is written."""
        if store.into is None:
            return False
        aliases = {store.into}
        written: list[Write] = []
        for task in self.tasks:
            if isinstance(task, Call):
                if written and not aliases.isdisjoint(task.reads):
                    return True
                aliases.update([task] if task.is_view and aliases.intersection(task.reads) else [])
                continue
            now = [each.write for each in task.outputs if each.store is store]
            # The planner may run the outputs of a launch that sums one after another.
            if now and any(each.write.sums for each in task.outputs):
                return True
            intact = [
                load(store.into, each.window)
                for each in store.writes
                if each not in written and self._sizes.same_shape(each.space, task.space)
            ]
            read = [each for each in task.stage.inputs if each.buffer in aliases]
            if (written or now) and any(each not in intact for each in read):
                return True
            written += now
        return False
