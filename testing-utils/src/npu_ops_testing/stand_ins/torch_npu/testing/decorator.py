"""Makes one test for each of a method's dtypes and formats."""

import functools
import inspect
import itertools
from collections.abc import Callable
from typing import Any

import torch
from npu_ops_testing.stand_ins import lacking

__getattr__ = lacking(__name__)


def _varying(kind: str, values: tuple[Any, ...]) -> Callable[[Any], Any]:
    if not values:
        raise RuntimeError(f"Name at least one {kind}.")

    def mark(test: Any) -> Any:
        vars(test).setdefault("variants", {})[kind] = values
        return test

    return mark


def Dtypes(*dtypes: torch.dtype) -> Callable[[Any], Any]:
    return _varying("dtype", dtypes)


def Formats(*formats: int) -> Callable[[Any], Any]:
    return _varying("format", formats)


def _with_arguments(test: Any, chosen: dict[str, Any]) -> Callable[[Any], Any]:
    """A parameter gets the value whose kind is in its name, as `npu_format` gets the format."""
    arguments = {
        parameter: value
        for parameter in inspect.signature(test).parameters
        for kind, value in {"device": "npu", **chosen}.items()
        if kind in parameter
    }
    return functools.wraps(test)(lambda self: test(self, **arguments))


def instantiate_tests(cls: type) -> type:
    for name, test in list(vars(cls).items()):
        variants = dict(sorted(getattr(test, "variants", {}).items()))
        if not variants:
            continue
        delattr(cls, name)
        for values in itertools.product(*variants.values()):
            suffix = "_".join(str(value).removeprefix("torch.") for value in values)
            chosen = dict(zip(variants, values, strict=True))
            setattr(cls, f"{name}_{suffix}", _with_arguments(test, chosen))
    return cls
