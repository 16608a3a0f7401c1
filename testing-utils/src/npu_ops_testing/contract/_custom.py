"""What torch asks of an op that is not its own."""

import io
from typing import Any

import npu_ops
import pytest
import torch
from npu_ops_testing.contract._compare import Contract, launching
from npu_ops_testing.contract._inputs import bits, positive


class CustomContract(Contract):
    @pytest.fixture
    def operands(self) -> list[torch.Tensor]:
        if not self.op.description.custom:
            pytest.skip("torch tests its own ops for this")
        return [positive(shape).requires_grad_() for shape in self.op.each_operand([[4, 5], [5]])]

    def test_opcheck(self, operands: list[torch.Tensor]) -> None:
        overload, attributes = self.op.description.principal.overload, dict(self.op.attributes)
        torch.library.opcheck(
            overload, tuple(x.detach().cpu().requires_grad_() for x in operands), attributes
        )
        # torch has its test of autograd's registration only for its own devices.
        tests = ("test_schema", "test_faketensor", "test_aot_dispatch_dynamic")
        torch.library.opcheck(overload, tuple(operands), attributes, test_utils=tests)

    def test_one_compiled_graph_runs_the_kernels(self, operands: list[torch.Tensor]) -> None:
        def run(function: Any) -> tuple[list[Any], list[str]]:
            with npu_ops.trace(strict=self.op.keeps_to_kernels(1)) as trace:
                values = list(function(*operands))
                if floats := [each for each in values if each.requires_grad]:
                    values += torch.autograd.grad(floats, operands, [x.detach() for x in floats])
            return values, [launch.kernel for launch in trace.launches]

        function, attributes = self.op.function, dict(self.op.attributes)

        def results(*values: torch.Tensor) -> Any:
            found = function(*values, **attributes)
            return found if isinstance(found, tuple) else (found,)

        torch.compiler.reset()
        expected, eager = run(results)
        actual, compiled = run(torch.compile(results, fullgraph=True, dynamic=True))
        assert self.op.kernel in compiled
        if self.op.description.backward:
            assert compiled == eager
        torch.testing.assert_close(actual, expected)

    def test_export_keeps_the_op_or_lowers_it_to_torchs(self, operands: list[torch.Tensor]) -> None:
        op, inputs = self.op, tuple(each.detach() for each in operands)

        class Module(torch.nn.Module):
            def forward(self, *values: torch.Tensor) -> Any:
                return op.results(*values)

        expected, file = op.results(*inputs), io.BytesIO()
        program = torch.export.export(Module(), inputs)
        torch.export.save(program, file)
        file.seek(0)
        loaded = torch.export.load(file).module()
        with launching(op.kernel):
            actual = loaded(*inputs)
        torch.testing.assert_close(actual, expected, rtol=0, atol=0)
        lowered = program.run_decompositions()
        assert {getattr(node.target, "namespace", "aten") for node in lowered.graph.nodes} <= {
            "aten",
            "prims",
        }
        torch.testing.assert_close(lowered.module()(*inputs), expected)

    def test_autocast_leaves_promotion_as_it_is(self, operands: list[torch.Tensor]) -> None:
        for mixed in (operands, [operands[0].bfloat16(), *operands[1:]]):
            expected = self.op.results(*mixed)
            with torch.autocast("npu", dtype=torch.bfloat16), launching(self.op.kernel):
                actual = self.op.results(*mixed)
            torch.testing.assert_close(actual, expected, rtol=0, atol=0)

    def test_vmap_makes_one_launch(self, operands: list[torch.Tensor]) -> None:
        first, *rest = (each.detach().half() for each in operands)
        # Inside the map the second batch has no axes, so beside others it must not widen a result.
        for batch in (first.t(), first[:1].float().squeeze(0)):
            axis = batch.dim() - 1
            with npu_ops.trace(strict=True) as trace:
                actual = torch.vmap(self.op.results, (axis, *[None] * len(rest)))(batch, *rest)
            assert [launch.kernel for launch in trace.launches] == [self.op.kernel]
            slices = [self.op.results(each, *rest) for each in batch.unbind(axis)]
            for mapped, *parts in zip(actual, *slices, strict=True):
                assert torch.equal(bits(mapped), bits(torch.stack(parts)))
