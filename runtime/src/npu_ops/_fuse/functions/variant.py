"""A function as it was traced for one kind of call, with its forward program."""

import operator
from collections.abc import Callable
from typing import Any

import torch
from npu_ops._fuse.capture.fake_inputs import Argument
from npu_ops._fuse.capture.tracing import Invocation, Returned, TracedFunction, isolated
from npu_ops._fuse.codegen import kernel_cache, kernel_source, rendering
from npu_ops._fuse.codegen.program import Program
from npu_ops._fuse.driver import Driver
from npu_ops._fuse.functions.gradients import Gradients
from npu_ops._fuse.graph.stores import Store, buffers_needed
from npu_ops._fuse.lowering.fx_nodes import example, has_effect
from npu_ops._fuse.python_objects import summary_of
from npu_ops._fuse.python_source import LOCK, OVERLAP, Untraceable, as_tuple
from npu_ops._fuse.symbolic_sizes import code, expression
from npu_ops._native import core
from torch import fx
from torch.utils._pytree import tree_leaves, tree_structure, tree_unflatten


def trace(name: str, call: Invocation, on_host: bool = kernel_cache.ON_HOST) -> "Variant":
    """If torch cannot take the floats as symbols, they are pinned. Raises Untraceable."""
    try:
        return _trace(name, call, on_host, pins_floats=False)
    except Untraceable:
        has_changed = None in (call.floats_read or {}).values()
        if not has_changed and not any(isinstance(each, float) for each in call.values):
            raise
    return _trace(name, call, on_host, pins_floats=True)


def _trace(name: str, call: Invocation, on_host: bool, pins_floats: bool) -> "Variant":
    traced = None
    try:
        with LOCK, isolated() as in_inference_mode:
            traced = TracedFunction(call, pins_floats)
            return Variant(name, call, traced, in_inference_mode, on_host)
    except Untraceable as error:
        if traced:
            error.holds_while = traced.guards.same_path()
        raise
    except Exception as error:
        raise Untraceable(f"torch cannot trace it ({summary_of(error)})") from error


