"""Gives each module of a model methods of its own, which try to fuse the methods of its class.

Nothing is traced here. The outermost method that turns out to be a formula covers all that it
calls. One that is not runs as it is written, so each module and helper that it calls gets a try.
"""

import functools
import inspect
import types
from collections import Counter
from collections.abc import Callable
from typing import Any

import torch
from npu_ops._fuse.models import call_sites
from npu_ops._fuse.models.candidates import Candidate
from npu_ops._fuse.models.helpers import Helpers, is_library_code
from npu_ops._native import core
from torch import nn
from torch.compiler import is_compiling


def fuse_model(model: nn.Module) -> None:
    if core.has_device():
        _Finder().adopt(model)


class _Finder:
    """Modules of one class share their candidates, and so their traces and kernels."""

    def __init__(self) -> None:
        self._helpers = Helpers(self.adopt)
        self._candidates: dict[tuple[type, Any, bool], Candidate] = {}
        self._methods: dict[tuple[type, str, bool], Callable[..., Any]] = {}

    def adopt(self, model: nn.Module) -> None:
        for module in model.modules():
            if not _is_worth_a_try(module):
                continue
            forward, is_stack = inspect.unwrap(type(module).forward), _holds_a_stack(module)
            self._install(module, "forward", is_stack)
            for name in call_sites.own_methods(forward):
                found = inspect.getattr_static(type(module), name, None)
                if type(found) is types.FunctionType and not is_library_code(found):
                    self._install(module, name, is_stack)
                elif name == "loss_function" and getattr(found, "fset", None):
                    self._fuse_loss(module)

    def _fuse_loss(self, module: Any) -> None:
        """A model of transformers looks its loss up in this property."""
        if type(loss := module.loss_function) is types.FunctionType:
            module.loss_function = self._helpers.fused(loss)

    def _install(self, module: nn.Module, name: str, is_stack: bool) -> None:
        kind, own = type(module), vars(module).get(name)
        # Leave a method that is ours already, or that something else has replaced. A module that
        # was unpickled has its class's.
        if own is not None and getattr(own, "__func__", None) is not getattr(kind, name):
            return
        if (kind, name, is_stack) not in self._methods:
            self._methods[kind, name, is_stack] = self._method(kind, name, is_stack)
        # `deepcopy` binds such a method to the copy. `pickle` stores it by name, with no npu_ops.
        vars(module)[name] = types.MethodType(self._methods[kind, name, is_stack], module)

    def _method(self, first_kind: type, name: str, is_stack: bool) -> Callable[..., Any]:
        @functools.wraps(getattr(first_kind, name))
        def method(module: Any, /, *args: Any, **kwargs: Any) -> Any:
            # FSDP and parametrizations change a module's class, so look the function up each time.
            kind = type(module)
            function = getattr(kind, name)
            if is_compiling():
                return function(module, *args, **kwargs)
            if (candidate := self._candidates.get((kind, function, is_stack))) is None:
                label = kind.__name__ if name == "forward" else f"{kind.__name__}_{name}"
                candidate = Candidate(function, label, self._helpers.redirected(function), is_stack)
                self._candidates[kind, function, is_stack] = candidate
            for child in module._modules.values():  # such as an adapter that was added since
                if _is_worth_a_try(child) and "forward" not in child.__dict__:
                    self.adopt(child)
            return candidate(module, *args, **kwargs)

        method.__name__ = name
        return method


def _is_worth_a_try(module: Any) -> bool:
    kind: Any = type(module)
    return _may_be_several_ops(kind)


@functools.lru_cache(maxsize=1024)
def _may_be_several_ops(kind: type) -> bool:
    """Most of torch's own modules are one op. Its containers, losses and RMSNorm are several."""
    forward = inspect.getattr_static(kind, "forward", None)
    if type(forward) is not types.FunctionType or issubclass(kind, torch.jit.ScriptModule):
        return False
    if forward.__module__ in ("torch.nn.modules.loss", "torch.nn.modules.transformer"):
        return True
    is_torchs = forward.__code__.co_filename.startswith(torch.__path__[0] + "/")
    return not is_torchs or forward in (nn.Sequential.forward, nn.RMSNorm.forward)


def _holds_a_stack(module: nn.Module) -> bool:
    """Whether a list of like layers is inside it.

    Each layer is then fused by itself. They share one trace, and each frees its memory and gives
    its gradients to DDP as soon as its own backward has run.
    """
    for each in module.modules():
        if isinstance(each, nn.ModuleList | nn.Sequential):
            layers = Counter(
                type(x) for x in each._modules.values() if x is not None and x._modules
            )
            if max(layers.values(), default=0) > 1:
                return True
    return False
