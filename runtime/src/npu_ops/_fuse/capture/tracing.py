"""Traces a function and its gradients into one graph of torch's ops, with none in place."""

import contextlib
import logging
import operator
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from npu_ops._fuse.capture.fake_inputs import Argument, Inputs
from npu_ops._fuse.capture.python import containers
from npu_ops._fuse.capture.recording import current_graph, record_graph
from npu_ops._fuse.capture.tensor_interpreter import TensorInterpreter
from npu_ops._fuse.graph.values import post_order
from npu_ops._fuse.python_objects import split_call
from npu_ops._fuse.python_source import Untraceable, as_tuple
from npu_ops._fuse.symbolic_sizes import Sizes, expression
from npu_ops._native import core
from torch import fx
from torch._dispatch.python import enable_python_dispatcher
from torch._subclasses import FakeTensor
from torch.fx.experimental.proxy_tensor import disable_proxy_modes_tracing
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_flatten

_PLAIN_VIEWS = {
    *("view", "_reshape_alias", "alias", "detach", "slice", "select", "t", "transpose", "permute"),
    *("squeeze", "unsqueeze", "split", "split_with_sizes", "unbind", "diagonal", "lift_fresh"),
}


class Invocation(NamedTuple):
    """A call of a function. The last of its values have keywords."""

    function: Callable[..., Any]
    values: Sequence[Any]
    keywords: Sequence[str]
    names: Sequence[str]
    """For all the values."""
    meta_is_npu: bool = True
    """Whether meta tensors stand for npu ones, in a trace that will not be run."""
    in_model: bool = False
    """Whether `fuse(model)` found the function, rather than the user naming it."""
    prebuilt: Path | None = None
    """The folder of the function's kernels, if they come from a package."""
    floats_read: dict[str, float | None] | None = None
    """The floats that earlier traces read from outside, by their code. Each trace adds to it, with
    None for one that has changed, which is then traced as a symbol."""

    def run(self, values: Sequence[Any]) -> Any:
        """Calls the function as it is written."""
        args, kwargs = split_call(values, self.keywords)
        return self.function(*args, **kwargs)


class Returned(NamedTuple):
    """A tensor that the function returns."""

    source: Argument | int
    """An argument, or the index of one of the graph's results."""
    view: torch.Tensor | None
    """The fake tensor, if it is only a view of that."""


@contextlib.contextmanager
def isolated() -> Iterator[bool]:
    """Apart from a checkpoint's hooks, inference mode and the engine's threads.

    It gives whether inference mode was on.
    """
    grad_mode, inference_mode = torch.is_grad_enabled(), torch.is_inference_mode_enabled()
    thread = threading.get_ident()

    def is_another_threads(record: logging.LogRecord) -> bool:
        return record.thread != thread

    with contextlib.ExitStack() as stack:
        set_tracing = torch._C._autograd._saved_tensors_hooks_set_tracing
        stack.callback(set_tracing, set_tracing(True))
        # torch would print each error of the user's, which the plain function is about to raise.
        log = logging.getLogger(FakeTensor.__module__)
        log.addFilter(is_another_threads)
        stack.callback(log.removeFilter, is_another_threads)
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.set_grad_enabled(grad_mode))
        stack.enter_context(torch.autograd.set_multithreading_enabled(False))
        if torch.is_anomaly_enabled():  # which would look for NaN in fake tensors
            stack.enter_context(torch.autograd.set_detect_anomaly(False))
        yield inference_mode


