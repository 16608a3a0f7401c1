"""Each scalar argument must reach the kernels in its own place."""

import dataclasses
from typing import Any

import npu_ops
import pytest
import torch
from npu_ops_testing.contract._compare import Contract
from npu_ops_testing.contract._inputs import positive
from npu_ops_testing.contract._op import Elementwise


def _results_and_gradients(op: Elementwise, operands: list[torch.Tensor]) -> list[torch.Tensor]:
    leaves = [
        each.detach().requires_grad_(op.description.backward is not None) for each in operands
    ]
    values = list(op.results(*leaves))
    if floats := [each for each in values if each.requires_grad]:
        values += torch.autograd.grad(floats, leaves, [each.detach() for each in floats])
    return values


class AttributeContract(Contract):
    def test_each_attribute_has_its_own_effect(self) -> None:
        """The stated ones may be equal, or do nothing, so this moves each in turn."""
        attributes = self.op.description.attributes or pytest.skip("the op has no attributes")
        # Thresholds and slopes matter outside the ordinary range too.
        spread = torch.randn(self.op.arity, 500) * 2
        operands = [torch.cat([positive([100]).cpu(), each]) for each in spread]
        if self.op.domain is not None:
            inside = self.op.domain(*(each.double() for each in operands))
            operands = [each[inside] for each in operands]
        for attribute in attributes:
            value: Any = self.op.attributes.get(attribute.name)
            value = attribute.sample if value is None else value
            moved = {bool: not value, int: value + 1}.get(attribute.kind, value * 0.75 or 0.125)
            op = dataclasses.replace(
                self.op, attributes={**self.op.attributes, attribute.name: moved}
            )
            try:
                expected = _results_and_gradients(op, [each.double() for each in operands])
            except RuntimeError:
                continue  # torch does not take that value
            with npu_ops.trace(strict=True) as trace:
                actual = _results_and_gradients(op, [each.to("npu") for each in operands])
            assert op.kernel in [launch.kernel for launch in trace.launches]
            torch.testing.assert_close(
                [each.cpu().double() for each in actual],
                [each.double() for each in expected],
                rtol=1e-3,
                atol=1e-3,
                equal_nan=True,
                msg=f"with {attribute.name}={moved}: {{}}".format,
            )
