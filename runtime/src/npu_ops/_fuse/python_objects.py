"""Questions about Python's functions, calls and errors, which several stages ask."""

import sys
import types
from collections.abc import Sequence
from typing import Any

LIBRARIES = {*sys.stdlib_module_names, "torch", "torch_npu", "numpy", "npu_ops"}
"""The packages whose code is not the user's."""


def package_of(function: types.FunctionType) -> str:
    """The package that holds the function's code, whatever a decorator has named it."""
    return str(function.__globals__.get("__name__")).partition(".")[0]


def split_call(values: Sequence[Any], keywords: Sequence[str]) -> tuple[Any, Any]:
    """The positional and the keyword arguments. The last of the values have the keywords."""
    count = len(values) - len(keywords)
    return values[:count], dict(zip(keywords, values[count:], strict=True))


def summary_of(error: Exception) -> str:
    """Its type, and the start of its message."""
    first_line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {first_line[:200]}"