class Variant:
    def __init__(
        self,
        name: str,
        call: Invocation,
        traced: TracedFunction,
        in_inference_mode: bool,
        on_host: bool,
    ) -> None:
        self._on_host, self._prebuilt = on_host, call.prebuilt
        self.traced, self._in_inference_mode = traced, in_inference_mode
        inputs, graph = traced.inputs, traced.module.graph
        self._arguments = list(inputs.arguments.values())
        depends = _upstream_of_each(graph, inputs.roles)
        copies = traced.updates
        self.forward_nodes = [x for x in graph.nodes if x not in depends and x not in copies]
        self.backward_nodes = list(depends)
        self.driver = self.lowered(inputs.varying or bool(inputs.pinned_floats()))
        reader = self.driver.reader
        inputs.add_torchs_guards()

        given = {role: node for node, role in inputs.roles.items() if isinstance(role, Argument)}
        self._given = {role: reader.buffer(node) for role, node in given.items()}
        self._results = [reader.result(node) for node in traced.results]
        self._updates = dict(self._update(node, recorded=bool(depends)) for node in copies)
        effects = [reader.buffer(node) for node in self.forward_nodes if has_effect(node)]
        roots = [*effects, *self._results, *self._updates.values()]
        # Backward may need another result of a call that is made anyway, as it does dropout's mask.
        made = set(buffers_needed(roots))
        items = [
            x for x in self.forward_nodes if x.target is operator.getitem and x in reader.reasons
        ]
        roots += [x for x in map(reader.buffer, items) if made.issuperset(x.reads)]  # type: ignore[attr-defined]
        self.gradients = None
        if depends:
            self.gradients = Gradients(
                name, call, traced, self.driver, depends, self._given, roots, self._results
            )
            roots += self.gradients.kept
        self.forward = self.driver.program(name, roots)
        self.lasting = [*self._results, *(self.gradients.kept if self.gradients else [])]
        """What outlives the forward pass."""
        for each in self._arguments:
            del each.real

    @property
    def programs(self) -> list[Program]:
        """The forward one, and any backward one for all the gradients."""
        return [self.forward, self.gradients.whole] if self.gradients else [self.forward]

    def source(self, name: str) -> str:
        """The C++ of all its kernels."""
        kernels = {
            f"{title}{count if count > 1 else ''}": launch.kernel
            for title, program in zip(("Forward", "Backward"), self.programs, strict=False)
            for count, launch in enumerate(program.launches, 1)
        }
        return kernel_source.header(kernels, f"{rendering.identifier(name)}_op")

    def lowered(self, varying: bool) -> Driver:
        traced = self.traced
        return Driver(
            traced.inputs.sizes,
            [*self.forward_nodes, *self.backward_nodes],
            stored=[*traced.written, *filter(None, traced.gradients)],
            gradient_nodes=set(self.backward_nodes),
            names={x: getattr(role, "name", "grad") for x, role in traced.inputs.roles.items()},
            varying=varying,
            on_host=self._on_host,
            prebuilt=self._prebuilt,
        )

    def _update(self, copy: fx.Node, recorded: bool) -> tuple[Argument, Store]:
        target, source = copy.all_input_nodes[0], copy.all_input_nodes[-1]
        argument = self.traced.inputs.roles[target]
        assert isinstance(argument, Argument)
        if recorded:
            raise Untraceable("it updates an argument, and gives a result that needs a gradient")
        if argument.real.is_inference() and not self._in_inference_mode:
            raise Untraceable("it updates an inference tensor")
        if argument.real.is_cpu or not argument.real.is_floating_point():
            raise Untraceable("it updates integers, or a tensor on the CPU. Do that outside it")
        return argument, self.driver.reader.store(source, into=self._given[argument])

    def runner(self) -> Callable[..., Any] | str:
        """The function of a call's values and sizes, or why the backend cannot run it now."""
        kernel_cache.kernels(
            [order for x in self.programs for order in x.orders(kernel_cache.ON_HOST)]
        )
        if reason := self.forward.refusal():
            return reason
        script, gradients = self.traced.inputs.script, self.gradients
        constant, lines = script.constant, []
        if self._updates:
            written, read = (
                as_tuple(x.variable for x in xs) for xs in (self._updates, self._arguments)
            )
            check = f"{constant(core.may_overwrite)}({written}, {read})"
            lines.append(f"if not {check}: return {constant(OVERLAP)}")
        lines += gradients.before() if gradients else []
        given = {buffer: argument.variable for argument, buffer in self._given.items()}
        lines += self.forward.lines(given, [*given, *self.lasting])
        for index, buffer in enumerate(self._results):
            own = self.forward.name(buffer) + ".detach()" * (not isinstance(buffer, Store))
            lines.append(f"result{index} = {own}")
        if bumps := [x.variable for x in self._updates for _ in range(self.traced.versions[x])]:
            lines.append(f"{constant(torch.autograd.graph.increment_version)}({as_tuple(bumps)})")
        if gradients:
            lines.append(
                gradients.recording({x: self.forward.name(x) for x in [*given, *gradients.kept]})
            )
        return script.function(["values", "sizes"], [*lines, f"return {self._returning()}"])

    def _returning(self) -> str:
        leaves = [_shown(each) if each else "None" for each in self.traced.returned]
        structure, constant = self.traced.structure, self.traced.inputs.script.constant
        if structure.is_leaf():
            return leaves[0]
        if structure == tree_structure(tuple(leaves)):
            return as_tuple(leaves)
        return f"{constant(tree_unflatten)}({as_tuple(leaves)}, {constant(structure)})"


def _shown(returned: Returned) -> str:
    source, view = returned
    name = source.variable if isinstance(source, Argument) else f"result{source}"
    if view is None:
        return name
    shape, strides = (
        as_tuple(code(expression(x)) for x in xs) for xs in (view.shape, view.stride())
    )
    offset = f"{name}.storage_offset() + {code(expression(view.storage_offset()))}"
    return (
        f"{name}{'.detach()' * (not view.requires_grad)}.as_strided({shape}, {strides}, {offset})"
    )


def _upstream_of_each(graph: fx.Graph, roles: dict[fx.Node, Any]) -> dict[fx.Node, set[fx.Node]]:
    """For each tensor and check of the backward pass, the upstream gradients that it depends on."""
    depends: dict[fx.Node, set[fx.Node]] = {}
    for node in graph.nodes:
        own = {node} if isinstance(roles.get(node), int) else set()
        own = own.union(*(depends.get(each, ()) for each in node.all_input_nodes))
        is_tensor = any(map(torch.is_tensor, tree_leaves(example(node))))
        if own and node.op != "output" and (is_tensor or has_effect(node)):
            depends[node] = own
    return depends
