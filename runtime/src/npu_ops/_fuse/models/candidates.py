"""The functions of a model that may be formulas, and the calls that lead to them."""

import functools
import operator
import sys
import types
from collections.abc import Callable, Sequence
from typing import Any

import torch
from npu_ops._fuse import Fused
from npu_ops._fuse.models import call_sites
from npu_ops._fuse.python_source import Untraceable

_LIBRARIES = {*sys.stdlib_module_names, "torch", "torch_npu", "numpy", "npu_ops"}


def is_library_code(function: types.FunctionType) -> bool:
    """Whether torch or Python wrote the function, under any decorators."""
    return str(function.__module__).partition(".")[0] in _LIBRARIES


class Candidate(Fused[..., Any]):
    """It is fused if it is a formula and that saves work. Otherwise it runs with no warning."""

    def __init__(
        self, function: Any, name: str, helpers: "Helpers", is_stack: bool = False
    ) -> None:
        super().__init__(function, name)
        self._as_written = helpers.redirected(function)
        self._binds, self._is_stack = False, is_stack

    def __reduce__(self) -> Any:
        return operator.getitem, ((self.__wrapped__,), 0)  # which loads without npu_ops

    def __deepcopy__(self, memo: Any) -> "Candidate":
        return self

    def _warn(self, reason: str) -> None:
        """A trace's `reasons` have it."""

    def _runner(self, values: Sequence[Any], keywords: Sequence[str]) -> Any:
        inner = (x for each in values for x in (each if type(each) in (list, tuple) else [each]))
        if not any(isinstance(x, torch.Tensor) and x.device.type == "npu" for x in inner):
            return ""
        place = call_sites.place(self.__wrapped__)
        if self._is_stack:
            raise Untraceable(f"{place} runs a list of layers, each of which is fused by itself")
        from npu_ops._fuse.models import gain

        try:
            variant = self._trace(values, keywords, meta_is_npu=False, in_model=True)
        except Untraceable as error:
            if str(error).startswith(("it ", "its ", "torch ", "backward ")):
                error.args = (f"at {place}, {error}",)
            raise
        if not gain.saves_work(variant):
            refusal = Untraceable(f"{place} has nothing to gain: no two of its ops share a kernel")
            refusal.holds_while = variant.traced.guards.same_path()
            raise refusal
        return variant.runner()


class Helpers:
    """Sends the calls that a model makes to global functions to their candidates.

    The functions' own globals are left alone, since other models use them too.
    """

    def __init__(self) -> None:
        self._candidates: dict[int, Candidate] = {}

    def fused(self, value: Any, name: str | None = None) -> Any:
        """The value's candidate, or the value itself if it is no helper."""
        if not _is_helper(value):
            return value
        if id(value) not in self._candidates:
            self._candidates[id(value)] = Candidate(value, name or value.__name__, self)
        return self._candidates[id(value)]

    def redirected(self, function: Any) -> Any:
        """A copy of the function that calls candidates, under copies of its decorators."""
        if type(function) is not types.FunctionType:
            return function
        namespace, cells = function.__globals__, function.__closure__ or ()
        if (inner := vars(function).get("__wrapped__")) is not None:
            if (new := self.redirected(inner)) is inner:
                return function
            cells = tuple(types.CellType(new) if _holds(x, inner) else x for x in cells)
        else:
            names = call_sites.called_globals(function.__code__)
            if is_library_code(function) or not any(_is_helper(namespace.get(x)) for x in names):
                return function
            namespace = _Globals(namespace, names, self.fused)
        copy = types.FunctionType(function.__code__, namespace, None, function.__defaults__, cells)
        copy.__kwdefaults__ = function.__kwdefaults__
        return functools.update_wrapper(copy, function)


class _Globals(dict[str, Any]):
    """Stands for a module's globals. It looks each name up when it is used, so a patch is seen."""

    def __init__(
        self, real: dict[str, Any], called: set[str], fused: Callable[[Any, str], Any]
    ) -> None:
        # Python reads these directly, for imports and warnings.
        super().__init__({name: value for name, value in real.items() if name.startswith("__")})
        self._real, self._called, self._fused = real, called, fused

    def __missing__(self, name: str) -> Any:
        value = self._real[name]
        return self._fused(value, name) if name in self._called else value


def _is_helper(value: Any) -> bool:
    """The `kernels` package turns a function into a module."""
    if type(value) is types.FunctionType:
        return not is_library_code(value)
    return isinstance(value, torch.nn.Module)


def _holds(cell: types.CellType, value: Any) -> bool:
    try:
        return cell.cell_contents is value
    except ValueError:  # for a cell that is empty
        return False
