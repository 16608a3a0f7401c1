"""What `new_op` works out for itself: kernels, a reference and bounds, from a formula."""

import importlib
import inspect
import itertools
import math
import sys
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any, NamedTuple

import npu_ops
import torch
from npu_ops._for_testing import Interface, as_tuple, find_result_types, op_sources
from npu_ops_testing._deriving.bounds import Bounds, Measurement
from npu_ops_testing._deriving.excerpt import Excerpt, excerpt

_FUSED = type(npu_ops.fuse(abs))


class Derived(NamedTuple):
    header: str
    bounds: Bounds
    gradients: Sequence[str]
    """For one of torch's ops that has a backward kernel, the body of each formula."""
    notes: list[str]
    """What its author should know."""


def from_decomposition(
    name: str, interface: Interface, operands: Sequence[str], differentiable: bool
) -> Derived:
    """For one of torch's ops. Raises ValueError, with the reason, if `fuse` cannot lower it."""
    attributes = {each.name: each.sample for each in interface.attributes}
    for each in interface.attributes:
        if each.kind is not float or each.optional:
            raise ValueError(f"`{each.name}` is not always a float")

    def function(*values: Any) -> Any:
        return interface.principal.call(values[: len(operands)], values[len(operands) :])

    forward = op_sources(name, function, operands, attributes, backward=False, formulas=False)
    measurement = Measurement(function, len(operands), [*map(float, attributes.values())])
    alone = Derived(forward.header, measurement.bounds(backward=False), [], [])
    if not differentiable:
        return alone
    try:
        both = op_sources(name, function, operands, attributes, backward=True, formulas=True)
        bounds = measurement.bounds(backward=True)
        if bounds.domain != alone.bounds.domain:
            raise ValueError("one would not keep its bound for all that the forward kernel does")
    except ValueError as error:
        note = f"torch's own derivative serves, and there is no backward kernel: {error}."
        return alone._replace(notes=[note])
    return Derived(both.header, bounds, both.gradients, [])


