"""Traces a function and its gradients into one graph of torch's ops, with none in place."""

import contextlib
import logging
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from npu_ops._fuse.capture import guards
from npu_ops._fuse.capture.fake_inputs import Argument, Inputs
from npu_ops._fuse.capture.traced_floats import TracedFloat
from npu_ops._fuse.graph.values import post_order
from npu_ops._fuse.python_source import Untraceable, as_tuple
from npu_ops._fuse.symbolic_sizes import Sizes, expression
from npu_ops._native import core
from torch import fx
from torch._dispatch.python import enable_python_dispatcher
from torch._subclasses import FakeTensor
from torch.fx.experimental.proxy_tensor import disable_proxy_modes_tracing, make_fx
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_flatten, tree_map, tree_map_only

MOST_CALLS = 500
# What a fake tensor would answer wrongly, or a graph would leave out.
_UNTRACEABLE = {
    *("grad", "grad_fn", "is_leaf", "_base", "_version", "data_ptr", "storage_offset"),
    *("untyped_storage", "register_hook", "retain_grad", "backward", "as_strided"),
    *("set_", "resize_", "requires_grad_", "t_", "transpose_", "squeeze_", "unsqueeze_"),
    "detach_",
}
# These would pin a float, and take a 0-dim tensor as well.
_TAKE_TENSORS = ("pow", "pow_", "__pow__", "__rpow__", "__ipow__", "lerp", "lerp_")


class MustPin(Exception):
    """The function may ask for the type of a symbol. `pins` has "floats", "sizes" or both."""

    def __init__(self, pins: set[str]) -> None:
        self.pins = pins


class Invocation(NamedTuple):
    """A call of a function. The last of its values have keywords."""

    function: Callable[..., Any]
    values: Sequence[Any]
    keywords: Sequence[str]
    names: Sequence[str]
    """For all the values."""

    def run(self, values: Sequence[Any]) -> Any:
        count = len(values) - len(self.keywords)
        return self.function(
            *values[:count], **dict(zip(self.keywords, values[count:], strict=True))
        )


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
    before = torch._C._autograd._saved_tensors_hooks_set_tracing(True)
    # It would print each error of the user's, which the plain function is about to raise.
    log = logging.getLogger(FakeTensor.__module__)
    was_disabled, log.disabled = log.disabled, True
    try:
        with (
            torch.inference_mode(False),
            torch.set_grad_enabled(grad_mode),
            torch.autograd.set_multithreading_enabled(False),
            torch.autograd.set_detect_anomaly(False),
        ):
            yield inference_mode
    finally:
        log.disabled = was_disabled
        torch._C._autograd._saved_tensors_hooks_set_tracing(before)


class Swapping(TorchFunctionMode):
    """Gives torch's functions `swap` of each of their arguments."""

    def __init__(self, swap: Callable[[Any], Any]) -> None:
        super().__init__()
        self.swap = swap

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        args, kwargs = tree_map(self.swap, (args, kwargs or {}))
        return func(*args, **kwargs)


class _Watching(Swapping):
    def __init__(self, swap: Callable[[Any], Any]) -> None:
        super().__init__(swap)
        self.calls = 0
        self.reads_sizes = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        is_property = name in ("__get__", "__set__")
        label = getattr(func.__self__, "__name__", "") if is_property else name
        if label in _UNTRACEABLE or name == "__set__":
            raise Untraceable(f"it uses a tensor's `{label}`. Do that outside the function")
        self.calls += not is_property and name not in ("size", "dim")
        self.reads_sizes |= label in ("shape", "size", "numel", "stride")
        if self.calls > MOST_CALLS:
            raise Untraceable(f"it has more than {MOST_CALLS} ops. Fuse its parts")
        with guards.recording(None):
            first = args[0] if args else None
            args, kwargs = tree_map(self.swap, (args, kwargs or {}))
            x = next((each for each in args if isinstance(each, torch.Tensor)), None)
            if name in _TAKE_TENSORS and x is not None and x.is_floating_point():
                dtype = torch.promote_types(x.dtype, torch.float32) if x.dim() else x.dtype

                def as_tensor(number: Any) -> torch.Tensor:
                    return torch.scalar_tensor(number, dtype=dtype, device=x.device)

                args, kwargs = tree_map_only(torch.SymFloat, as_tensor, (args, kwargs))
            result = func(*args, **kwargs)
        # `self.total += x` stores what it is given back.
        updates = name.startswith("__i") or re.fullmatch(r".*[^_]_", name)
        return first if updates and args and result is args[0] else result


