"""Values as the C++ of a kernel, which a person could read and keep."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from npu_ops._fuse.graph import ops
from npu_ops._fuse.graph.values import Load, Number, Operation, Sum, Value, values_under

# As in npu_ops/dtype.h, but for the last, which keeps a build short.
MOST_INPUTS, MOST_OUTPUTS, MOST_ATTRIBUTES, MOST_TEMPORARIES, MOST_MASKS = 16, 8, 24, 16, 6
MOST_STEPS = 200


class TooLarge(Exception):
    """With `waiting` in memory, a smaller kernel does the rest."""

    def __init__(self, waiting: list[Operation]) -> None:
        self.waiting = waiting


@dataclass
class Stage:
    """The body of a kernel's struct."""

    text: str
    headers: list[str]
    step_names: list[str]
    inputs: Sequence[Load]
    attributes: Sequence[Number]


def identifier(name: str) -> str:
    """Lower-case letters, digits and single underscores, whatever the user called it."""
    return "_".join(re.findall(r"[a-z][a-z0-9]*", name.lower()))[:60] or "formula"


def header(stages: dict[str, Stage], namespace: str) -> str:
    """A kernel.h with a struct for each stage."""
    borrowed = dict.fromkeys(text for stage in stages.values() for text in stage.headers)
    return "\n".join(
        [
            '#include "npu_ops/formula.h"\n',
            *borrowed,
            f"namespace npu_ops::{namespace} {{\n\nusing namespace AscendC;\n",
            *(f"struct {name} : Elementwise {{\n{each.text}}};\n" for name, each in stages.items()),
            f"}}  // namespace npu_ops::{namespace}\n",
        ]
    )


def stage(
    outputs: Sequence[Value],
    compute: torch.dtype,
    inputs: Sequence[Load] = (),
    attributes: Sequence[Number] = (),
) -> Stage:
    """Inputs and attributes follow the given ones in order of use. Raises TooLarge."""
    order = [each for each in values_under(outputs) if isinstance(each, Operation)]
    try:
        return _Printer(order, outputs, compute, list(inputs), list(attributes)).finish()
    except TooLarge:
        # A function that holds many temporaries may fit before the rest has taken any.
        heavy = [each for each in order if each.instruction.temporaries > 3]
        order = [each for each in values_under([*heavy, *outputs]) if isinstance(each, Operation)]
        return _Printer(order, outputs, compute, list(inputs), list(attributes)).finish()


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


class _Printer:
    def __init__(
        self,
        order: list[Operation],
        outputs: Sequence[Value],
        compute: torch.dtype,
        inputs: list[Load],
        attributes: list[Number],
    ) -> None:
        self._outputs, self._compute = outputs, compute
        self._inputs, self._attributes = inputs, attributes
        self._temporaries, self._masks = _Pool("Temporary<T>"), _Pool("Mask")
        self._names: dict[Value, str] = {}
        self._lines: list[str] = []
        self._steps = order
        self._uses = Counter(operand for each in self._steps for operand in each.operands)

    def finish(self) -> Stage:
        for count, each in enumerate(self._steps):
            waiting = [*self._temporaries.held, *self._masks.held]
            self._print(each, count)
            if count == MOST_STEPS or not self._fits():
                raise TooLarge(
                    [v for v in waiting if isinstance(v, Operation) and v.instruction != ops.FILL]
                )
        for value in dict.fromkeys(self._outputs):
            if isinstance(value, Load):
                self._copy_out(value)
        if len(self._outputs) > MOST_OUTPUTS or not self._fits():
            raise TooLarge([])
        headers = [each.instruction.header for each in self._steps if each.instruction.header]
        names = [each.instruction.name for each in self._steps if each.instruction != ops.FILL]
        return Stage(self._struct(), headers, names, self._inputs, self._attributes)

    def _fits(self) -> bool:
        return (
            len(self._inputs) <= MOST_INPUTS
            and len(self._attributes) <= MOST_ATTRIBUTES
            and self._temporaries.peak <= MOST_TEMPORARIES
            and self._masks.peak <= MOST_MASKS
        )

    def _print(self, value: Operation, count: int) -> None:
        instruction = value.instruction
        operands = [self._name(each) for each in value.operands]
        line = (
            instruction.with_number if isinstance(value.operands[-1], Number) else instruction.line
        )
        # Another kernel's stage takes its inputs and its output to be apart.
        if not instruction.header:
            self._release(value)
        if self._outputs.count(value) == 1 and not self._uses[value]:
            self._write(self._outputs.index(value), line, operands)
        else:
            self._names[value] = name = f"{identifier(instruction.name)}_{count + 1}"
            pool = self._masks if instruction.gives_mask else self._temporaries
            self._lines += [pool.take(value, name), line.format(name, *operands)]
            self._copy_out(value)
            self._free_if_done(value)
        if instruction.header:
            self._release(value)
        self._temporaries.lend(instruction.temporaries)
        self._masks.lend(instruction.masks)

    def _copy_out(self, value: Value) -> None:
        for index, output in enumerate(self._outputs):
            if output is value:
                self._write(index, str(ops.MUL.with_number), [self._name(value), "T{1}"])

    def _write(self, index: int, line: str, operands: list[str]) -> None:
        condition = f"if (tile.Wants({index})) " * (len(self._outputs) > 1)
        self._lines.append(condition + line.format(f"tile.output[{index}]", *operands))

    def _release(self, value: Operation) -> None:
        for operand in value.operands:
            self._uses[operand] -= 1
            self._free_if_done(operand)

    def _free_if_done(self, value: Value) -> None:
        if not self._uses[value]:
            self._temporaries.held.pop(value, None)
            self._masks.held.pop(value, None)

    def _name(self, value: Value) -> str:
        if isinstance(value, Load):
            if value not in self._inputs:
                self._inputs.append(value)
            return f"{identifier(value.buffer.name)}_in{self._inputs.index(value)}"
        if not isinstance(value, Number):
            return self._names[value]
        if value.code is None:
            assert value.value is not None
            return _literal(value.value, self._compute)
        if value not in self._attributes:
            self._attributes.append(value)
        return f"tile.attribute[{self._attributes.index(value)}]"

    def _struct(self) -> str:
        per_row = sum(
            1 << index
            for index, each in enumerate(self._inputs)
            if isinstance(each.buffer, Sum) and -1 not in each.axes
        )
        counts = max(len(self._inputs), 1), len(self._outputs), len(self._attributes)
        used = " ".join(self._lines)
        names = [(index, self._name(each)) for index, each in enumerate(self._inputs)]
        body = [
            "[[maybe_unused]] const int32_t n = tile.count;",
            *(
                f"const auto& {name} = tile.input[{index}];"
                for index, name in names
                if name in used
            ),
            *self._lines,
        ]
        lines = [
            "static constexpr int kInputs = {}, kOutputs = {}, kAttributes = {};".format(*counts),
            "static constexpr bool kBranchesOnAttributes = false;",
            f"static constexpr uint32_t kRowInputs = {per_row};",
            "",
            "template <typename T>",
            "__aicore__ static inline void Compute(const Tile<T>& tile) {",
            *(f"  {line}" for line in body),
            "}",
        ]
        return "".join(f"  {line}\n" if line else "\n" for line in lines)


def _literal(number: float, compute: torch.dtype) -> str:
    if math.isnan(number):
        return 'T(__builtin_nanf(""))'
    single = float(torch.tensor(number, dtype=torch.float64, device="cpu").float())
    if math.isinf(number if compute == torch.float64 else single):
        return "Float<T>::kInfinity" if number > 0 else "(-Float<T>::kInfinity)"
    return f"T({number!r})"
