"""Every way to call an op: layouts, dtypes, numbers, aliasing and mistakes."""

import itertools
import math
import os
from typing import Any

import npu_ops
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from npu_ops_testing.contract._compare import Contract, compare_with_cpu, launching
from npu_ops_testing.contract._inputs import (
    FLOATS,
    INTEGERS,
    broadcast_from,
    each_float,
    only_on_host,
    positive,
    seeded,
    shapes,
    views,
)


class CallContract(Contract):
    def _operands(self, shape: Any, dtype: torch.dtype = torch.float32) -> list[torch.Tensor]:
        return [positive(shape, dtype) for _ in range(self.op.arity)]

    def _in_every_form(self, *operands: Any) -> None:
        result = compare_with_cpu(self.op, self.op.function, *operands)
        if isinstance(result, Exception):
            return
        compare_with_cpu(self.op, self.op.into, *operands, torch.empty_like(result))
        compare_with_cpu(self.op, self.op.into, *operands, result.new_empty(0))
        if getattr(operands[0], "is_npu", False):
            compare_with_cpu(self.op, self.op.in_place, *operands)

    def test_any_shapes_strides_and_dtypes(self) -> None:
        @seeded
        @given(st.data())
        def check(data: st.DataObject) -> None:
            torch.manual_seed(0)
            shape, usual = data.draw(shapes()), data.draw(st.sampled_from(FLOATS))
            dtypes = st.just(usual) | st.just(usual) | st.sampled_from(FLOATS + INTEGERS)
            form = data.draw(st.sampled_from(["function", "in_place", "into", "aliased"]))
            overwrites = form in ("in_place", "aliased")
            operands = [
                data.draw(views(shape, data.draw(dtypes), writable=True))
                if overwrites and index == 0
                else data.draw(views(data.draw(broadcast_from(shape)), data.draw(dtypes)))
                for index in range(self.op.arity)
            ]
            if form == "into":
                result_shape = torch.broadcast_shapes(*(each.shape for each in operands))
                operands.append(data.draw(views(result_shape, data.draw(dtypes), writable=True)))
            elif form == "aliased":
                operands.append(operands[0])
            compare_with_cpu(self.op, getattr(self.op, form, self.op.into), *operands)

        check()

    def test_every_pair_of_dtypes(self) -> None:
        for dtypes in itertools.product(FLOATS + INTEGERS, repeat=self.op.arity):
            for last_shape in ([3, 11], []):
                operands = [positive([3, 11], dtype) for dtype in dtypes[:-1]]
                self._in_every_form(*operands, positive(last_shape, dtypes[-1]))

    @each_float
    def test_integers_keep_their_size_and_follow_the_default_dtype(
        self, dtype: torch.dtype
    ) -> None:
        large = torch.tensor([1, 2049, 70_000, 2**24 + 1, 2**31 + 129, 2**53 + 2**29 + 1, -(2**62)])
        torch.set_default_dtype(dtype)
        try:
            self._in_every_form(*[large.to("npu"), large.flip(0).to("npu")][: self.op.arity])
        finally:
            torch.set_default_dtype(torch.float32)

    @each_float
    def test_numbers_and_cpu_scalars_stay_in_the_compute_type(self, dtype: torch.dtype) -> None:
        if self.op.arity == 1:
            return self._in_every_form(positive([], dtype))
        # The first three do not survive rounding to float16, and 3 has no exact reciprocal.
        values = [1.0009, 70_001, 1e-9, 3, True, -0.0, math.inf]
        scalars: list[Any] = [
            torch.tensor([7.0, value], dtype=torch.float64)[1] for value in values
        ]
        scalars += [torch.tensor(3), torch.tensor(2.5, dtype=torch.bfloat16)]
        for scalar in scalars + (values if self.op.takes_numbers else []):
            for shape in ([700], [3, 1, 5]):
                self._in_every_form(scalar, positive(shape, dtype))
                self._in_every_form(positive(shape, dtype), scalar)

    @pytest.mark.parametrize("shape", [[], [0], [3, 0, 2], [2] * 12, [1] * 40 + [3]], ids=str)
    def test_empty_tensors_and_high_ranks(self, shape: list[int]) -> None:
        self._in_every_form(*self._operands(shape))
        first, *rest = self._operands(shape)
        backwards = list(reversed(range(len(shape))))
        self._in_every_form(first.permute(backwards).contiguous().permute(backwards), *rest)

    def test_channels_last_stays(self) -> None:
        first, *rest = self._operands([2, 3, 5, 7])
        first = first.contiguous(memory_format=torch.channels_last)
        result = compare_with_cpu(self.op, self.op.function, first, *rest)
        assert result.is_contiguous(memory_format=torch.channels_last)

    @each_float
    def test_rows_off_the_32_byte_grid_leave_their_neighbours(self, dtype: torch.dtype) -> None:
        for columns in (1, 3, 9, 131):
            out = positive([37, columns + 3], dtype)[1:-1, 1 : columns + 1]
            compare_with_cpu(self.op, self.op.into, *self._operands(out.shape, dtype), out)

    def test_lazily_negated_views(self) -> None:
        negated = [torch._neg_view(-operand) for operand in self._operands([5, 9])]
        imaginary = torch.complex(positive([5, 9]), -positive([5, 9])).conj().imag
        assert imaginary.is_neg()
        for first in (negated[0], imaginary):
            compare_with_cpu(self.op, self.op.function, first, *negated[1:])
            compare_with_cpu(self.op, self.op.into, *self._operands([5, 9]), first)
            compare_with_cpu(self.op, self.op.in_place, first, *negated[1:])

    def test_lazily_conjugated_views(self) -> None:
        operands = [torch.complex(each, each).conj() for each in self._operands([5, 9])]
        compare_with_cpu(self.op, self.op.function, *operands)

    def test_full_aliasing_is_accepted(self) -> None:
        x = positive([3, 700])
        assert compare_with_cpu(self.op, self.op.in_place, *[x] * self.op.arity) is x
        x = positive([3, 700]).t()
        assert compare_with_cpu(self.op, self.op.into, *[x] * self.op.arity, x) is x

    def test_overlap_that_torch_cannot_see_reads_the_old_values(self) -> None:
        for shape in ([3, 40_000], [9000, 5]):
            memory = positive(shape)
            for out, last in [
                (memory, memory[:, :1].expand(shape)),
                (memory[:, 1:], memory[:, :-1]),
                (memory[:, 1:-1:2], memory[:, 2::2][:, : (shape[1] - 1) // 2]),
            ]:
                memory.copy_(positive(shape))
                compare_with_cpu(self.op, self.op.into, *[out, last.data][-self.op.arity :], out)

    def test_mistakes_raise_as_in_torch_and_change_nothing(self) -> None:
        operands, memory = self._operands([4, 6]), positive([25])
        mistakes: list[tuple[Any, ...]] = [
            (self.op.into, *operands, positive([4, 6], torch.int32)),
            (self.op.into, *operands, positive([6]).expand(4, 6)),
            (self.op.into, memory[1:].view(4, 6), *operands[1:], memory[:-1].view(4, 6)),
            (self.op.in_place, positive([4, 6], torch.int64), *operands[1:]),
        ]
        if self.op.arity == 2:
            mistakes += [
                (self.op.into, operands[0], positive([5]), positive([4, 6])),
                (self.op.in_place, positive([6]), operands[1]),
                (self.op.in_place, memory[1:], memory[:-1]),
            ]
        for call, *arguments in mistakes:
            assert isinstance(compare_with_cpu(self.op, call, *arguments), RuntimeError)

    def test_mixed_devices_raise_and_change_nothing(self) -> None:
        for on_cpu in range(self.op.arity + 1):
            arguments = [*self._operands([4]), torch.full([4], 7.0, device="npu")]
            arguments[on_cpu] = arguments[on_cpu].cpu()
            with pytest.raises(RuntimeError, match="Expected all tensors to be on the same device"):
                self.op.into(*arguments)
            assert arguments[-1].tolist() == [7.0] * 4

    def test_out_of_the_wrong_shape_is_resized_with_a_warning(self) -> None:
        compare_with_cpu(self.op, self.op.into, *self._operands([4, 6]), positive([5]))

    def test_lists_of_tensors_reach_the_kernel(self) -> None:
        lists = [[positive([size]) for size in (3, 70)] for _ in range(self.op.arity)]
        with launching(*[self.op.kernel] * 2):
            expected = [self.op.function(*operands) for operands in zip(*lists, strict=True)]
        if self.op.foreach:
            with launching(*[self.op.kernel] * 4):
                results = getattr(torch, self.op.foreach)(*lists)
                getattr(torch, self.op.foreach + "_")(*lists)
            torch.testing.assert_close([list(results), lists[0]], [expected] * 2, rtol=0, atol=0)

    def test_other_devices_get_torchs_own_op(self) -> None:
        with launching():
            assert self.op.function(*[torch.ones(3)] * self.op.arity).is_cpu
            assert self.op.function(*[torch.ones(3, device="meta")] * self.op.arity).is_meta

    def test_disabled_gives_the_stock_kernel(self) -> None:
        operands = self._operands([9])
        with npu_ops.disabled():
            compare_with_cpu(self.op, self.op.function, *operands, falls_back=True)
        compare_with_cpu(self.op, self.op.function, *operands)

    @only_on_host
    def test_more_than_2_to_the_32_elements(self) -> None:
        if os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") < 16 << 30:
            pytest.skip("the result alone takes 8 GiB")
        rows, columns = 2**16 + 3, 2**16
        operands = self._operands([rows, 1], torch.float16)
        with launching(self.op.kernel):
            result = self.op.function(*(each.expand(rows, columns) for each in operands))
        expected = self.op.function(*operands).cpu()
        assert torch.equal(result[:, [0, 4321, columns - 1]].cpu(), expected.expand(rows, 3))
