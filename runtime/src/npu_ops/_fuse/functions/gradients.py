"""A variant's backward programs: one for each set of upstream gradients and of wanted ones."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from npu_ops._fuse.capture.fake_inputs import Argument
from npu_ops._fuse.capture.tracing import Invocation, TracedFunction, isolated
from npu_ops._fuse.codegen.program import Program
from npu_ops._fuse.driver import Driver
from npu_ops._fuse.functions.eager_gradients import PlainGradients
from npu_ops._fuse.functions.saved_tensors import SavedTensors
from npu_ops._fuse.graph.buffers import Buffer, Call
from npu_ops._fuse.graph.stores import buffers_needed
from npu_ops._fuse.lowering.fx_nodes import has_effect
from npu_ops._fuse.lowering.graph_reader import Reader
from npu_ops._fuse.python_source import LOCK, MISS, Untraceable, as_tuple
from npu_ops._fuse.symbolic_sizes import Sizes
from npu_ops._native import core
from torch import fx

torch.autograd.graph.Node.register(core.FusedNode)

Flags = tuple[bool, ...]


class _Plan(NamedTuple):
    program: Program
    given: dict[Buffer, str]
    gradients: list[Buffer | None]


class Gradients:
    """`depends` has the upstream gradients of each backward node, and `forward` forward's roots."""

    def __init__(
        self,
        name: str,
        call: Invocation,
        traced: TracedFunction,
        driver: Driver,
        depends: dict[fx.Node, set[fx.Node]],
        arguments: dict[Argument, Buffer],
        forward: list[Buffer],
        results: list[Buffer],
    ) -> None:
        self._function_name, self._name, self._traced = name, f"{name}_backward", traced
        self._driver, self._depends = driver, depends
        inputs = traced.inputs
        self._script, self._symbols = inputs.script, list(inputs.sizes.values)
        self._upstream = {
            node: role for node, role in inputs.roles.items() if isinstance(role, int)
        }
        self._differentiated = [each for each in arguments if each.real.requires_grad]
        self._programs: dict[tuple[Flags, Flags], list[Callable[..., Any]]] = {}

        everything = (True,) * len(self._differentiated)
        gradients = [each for each in self._buffers(driver.reader, everything, set()) if each]
        gradients += self._effects(driver.reader, set())
        self.kept = driver.kept_for_backward(forward, gradients)
        """What the forward pass made, and backward does not make again."""
        # A higher order runs forward's ops again, on whatever the gradients depend on.
        needed = set(buffers_needed(gradients))
        read = {each: buffer for each, buffer in arguments.items() if buffer in needed}
        self._saved = SavedTensors(traced, read, self.kept, results, call.in_model)
        if any(each.real.is_inference() for each in read):
            raise Untraceable("backward would save an inference tensor. Clone that first")
        is_random = any(
            isinstance(each, Call) and each.keeps_its_turn for each in buffers_needed(forward)
        )
        places = {each: self._saved.buffers.index(buffer) for each, buffer in read.items()}
        self._plain = PlainGradients(traced, places, is_random)
        plan = self._plan(inputs.sizes.values, (True,) * len(self._upstream), everything)
        self.whole, self.all = plan.program, list(filter(None, plan.gradients))
        """The program for all the gradients, and their buffers."""

    def before(self) -> list[str]:
        """Lines for the start of a forward call."""
        return [f"context = {self._plain.context()}"]

    def recording(self, names: dict[Buffer, str]) -> str:
        """The line that gives a forward call's results their node."""
        constant = self._script.constant
        bound = f"{constant(self.run)}, {as_tuple(self._symbols)}, context"
        arguments = [
            constant(self._function_name),
            f"{constant(functools.partial)}({bound})",
            as_tuple(each.variable for each in self._differentiated),
            self._saved.code(names),
            str(self._saved.exposed_count),
            as_tuple(f"result{index}" for index in self._upstream.values()),
        ]
        return f"{constant(core.record_fused)}({', '.join(arguments)})"

    def run(
        self,
        numbers: tuple[Any, ...],
        context: Any,
        saved: list[Any],
        upstream: list[Any],
        wanted: Flags,
    ) -> Any:
        if self._saved.overwrites:
            self._saved.overwrites.decide()
        reason = "a higher order, a transform or a mode has to see its ops"
        if not torch.is_grad_enabled() and core.kernel_may_read(saved + upstream):
            key = tuple([each is not None for each in upstream]), wanted
            for program in self._programs.get(key, ()):
                if (gradients := program(numbers, saved, upstream)) is not MISS:
                    return gradients
            with LOCK, isolated():
                plan = self._plan(dict(zip(self._symbols, numbers, strict=True)), *key)
                if not (reason := plan.program.refusal() or ""):
                    self._programs.setdefault(key, []).append(program := self._function(plan))
            if not reason:
                return program(numbers, saved, upstream)
        core.trace_refusal(self._name, reason)
        sizes = Sizes(self._script, dict(zip(self._symbols, numbers, strict=True)))
        return self._plain.run(sizes, context, saved, upstream, wanted)

    def _buffers(self, reader: Reader, wanted: Flags, zeros: set[fx.Node]) -> list[Buffer | None]:
        def gradient(node: fx.Node) -> Buffer:
            # Each has an output to itself, as it would if its argument were broadcast.
            return reader.store(node) if reader.is_computed(node) else reader.buffer(node)

        pairs = zip(self._traced.gradients, wanted, strict=True)
        return [gradient(x) if x and want and x not in zeros else None for x, want in pairs]

    def _effects(self, reader: Reader, zeros: set[fx.Node]) -> list[Buffer]:
        """Some of torch's derivatives check their own results."""
        return [reader.buffer(x) for x in self._depends if has_effect(x) and x not in zeros]

    def _plan(self, numbers: dict[str, Any], present: Flags, wanted: Flags) -> _Plan:
        sizes = Sizes(self._script.sibling(), numbers)
        sizes.script.define(as_tuple(self._symbols), "numbers")
        missing = {node for node, there in zip(self._upstream, present, strict=True) if not there}
        zeros = {node for node, own in self._depends.items() if own <= missing}
        driver = self._driver.without(sizes, list(self._depends), zeros)
        reader = driver.reader
        gradients = self._buffers(reader, wanted, zeros)
        given = {x: f"saved[{at}]" for at, x in enumerate(self._saved.buffers)}
        for index, node in enumerate(self._upstream):
            if node not in missing:
                given[reader.buffer(node)] = f"upstream[{index}]"
        roots = [*self._effects(reader, zeros), *filter(None, gradients)]
        return _Plan(driver.program(self._name, roots, given), given, gradients)

    def _function(self, plan: _Plan) -> Callable[..., Any]:
        program, given, gradients = plan
        lines = program.lines(given, [*given, *filter(None, gradients)])
        lines.append(f"return {as_tuple(program.name(x) if x else 'None' for x in gradients)}")
        return program.sizes.script.function(["numbers", "saved", "upstream"], lines)
