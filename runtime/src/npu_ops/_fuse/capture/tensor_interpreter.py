"""The interpreter's rules for tensors, symbolic numbers, modules and torch's functions."""

import functools
import operator
import sys
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from npu_ops._fuse.capture import custom_functions, safe_torch
from npu_ops._fuse.capture.fake_inputs import Argument, Inputs
from npu_ops._fuse.capture.python.guards import ABSENT, find_in_classes
from npu_ops._fuse.capture.python.interpreter import OPERATORS, Interpreter, Rule, describe
from npu_ops._fuse.capture.replay import TorchCall
from npu_ops._fuse.capture.traced_floats import TracedFloat
from npu_ops._fuse.symbolic_sizes import expression
from npu_ops._native import core
from torch._subclasses import FakeTensor
from torch._subclasses.fake_tensor import DataDependentOutputException, DynamicOutputShapeException
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode
from torch.utils._pytree import tree_leaves, tree_map_only

MOST_TENSORS = 500
"""That one formula may compute."""
MOST_AXES = 8

_CONSTANTS = (
    *(torch.dtype, torch.device, torch.layout, torch.memory_format, torch.finfo, torch.iinfo),
    *(np.float64, np.float32, np.float16, np.int64, np.int32, np.bool_),
)
_SYMBOLS = {torch.SymInt: int, torch.SymFloat: float, TracedFloat: float, torch.SymBool: bool}
# These would pin a float, and take a 0-dim tensor as well.
_TAKE_TENSORS = ("pow", "pow_", "__pow__", "__ipow__", "lerp", "lerp_")
_SPLITS = ("unbind", "split", "chunk", "tensor_split", "split_with_sizes", "__iter__")
_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
_NEEDS_VALUES = (
    DataDependentOutputException,
    DynamicOutputShapeException,
    GuardOnDataDependentSymNode,
)
_MODULE = vars(torch.nn.Module)


