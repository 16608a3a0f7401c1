"""Accuracy, special values, and results that do not depend on how they were computed."""

import itertools
import math
import os
import platform
from collections.abc import Iterator

import numpy as np
import pytest
import torch
from npu_ops._for_testing import available_isas
from npu_ops_testing.accuracy import Array, ulp_errors
from npu_ops_testing.contract._compare import (
    Contract,
    assert_a_card_can_compile,
    launching,
    skip_without_kernel,
    using_isa,
)
from npu_ops_testing.contract._inputs import (
    HALVES,
    any_bits,
    bits,
    each_float,
    each_isa,
    every_half,
    flushing_subnormals,
    grid,
    only_on_host,
    ordinary_specials,
    over_all_exponents,
    specials,
)
from npu_ops_testing.contract._judge import assert_bounded, assert_results, inside, widened


def _worst_error(result: torch.Tensor, exact: Array) -> float:
    """Measures a sample, and every float32 result that is not the correctly rounded one."""
    result = result.cpu()
    if result.dtype != torch.float32:
        return float(ulp_errors(result, exact).max())
    with np.errstate(all="ignore"):
        chosen = (bits(result) != bits(torch.from_numpy(exact.astype(np.float32)))).numpy()
    chosen[::1024] = True
    return float(ulp_errors(result[chosen], exact[chosen]).max())


