"""What the contract knows of an op: what its author states, and what the runtime has worked out."""

import functools
import inspect
import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
import pytest
import torch
from npu_ops._for_testing import Description, Form, Op, as_tuple, imported, promote, type_of
from npu_ops_testing.accuracy import Array
from npu_ops_testing.contract._inputs import HALVES

_T = TypeVar("_T")


def find_op(kernel: str) -> Op:
    for op in imported():
        if op.name == kernel:
            return op
    raise ValueError(f"no imported op has a forward kernel named {kernel}")


@dataclass(frozen=True)
class Elementwise:
    """What the contract needs to know about an op."""

    kernel: str
    """The forward kernel's name."""
    function: Callable[..., Any]
    """The op, as its users call it."""
    exact: Callable[..., Any] | None
    """The op on NumPy arrays, with its attributes as keywords, and the result's torch dtype too if
    it has a parameter `dtype`. With None, `function` serves, on the CPU in float64."""
    ulps: float
    """The error bound in float32 and float64."""
    arity: int = 1
    takes_integers: bool = True
    """Whether integer operands alone give a float result."""
    takes_numbers: bool = False
    opinfos: Sequence[str] = ()
    """torch's OpInfo entries for it, by full name. By default, any that has the op's name."""
    saves_every_operand: bool = False
    """Whether backward may raise because an operand that torch's does not read was overwritten."""
    foreach: str | None = None
    """The name of its `torch._foreach_` function, if it has one."""
    gradient_ulps: float = 4
    """The error bound of a gradient, before any sum."""
    half_ulps: float = 0.51
    """The error bound in float16 and bfloat16."""
    attributes: Mapping[str, Any] = field(default_factory=dict)
    """The scalar arguments of every call. Subclass the contract again to try others."""
    ordinary: tuple[float, float] = (2, 8)
    """A range of operands over which the op is finite and smooth."""
    domain: Callable[..., torch.Tensor] | None = None
    """Where the bounds hold, as a mask made from float64 operands. By default, everywhere.
    With one, upstream gradients are kept between 2^-40 and 2^40."""
    gradient_domain: Callable[..., torch.Tensor] | None = None
    """It takes the place of `domain` for the bound of the gradients."""
    cancels: bool = False
    """Whether terms cancel, as near a root. A value may then also be off by as much as the exact
    one moves when each operand moves by its bound."""

    @functools.cached_property
    def description(self) -> Description:
        return find_op(self.kernel).description

    def call(self, *operands: Any) -> Any:
        return self.function(*operands, **self.attributes)

    def results(self, *operands: Any) -> tuple[torch.Tensor, ...]:
        return as_tuple(self.call(*operands))

    def floats(self, *operands: Any) -> list[torch.Tensor]:
        """The results that have gradients."""
        return [each for each in self.results(*operands) if each.is_floating_point()]

    def in_place(self, first: torch.Tensor, *rest: Any) -> Any:
        if method := getattr(first, self.function.__name__ + "_", None):
            return method(*rest, **self.attributes)
        return self._through(self._form(out=False), [first, *rest], [])

    def into(self, *arguments: Any) -> Any:
        """Takes the operands, and then an `out` for each result."""
        operands, outs = arguments[: self.arity], arguments[self.arity :]
        if self._function_takes_out:
            out = outs[0] if len(outs) == 1 else outs
            return self.function(*operands, **self.attributes, out=out)
        return self._through(self._form(out=True), operands, outs)

    @property
    def may_save_more(self) -> bool:
        # A custom op's backward starts from its operands, whatever its reference would keep.
        return self.saves_every_operand or self.description.custom

    def keeps_to_kernels(self, order: int) -> bool:
        """Whether derivatives of that order pass a strict trace, which a reference fails."""
        return not self.description.custom or (order == 1 and self.description.backward is not None)

    @property
    def has_in_place(self) -> bool:
        return self._find_form(out=False) is not None

    @property
    def has_out(self) -> bool:
        return self._find_form(out=True) is not None

    def bound(self, dtype: torch.dtype) -> float:
        if dtype in HALVES:
            return self.half_ulps
        # Without `exact`, the judge of float64 is no better than the kernel.
        return self.ulps * (2 if dtype == torch.float64 and self.exact is None else 1)

    def result_type(self, operands: Sequence[Any]) -> torch.dtype:
        """The dtype that the operands promote to."""
        if len(operands) > 2 and all(map(torch.is_tensor, operands)):
            floating = any(each.is_floating_point() or each.is_complex() for each in operands)
            return promote(operands) if floating or self.takes_integers else torch.int64
        tensors = [each for each in operands if torch.is_tensor(each)]
        pair = operands if len(operands) <= 2 else tensors
        promoted: torch.dtype = torch.result_type(pair[0], pair[-1])
        promotes = self.takes_integers and not (promoted.is_floating_point or promoted.is_complex)
        return torch.get_default_dtype() if promotes else promoted

    @property
    def is_told_dtype(self) -> bool:
        plain = inspect.isfunction(self.exact) or isinstance(self.exact, functools.partial)
        return plain and "dtype" in inspect.signature(self.exact).parameters  # type: ignore[arg-type]

    def exactly(self, dtype: torch.dtype, *arrays: Array) -> list[Array]:
        """Each unrounded result."""
        if self.exact is None:
            tensors = [torch.from_numpy(np.array(each, dtype=np.float64)) for each in arrays]
            return [each.numpy() for each in self.results(*tensors)]
        told = {"dtype": dtype} if self.is_told_dtype else {}
        with np.errstate(all="ignore"):
            found = self.exact(*arrays, **self.attributes, **told)
        return [np.asarray(each) for each in (found if isinstance(found, tuple) else [found])]

    def each_operand(self, choices: Sequence[_T]) -> list[_T]:
        """One of `choices` for each operand, in turn."""
        return list(itertools.islice(itertools.cycle(choices), self.arity))

    @functools.cached_property
    def _function_takes_out(self) -> bool:
        operands = [torch.full([1], float(self.ordinary[0]))] * self.arity
        outs = tuple(map(torch.empty_like, self.results(*operands)))
        try:
            self.function(*operands, **self.attributes, out=outs[0] if len(outs) == 1 else outs)
        except (TypeError, RuntimeError):
            return False
        return True

    def _find_form(self, *, out: bool) -> Form | None:
        forms = [
            form
            for form in self.description.forms
            if form.schema.is_mutable
            and form.schema.arguments[-1].is_out == out
            and all(type_of(form.schema.arguments[at]) == "Tensor" for at in form.operands)
        ]
        return min(forms, key=lambda form: list(form.attributes).count(-1), default=None)

    def _form(self, *, out: bool) -> Form:
        return self._find_form(out=out) or pytest.skip("the op has no such form")

    def _through(self, form: Form, operands: Sequence[Any], outs: Sequence[torch.Tensor]) -> Any:
        arguments = form.schema.arguments
        defaults = {argument.name: argument.default_value for argument in arguments}
        names = [attribute.name for attribute in self.description.attributes]
        scalars = [self.attributes.get(name, defaults.get(name)) for name in names]
        positional, keywords = form.bind(operands, scalars)
        keywords.update(zip((each.name for each in arguments if each.is_out), outs, strict=True))
        return form.overload(*positional, **keywords)
