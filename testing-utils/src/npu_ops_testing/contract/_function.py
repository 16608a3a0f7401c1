"""The tests of a package that `new_op` made from a function."""

import functools
import pickle
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar

import npu_ops
import npu_ops.authoring
import pytest
import torch
from npu_ops._for_testing import active_isa, available_isas, packaged, set_isa
from npu_ops_testing import _example_calls as calls
from npu_ops_testing import tolerance


class FunctionContract:
    """Subclass it as `Test...`. Each call is written as for `new_op --example`."""

    function: ClassVar[Any]
    """In a `staticmethod`."""
    launches: ClassVar[dict[str, tuple[int, int]]]
    """The calls to run, each with its launches forward and backward."""
    partly_fused: ClassVar[Sequence[str]] = ()
    """Those of the calls in which some ops stay torch's."""
    traced_only: ClassVar[Sequence[str]] = ()
    """Calls whose kernels must be in the package, but which are too large to run."""
    ulps: ClassVar[float] = 8
    """How far off each float32 step of the formula may be."""

    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
        if "written" in metafunc.fixturenames:
            # Left to itself, pytest would replace a long call's name with a number.
            metafunc.parametrize("written", list(self.launches), ids=list(self.launches))

    @pytest.fixture(autouse=True)
    def _without_a_compiler(self, monkeypatch: pytest.MonkeyPatch) -> None:
        if npu_ops.backend() != "ascend":
            monkeypatch.setenv("CXX", "no-compiler")

    def test_results_and_gradients_are_the_references(self, written: str) -> None:
        call = calls.parse(written)
        inputs = list(calls.finite_inputs(self.function.__wrapped__, call))
        assert inputs, "the reference has finite results for none of the inputs"
        for function in self._on_each_instruction_set():
            for fill, tensors in inputs:
                traces: list[npu_ops.Trace] = []
                copies = [tolerance.copy_of(each, "npu") for each in tensors]
                ours = _both_passes(function, call, traces, *copies)
                if written not in self.partly_fused:
                    assert [each.reasons + each.fallbacks for each in traces] == [[], []]
                assert tuple(len(each.launches) for each in traces) == self.launches[written]
                eager = functools.partial(_both_passes, function.__wrapped__, call, [])
                tolerance.assert_as_close_as_eager(
                    ours, lambda *xs, eager=eager: eager(*xs), tensors, self.ulps, fill
                )
            del inputs[1:]  # the other instruction sets take one input each

    def test_it_has_the_kernels_of_every_call(self) -> None:
        def is_served(call: calls.Call) -> bool:
            args, kwargs = calls.arguments(self.function, call, calls.on_meta(call))
            return packaged.has_kernels(self.function, args, kwargs)

        every = [*self.traced_only, next(iter(self.launches))]
        assert [each for each in every if not is_served(calls.parse(each))] == []

    def test_on_the_cpu_it_is_the_reference(self) -> None:
        call = calls.parse(next(iter(self.launches)))
        fill, _ = next(calls.finite_inputs(self.function.__wrapped__, call))
        ours, expected = (
            _both_passes(each, call, [], *calls.filled(call, fill))
            for each in (self.function, self.function.__wrapped__)
        )
        torch.testing.assert_close(ours, expected, rtol=0, atol=0)

    def test_it_is_pickled_by_name(self) -> None:
        assert pickle.loads(pickle.dumps(self.function)) is self.function

    def _on_each_instruction_set(self) -> Iterator[Any]:
        """A function keeps the kernels that it has found, so each set gets a new function."""
        function, active = self.function, active_isa()
        others = available_isas() if npu_ops.backend() == "host" else []
        try:
            for isa in dict.fromkeys([active, *others]):
                set_isa(isa)
                yield npu_ops.authoring.define_function(
                    function.__module__, name=function.__name__, reference=function.__wrapped__
                )
        finally:
            set_isa(active)


def _both_passes(
    function: Callable[..., Any],
    call: calls.Call,
    traces: list[npu_ops.Trace],
    *tensors: torch.Tensor,
) -> list[Any]:
    """The results, the gradients, and the arguments as the function left them."""
    with npu_ops.trace() as forward:
        results = calls.run(function, call, tensors)
    differentiable = [each for each in results if each.requires_grad]
    upstream = [_upstream(each, at) for at, each in enumerate(differentiable)]
    leaves = [each for each in tensors if each.requires_grad]
    with npu_ops.trace() as backward:
        gradients = upstream and torch.autograd.grad(
            differentiable, leaves, upstream, allow_unused=True
        )
    traces += [forward, backward]
    return [*results, *gradients, *(each.detach() for each in tensors)]


def _upstream(result: torch.Tensor, place: int) -> torch.Tensor:
    return _normal(tuple(result.shape), result.dtype, place).to(result.device)


@functools.lru_cache(maxsize=8)
def _normal(shape: tuple[int, ...], dtype: torch.dtype, place: int) -> torch.Tensor:
    """The first pass makes it, so that a later trace of the reference takes it as a constant."""
    return torch.randn(shape, generator=torch.Generator().manual_seed(100 + place)).to(dtype)
