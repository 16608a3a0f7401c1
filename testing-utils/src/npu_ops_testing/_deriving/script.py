"""Loads a user's function, and gives the source of a copy that does not need the user's module."""

import argparse
import contextlib
import importlib
import importlib.util
import inspect
import itertools
import sys
from collections.abc import Callable, Iterator, Sequence
from types import ModuleType
from typing import Any, NamedTuple
from unittest import mock

import npu_ops
import torch
from npu_ops_testing import _example_calls as calls
from npu_ops_testing._deriving.excerpt import Excerpt, excerpt
from npu_ops_testing._deriving.guesses import Recording

_FUSED = type(npu_ops.fuse(abs))


class Reference(NamedTuple):
    text: str
    """The source of a module that has the function."""
    needs: list[str]
    """The packages that it imports, besides torch and Python's own."""


class _Stopped(Exception):
    """The user's code did not run to its end. The argument says what it did."""


class _ParsesArguments(BaseException):
    """A script's `except Exception` does not catch this."""


@contextlib.contextmanager
def _running_users_code(module: str) -> Iterator[None]:
    """A script is stopped where it parses its arguments, since its real work would follow."""
    parsing = mock.patch.object(
        argparse.ArgumentParser, "parse_known_args", side_effect=_ParsesArguments
    )
    try:
        with parsing, mock.patch.object(sys, "argv", [module]):
            yield
    except _ParsesArguments:
        raise _Stopped("parses the command line") from None
    except SystemExit:
        raise _Stopped("exits") from None
    except Exception as error:
        raise _Stopped(f"raises {type(error).__name__} ({error})") from None


class UsersFunction:
    """Raises ValueError if there is no such function."""

    def __init__(self, module: str, name: str) -> None:
        self._module, self._name = module, name
        self.notes: list[str] = []
        self._is_copy = False
        try:
            with _running_users_code(module):
                found = getattr(importlib.import_module(module), name, None)
        except _Stopped as stop:
            found, self._is_copy = self._copy_of_stopped_script(str(stop)), True
        if not callable(found) or isinstance(found, type | torch.nn.Module):
            raise ValueError(f"{module} has no function `{name}`")
        self.function = _unfused(found)
        inspect.signature(self.function)  # raises ValueError for a builtin

    def reference(self, examples: Sequence[calls.Call]) -> Reference:
        """A copy of the function if that behaves the same, and otherwise its import."""
        with contextlib.suppress(_Stopped):
            copied, copy = self._copy()
            if self._is_copy or all(_agree(self.function, copy, each) for each in examples):
                return Reference(_source(copied), copied.needs)
        found = f"importlib.import_module({self._module!r}).{self._name}".replace("'", '"')
        return Reference(f"import importlib\n\n{self._name} = {found}", [self._module])

    def _copy(self) -> tuple[Excerpt, Any]:
        copy = ModuleType("npu_ops_testing_excerpt")
        sys.modules[copy.__name__] = copy  # where a dataclass looks for its module
        try:
            with _running_users_code(self._module):
                spec: Any = importlib.util.find_spec(self._module)
                copied = excerpt(spec.loader.get_source(self._module), spec.parent, self._name)
                exec(compile(_source(copied), spec.origin, "exec"), vars(copy))
        finally:
            del sys.modules[copy.__name__]
        return copied, _unfused(getattr(copy, self._name, None))

    def _copy_of_stopped_script(self, event: str) -> Any:
        stopped = f"importing {self._module} {event}"
        try:
            copied, copy = self._copy()
        except _Stopped:
            advice = (
                ". Pass what the function takes from the script as arguments, and put the script's "
                'work under `if __name__ == "__main__":`'
            )
            raise ValueError(stopped + advice * (not event.startswith("raises"))) from None
        if copied.changed_elsewhere:
            raise ValueError(
                f"{stopped}, so the value of `{copied.changed_elsewhere[0]}` is not known. Pass "
                "that as an argument"
            )
        self.notes.append(
            f"Since {stopped}, the function was copied from its source, with what it names."
        )
        return copy


def _unfused(function: Any) -> Any:
    return function.__wrapped__ if isinstance(function, _FUSED) else function


def _agree(original: Callable[..., Any], copy: Callable[..., Any], call: calls.Call) -> bool:
    """Whether both run the same ops with the same numbers, and give the same results."""
    fill, _ = next(calls.finite_inputs(original, call))

    def outcome(function: Callable[..., Any]) -> tuple[list[str], list[Any]]:
        tensors = calls.filled(call, fill)
        with Recording() as recording:
            results = calls.run(function, call, tensors)
        return recording.ops, [*results, *tensors]

    try:
        (ops, results), (copys_ops, copys_results) = outcome(original), outcome(copy)
    except Exception:  # the copy lacks something
        return False
    return ops == copys_ops and all(map(torch.equal, results, copys_results))


def _source(copied: Excerpt) -> str:
    lines = sorted(set(copied.imports), key=lambda x: (_origin(x), x[0] == "f", x))
    imports = "\n\n".join("\n".join(group) for _, group in itertools.groupby(lines, _origin))
    return "\n\n\n".join(filter(None, [imports, copied.body]))


def _origin(line: str) -> tuple[bool, bool]:
    """An import's group: the future, then Python's own, then the rest."""
    package = line.split()[1].partition(".")[0]
    return package != "__future__", package not in sys.stdlib_module_names
