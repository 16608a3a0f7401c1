"""Writes a compute stage: C++ that a person could read and keep, with a line for each step."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from npu_ops._fuse.codegen import rendering
from npu_ops._fuse.graph import ops
from npu_ops._fuse.graph.launches import TooLarge
from npu_ops._fuse.graph.values import Load, Number, Operation, Value, post_order
from npu_ops._native import core

LIMITS: dict[str, int] = core.kernel_limits
MOST_INSTRUCTIONS = 350
"""Past so many vector instructions, a kernel outgrows a card's instruction cache of 16 KiB."""


class Stage(NamedTuple):
    inputs: list[Value]
    steps: list[Operation]
    lines: list[str]
    """The body of `Compute`."""


def stage(
    outputs: Sequence[Value],
    is_input: Callable[[Value], bool],
    attributes: list[Number],
    compute: torch.dtype,
    inputs: Sequence[Value] = (),
    spell_attribute: Callable[[Number], str] | None = None,
) -> Stage:
    """Adds to `attributes` those that it uses. Raises TooLarge.

    An op's kernel has `inputs` in a given order, and a launch may want only some of its outputs.
    """

    def ordered(roots: Sequence[Value]) -> list[Operation]:
        # The deepest operand goes first, which keeps the fewest values waiting.
        found = post_order(
            roots, lambda x: () if is_input(x) else sorted(x.operands, key=lambda x: -x.depth)
        )
        return [each for each in found if isinstance(each, Operation) and not is_input(each)]

    def written(steps: list[Operation]) -> Stage:
        return _Writer(steps, outputs, list(inputs), attributes, compute, spell_attribute).finish()

    steps = ordered(outputs)
    try:
        return written(steps)
    except TooLarge:
        # A function that holds many temporaries may fit before the rest has taken any.
        heavy = [each for each in steps if rendering.footprint(each.op).temporaries > 3]
        return written(ordered([*heavy, *outputs]))


def instructions(steps: Sequence[Operation]) -> int:
    return sum(rendering.footprint(each.op).instructions for each in steps)


class _Pool:
    """Temporaries or masks. One is free again as soon as its value has had its last use."""

    def __init__(self, kind: str) -> None:
        self.held: dict[Value, str] = {}
        self.peak = 0
        self._kind = kind
        self._declared: list[str] = []

    def take(self, value: Value, name: str) -> str:
        """The line that declares `name`."""
        free = next((each for each in self._declared if each not in self.held.values()), None)
        self.held[value] = free or name
        if free:
            return f"const auto& {name} = {free};"
        self._declared.append(name)
        return f"const {self._kind} {name}(tile);"

    def lend(self, count: int) -> None:
        self.peak = max(self.peak, len(self._declared) + count)


class _Writer:
    def __init__(
        self,
        steps: list[Operation],
        outputs: Sequence[Value],
        inputs: list[Value],
        attributes: list[Number],
        compute: torch.dtype,
        spell_attribute: Callable[[Number], str] | None,
    ) -> None:
        self._spell_attribute = spell_attribute
        self._same: dict[Value, Value] = {x: x.operands[0] for x in steps if x.op == ops.SLOPE}
        self._steps = [each for each in steps if each not in self._same]
        self._outputs = [self._same.get(each, each) for each in outputs]
        self._inputs, self._compute = inputs, compute
        self._has_optional_outputs = bool(inputs) and len(outputs) > 1
        self._shared_attributes, self._attributes = attributes, list(attributes)
        self._temporaries, self._masks = _Pool("Temporary<T>"), _Pool("Mask")
        self._names: dict[Value, str] = {}
        self._lines: list[str] = []
        self._uses = Counter(operand for each in self._steps for operand in self._operands(each))

    def finish(self) -> Stage:
        count = 0
        for index, each in enumerate(self._steps):
            waiting = [*self._temporaries.held, *self._masks.held]
            self._write_step(each, index)
            count += instructions([each])
            if count > MOST_INSTRUCTIONS or not self._fits():
                raise TooLarge([value for value in waiting if not value.is_constant])
        for value in dict.fromkeys(self._outputs):
            if value not in self._steps:
                self._copy_out(value)
        if len(self._outputs) > LIMITS["outputs"] or not self._fits():
            raise TooLarge([])
        self._shared_attributes[:] = self._attributes
        used = " ".join(self._lines)
        named = [(index, self._name(each)) for index, each in enumerate(self._inputs)]
        lines = [
            "[[maybe_unused]] const int32_t n = tile.count;",
            *(f"const auto& {name} = tile.input[{at}];" for at, name in named if name in used),
            *self._lines,
        ]
        return Stage(self._inputs, self._steps, lines)

    def _fits(self) -> bool:
        return (
            len(self._inputs) <= LIMITS["inputs"]
            and len(self._attributes) <= LIMITS["attributes"]
            and self._temporaries.peak <= LIMITS["temporaries"]
            and self._masks.peak <= LIMITS["masks"]
        )

    def _operands(self, value: Operation) -> list[Value]:
        return [self._same.get(each, each) for each in value.operands]

    def _write_step(self, value: Operation, index: int) -> None:
        op, names = value.op, [self._name(each) for each in self._operands(value)]

        def line(destination: str) -> str:
            return rendering.line(op, [destination, *names], isinstance(value.operands[-1], Number))

        # Another kernel's stage takes its inputs and its output to be apart.
        if not op.kernel:
            self._release(value)
        if value in self._outputs and not self._has_optional_outputs:
            self._names[value] = name = f"tile.output[{self._outputs.index(value)}]"
            self._lines.append(line(name))
            self._copy_out(value, after=self._outputs.index(value))
        elif self._outputs.count(value) == 1 and not self._uses[value]:
            self._write_output(self._outputs.index(value), line)
        else:
            self._names[value] = name = f"{rendering.identifier(op.name)}_{index + 1}"
            pool = self._masks if value.is_mask else self._temporaries
            self._lines += [pool.take(value, name), line(name)]
            self._copy_out(value)
            self._free_if_done(value)
        if op.kernel:
            self._release(value)
        self._temporaries.lend(rendering.footprint(op).temporaries)
        self._masks.lend(rendering.footprint(op).masks)

    def _copy_out(self, value: Value, after: int = -1) -> None:
        def copy(destination: str) -> str:
            return rendering.line(ops.MUL, [destination, self._name(value), "T{1}"], True)

        for index, output in enumerate(self._outputs):
            if output is value and index > after:
                self._write_output(index, copy)

    def _write_output(self, index: int, line: Callable[[str], str]) -> None:
        condition = f"if (tile.Wants({index})) " * self._has_optional_outputs
        self._lines.append(condition + line(f"tile.output[{index}]"))

    def _release(self, value: Operation) -> None:
        for operand in self._operands(value):
            self._uses[operand] -= 1
            self._free_if_done(operand)

    def _free_if_done(self, value: Value) -> None:
        if not self._uses[value]:
            self._temporaries.held.pop(value, None)
            self._masks.held.pop(value, None)

    def _name(self, value: Value) -> str:
        if value in self._names:
            return self._names[value]
        if not isinstance(value, Number):
            if value not in self._inputs:
                self._inputs.append(value)
            label = value.buffer.name if isinstance(value, Load) else "wire"
            return f"{rendering.identifier(label)}_in{self._inputs.index(value)}"
        if value.code is None:
            assert value.value is not None
            return rendering.literal(value.value, self._compute)
        if self._spell_attribute:
            return self._spell_attribute(value)
        if value not in self._attributes:
            self._attributes.append(value)
        return f"tile.attribute[{self._attributes.index(value)}]"