class UsersFunction:
    """`package.module:function`. Raises ValueError if its arguments cannot be an op's."""

    def __init__(self, path: str) -> None:
        module, _, self.name = path.partition(":")
        try:
            self._module = importlib.import_module(module)
            found = getattr(self._module, self.name)
            self._function = found.__wrapped__ if isinstance(found, _FUSED) else found
            parameters = inspect.signature(self._function).parameters.values()
        except Exception as error:  # it runs the user's module
            raise ValueError(f"{type(error).__name__}: {error}") from None
        self._parameters = [each for each in parameters if _kind(each)]
        self._fixed = [each for each in parameters if not _kind(each)]
        self._operands = [x.name for x in self._parameters if _kind(x) == "Tensor"]
        self._attributes = {
            each.name: 0.25 if each.default is each.empty else float(each.default)
            for each in self._parameters
            if _kind(each) == "float"
        }
        # An argument goes by its place until one before it has been left out.
        self._by_place = [
            ours.name
            for ours, declared in zip(self._parameters, parameters, strict=False)
            if ours is declared and ours.kind != ours.KEYWORD_ONLY
        ]
        hidden = self.name in ("reference", *self._operands, *self._attributes)
        self._callee = "_formula" if hidden else self.name
        if not self._operands:
            raise ValueError("it takes no tensor")
        if any(_kind(each) == "float" for each in self._parameters[: len(self._operands)]):
            raise ValueError("its tensors must come before its floats")

    def derive(self) -> tuple[str, str, Derived]:
        """The op's schema, the source of its reference but for the last function, and the rest."""
        function = self._ordered(self._function)
        floats = list(self._attributes.values())
        try:
            leaves = [torch.ones(2, 3, requires_grad=True) for _ in self._operands]
            results = as_tuple(function(*leaves, *floats))
        except Exception as error:
            raise ValueError(
                f"it fails on float tensors for {', '.join(self._operands)} "
                f"({type(error).__name__}: {error}). An op's operands are all floats, and a number "
                "needs the annotation `float` or a default"
            ) from None
        backward = any(getattr(each, "requires_grad", False) for each in results)
        sources = self._sources(function, backward)
        find_result_types("it", len(self._operands), lambda *xs: function(*xs, *floats))
        notes = [f"`{x.name}` is fixed at {x.default!r}." for x in self._fixed]
        if sources.adds_floats:
            notes.append(
                "The kernels add or subtract floats that are already rounded to float32. Where "
                "that cancels, as in `1 - 0.999`, pass the difference as an argument."
            )
        copied = self._excerpt(sources.header, backward)
        notes += [
            f"At run time the package imports `{each}`, which must be installed beside it."
            for each in copied.needs
        ]
        bounds = Measurement(function, len(self._operands), floats).bounds(backward)
        lines = sorted(
            {"import torch", *copied.imports}, key=lambda x: (_origin(x), x[0] == "f", x)
        )
        imports = "\n\n".join("\n".join(group) for _, group in itertools.groupby(lines, _origin))
        alias = f"{self._callee} = {self.name}" * (self._callee != self.name)
        source = "\n\n\n".join(filter(None, [imports, copied.body, alias]))
        return self._schema(len(results)), source, Derived(sources.header, bounds, [], notes)

    @property
    def call(self) -> str:
        """Its source, in a function that has the op's arguments."""
        names = [*self._operands, *self._attributes]
        given = [each if each in self._by_place else f"{each}={each}" for each in names]
        return f"{self._callee}({', '.join(given)})"

    def _schema(self, results: int) -> str:
        def declared(parameter: inspect.Parameter) -> str:
            has_default = parameter.default is not parameter.empty
            default = f"={float(parameter.default)!r}" if has_default else ""
            return f"{_kind(parameter)} {parameter.name}{default}"

        arguments = [declared(x) for x in self._parameters if x.kind != x.KEYWORD_ONLY]
        if keywords := [declared(x) for x in self._parameters if x.kind == x.KEYWORD_ONLY]:
            arguments += ["*", *keywords]
        returns = "Tensor" if results == 1 else f"({', '.join(['Tensor'] * results)})"
        namespace = self._module.__name__.partition(".")[0]
        return f"{namespace}::{self.name}({', '.join(arguments)}) -> {returns}"

    def _ordered(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """As a function of the operands and then the attributes."""
        names, by_place = (*self._operands, *self._attributes), tuple(self._by_place)

        def ordered(*values: Any) -> Any:
            given = dict(zip(names, values, strict=True))
            return function(*[given.pop(each) for each in by_place], **given)

        return ordered

    def _sources(self, function: Callable[..., Any], backward: bool) -> Any:
        return op_sources(
            self.name, function, self._operands, self._attributes, backward=backward, formulas=False
        )

    def _excerpt(self, header: str, backward: bool) -> Excerpt:
        """A copy of the function if that gives the same kernels, and otherwise its import."""
        copy, home = ModuleType("npu_ops_testing_excerpt"), self._module.__name__
        sys.modules[copy.__name__] = copy  # where a dataclass looks for its module
        try:
            copied = excerpt(self._module, self.name)
            exec("\n".join([*copied.imports, copied.body]), vars(copy))
            if self._sources(self._ordered(getattr(copy, self.name)), backward).header == header:
                return copied
        except Exception:  # the copy lacks something
            pass
        finally:
            del sys.modules[copy.__name__]
        found = getattr(self._module, self.name)
        plain = f"{self.name} = {home}.{self.name}{'.__wrapped__' * isinstance(found, _FUSED)}"
        return Excerpt([f"import {home}"], plain, [home])


def _kind(parameter: inspect.Parameter) -> str | None:
    """Its type in a schema, or None if it keeps its default."""
    if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
        raise ValueError(f"an op cannot take `{parameter}`. Name each argument")
    annotation, default = parameter.annotation, parameter.default
    declared = getattr(annotation, "__name__", str(annotation))
    if default is parameter.empty:
        if declared in ("int", "bool", "str"):
            raise ValueError(f"make `{parameter.name}` a float, or give it a default to keep")
        return "float" if declared == "float" else "Tensor"
    is_float = type(default) is float or (declared == "float" and type(default) is int)
    return "float" if is_float and math.isfinite(default) else None


def _origin(line: str) -> tuple[bool, bool]:
    """An import's group: the future, then Python's own, then the rest."""
    package = line.split()[1].partition(".")[0]
    return package != "__future__", package not in sys.stdlib_module_names