class TensorInterpreter(Interpreter):
    """Runs a function on fake tensors. Each real tensor that it reads becomes one of `inputs`."""

    def __init__(
        self, inputs: Inputs, leaves_attention: bool, floats_read: dict[str, float | None] | None
    ) -> None:
        super().__init__(inputs.script.sibling())
        self.inputs = inputs
        self.calls: list[TorchCall] = []
        """Each call that computed or updated a tensor."""
        self.has_custom_backward = False
        self.custom_contexts: list[Any] = []
        """For each custom autograd Function that is running, its `ctx`."""
        self._leaves_attention = leaves_attention
        self._floats_read = floats_read
        self._tensor_count = 0
        self._entered: list[Any] = []
        self._name = "reached"

    def run(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        grad_mode = torch.is_grad_enabled()
        try:
            result = self.call(self.read(self.guards.constant(function), function), args, kwargs)
            if self._entered or torch.is_grad_enabled() != grad_mode:
                self.refuse("leaves grad mode or autocast changed. Use a `with` block")
            return result
        finally:
            while self._entered:
                self._entered.pop().__exit__(None, None, None)

    # Kinds of value

    def is_constant(self, value: Any) -> bool:
        return type(value) in _CONSTANTS or super().is_constant(value)

    def is_number(self, value: Any) -> bool:
        return type(value) in _SYMBOLS or self.is_constant(value)

    def pinned(self, value: Any) -> Any:
        kind = _SYMBOLS.get(type(value))
        return value.pin() if type(value) is TracedFloat else kind(value) if kind else value

    def type_of(self, value: Any) -> type:
        if type(value) is not FakeTensor:
            return _SYMBOLS.get(type(value)) or super().type_of(value)
        kind = type(self.guards.original(value))
        if variable := self.guards.variable(value):
            self.guards.require(f"type({variable}) is {self.guards.constant(kind)}")
        return kind if variable else torch.Tensor

    def is_instance(self, value: Any, kind: type) -> bool:
        if kind is torch.nn.Parameter:
            return self.type_of(value) is kind
        if kind is torch.Tensor:
            return type(value) is FakeTensor
        return super().is_instance(value, kind)

    def data(self, value: Any, leaf: Callable[[Any], Any] | None = None) -> Any:
        if type(value) is FakeTensor:
            return (leaf or self.constant)(value)
        return super().data(value, leaf)

    def constant(self, value: Any) -> Any:
        if type(value) is FakeTensor:
            self.refuse(
                "reads a tensor's values. Move outside it whatever does, or use torch's ops"
            )
        return super().constant(value)

    def operand(self, value: Any) -> Any:
        """What one of torch's functions may take."""
        if type(value) is TracedFloat:
            return value.symbol
        return value if type(value) is FakeTensor else self.number(value)

    def is_updated_in_place(self, value: Any) -> bool:
        return type(value) is FakeTensor

    def hashes_by_identity(self, value: Any) -> bool:
        return type(value) is FakeTensor or super().hashes_by_identity(value)

    def has_usual_setattr(self, kind: type) -> bool:
        is_a_modules = find_in_classes(kind.__mro__, "__setattr__") is _MODULE["__setattr__"]
        return is_a_modules or super().has_usual_setattr(kind)

    def explain(self, error: Exception) -> str:
        if not isinstance(error, _NEEDS_VALUES):
            return super().explain(error)
        return (
            "reads a tensor's values. Move outside it any `.item()`, `if` on a tensor or indexing "
            "by a mask, or use `torch.where`"
        )

    # Tensors from outside

    def stand_in(self, source: str, value: Any) -> Any:
        is_tensor = torch.Tensor in type(value).__mro__
        if self.custom_contexts:
            custom_functions.check_read(self, source, value)
        elif type(value) is float and self._has_changed(source, value):
            self.guards.require(f"type({source}) is float")
            return self.inputs.new_float(source, value)
        if not is_tensor:
            return ABSENT
        if known := self.inputs.arguments.get(id(value)):
            self.guards.require(f"{source} is {known.variable}")
            return known.fake
        with torch._C.DisableTorchFunction(), torch.utils._python_dispatch._disable_current_modes():
            key, reason = core.signature((value,), self.inputs.meta_is_npu)
        if key is None and (reason or type(value) not in (torch.Tensor, torch.nn.Parameter)):
            self.guards.require(f"{self.guards.constant(core.signature)}(({source},))[0] is None")
            self.refuse(
                "reads a tensor subclass, or a tensor with a tangent, which must see each op"
            )
        argument = self.add_tensor(value, None, self._name)
        self.guards.script.define(argument.variable, source)
        return argument.fake

    def _has_changed(self, source: str, value: float) -> bool:
        """A float such as a learning rate would otherwise need a trace for each of its values."""
        if self._floats_read is None or self._floats_read.setdefault(source, value) == value:
            return False
        self._floats_read[source] = None
        return True

    def add_tensor(self, real: torch.Tensor, place: int | None, name: str) -> Argument:
        self._check_size(real.dim(), 1)
        argument = self.inputs.tensor(real, place, name)
        self.guards.adopt(argument.variable, argument.fake, real)
        return argument

    def _check_size(self, axes: int, more_tensors: int) -> None:
        if axes > MOST_AXES:
            self.refuse(f"has a tensor of more than {MOST_AXES} axes. Merge some outside it")
        if self._tensor_count + len(self.inputs.arguments) + more_tensors > MOST_TENSORS:
            self.refuse(f"takes it to more than {MOST_TENSORS} ops and tensors. Fuse its parts")

    # Attributes

    def attribute(self, owner: Any, name: str) -> Any:
        self._name = name  # for a tensor that this finds
        if type(owner) is FakeTensor:
            return self._tensor_attribute(owner, name)
        if type(owner) in _SYMBOLS:
            owner = self.pinned(owner)
        if any(owner is each for each in self.custom_contexts):
            return custom_functions.context_attribute(self, owner, name)
        if type(owner) in (torch._ops._Ops, torch._ops._OpNamespace, torch._ops.OpOverloadPacket):
            return self.read(
                f"getattr({self.guards.variable(owner)}, {name!r})", getattr(owner, name)
            )
        if (table := self._registered_in(owner, name)) and (
            variable := self.guards.variable(owner)
        ):
            self.guards.require(f"{name!r} not in {variable}.__dict__")
            return self.read(f"{variable}.{table}[{name!r}]", vars(owner)[table][name])
        return super().attribute(owner, name)

    def _registered_in(self, owner: Any, name: str) -> str | None:
        """Where `nn.Module.__getattr__` would find the name. A check then reads it from there."""
        lookup, fallback, in_class = (
            find_in_classes(type(owner).__mro__, each)
            for each in ("__getattribute__", "__getattr__", name)
        )
        if fallback is not _MODULE["__getattr__"] or lookup is not object.__getattribute__:
            return None
        if in_class is not ABSENT or name in vars(owner):
            return None
        tables = ("_parameters", "_buffers", "_modules")
        return next((each for each in tables if name in vars(owner).get(each, ())), None)

    def _tensor_attribute(self, tensor: Any, name: str) -> Any:
        variable, real = self.guards.variable(tensor), self.guards.original(tensor)
        found = find_in_classes(torch.Tensor.__mro__, name)
        if name == "__class__":
            return self.type_of(tensor)
        if name in safe_torch.PROPERTIES:
            return self.compute(getattr, name, (tensor, name), {})
        if name == "grad" and variable and real.is_leaf:
            return self.read(f"{variable}.grad", real.grad)
        if variable and name in vars(real):
            return self.read(f"{variable}.__dict__[{name!r}]", vars(real)[name])
        if found is ABSENT:
            if variable:
                self.guards.require(f"not hasattr({variable}, {name!r})")
            raise self.expected(AttributeError(name))
        if not callable(found):
            self.refuse(f"uses a tensor's `{name}`. Do that outside the function")
        return self.special(tensor, name)

    def special(self, owner: Any, name: str) -> Any:
        if type(owner) in (*safe_torch.GRAD_MODES, torch.autocast) and name in (
            "__enter__",
            "__exit__",
        ):
            return Rule(functools.partial(self._switch_mode, owner, name))
        if type(owner) is not FakeTensor:
            return super().special(self.pinned(owner), name)
        found = find_in_classes(torch.Tensor.__mro__, name)
        if safe_torch.is_torchs_method(found):
            return Rule(functools.partial(self._call_tensor_method, name, owner))
        found = self.guards.class_attribute(torch.Tensor.__mro__, name)
        return found if found is ABSENT else types.MethodType(found, owner)

    def set_attribute(self, owner: Any, name: str, value: Any) -> None:
        if any(owner is each for each in self.custom_contexts):
            custom_functions.set_context_attribute(self, owner, name, value)
        elif type(owner) is not FakeTensor:
            super().set_attribute(owner, name, value)
        elif name != "data" or not any(call.gave_data(owner, value) for call in self.calls):
            self.refuse(f"assigns a tensor's `{name}`. Do that outside the function")

    # Operators

    def binary(self, sign: str, a: Any, b: Any) -> Any:
        pair = (a, b)
        if FakeTensor in map(type, pair) and all(
            type(x) is FakeTensor or self.is_number(x) for x in pair
        ):
            name = OPERATORS[sign][0]
            return self.compute(getattr(operator, name), name, pair, {})
        result = super().binary(sign, a, b)
        return bool(result) if type(result) is torch.SymBool else result

    # Calls

    def call(
        self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if name := safe_torch.operation_name(function):
            self.guards.pin(function)
            return self.compute(function, name, args, kwargs)
        if args and type(args[0]) is FakeTensor:
            if function is float or function is int:
                return self._call_tensor_method(f"__{function.__name__}__", *args)
            if (name := describe(function).rpartition(".")[2]) and _is_tensor_method(
                function, name
            ):
                return self._call_tensor_method(name, *args, **kwargs)
        if safe_torch.is_query(function):
            return function(*self.data(tuple(args), self.number), **self.data(kwargs))
        if type(function) is np.ufunc and len(args) == function.nin and not kwargs:
            return function(*map(self.constant, args))
        if function is int and len(args) == 1 and type(args[0]) is torch.SymInt:
            return args[0]
        if any(function is each for each in (*safe_torch.GRAD_MODES, torch.autocast)):
            return function(*self.data(tuple(args)), **self.data(kwargs))
        if safe_torch.is_stateless_module(function):
            return function(*self.data(tuple(args)), **self.data(kwargs))
        if function is _MODULE["_wrapped_call_impl"]:
            return self._call_module(args[0], args[1:], kwargs)
        if function is _MODULE["__getattr__"] and self.guards.variable(args[0]):
            return self._missing_from_module(*args)
        if function is custom_functions.APPLY:
            return custom_functions.apply(self, args[0], args[1:], kwargs)
        if custom_functions.is_bound_apply(function):
            return custom_functions.apply(self, self.attribute(function, "__self__"), args, kwargs)
        if function is torch.compiler.is_compiling:
            # Our wrappers then call what they wrap, so one trace covers a nested fused function.
            return self.frames[-1].function.__globals__["__name__"].startswith("npu_ops._fuse")
        if function is torch.is_autocast_enabled or function is torch.get_autocast_dtype:
            return self._autocast_setting(function, *map(self.constant, args))
        return super().call(function, args, kwargs)

    def _bound(self, found: Any, owner: Any, kind: type) -> Any:
        if found is custom_functions.APPLY:
            return types.MethodType(found, kind)
        return super()._bound(found, owner, kind)

    def _call_tensor_method(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        if not safe_torch.is_safe_method(name):
            self.refuse(f"uses a tensor's `{name}`. Do that outside the function")
        if name in ("__iter__", "__reversed__"):
            rows = self.compute(torch.unbind, "unbind", args, {})
            return iter(rows) if name == "__iter__" else reversed(rows)
        if name == "__len__":
            return self.compute(torch.Tensor.size, "size", (*args, 0), {})
        if name in ("__eq__", "__ne__") and not self.is_number(args[1]):
            return NotImplemented
        return self.compute(getattr(torch.Tensor, name), name, args, kwargs)

    def compute(
        self, function: Any, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Any:
        """Calls one of torch's operations on fake tensors, which adds its ops to the graph."""
        args, kwargs = self.data((tuple(args), dict(kwargs)), self.operand)
        if self._leaves_attention and "attention" in name:
            self.refuse("calls attention, which the device has its own kernel for")
        if safe_torch.is_rewritten(name):
            self.refuse(f"calls `{name}`, which a trace cannot keep as one op. Call it outside")
        if name in _SPLITS:
            self._check_size(0, self._most_pieces(name, *args, **kwargs))
        x = next((each for each in args if isinstance(each, torch.Tensor)), None)
        given = args, kwargs
        if name in _TAKE_TENSORS and x is not None and x.is_floating_point():
            dtype = torch.promote_types(x.dtype, torch.float32) if x.dim() else x.dtype
            as_tensor = functools.partial(torch.scalar_tensor, dtype=dtype, device=x.device)
            given = tree_map_only(torch.SymFloat, as_tensor, given)
        result = function(*given[0], **given[1])
        tensors = [each for each in tree_leaves(result) if isinstance(each, torch.Tensor)]
        if tensors or result is None:
            self._tensor_count += len(tensors) or 1
            self._check_size(max((each.dim() for each in tensors), default=0), 0)
            self.record(function, args, kwargs, result)
        return bool(result) if type(result) is torch.SymBool else result

    def record(self, function: Any, args: Any, kwargs: Any, result: Any) -> None:
        if not self.custom_contexts:
            self.calls.append(TorchCall.now(function, args, kwargs, result))

    def _most_pieces(self, name: str, /, *args: Any, **kwargs: Any) -> int:
        """How many tensors a split gives, which is worked out before torch spends time on each."""
        dim = kwargs.pop("dim", ABSENT)
        tensor, *rest = *args, *kwargs.values()
        size = rest.pop(0) if name != "unbind" and rest else 1
        if isinstance(size, list | tuple | torch.Tensor):
            return len(size)
        length = tensor.shape[(rest[0] if rest else 0) if dim is ABSENT else dim]
        length, size = (int(self.inputs.sizes.of(expression(each))) for each in (length, size))
        return size if name in ("chunk", "tensor_split") else length // max(size, 1)

    def _switch_mode(self, manager: Any, name: str, *args: Any) -> Any:
        if name == "__exit__":
            self._entered.remove(manager)
            return manager.__exit__(None, None, None)
        if self.guards.variable(manager) and type(manager) is torch.autocast:  # as a decorator
            for setting in "device", "fast_dtype", "_enabled":
                self.attribute(manager, setting)
        elif type(manager) is torch.set_grad_enabled:
            self.require_own(manager, "enters a `set_grad_enabled`")
        self._entered.append(manager)
        return manager.__enter__()

    def _autocast_setting(self, function: Any, *device: str) -> Any:
        if device != ("npu",):  # which a call's signature holds
            if self._entered:
                self.refuse_call(function)
            self.read(f"{self.guards.constant(function)}(*{device!r})", function(*device))
        return function(*device)

    def _call_module(self, module: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        constant, everywhere = self.guards.constant, sys.modules[torch.nn.Module.__module__]
        owners = {constant(everywhere): (everywhere, [f"_global{each}" for each in _HOOKS])}
        if variable := self.guards.variable(module):
            owners[variable] = module, [*_HOOKS, "_compiled_call_impl"]
        for source, (owner, names) in owners.items():
            has_hooks = any(getattr(owner, each) for each in names)
            condition = " or ".join(f"{source}.{each}" for each in names)
            self.guards.require(condition if has_hooks else f"not ({condition})")
            if has_hooks:
                self.refuse(f"calls a `{type(module).__name__}` that has hooks. Call it outside")
        return self.call(self.attribute(module, "forward"), args, kwargs)

    def _missing_from_module(self, module: Any, name: str) -> Any:
        for table in "_parameters", "_buffers", "_modules":
            entries = self.stored_attribute(module, table)
            if self.call_special(entries, "__contains__", name):
                return self.item(entries, name)
        raise self.expected(AttributeError(name))


def _is_tensor_method(function: Any, name: str) -> bool:
    return find_in_classes(torch.Tensor.__mro__, name) is function and safe_torch.is_torchs_method(
        function
    )