class TracedFunction:
    """Its inputs' script gets the checks on a call's `values`, and `sizes` from their signature."""

    def __init__(self, call: Invocation, pins: set[str]) -> None:
        self.inputs = inputs = Inputs("sizes" in pins)
        self.returned: list[Returned | None] = []
        self._call, self._pins = call, pins
        self._watching = _Watching(self._swap)
        self._results: list[torch.Tensor] = []
        self._reached: dict[int, Argument] = {}
        self._ran: guards.Ran = {}
        with inputs.mode, enable_python_dispatcher():
            self.module = make_fx(lambda: self._run())()
            self.versions = {each: each.fake._version for each in inputs.arguments.values()}
            if any(map(is_in_place, self.module.graph.nodes)):
                self._functionalize()
        self._guard_reach()
        del self._call  # which would keep its tensors alive
        (output,) = self.module.graph.find_nodes(op="output")
        self.results: list[fx.Node] = output.args[0][: len(self._results)]
        self.gradients: list[fx.Node | None] = output.args[0][len(self._results) :]
        """For each argument that requires one."""

    def _run(self) -> list[torch.Tensor | None]:
        inputs, given = self.inputs, list(self._call.values)
        for place, value in enumerate(self._call.values):
            if isinstance(value, torch.Tensor):
                given[place] = inputs.tensor(value, place, self._call.names[place]).fake
        inputs.bind_sizes("sizes")
        for place, value in enumerate(self._call.values):
            if isinstance(value, float):
                number = inputs.new_float(f"a{place}", value)
                given[place] = number.pin() if "floats" in self._pins else number
        owners = [getattr(self._call.function, "__self__", None), *self._call.values]
        with guards.keeping_fakes_out(owners), self._watching, guards.recording(self._ran):
            returned = self._call.run(given)
        if any(each.fake.grad_fn for each in inputs.arguments.values()):
            raise Untraceable("it updates an argument with what needs a gradient")
        self._sort_results(returned)
        return [*self._results, *self._differentiate()]

    def _swap(self, value: Any) -> Any:
        if type(value) is TracedFloat:
            return value.symbol
        if not isinstance(value, torch.Tensor) or isinstance(value, FakeTensor):
            return value
        known = self.inputs.arguments.get(id(value))
        self._reached[id(value)] = known or self.inputs.tensor(value, None, "reached")
        return self._reached[id(value)].fake

    def _sort_results(self, returned: Any) -> None:
        """Views of an argument, or of a tensor that another result shows too, are taken last."""
        leaves, self.structure = tree_flatten(returned)
        if not all(each is None or isinstance(each, torch.Tensor) for each in leaves):
            raise Untraceable("it returns something other than tensors. Work that out outside it")
        leaves = [self._swap(each) for each in leaves]
        bases = {id(x): x if x._base is None else x._base for x in leaves if x is not None}
        sources: dict[int, Argument | int] = {id(x.fake): x for x in self.inputs.arguments.values()}
        for leaf in leaves:
            if leaf is None:
                self.returned.append(None)
                continue
            base = bases[id(leaf)]
            alone = id(base) not in sources and sum(x is base for x in bases.values()) == 1
            if alone or not _can_be_taken_again(leaf, base):
                base = leaf
            if base.dtype != leaf.dtype:
                raise Untraceable("it returns a view with another dtype. Take that outside it")
            if id(base) not in sources:
                sources[id(base)] = len(self._results)
                self._results.append(base)
            self.returned.append(Returned(sources[id(base)], None if base is leaf else leaf))

    def _differentiate(self) -> Sequence[torch.Tensor | None]:
        results = {at: each for at, each in enumerate(self._results) if each.requires_grad}
        if not results:
            return []
        leaves = [each.fake for each in self.inputs.arguments.values() if each.real.requires_grad]
        ran = self._ran if _has_custom_backward(list(results.values()), leaves) else None
        upstream = []
        for index, result in results.items():
            with disable_proxy_modes_tracing():
                upstream.append(torch.empty_like(result))
            self.inputs.introduce(upstream[-1], index)
        with torch._C._DisableAutocast(), guards.recording(ran):
            return torch.autograd.grad(list(results.values()), leaves, upstream, allow_unused=True)

    def _functionalize(self) -> None:
        """Leaves no op in place, but for a `copy_` to each argument that is updated."""
        updates = filter(is_in_place, self.module.graph.nodes)
        if any(_overlaps_in_part(self.inputs.sizes, each) for each in updates):
            raise Untraceable("it updates a tensor from another that overlaps it")
        interpreter, old = fx.Interpreter(self.module), list(self.inputs.roles)

        def run(*inputs: Any) -> Any:
            return interpreter.run(*inputs, enable_io_processing=False)

        with torch.no_grad(), torch._C._DisableAutocast():
            self.module = make_fx(torch.func.functionalize(run))(*(x.meta["val"] for x in old))
        new = self.module.graph.find_nodes(op="placeholder")
        self.inputs.roles = dict(zip(new, self.inputs.roles.values(), strict=True))

    def _guard_reach(self) -> None:
        script, (function, values, *_) = self.inputs.script, self._call
        # These checks come first, since arithmetic among floats may take a reached tensor's sizes.
        later, script.checks = script.checks, {}
        script.define(as_tuple(f"a{place}" for place in range(len(values))), "values")
        found = guards.Reached(script, self._ran)
        asks_type = "type" in found.builtins
        if asks_type and {"Tensor", "Parameter"} & found.names:
            raise Untraceable("it may ask for a tensor's type. Use isinstance")
        tests_numbers = "isinstance" in found.builtins and {"int", "float"} & found.builtins
        pins = {"floats"} if asks_type and any(isinstance(x, float) for x in values) else set()
        pins |= {"sizes"} if self._watching.reads_sizes and (asks_type or tests_numbers) else set()
        if not pins <= self._pins:
            raise MustPin(pins)
        roots = {
            f"a{at}": x for at, x in enumerate(values) if not isinstance(x, torch.Tensor | float)
        }
        found.guard({script.constant(function): function, **roots})
        self.inputs.varying |= found.has_floats
        self._bind_reached({each: found.tensors[id(each.real)] for each in self._reached.values()})
        given = [each for each in self.inputs.arguments.values() if not each.is_reached]
        for each in given if found.is_dynamic else ():
            if not found.strings.isdisjoint(vars(each.real)):
                raise Untraceable("it reads an attribute of a tensor. Pass that as an argument")
            script.require(f"{script.constant(found.strings)}.isdisjoint(vars({each.variable}))")
        for each in self.inputs.arguments.values() if "Parameter" in found.names else ():
            script.require(f"type({each.variable}) is {script.constant(type(each.real))}")
        script.checks |= later

    def _bind_reached(self, paths: dict[Argument, list[str]]) -> None:
        script = self.inputs.script
        if not all(paths.values()):
            raise Untraceable(
                "it uses a tensor that cannot be found again. Pass that as an argument"
            )
        pairs = as_tuple(f"({script.constant(each)}, {own[0]})" for each, own in paths.items())
        self.find_reached = script.function(["values"], [f"return {pairs}"])
        for each, own in paths.items():
            if each.is_reached:
                each.name = own[0].rpartition(".")[2] if own[0][-1] != "]" else "reached"
                script.define(each.variable, own[0])
            for path in own[each.is_reached :]:
                script.require(f"{path} is {each.variable}")
        if reached := [each for each in paths if each.is_reached]:
            key, reason = core.signature((*self._call.values, *(each.real for each in reached)))
            if key is None:
                raise Untraceable(reason or "")
            everything = f"(*values, {', '.join(each.variable for each in reached)})"
            script.define("key, more", f"{script.constant(core.signature)}({everything})")
            script.require(f"key == {key!r}")
            self.inputs.bind_sizes("more[len(sizes) :]")


