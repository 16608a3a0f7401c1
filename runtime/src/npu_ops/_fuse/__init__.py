"""`npu_ops.fuse`. This file is all that a warm call passes through; the stages load at the first.

In order, the stages are `capture`, `lowering`, `graph` and `codegen`. `functions` drives them for a
fused function, and `compile_backend` for `torch.compile`. `models` finds the formulas in a module.
"""

import copy
import functools
import gc
import inspect
import operator
import re
import sys
import warnings
from collections.abc import Callable, Sequence
from typing import Any, Generic, NamedTuple, ParamSpec, TypeVar, overload

import torch
from npu_ops import _ops
from npu_ops._fuse.python_objects import split_call
from npu_ops._fuse.python_source import LOCK, MISS, OVERLAP, Untraceable
from npu_ops._native import core
from torch.utils._device import DeviceContext

P = ParamSpec("P")
R = TypeVar("R")
Model = TypeVar("Model", bound=torch.nn.Module)

MOST_VARIANTS = 32
_TOO_MANY = (
    f"it has {MOST_VARIANTS} variants. Pass what changes as a float argument, not as an int, a "
    "global or an attribute, and write `s ** 0.5` for `math.sqrt(s)`"
)
_signature = core.signature


@overload
def fuse(function: Model) -> Model: ...  # type: ignore[overload-overlap]
@overload
def fuse(function: Callable[P, R]) -> "Fused[P, R]": ...
def fuse(function: Any) -> Any:
    """Run a formula of torch ops on npu tensors as one kernel, and its gradients as another.

    A formula only computes tensors or updates them in place. Any other function runs as it is
    written, with one warning. So does a formula wherever kernels cannot serve, as on other devices.

    Given a module, this fuses the formulas in it, and returns the same module.
    """
    if isinstance(function, torch.nn.Module):
        from npu_ops._fuse.models import modules

        modules.fuse_model(function)
        return function
    if not callable(function):
        raise TypeError(
            f"npu_ops.fuse takes a function or a module, and not {type(function).__name__}"
        )
    return function if isinstance(function, Fused) else Fused(function)


class _Refusal(NamedTuple):
    """Why calls of one kind run as they are written."""

    reason: str
    check: Callable[..., Any] | None
    """It gives MISS for a call's values and sizes if that call might take another path."""


