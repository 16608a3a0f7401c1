"""Calls of a user's function, as text and as seeded tensors.

The text is that of Python's keyword arguments: `x=grad(bfloat16[8, 512]), mask=bool[8], eps=1e-6`.
"""

import ast
import dataclasses
import functools
import inspect
import math
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

Call = dict[str, Any]
"""The arguments by name, with a `Spec` in the place of each tensor."""

FILLS = ("normal", "log-probabilities", "between 0 and 1", "above 1", "ignored labels")
_MOST_ELEMENTS = 2**40
_ROLES = {
    "mask": r"masks?|keep|valid|cond(ition)?|padding|done|dones",
    "label": r"labels?|ids|index|indices|idx|tokens|classes|actions?",
    "target": r"targets?",
    "table": r"cos|sin|freqs?|angles?",
    "advantage": r"adv|advantages?|rewards?|returns",
    "frozen": r"old|ref|reference|teacher",
    "square": r"v|sq|var|variance|square",
    "state": r"m|avg|momentum|buf|buffer|state",
    "parameter": r"w|weights?|bias|gain|gamma|beta|alpha|scale|shift",
    "key": r"k|xk|keys?",
}


@dataclasses.dataclass(frozen=True)
class Spec:
    dtype: torch.dtype | None
    """None stands for each of the float dtypes, and is written `float`."""
    shape: tuple[int, ...]
    grad: bool = False

    @property
    def is_float(self) -> bool:
        return self.dtype is None or self.dtype.is_floating_point

    def __str__(self) -> str:
        plain = f"{_text(self.dtype) if self.dtype else 'float'}{list(self.shape) or '[()]'}"
        return f"grad({plain})" if self.grad else plain


def role(name: str) -> str:
    """What an argument with this name usually is, or an empty string."""
    words = re.findall("[a-z]+", name.lower())
    fitting = (x for x, pattern in _ROLES.items() if any(re.fullmatch(pattern, y) for y in words))
    return next(fitting, "")


def specs(call: Call) -> list[tuple[str, Spec]]:
    return [(name, x) for name in call for x in tree_leaves(call[name]) if isinstance(x, Spec)]


def changed(call: Call, change: Callable[[str, Spec], Any]) -> Call:
    """`change` takes an argument's name and each of its tensors."""
    return {
        name: tree_map_only(Spec, functools.partial(change, name), value)
        for name, value in call.items()
    }


def elements(call: Call) -> int:
    return max((math.prod(spec.shape) for _, spec in specs(call)), default=0)


def text(call: Call) -> str:
    return ", ".join(f"{name}={_text(value)}" for name, value in call.items())


def _text(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_text, value))}]"
    if isinstance(value, tuple):
        return f"({', '.join(map(_text, value))}{',' * (len(value) == 1)})"
    if isinstance(value, float) and math.isinf(value):
        return "1e999" if value > 0 else "-1e999"
    if isinstance(value, Spec | torch.dtype):
        return str(value).removeprefix("torch.")
    return repr(value)


def parse(written: str) -> Call:
    """Nothing in the text is run. Raises ValueError."""
    try:
        match ast.parse(f"call({written})", mode="eval").body:
            case ast.Call(func=ast.Name(), args=[], keywords=given) if all(x.arg for x in given):
                return {str(each.arg): _value(each.value) for each in given}
    except (SyntaxError, ValueError, TypeError, RecursionError):
        pass
    raise ValueError(
        f"the example {written!r} cannot be read. Name each argument, as in "
        "'x=grad(bfloat16[8, 512]), weight=float[512], eps=1e-6'"
    )


def _value(node: ast.expr) -> Any:
    match node:
        case ast.Call(func=ast.Name(id="grad"), args=[tensor], keywords=[]):
            spec = _value(tensor)
            if not (isinstance(spec, Spec) and spec.is_float):
                raise ValueError("only a float tensor has a gradient")
            return dataclasses.replace(spec, grad=True)
        case ast.Subscript(value=ast.Name(id=name) as dtype, slice=sizes):
            shape = tuple(tree_leaves(ast.literal_eval(sizes)))
            if (
                not all(type(x) is int and x > 0 for x in shape)
                or math.prod(shape) > _MOST_ELEMENTS
            ):
                raise ValueError("these are no sizes")
            return Spec(None if name == "float" else _value(dtype), shape)
        case ast.Name(id=name) if isinstance(vars(torch).get(name), torch.dtype):
            return vars(torch)[name]
        case ast.List(elts=items):
            return list(map(_value, items))
        case ast.Tuple(elts=items):
            return tuple(map(_value, items))
    return ast.literal_eval(node)


def arguments(
    function: Callable[..., Any], call: Call, tensors: Sequence[torch.Tensor]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """The positional and keyword arguments, with `tensors` in the places of the specs."""
    remaining = iter(tensors)
    given: Any = changed(call, lambda *_: next(remaining))
    bound = inspect.BoundArguments(inspect.signature(function), given)
    return bound.args, bound.kwargs


def run(function: Callable[..., Any], call: Call, tensors: Sequence[torch.Tensor]) -> list[Any]:
    """The function's results, flattened."""
    args, kwargs = arguments(function, call, tensors)
    return [each for each in tree_leaves(function(*args, **kwargs)) if each is not None]


def on_meta(call: Call) -> list[torch.Tensor]:
    return [
        torch.empty(spec.shape, dtype=spec.dtype, device="meta", requires_grad=spec.grad)
        for _, spec in specs(call)
    ]


def filled(call: Call, fill: str) -> list[torch.Tensor]:
    """CPU tensors, which are the same each time."""
    classes = max((x.shape for _, x in specs(call)), key=math.prod)[-1:] or (2,)
    return [
        _values(spec, role(name), fill, classes[0], seed)
        .to(spec.dtype or torch.float32)
        .requires_grad_(spec.grad)
        for seed, (name, spec) in enumerate(specs(call), 1)
    ]


def finite_inputs(function: Callable[..., Any], call: Call) -> Iterator[tuple[str, list[Any]]]:
    """Each fill that the function accepts and has finite results for, with its tensors."""
    has_labels = any(not x.is_float and role(name) != "mask" for name, x in specs(call))
    for fill in FILLS if has_labels else FILLS[:-1]:
        tensors = filled(call, fill)
        try:
            results = run(function, call, tensors)
        except (RuntimeError, IndexError, ValueError):
            continue
        if all(each.isfinite().all() for each in (*results, *tensors)):
            yield fill, filled(call, fill)


def _values(spec: Spec, kind: str, fill: str, classes: int, seed: int) -> torch.Tensor:
    generator = torch.Generator().manual_seed(seed)
    uniform = torch.rand(spec.shape, generator=generator)
    normal = torch.randn(spec.shape, generator=generator)
    if kind == "mask" or spec.dtype == torch.bool:
        return uniform < 0.75
    if not spec.is_float:
        labels = (uniform * (2 if fill == "between 0 and 1" else classes)).long()
        return labels.masked_fill(normal > 0.7, -100) if fill == "ignored labels" else labels
    if fill in ("between 0 and 1", "above 1"):
        return 0.05 + 0.9 * uniform + (fill == "above 1")
    if fill == "log-probabilities" and kind in ("", "frozen", "target"):
        # Policies that are near each other, from likely tokens down to a chance of exp(-25).
        shared = torch.rand(spec.shape, generator=generator.manual_seed(0))
        return torch.nn.functional.logsigmoid(8 - 33 * shared**2 + 0.3 * normal)
    return normal.square() if kind == "square" else normal