def is_in_place(node: fx.Node) -> bool:
    return isinstance(node.target, torch._ops.OpOverload) and node.target._schema.is_mutable


def _nodes_under(tensors: Sequence[torch.Tensor]) -> Iterator[Any]:
    last = (torch.autograd.graph.get_gradient_edge(each).node for each in tensors)
    return post_order(last, lambda node: (each for each, _ in node.next_functions if each))


def _has_custom_backward(results: list[torch.Tensor], leaves: list[torch.Tensor]) -> bool:
    """`Function.apply` may also have taken a tensor without our seeing it."""
    nodes = list(_nodes_under(results))
    if any(hasattr(x, "variable") and all(x.variable is not y for y in leaves) for x in nodes):
        raise Untraceable("it differentiates a tensor from elsewhere. Pass that as an argument")
    return any(hasattr(node, "_forward_cls") for node in nodes)


def _can_be_taken_again(view: torch.Tensor, base: torch.Tensor) -> bool:
    """Whether `as_strided` gives the view's gradient."""
    if view is base or not view.requires_grad:
        return True
    if not base.requires_grad or any(expression(stride) == 0 for stride in base.stride()):
        return False
    between = set(_nodes_under([view])).difference(_nodes_under([base]))
    return not any(hasattr(node, "_forward_cls") for node in between)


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
