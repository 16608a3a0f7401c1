"""Traces a function and its gradients into one graph of torch's ops, with none in place."""

import contextlib
import inspect
import logging
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from npu_ops._fuse import reach
from npu_ops._fuse.floats import TracedFloat
from npu_ops._fuse.inputs import Argument, Inputs
from npu_ops._fuse.script import Untraceable, as_tuple
from npu_ops._fuse.values import post_order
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
}
# These would pin a float, and take a 0-dim tensor as well.
_TAKE_TENSORS = ("pow", "pow_", "__pow__", "__rpow__", "__ipow__", "lerp", "lerp_")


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
    calls = 0

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        is_property = name in ("__get__", "__set__")
        label = getattr(func.__self__, "__name__", "") if is_property else name
        if label in _UNTRACEABLE or name == "__set__":
            raise Untraceable(f"it uses a tensor's `{label}`. Do that outside the function")
        self.calls += not is_property and name not in ("size", "dim")
        if self.calls > MOST_CALLS:
            raise Untraceable(f"it has more than {MOST_CALLS} ops. Fuse its parts")
        with reach.recording(None):
            args, kwargs = tree_map(self.swap, (args, kwargs or {}))
            x = next((each for each in args if isinstance(each, torch.Tensor)), None)
            if name in _TAKE_TENSORS and x is not None and x.is_floating_point():
                dtype = torch.promote_types(x.dtype, torch.float32) if x.dim() else x.dtype

                def as_tensor(number: Any) -> torch.Tensor:
                    return torch.scalar_tensor(number, dtype=dtype, device=x.device)

                args, kwargs = tree_map_only(torch.SymFloat, as_tensor, (args, kwargs))
            return func(*args, **kwargs)


class TracedFunction:
    """Its inputs' script gets the checks on a call's `values`, and `sizes` from their signature."""

    def __init__(self, call: Invocation, pins_floats: bool) -> None:
        self.inputs = inputs = Inputs()
        self.returned: list[Returned | None] = []
        self._call, self._pins_floats = call, pins_floats
        self._results: list[torch.Tensor] = []
        self._reached: dict[int, Argument] = {}
        self._ran: reach.Ran = {}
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
                given[place] = number.pin() if self._pins_floats else number
        with _Watching(self._swap), reach.recording(self._ran):
            returned = self._call.run(given)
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
            if id(base) not in sources and sum(each is base for each in bases.values()) == 1:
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
        self._inspect_nodes(list(results.values()), leaves)
        upstream = []
        for index, result in results.items():
            with disable_proxy_modes_tracing():
                upstream.append(torch.empty_like(result))
            self.inputs.introduce(upstream[-1], index)
        with torch._C._DisableAutocast():
            return torch.autograd.grad(list(results.values()), leaves, upstream, allow_unused=True)

    def _inspect_nodes(self, results: list[torch.Tensor], leaves: list[torch.Tensor]) -> None:
        """`Function.apply` takes a tensor without our seeing it, and its backward is the user's."""
        last = (torch.autograd.graph.get_gradient_edge(each).node for each in results)
        for node in post_order(last, lambda node: (x for x, _ in node.next_functions if x)):
            if hasattr(node, "variable") and all(node.variable is not each for each in leaves):
                raise Untraceable(
                    "it differentiates a tensor from elsewhere. Pass that as an argument"
                )
            if backward := getattr(getattr(node, "_forward_cls", None), "backward", None):
                backward = inspect.unwrap(backward)
                self._ran[backward.__code__] = backward.__globals__

    def _functionalize(self) -> None:
        """Leaves no op in place, but for a `copy_` to each argument that is updated."""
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
        found = reach.Reached(script, self._ran)
        has_floats = any(isinstance(each, float) for each in values)
        if "type" in found.builtins and has_floats and not self._pins_floats:
            raise Untraceable("it may ask for the type of a float")
        roots = {
            f"a{at}": x for at, x in enumerate(values) if not isinstance(x, torch.Tensor | float)
        }
        found.guard({script.constant(function): function, **roots})
        self.inputs.varying |= found.has_floats
        self._bind_reached({each: found.tensors[id(each.real)] for each in self._reached.values()})
        for each in self.inputs.arguments.values() if found.is_dynamic else ():
            if not found.strings.isdisjoint(vars(each.real)):
                raise Untraceable("it reads an attribute of a tensor. Pass that as an argument")
            script.require(f"{script.constant(found.strings)}.isdisjoint(vars({each.variable}))")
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