class ValueContract(Contract):
    def _run(self, *operands: torch.Tensor) -> tuple[torch.Tensor, ...]:
        on_device = [operand.to("npu") for operand in operands]
        with launching(self.op.kernel):
            return self.op.results(*on_device)

    def _bits(self, *operands: torch.Tensor) -> torch.Tensor:
        """A row for each result."""
        return torch.stack([bits(each).long() for each in self._run(*operands)])

    def _skip_without_kernel(self, dtype: torch.dtype) -> None:
        skip_without_kernel(dtype)
        try:
            self.op.call(*[torch.ones(1, dtype=dtype)] * self.op.arity)
        except RuntimeError:
            pytest.skip(f"torch lacks the op in {dtype}")

    def _check(self, *operands: torch.Tensor) -> None:
        dtype = operands[0].dtype
        self._skip_without_kernel(dtype)
        assert inside(self.op, widened(operands, dtype)).any(), "nothing is in the op's domain"
        assert_results(self.op, operands, self._run(*operands), dtype)

    def test_a_card_can_compile_the_source(self) -> None:
        assert_a_card_can_compile(self.op.kernel)

    @each_isa
    @each_float
    def test_special_values(self, isa: str, dtype: torch.dtype) -> None:
        self._check(*grid(specials(dtype), self.op.arity))

    @each_isa
    @each_float
    def test_special_values_where_subnormals_are_flushed(
        self, isa: str, dtype: torch.dtype
    ) -> None:
        self._skip_without_kernel(dtype)
        operands = [each[:4000] for each in grid(ordinary_specials(dtype), self.op.arity)]
        for exact in self.op.exactly(dtype, *widened(operands, dtype)):
            kept = torch.from_numpy((exact == 0) | ~(np.abs(exact) < torch.finfo(dtype).tiny))
            operands = [torch.where(kept, each, math.nan) for each in operands]
        with flushing_subnormals():
            results = self._run(*operands)
        assert_results(self.op, operands, results, dtype)

    def test_the_reference_has_torchs_special_values(self) -> None:
        if self.op.exact is None:
            pytest.skip("torch is the reference")
        operands = grid(specials(torch.float32), self.op.arity)
        arrays = widened(operands, torch.float32)
        torchs = self.op.results(*(x if self.op.is_told_dtype else x.double() for x in operands))
        for result, exact in zip(torchs, self.op.exactly(torch.float32, *arrays), strict=True):
            assert_bounded(self.op, result.float(), exact.astype(float), 0, 0.51, arrays)

    @each_isa
    @each_float
    def test_accuracy_over_all_exponents(self, isa: str, dtype: torch.dtype) -> None:
        self._check(*over_all_exponents(dtype, self.op.arity, at_least=400_000))

    @each_isa
    @pytest.mark.parametrize("dtype", HALVES, ids=str)
    def test_every_half_value_in_each_place(self, isa: str, dtype: torch.dtype) -> None:
        every = every_half(dtype).repeat(4)
        for place in range(self.op.arity):
            operands = [any_bits(len(every), dtype) for _ in range(self.op.arity)]
            operands[place] = every
            self._check(*operands)

    @pytest.mark.skipif("NPU_OPS_TEST_SURVEY" not in os.environ, reason="for `nox -s accuracy`")
    @each_float
    def test_survey(self, dtype: torch.dtype) -> None:
        """Prints the worst errors beside torch's. In float32 the last operand takes every value."""
        self._skip_without_kernel(dtype)
        if self.op.description.results[0] or self.op.domain or self.op.cancels:
            pytest.skip("one figure does not describe this op")
        batches = (over_all_exponents(dtype, self.op.arity, at_least=2**20) for _ in range(32))
        worst = {"ours": 0.0, "torch": 0.0}
        for operands in itertools.chain(
            batches, self._every_float32() if dtype == torch.float32 else []
        ):
            exact = self.op.exactly(dtype, *widened(operands, dtype))[0]
            results = {"ours": self._run(*operands)[0], "torch": self.op.results(*operands)[0]}
            for name, result in results.items():
                worst[name] = max(worst[name], _worst_error(result, exact))
        print(f"\n{self.op.kernel} {dtype}: {worst['ours']:.3f} ULP; torch {worst['torch']:.3f}")
        assert worst["ours"] <= self.op.bound(dtype)

    def _every_float32(self) -> Iterator[list[torch.Tensor]]:
        first = torch.arange(2**18, dtype=torch.int32)
        others = [torch.tensor(1.0).expand(2**18)] * (self.op.arity - 1)
        for start in range(-(2**31), 2**31, 2**18):
            yield [*others, (first + start).view(torch.float32)]

    @each_float
    def test_position_and_layout_do_not_change_a_result(self, dtype: torch.dtype) -> None:
        self._skip_without_kernel(dtype)
        operands = [any_bits(3000, dtype).to("npu") for _ in range(self.op.arity)]
        whole = self._bits(*operands)
        for part in [*(slice(start, start + 37) for start in range(40)), slice(5, None, 3)]:
            assert torch.equal(self._bits(*(each[part] for each in operands)), whole[:, part])

    @only_on_host
    def test_streamed_results_are_the_same(self) -> None:
        """Results too large for the cache are stored another way, from any alignment."""
        for dtype in (torch.float32, torch.bfloat16):
            piece = [any_bits(4099, dtype).to("npu") for _ in range(self.op.arity)]
            count = (20 << 20) // dtype.itemsize // 4099
            self._skip_without_kernel(dtype)
            parts = self._run(*piece)
            outs = [part.new_zeros(count * 4099 + 2) for part in parts]
            operands = [each.repeat(count) for each in piece]
            with launching(self.op.kernel):
                self.op.into(*operands, *(out[1:-1] for out in outs))
            for out, part in zip(outs, parts, strict=True):
                assert torch.equal(bits(out[1:-1]), bits(part).repeat(count))
                assert out[[0, -1]].tolist() == [0, 0]

    @only_on_host
    def test_threads_do_not_change_a_result(self) -> None:
        operands = [any_bits(300_001, torch.float32) for _ in range(self.op.arity)]
        before, results = torch.get_num_threads(), []
        try:
            for threads in (1, 2, 5):
                torch.set_num_threads(threads)
                results.append(self._bits(*operands))
        finally:
            torch.set_num_threads(before)
        assert all(torch.equal(result, results[0]) for result in results)

    @each_float
    def test_instruction_sets_that_fuse_agree(self, dtype: torch.dtype) -> None:
        self._skip_without_kernel(dtype)
        # x86's baseline has no fused multiply-add.
        names = available_isas()[1 if platform.machine() == "x86_64" else 0 :]
        if len(names) < 2:
            pytest.skip("this CPU has only one such instruction set")
        operands, results = over_all_exponents(dtype, self.op.arity, at_least=100_000), []
        for name in names:
            with using_isa(name):
                results.append(self._bits(*operands))
        assert all(torch.equal(result, results[0]) for result in results)
