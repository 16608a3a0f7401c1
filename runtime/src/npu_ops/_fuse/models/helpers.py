"""Sends the calls that a model makes to global functions to their candidates.

Other models use the same functions and globals, so those are left alone. A fused model runs copies
of its methods instead, which have the same code and a stand-in for their globals.
"""

import functools
import types
from collections.abc import Callable
from typing import Any

import torch
from npu_ops._fuse.models import call_sites
from npu_ops._fuse.models.call_sites import Path
from npu_ops._fuse.models.candidates import Candidate
from npu_ops._fuse.python_objects import LIBRARIES

# The functions of torch.nn.functional that are several ops.
_SEVERAL_OPS = ("_loss", "cross_entropy", "kl_div", "normalize", "rms_norm", "cosine_similarity")


def is_library_code(function: types.FunctionType) -> bool:
    """Whether torch or Python wrote the function, under any decorators."""
    return str(function.__module__).partition(".")[0] in LIBRARIES


class Helpers:
    """`adopt` fuses a module that the model makes as it runs, such as a loss."""

    def __init__(self, adopt: Callable[[torch.nn.Module], None]) -> None:
        self._adopt = adopt
        self._candidates: dict[int, Candidate] = {}

    def fused(self, value: Any, name: str | None = None) -> Any:
        """What to call in place of the value."""
        if (candidate := self._candidates.get(id(value))) is not None:
            return candidate
        if not _is_helper(value):
            return value
        if isinstance(value, type):
            return functools.partial(self._make_loss, value)
        name = name or getattr(value, "__name__", type(value).__name__)
        candidate = self._candidates[id(value)] = Candidate(value, name, self.redirected(value))
        return candidate

    def _make_loss(self, kind: type, /, *args: Any, **kwargs: Any) -> Any:
        self._adopt(loss := kind(*args, **kwargs))
        return loss

    def redirected(self, function: Any) -> Any:
        """A copy of the function that calls candidates, under copies of its decorators."""
        if type(function) is not types.FunctionType or is_library_code(function):
            return function
        namespace, cells = function.__globals__, function.__closure__ or ()
        if (inner := vars(function).get("__wrapped__")) is not None:
            if (new := self.redirected(inner)) is inner:
                return function
            cells = tuple(types.CellType(new) if _holds(x, inner) else x for x in cells)
        else:
            called = call_sites.called_globals(function.__code__)
            if not (paths := {each for each in called if _is_helper(_find(namespace, each))}):
                return function
            namespace = _Globals(namespace, self._swaps(paths))
        copy = types.FunctionType(function.__code__, namespace, None, function.__defaults__, cells)
        copy.__kwdefaults__ = function.__kwdefaults__
        return functools.update_wrapper(copy, function)

    def _swaps(self, paths: set[Path]) -> "_Swaps":
        swaps: _Swaps = {}
        for name in {path[0] for path in paths}:
            if (name,) in paths:
                swaps[name] = functools.partial(self.fused, name=name)
            else:
                inner = self._swaps({path[1:] for path in paths if path[0] == name})
                swaps[name] = functools.partial(_Attributes, inner)
        return swaps


_Swaps = dict[str, Callable[[Any], Any]]
"""For a name, the function that gives a stand-in for its present value."""


class _Globals(dict[str, Any]):
    """Stands for a module's globals. It looks each name up when it is used, so a patch is seen."""

    def __init__(self, real: dict[str, Any], swaps: _Swaps) -> None:
        # Python reads these directly, for imports and warnings.
        super().__init__({name: value for name, value in real.items() if name.startswith("__")})
        self._real, self._swaps = real, swaps

    def __missing__(self, name: str) -> Any:
        value = self._real[name]
        return self._swaps[name](value) if name in self._swaps else value


class _Attributes:
    """Stands for a Python module, in code that only reads its attributes."""

    def __init__(self, swaps: _Swaps, real: Any) -> None:
        self.parts = swaps, real

    def __getattribute__(self, name: str) -> Any:
        swaps, real = object.__getattribute__(self, "parts")
        return swaps[name](getattr(real, name)) if name in swaps else getattr(real, name)


def _find(namespace: dict[str, Any], path: Path) -> Any:
    """The value, if only Python modules lead to it."""
    value = namespace.get(path[0])
    for name in path[1:]:
        value = vars(value).get(name) if isinstance(value, types.ModuleType) else None
    return value


def _is_helper(value: Any) -> bool:
    if type(value) is types.FunctionType:
        is_torchs = value.__module__ == "torch.nn.functional"
        return value.__name__.endswith(_SEVERAL_OPS) if is_torchs else not is_library_code(value)
    if type(value) is type:
        return value.__module__ == "torch.nn.modules.loss"
    return isinstance(value, torch.nn.Module)  # which the `kernels` package makes of a function


def _holds(cell: types.CellType, value: Any) -> bool:
    try:
        return cell.cell_contents is value
    except ValueError:  # for a cell that is empty
        return False
