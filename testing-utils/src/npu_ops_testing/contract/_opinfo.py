"""PyTorch's own tables of inputs for the op, run on the npu."""

import dataclasses
import functools
import re
from collections.abc import Callable, Iterator
from typing import Any

import pytest
import torch
from npu_ops._for_testing import as_tuple
from npu_ops_testing.contract._compare import Contract, compare_with_cpu
from npu_ops_testing.contract._inputs import FLOATS, INTEGERS

COMPLEX = [torch.complex32, torch.complex64, torch.complex128]
each_dtype = pytest.mark.parametrize("dtype", FLOATS + INTEGERS + COMPLEX, ids=str)

# Beyond this, an input runs as a plain function call only: the other forms add time, not cases.
_LARGE = 50_000


@functools.cache
def _opinfos() -> dict[str, Any]:
    # Slow to import, so only these tests pay for it.
    from torch.testing._internal.common_methods_invocations import op_db

    return {info.full_name: info for info in op_db}


def find_opinfo(full_name: str) -> Any:
    return _opinfos()[full_name]


def _forms(info: Any, first: Any) -> Iterator[Callable[..., Any]]:
    yield from (alias.op for alias in info.aliases)
    if getattr(first, "is_npu", False):
        for variants in (info, *info.aliases):
            yield from filter(None, [variants.method_variant, variants.inplace_variant])


def _into(function: Callable[..., Any], count: int, *arguments: Any) -> Any:
    return function(*arguments[:-count], out=arguments[-1] if count == 1 else arguments[-count:])


def _strided_like(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.new_zeros(*tensor.shape, 2)[..., 1]


class OpInfoContract(Contract):
    def _opinfos(self) -> list[Any]:
        if self.op.description.custom:
            pytest.skip("torch has no inputs for a custom op")
        name = self.op.description.name.removeprefix("aten::")
        guesses = [self.op.kernel, name.replace("special_", "special."), f"nn.functional.{name}"]
        names = self.op.opinfos or [each for each in guesses if each in _opinfos()][:1]
        return [find_opinfo(each) for each in names] or pytest.skip("torch has no inputs for it")

    @each_dtype
    def test_opinfo_reference_and_error_inputs(self, dtype: torch.dtype) -> None:
        for info in self._opinfos():
            # Where the CPU lacks a dtype, a few inputs show that the error is the same.
            supported = info.supports_dtype(dtype, "cpu")
            samples = list(
                (info.reference_inputs if supported else info.sample_inputs)("npu", dtype)
            )
            assert samples
            for sample in samples:
                self._check_sample(info, [sample.input, *sample.args], dict(sample.kwargs))
            self._check_error_inputs(info)

    def _check_sample(self, info: Any, operands: list[Any], options: dict[str, Any]) -> None:
        if not any(getattr(operand, "is_npu", False) for operand in operands):
            return  # two numbers make a CPU call
        names = [attribute.name for attribute in self.op.description.attributes]
        options.update(zip(names, operands[self.op.arity :], strict=False))
        operands = operands[: self.op.arity]
        if options.pop("inplace", False):
            return  # the forms below cover it
        attributes = {name: value for name, value in options.items() if name in names}
        lacking = any(value is not None for name, value in options.items() if name not in names)
        op = dataclasses.replace(self.op, attributes=attributes) if names else self.op
        compare = functools.partial(compare_with_cpu, op, falls_back=lacking)
        function = functools.partial(info.op, **options)
        outcome = compare(function, *operands)
        if isinstance(outcome, Exception) or as_tuple(outcome)[0].numel() > _LARGE:
            return
        results = as_tuple(outcome)
        for like in (torch.empty_like, _strided_like) if info.supports_out else ():
            compare(
                functools.partial(_into, function, len(results)), *operands, *map(like, results)
            )
        first, *rest = operands
        if getattr(first, "is_npu", False):
            compare(function, _strided_like(first).copy_(first), *rest)
        for form in _forms(info, first):
            own = first.clone() if torch.is_tensor(first) else first
            compare(functools.partial(form, **options), own, *rest)

    def _check_error_inputs(self, info: Any) -> None:
        for case in info.error_inputs("npu") if info.error_inputs_func else []:
            sample = case.sample_input
            with pytest.raises(case.error_type) as raised:
                info.op(sample.input, *sample.args, **sample.kwargs)
            assert re.search(case.error_regex, str(raised.value))