class TracedFunction:
    """Its inputs' script gets the checks on a call's `values`, and `sizes` from their signature.

    With `pins_floats`, float arguments are traced as their present values.
    """

    def __init__(self, call: Invocation, pins_floats: bool) -> None:
        key, reason = core.signature(tuple(call.values), call.meta_is_npu)
        if key is None:
            raise Untraceable(reason or "none of its tensors is on the npu")
        self.inputs = inputs = Inputs(call.meta_is_npu)
        self.returned: list[Returned | None] = []
        self.saved_in_eager: set[Argument | int] = set()
        """The arguments and results whose memory torch's own backward would read."""
        self.fake_results: list[torch.Tensor] = []
        python = TensorInterpreter(inputs, call.in_model, None if pins_floats else call.floats_read)
        self.calls, self.guards = python.calls, python.guards
        try:
            with inputs.mode, enable_python_dispatcher():
                self.module = record_graph(lambda: self._run(python, call, pins_floats))
                self.versions = {each: each.fake._version for each in inputs.arguments.values()}
                if any(map(is_in_place, self.module.graph.nodes)):
                    self._functionalize()
        except Untraceable as error:
            error.holds_while = self.guards.same_path()
            raise
        finally:
            python.close()
        # These checks come first, since they find the tensors whose sizes the others use.
        inputs.script.checks = self.guards.script.checks | inputs.script.checks
        inputs.varying |= self.guards.has_floats
        (output,) = self.module.graph.find_nodes(op="output")
        self.results: list[fx.Node] = output.args[0][: len(self.fake_results)]
        self.gradients: list[fx.Node | None] = output.args[0][len(self.fake_results) :]
        """For each argument that requires one."""
        copy = torch.ops.aten.copy_.default
        self.updates: list[fx.Node] = self.module.graph.find_nodes(op="call_function", target=copy)
        """The `copy_` to each argument that the function updates."""

    @property
    def written(self) -> list[fx.Node]:
        """What forward leaves in memory: its results, and the new values of updated arguments."""
        return [*self.results, *(each.all_input_nodes[-1] for each in self.updates)]

    def _run(
        self, python: TensorInterpreter, call: Invocation, pins_floats: bool
    ) -> list[torch.Tensor | None]:
        inputs, given = self.inputs, list(call.values)
        self.guards.script.define(as_tuple(f"a{at}" for at in range(len(given))), "values")
        for place, value in enumerate(call.values):
            if isinstance(value, torch.Tensor):
                given[place] = python.add_tensor(value, place, call.names[place]).fake
        inputs.bind_sizes("sizes", inputs.script)
        for place, value in enumerate(call.values):
            if isinstance(value, float):
                number = inputs.new_float(f"a{place}", value)
                given[place] = number.pin() if pins_floats else number
            elif not isinstance(value, torch.Tensor):
                given[place] = python.read(f"a{place}", value)
        returned = python.run(call.function, *split_call(given, call.keywords))
        self._check_reached(call)
        if any(each.fake.grad_fn for each in inputs.arguments.values()):
            raise Untraceable("it updates an argument with what needs a gradient")
        self._check_returned(returned)
        self._sort_results(returned)
        return [*self.fake_results, *self._differentiate(python)]

    def _check_reached(self, call: Invocation) -> None:
        """Takes the signature again at each call, with the tensors that were not arguments."""
        script = self.guards.script
        reached = [each for each in self.inputs.arguments.values() if each.is_reached]
        if not reached:
            return
        with _disable_current_modes():
            everything = (*call.values, *(each.real for each in reached))
            key, reason = core.signature(everything, call.meta_is_npu)
        variables = f"(*values, {', '.join(each.variable for each in reached)})"
        script.define("key, more", f"{script.constant(core.signature)}({variables})")
        script.require(f"key == {key!r}")
        if key is None:
            raise Untraceable(reason or "")
        self.inputs.bind_sizes("more[len(sizes) :]", script)

    def _check_returned(self, value: Any) -> None:
        if value is None or type(value) is FakeTensor:
            return
        is_mapping = type(value) in (dict, OrderedDict)
        is_sequence = isinstance(value, list | tuple) and containers.is_collection(type(value))
        if not (is_mapping or is_sequence) or self.guards.variable(value):
            raise Untraceable("it returns something other than tensors. Work that out outside it")
        if is_mapping and not all(type(key) in (str, int) for key in value):
            raise Untraceable("it returns a dict whose keys are not strings. Make that outside it")
        for each in value.values() if is_mapping else value:
            self._check_returned(each)

    def _sort_results(self, returned: Any) -> None:
        """Views of an argument, or of memory that another result shows too, are taken last."""
        leaves, self.structure = tree_flatten(returned)
        arguments = {_memory(each.fake): each for each in self.inputs.arguments.values()}
        sources: dict[int, Argument | int] = {id(x.fake): x for x in arguments.values()}
        for leaf in leaves:
            if leaf is None:
                self.returned.append(None)
                continue
            memory = _memory(leaf)
            sharing = {id(x): x for x in leaves if x is not None and _memory(x) == memory}
            if memory in arguments:
                base = arguments[memory].fake
            else:
                base = self._owner(memory) if len(sharing) > 1 else leaf
            if not _can_be_taken_again(leaf, base):
                raise Untraceable("it returns a view with a gradient of its own. Take that outside")
            if base.dtype != leaf.dtype:
                raise Untraceable("it returns a view with another dtype. Take that outside it")
            if id(base) not in sources:
                sources[id(base)] = len(self.fake_results)
                self.fake_results.append(base)
            self.returned.append(Returned(sources[id(base)], None if base is leaf else leaf))

    def _owner(self, memory: int) -> torch.Tensor:
        """The tensor that the memory was allocated for."""
        made = (x for call in self.calls for x in call.results if isinstance(x, torch.Tensor))
        first = next(each for each in made if _memory(each) == memory)
        return first if first._base is None else first._base

    def _differentiate(self, python: TensorInterpreter) -> Sequence[torch.Tensor | None]:
        results = {at: each for at, each in enumerate(self.fake_results) if each.requires_grad}
        if not results:
            return []
        arguments = list(self.inputs.arguments.values())
        leaves = [each.fake for each in arguments if each.real.requires_grad]
        if any(
            hasattr(x, "variable") and all(x.variable is not y for y in leaves)
            for x in _nodes_under(list(results.values()))
        ):
            raise Untraceable("it makes a tensor that requires a gradient. Make that outside it")
        forward_count, upstream = len(current_graph().nodes), []
        for index, result in results.items():
            with disable_proxy_modes_tracing():
                upstream.append(torch.empty_like(result))
            self.inputs.introduce(upstream[-1], index)
        with torch._C._DisableAutocast():
            found = torch.autograd.grad(list(results.values()), leaves, upstream, allow_unused=True)
        backward = list(current_graph().nodes)[forward_count:]
        is_random = any(
            torch.Tag.nondeterministic_seeded in getattr(x.target, "tags", ()) for x in backward
        )
        # A kernel takes the gradient of an unused result to add nothing, as torch's formulas do.
        if python.has_custom_backward and (len(results) > 1 or is_random):
            raise Untraceable(
                "its custom autograd Function draws random numbers in backward, or is behind one "
                "of several results. Apply that Function outside"
            )
        operands = (x.meta.get("val") for node in backward for x in node.all_input_nodes)
        read = {_memory(each) for each in operands if isinstance(each, torch.Tensor)}
        owners: list[tuple[Argument | int, torch.Tensor]] = [(x, x.fake) for x in arguments]
        owners += enumerate(self.fake_results)
        self.saved_in_eager = {owner for owner, tensor in owners if _memory(tensor) in read}
        return found

    def _functionalize(self) -> None:
        """Leaves no op in place, but for a `copy_` to each argument that is updated."""
        updates = list(filter(is_in_place, self.module.graph.nodes))
        if any(_overlaps_in_part(self.inputs.sizes, each) for each in updates):
            raise Untraceable("it updates a tensor from another that overlaps it")
        if not all(map(_is_through_plain_views, updates)):
            raise Untraceable("it updates a view from `unfold` or `expand`. Do that outside it")
        interpreter, old = fx.Interpreter(self.module), list(self.inputs.roles)

        def run(*inputs: Any) -> Any:
            return interpreter.run(*inputs, enable_io_processing=False)

        with torch.no_grad(), torch._C._DisableAutocast():
            self.module = record_graph(torch.func.functionalize(run), [x.meta["val"] for x in old])
        new = self.module.graph.find_nodes(op="placeholder")
        self.inputs.roles = dict(zip(new, self.inputs.roles.values(), strict=True))