class Fused(Generic[P, R]):
    """What `fuse` gives."""

    __wrapped__: Callable[P, R]

    def __init__(self, function: Callable[P, R], name: str | None = None) -> None:
        functools.update_wrapper(self, function, updated=())
        self._as_written = function
        name = name or getattr(function, "__name__", type(function).__name__)
        self._name = "_".join(re.findall("[A-Za-z0-9]+", name))[:60] or "formula"
        try:
            self._parameters: inspect.Signature | None = inspect.signature(function)
        except ValueError:  # for a builtin
            self._parameters = None
        kinds = (
            [each.kind for each in self._parameters.parameters.values()]
            if self._parameters
            else None
        )
        simple = kinds is not None and all(
            kind < inspect.Parameter.VAR_POSITIONAL for kind in kinds
        )
        self._arity = len(kinds or ()) if simple else -1
        # A decorator shows the signature of what it wraps, but may have defaults of its own.
        self._binds = not hasattr(function, "__wrapped__")
        self._runners: dict[Any, list[Callable[..., Any]]] = {}
        self._refusals: dict[Any, list[_Refusal]] = {}
        self._warned: set[str] = set()
        self._floats_read: dict[str, float | None] = {}

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        if torch.compiler.is_compiling():
            return self.__wrapped__(*args, **kwargs)
        values, keywords = (
            (args, ()) if len(args) == self._arity and not kwargs else self._bind(args, kwargs)
        )
        key, sizes = _signature(values)
        if key is not None:
            key = key, keywords, _ops.generation, torch._C._len_torch_function_stack() and _modes()
            for run in (tried := self._runners.get(key, ())):
                if (result := run(values, sizes)) is not MISS:
                    break
            else:
                for reason, check in self._refusals.get(key, ()):
                    if check is None or check(values, sizes) is not MISS:
                        if reason:
                            core.trace_refusal(self._name, reason)
                        return self._as_written(*args, **kwargs)
                result = self._first_call(key, values, keywords, sizes, tried)
            if result is not OVERLAP:
                return result  # type: ignore[no-any-return]
            sizes = "a tensor that it updates overlaps another, or has a private format"
        if sizes and torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE) is None:
            core.trace_refusal(self._name, sizes)
        return self._as_written(*args, **kwargs)

    def explain(self, *args: Any, **kwargs: Any) -> None:
        """Print such a call's kernels, what is left unfused, and the modelled time on a card."""
        from npu_ops._fuse.estimate import estimate

        print(estimate(self, *args, **kwargs))

    def source(self, *args: Any, **kwargs: Any) -> str:
        """The C++ of the kernels for such a call. Raises ValueError if it would run unfused."""
        try:
            return str(self._trace(*self._bind(args, kwargs)).source(self._name))
        except Untraceable as error:
            raise ValueError(f"{self._name} runs unfused, because {error}") from None

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else _Method(self, instance)

    def __reduce__(self) -> Any:
        name = getattr(self, "__qualname__", "")
        try:
            found = operator.attrgetter(name)(sys.modules[self.__module__])
        except (AttributeError, KeyError):
            found = None
        return name if found is self else (fuse, (self.__wrapped__,))

    def __repr__(self) -> str:
        return f"npu_ops.fuse({self.__wrapped__!r})"

    def _bind(
        self, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> tuple[tuple[Any, ...], tuple[str, ...]]:
        """All the values, defaults too, and the keywords of the last of them."""
        if self._parameters is not None and self._binds:
            try:
                bound = self._parameters.bind(*args, **kwargs)
                bound.apply_defaults()
                args, kwargs = bound.args, bound.kwargs
            except TypeError:  # the function itself will say so
                pass
        return (*args, *kwargs.values()), tuple(kwargs)

    def _trace(self, values: Sequence[Any], keywords: Sequence[str], **options: Any) -> Any:
        from npu_ops._fuse.functions import variant

        return variant.trace(self._name, self._invocation(values, keywords)._replace(**options))

    def _invocation(self, values: Sequence[Any], keywords: Sequence[str]) -> Any:
        from npu_ops._fuse.capture import tracing

        count = len(values) - len(keywords)
        declared = list(self._parameters.parameters) if self._parameters else []
        names = [*(*declared, *["x"] * count)[:count], *keywords]
        return tracing.Invocation(self.__wrapped__, values, keywords, names)

    def _new_runner(
        self, key: Any, values: Sequence[Any], keywords: Sequence[str], tried: Any
    ) -> Any:
        """Or why there is none now, or None to look again. Raises Untraceable if none will do."""
        if key[-1] is None:
            return "a mode has to see its ops"
        with LOCK:
            runners = self._runners.get(key, [])
            if len(runners) > len(tried):  # another thread has traced it meanwhile
                return None
            if len(runners) + len(self._refusals.get(key, ())) >= MOST_VARIANTS:
                raise Untraceable(_TOO_MANY)
            made = self._runner(values, keywords)
            if callable(made):
                self._runners[key] = [made, *runners]
        return made

    def _runner(self, values: Sequence[Any], keywords: Sequence[str]) -> Any:
        return self._trace(
            values, keywords, meta_is_npu=False, floats_read=self._floats_read
        ).runner()

    def _warn(self, reason: str) -> None:
        if reason not in self._warned:
            self._warned.add(reason)
            message = f"npu_ops: {self._name} runs unfused, because {reason}."
            warnings.warn(message, RuntimeWarning, stacklevel=4)

    def _first_call(
        self, key: Any, values: Sequence[Any], keywords: Sequence[str], sizes: Any, tried: Any
    ) -> Any:
        refusal = None
        try:
            outcome = self._new_runner(key, values, keywords, tried)
        except Untraceable as error:
            script = error.holds_while
            refusal = _Refusal(
                str(error), script.function(["values", "sizes"], ["pass"]) if script else None
            )
            outcome = refusal.reason
        if refusal or callable(outcome):
            _collect_garbage(values)
        args, kwargs = split_call(values, keywords)
        if outcome is None:
            return self(*args, **kwargs)
        if callable(outcome):
            if (result := outcome(values, sizes)) is not MISS:
                return result
            outcome = "what it reads changed while it was traced"
        if outcome:
            core.trace_refusal(self._name, outcome)
        # If the call itself is at fault, this raises eager's error and nothing is remembered.
        result = self._as_written(*args, **kwargs)
        if refusal is not None:
            self._refusals[key] = [refusal, *self._refusals.get(key, ())]
            if outcome:
                self._warn(outcome)
        return result


class _Method:
    """A fused function that is bound to an instance."""

    def __init__(self, fused: Fused[..., Any], instance: Any) -> None:
        self.__wrapped__, self.__self__ = fused, instance

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.__wrapped__(self.__self__, *args, **kwargs)

    def explain(self, *args: Any, **kwargs: Any) -> None:
        self.__wrapped__.explain(self.__self__, *args, **kwargs)

    def source(self, *args: Any, **kwargs: Any) -> str:
        return self.__wrapped__.source(self.__self__, *args, **kwargs)


def _collect_garbage(values: Sequence[Any]) -> None:
    """Tracing leaves cycles of errors and frames, which hold the caller's tensors.

    A collection takes a fraction of a second, so it is only for a call with large ones.
    """
    if sum(each.nbytes for each in values if isinstance(each, torch.Tensor)) >= 2**24:
        gc.collect()


def _modes() -> Any:
    """The default devices that are set, or None if any other mode has to see each op."""
    modes = torch.overrides._get_current_function_mode_stack()
    return (
        tuple(each.device for each in modes)
        if all(type(x) is DeviceContext for x in modes)
        else None
    )


def can_lower(overload: Any) -> bool:
    """Whether `fuse` makes kernels of that elementwise op of torch's, and leaves nothing of it."""
    usual = {
        "Tensor": torch.ones(2, 3, device="npu"),
        "number": 0.25,
        "float": 0.25,
        "int": 2,
        "bool": False,
    }
    required = [each for each in overload._schema.arguments if not each.has_default_value()]
    if any(str(each.real_type) not in usual for each in required) or overload._schema.is_mutable:
        return False
    given = {each.name: copy.copy(usual[str(each.real_type)]) for each in required}
    try:
        traced = Fused(overload)._trace(tuple(given.values()), tuple(given))
    except Untraceable:
        return False
    return bool(traced.forward.launches) and not any(traced.driver.reader.reasons.values())
