"""Traces a custom autograd Function, by interpreting its `forward` and its `backward`.

A trace runs `backward` at once, and torch would run it later. So the two may read nothing that
could change in between: only their arguments, their `ctx`, functions, classes and modules.
"""

import contextlib
import functools
import types
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import torch
from npu_ops._fuse.capture.python.interpreter import Rule

if TYPE_CHECKING:
    from npu_ops._fuse.capture.tensor_interpreter import TensorInterpreter

# A class method in Python up to torch 2.13, and in C++ from 2.14.
_DECLARED = vars(torch.autograd.Function)["apply"]
APPLY = getattr(_DECLARED, "__func__", _DECLARED)

_CODE = (
    *(types.FunctionType, types.BuiltinFunctionType, types.ModuleType, type, property),
    *(staticmethod, classmethod, types.MethodDescriptorType, types.WrapperDescriptorType),
    *(types.ClassMethodDescriptorType, torch.dtype, torch.memory_format),
)
_CONTEXT_METHODS = ("save_for_backward", "mark_non_differentiable", "set_materialize_grads")


def is_bound_apply(function: Any) -> bool:
    """Whether it is some Function's `apply` in C++, kept under a name of its own."""
    return (
        type(function) is types.BuiltinMethodType
        and type(function.__self__) is type(torch.autograd.Function)
        and function.__name__ == "apply"
    )


def apply(
    python: "TensorInterpreter", function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    if kwargs:
        python.refuse("gives keywords to a custom autograd Function. Pass them by position")
    forward, backward, set_up = (
        python.attribute(function, name) for name in ("forward", "backward", "setup_context")
    )

    class Interpreted(torch.autograd.Function):
        @staticmethod
        def forward(context: Any, *given: Any) -> Any:
            with _inside(python, context):
                if set_up is torch.autograd.Function.setup_context:
                    return python.data(python.call(forward, [context, *given]), python.operand)
                result = python.data(python.call(forward, given), python.operand)
                python.call(set_up, [context, given, result])
                return result

        @staticmethod
        def backward(context: Any, *upstream: Any) -> Any:
            python.has_custom_backward = True
            with _inside(python, context):
                return python.data(python.call(backward, [context, *upstream]), python.operand)

    result = Interpreted.apply(*python.data(tuple(args), functools.partial(_argument, python)))
    python.record(function.apply, python.data(tuple(args), python.operand), {}, result)
    return result


def _argument(python: "TensorInterpreter", value: Any) -> Any:
    return value if python.is_number(value) else python.operand(value)


@contextlib.contextmanager
def _inside(python: "TensorInterpreter", context: Any) -> Iterator[None]:
    python.custom_contexts.append(context)
    try:
        with python.guards.reading_afresh():
            yield
    finally:
        python.custom_contexts.pop()


def check_read(python: "TensorInterpreter", source: str, value: Any) -> None:
    is_fixed = "__defaults__" in source or (
        type(value) is float and source.endswith((".pi", ".inf"))
    )
    if not is_fixed and not issubclass(type(value), _CODE):
        python.refuse(
            "is in a custom autograd Function, and reads a value that may change before backward. "
            "Pass that as an argument of `apply`"
        )


def context_attribute(python: "TensorInterpreter", context: Any, name: str) -> Any:
    if name in _CONTEXT_METHODS:
        method = getattr(context, name)
        return Rule(lambda *args: method(*python.data(args, python.operand)))
    if name in ("saved_tensors", "needs_input_grad") or name in vars(context):
        return getattr(context, name)
    if hasattr(context, name):
        python.refuse(f"uses `ctx.{name}`. Apply that Function outside")
    raise python.expected(AttributeError(name))


def set_context_attribute(python: "TensorInterpreter", context: Any, name: str, value: Any) -> None:
    if hasattr(type(context), name):
        python.refuse(f"assigns `ctx.{name}`. Apply that Function outside")
    setattr(context, name, value)