def is_in_place(node: fx.Node) -> bool:
    return isinstance(node.target, torch._ops.OpOverload) and node.target._schema.is_mutable


def _nodes_under(tensors: Sequence[torch.Tensor]) -> Iterator[Any]:
    last = (torch.autograd.graph.get_gradient_edge(each).node for each in tensors)
    return post_order(last, lambda node: (each for each, _ in node.next_functions if each))


def _can_be_taken_again(view: torch.Tensor, base: torch.Tensor) -> bool:
    """Whether `as_strided` gives the view's gradient."""
    if view is base or not view.requires_grad:
        return True
    if not base.requires_grad or any(expression(stride) == 0 for stride in base.stride()):
        return False
    between = set(_nodes_under([view])).difference(_nodes_under([base]))
    return not any(hasattr(node, "_forward_cls") for node in between)


def _is_through_plain_views(update: fx.Node) -> bool:
    """Whether torch can turn an update of this view into one of its base.

    It gets that wrong for views that skip or repeat elements, as `unfold` and `expand` do.
    """
    nodes = update.all_input_nodes[:1] + [x for x in [update.kwargs.get("out")] if x]
    while nodes:
        node: Any = nodes.pop()
        is_view = getattr(node.target, "is_view", False)
        if is_view and node.target.overloadpacket.__name__ not in _PLAIN_VIEWS:
            return False
        if is_view or is_in_place(node) or node.target is operator.getitem:
            nodes.append(node.all_input_nodes[0])
    return True


def _memory(tensor: torch.Tensor) -> int:
    return int(tensor.untyped_storage()._cdata)


def _overlaps_in_part(sizes: Sizes, update: fx.Node) -> bool:
    """As torch refuses it: between dense tensors, unless they are the same elements."""

    def place(tensor: torch.Tensor) -> tuple[int, int, list[int]] | None:
        axes = zip(tensor.shape, tensor.stride(), strict=True)
        reach = 1 + sum((size - 1) * stride for size, stride in axes)
        numbers = tensor.storage_offset(), tensor.numel(), reach, *tensor.stride()
        start, count, span, *strides = (sizes.of(expression(each)) for each in numbers)
        return (start, start + count, strides) if count == span else None

    out, *others = (each.meta.get("val") for each in update.all_input_nodes)
    for other in others if isinstance(out, torch.Tensor) else ():
        assert out is not None
        if isinstance(other, torch.Tensor) and out.untyped_storage() is other.untyped_storage():
            a, b = place(out), place(other)
            if a and b and a != b and a[0] < b[1] and b[0] < a[1]:
                return True
    return False
