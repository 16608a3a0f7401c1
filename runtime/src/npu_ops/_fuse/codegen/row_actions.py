"""Cuts the values of a row kernel into the actions of npu_ops/row_kernel.h.

A value's level is the number of reductions that it waits for, one after another. Each level has a
stage for what is the same along a row, then a stage over the elements, then the reductions of what
that stage gives. A step is done in the first stage that needs it, and reaches later ones as a wire.
"""

from collections.abc import Sequence

import torch
from npu_ops._fuse.codegen import stage_source
from npu_ops._fuse.codegen.stage_source import LIMITS, MOST_INSTRUCTIONS, Stage
from npu_ops._fuse.graph import ops
from npu_ops._fuse.graph.frames import Frame
from npu_ops._fuse.graph.launches import TooLarge
from npu_ops._fuse.graph.values import (
    DEVIATIONS,
    EXPONENTIALS,
    MAXIMUM,
    MEAN,
    MINIMUM,
    SHIFT,
    SUM,
    Load,
    Number,
    Operation,
    Reduction,
    Value,
    post_order,
    sources_of,
)

_COMBINERS = {SUM: "kSum", MAXIMUM: "kMax", MINIMUM: "kMin"}


class Wiring:
    """Raises TooLarge."""

    def __init__(self, frame: Frame, outputs: Sequence[Value], compute: torch.dtype) -> None:
        self.actions: list[str] = []
        self.stages: list[tuple[Stage, list[Value]]] = []
        """Each with its outputs."""
        self.attributes: list[Number] = []
        self.reductions: list[str] = []
        self._frame, self._outputs, self._compute = frame, outputs, compute
        self._values = list(post_order(outputs, sources_of))
        loads = [each for each in self._values if isinstance(each, Load)]
        self.inputs = [each for each in loads if not frame.is_position(each)]
        self._wires: dict[Value, int] = {each: index for index, each in enumerate(self.inputs)}
        self._count = max(len(self.inputs), 1)
        for each in loads:
            if each not in self._wires:
                self._add("Position", [each])
        self._stored: set[int] = set()
        self._wire_levels()
        steps = [each for stage, _ in self.stages for each in stage.steps]
        counts = {"inputs": self.inputs, "outputs": outputs, "actions": self.actions}
        if (
            any(len(each) > LIMITS[name] for name, each in counts.items())
            or self._count > LIMITS["wires"]
            or len(self._stored) < len(outputs)
            or stage_source.instructions(steps) > MOST_INSTRUCTIONS
        ):
            raise TooLarge([])

    def _wire_levels(self) -> None:
        levels: dict[Value, int] = {}
        for each in self._values:
            deepest = max((levels[source] for source in sources_of(each)), default=0)
            levels[each] = deepest + isinstance(each, Reduction)
        last = max(levels.values())
        for level in range(last + 1):
            due = [x for x in self._values if isinstance(x, Reduction) and levels[x] == level + 1]
            # An output is stored in the first pass over the elements that can give it.
            ready = [each for each in self._outputs if levels[each] <= level]
            wanted = [*(each.terms for each in due), *ready]
            self._apply(wanted, per_row=True)
            self._apply(wanted, per_row=False)
            self._store()
            for each in due:
                self._reduce(each)

    def _apply(self, wanted: Sequence[Value], per_row: bool) -> None:
        """Adds the stage of that kind which `wanted` needs, if it needs one."""
        is_per_row = self._frame.is_per_row

        def unwired(roots: Sequence[Value], ends: set[Value]) -> list[Value]:
            def sources(each: Value) -> Sequence[Value]:
                return () if each in self._wires or each in ends else sources_of(each)

            return list(post_order(roots, sources))

        # A wire holds floats. A stage makes the masks and constants that it needs by itself.
        inside: set[Value] = {
            each
            for each in unwired(wanted, set())
            if isinstance(each, Operation) and each not in self._wires
            if is_per_row(each) == per_row and not each.is_mask and not each.is_constant
        }
        results = [each for each in unwired(self._outputs, inside) if each in inside]
        if not results:
            return
        # A constant output, such as the zeros beside a gradient, has no wire to be computed from.
        constants = (x for x in self._outputs if x.is_constant and x not in self._wires)
        results += dict.fromkeys(constants) if per_row else []
        stage = stage_source.stage(
            results, self._wires.__contains__, self.attributes, self._compute
        )
        self.stages.append((stage, results))
        wires = "".join(f", {self._wires[each]}" for each in stage.inputs)
        self._add(f"Apply<Stage{len(self.stages)}{wires}>", results)

    def _reduce(self, reduction: Reduction) -> None:
        if reduction in self._wires:
            return
        wire = self._wires[reduction.terms]
        self.reductions.append(reduction.combiner.name)
        if reduction.combiner in _COMBINERS:
            self._add(f"Reduce<{_COMBINERS[reduction.combiner]}, {wire}>", [reduction])
            return
        pair = {
            each.combiner: each
            for each in self._values
            if isinstance(each, Reduction) and each.terms is reduction.terms
        }
        if reduction.combiner in (SHIFT, EXPONENTIALS):
            shift = pair.get(SHIFT)
            terms = shift and ops.exp(ops.sub(reduction.terms, shift))
            self._add(f"SumExponentials<{wire}>", [shift, pair.get(EXPONENTIALS), terms])
        else:
            mean = pair.get(MEAN)
            terms = mean and ops.sub(reduction.terms, mean)
            self._add(f"Deviations<{wire}>", [mean, pair.get(DEVIATIONS), terms])

    def _store(self) -> None:
        for index, each in enumerate(self._outputs):
            if each in self._wires and index not in self._stored:
                self._stored.add(index)
                self._add(f"Store<{self._wires[each]}, {index}>", [])

    def _add(self, action: str, results: Sequence[Value | None]) -> None:
        self.actions.append(action)
        self._wires |= {each: wire for wire, each in enumerate(results, self._count) if each}
        self._count += len(results)
