"""Every way to call an op: layouts, dtypes, numbers, aliasing and mistakes."""

import itertools
import math
import os
import random
from typing import Any

import npu_ops
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from npu_ops._for_testing import as_tuple
from npu_ops_testing.contract._compare import Contract, compare_with_cpu, launching
from npu_ops_testing.contract._inputs import (
    FLOATS,
    INTEGERS,
    broadcast_from,
    each_float,
    each_hosts_isa,
    only_on_host,
    positive,
    seeded,
    shapes,
    views,
)


class CallContract(Contract):
    def _operands(self, shape: Any, dtype: torch.dtype = torch.float32) -> list[torch.Tensor]:
        return [positive(shape, dtype) for _ in range(self.op.arity)]

    def _outs(self, first: torch.Tensor) -> list[torch.Tensor]:
        """An `out` for each result: `first` for the first, if its dtype is free."""
        outs = [
            positive(first.shape, fixed or first.dtype) for fixed in self.op.description.results
        ]
        return outs if self.op.description.results[0] else [first, *outs[1:]]

    def _into(self, *arguments: Any) -> Any:
        """Takes the operands and one `out`, and gives the first result or the error."""
        *operands, out = arguments
        return as_tuple(compare_with_cpu(self.op, self.op.into, *operands, *self._outs(out)))[0]

    def _in_every_form(self, *operands: Any) -> None:
        outcome = compare_with_cpu(self.op, self.op.call, *operands)
        if isinstance(outcome, Exception):
            return
        if self.op.has_out:
            for make in (torch.empty_like, lambda result: result.new_empty(0)):
                compare_with_cpu(self.op, self.op.into, *operands, *map(make, as_tuple(outcome)))
        if self.op.has_in_place and getattr(operands[0], "is_npu", False):
            compare_with_cpu(self.op, self.op.in_place, *operands)

    @each_hosts_isa
    def test_any_shapes_strides_and_dtypes(self, isa: str) -> None:
        forms = [
            "call",
            *["in_place"] * self.op.has_in_place,
            *["into", "aliased"] * self.op.has_out,
        ]

        @seeded
        @given(st.data())
        def check(data: st.DataObject) -> None:
            torch.manual_seed(0)
            shape, usual = data.draw(shapes()), data.draw(st.sampled_from(FLOATS))
            dtypes = st.just(usual) | st.just(usual) | st.sampled_from(FLOATS + INTEGERS)
            form = data.draw(st.sampled_from(forms))
            overwrites = form in ("in_place", "aliased")
            operands = [
                data.draw(views(shape, data.draw(dtypes), writable=True))
                if overwrites and index == 0
                else data.draw(views(data.draw(broadcast_from(shape)), data.draw(dtypes)))
                for index in range(self.op.arity)
            ]
            if form == "into":
                result_shape = torch.broadcast_shapes(*(each.shape for each in operands))
                self._into(
                    *operands, data.draw(views(result_shape, data.draw(dtypes), writable=True))
                )
            elif form == "aliased":
                self._into(*operands, operands[0])
            else:
                compare_with_cpu(self.op, getattr(self.op, form), *operands)

        check()

    @each_hosts_isa
    def test_every_pair_of_dtypes(self, isa: str) -> None:
        every, choose = FLOATS + INTEGERS, random.Random(0).choices
        for pair in itertools.product(every, repeat=min(self.op.arity, 2)):
            dtypes = [pair[0], *choose(every, k=max(self.op.arity - 2, 0)), *pair[1:]]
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
            self._in_every_form(*self.op.each_operand([large.to("npu"), large.flip(0).to("npu")]))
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
                others = self._operands(shape, dtype)[1:]
                self._in_every_form(scalar, *others)
                self._in_every_form(*others, scalar)

    @pytest.mark.parametrize("shape", [[], [0], [3, 0, 2], [2] * 12, [1] * 40 + [3]], ids=str)
    def test_empty_tensors_and_high_ranks(self, shape: list[int]) -> None:
        self._in_every_form(*self._operands(shape))
        first, *rest = self._operands(shape)
        backwards = list(reversed(range(len(shape))))
        self._in_every_form(first.permute(backwards).contiguous().permute(backwards), *rest)

    def test_channels_last_stays(self) -> None:
        first, *rest = self._operands([2, 3, 5, 7])
        first = first.contiguous(memory_format=torch.channels_last)
        for result in as_tuple(compare_with_cpu(self.op, self.op.call, first, *rest)):
            assert result.is_contiguous(memory_format=torch.channels_last)

    @each_float
    def test_rows_off_the_32_byte_grid_leave_their_neighbours(self, dtype: torch.dtype) -> None:
        for columns in (1, 3, 9, 131):
            out = positive([37, columns + 3], dtype)[1:-1, 1 : columns + 1]
            self._into(*self._operands(out.shape, dtype), out)

    def test_lazily_negated_views(self) -> None:
        negated = [torch._neg_view(-operand) for operand in self._operands([5, 9])]
        imaginary = torch.complex(positive([5, 9]), -positive([5, 9])).conj().imag
        assert imaginary.is_neg()
        for first in (negated[0], imaginary):
            compare_with_cpu(self.op, self.op.call, first, *negated[1:])
            if self.op.has_out:
                self._into(*self._operands([5, 9]), first)
            if self.op.has_in_place:
                compare_with_cpu(self.op, self.op.in_place, first, *negated[1:])

    def test_lazily_conjugated_views(self) -> None:
        operands = [torch.complex(each, each).conj() for each in self._operands([5, 9])]
        compare_with_cpu(self.op, self.op.call, *operands)

    def test_full_aliasing_is_accepted(self) -> None:
        x = positive([3, 700])
        if self.op.has_in_place:
            assert compare_with_cpu(self.op, self.op.in_place, *[x] * self.op.arity) is x
        x = positive([3, 700]).t()
        assert self._into(*[x] * self.op.arity, x) is x or self.op.description.results[0]

    def test_overlap_that_torch_cannot_see_reads_the_old_values(self) -> None:
        for shape in ([3, 40_000], [9000, 5]):
            memory = positive(shape)
            for out, last in [
                (memory, memory[:, :1].expand(shape)),
                (memory[:, 1:], memory[:, :-1]),
                (memory[:, 1:-1:2], memory[:, 2::2][:, : (shape[1] - 1) // 2]),
            ]:
                memory.copy_(positive(shape))
                self._into(*[out] * (self.op.arity - 1), last.data, out)

    def test_windows_that_overlap_each_other_are_read_as_they_were(self) -> None:
        memory, *rest = self._operands([1026])
        windows, rest = memory.unfold(0, 2, 1), [each[0] for each in rest]
        expected = self.op.results(windows, *rest)[0]
        if self.op.has_in_place:
            self.op.in_place(windows, *rest)
        else:
            windows = as_tuple(self.op.into(windows, *rest, *self._outs(windows)))[0]
        assert torch.equal(windows.cpu(), expected.cpu().to(windows.dtype))

    def test_a_fallback_with_mixed_dtypes_has_torchs_strides(self) -> None:
        first = positive([4, 1, 6], torch.float32).permute(2, 1, 0).expand(6, 5, 4)
        rest = [each.permute(1, 2, 0) for each in self._operands([4, 6, 5], torch.float64)[1:]]
        for operands in (
            [first, *rest],
            [*rest, first],
            [first[:, :, ::2], *(x[..., :1] for x in rest)],
        ):
            compare_with_cpu(self.op, self.op.call, *operands)

    def test_a_freed_storage_raises(self) -> None:
        for place in range(self.op.arity):
            operands = self._operands([300])
            operands[place].untyped_storage().resize_(8)
            with launching(), pytest.raises(RuntimeError, match="does not fit its storage"):
                self.op.call(*operands)

    def test_mistakes_raise_as_in_torch_and_change_nothing(self) -> None:
        operands, memory = self._operands([4, 6]), positive([25])
        custom, fixed = self.op.description.custom, self.op.description.results[0]
        into: list[tuple[Any, ...]] = []
        in_place: list[tuple[Any, ...]] = []
        if not fixed:
            into += [
                (*operands, positive([4, 6], torch.int32)),
                (*operands, positive([6]).expand(4, 6)),
            ]
            in_place.append((positive([4, 6], torch.int64), *operands[1:]))
        if not fixed and not custom:
            into.append((memory[1:].view(4, 6), *operands[1:], memory[:-1].view(4, 6)))
        if self.op.arity > 1:
            into.append((*operands[1:], positive([5]), positive([4, 6])))
            in_place.append((positive([6]), *operands[1:]))
            in_place.append((memory[1:], *[memory[:-1]] * (self.op.arity - 1)))
            mismatched = compare_with_cpu(self.op, self.op.call, *operands[1:], positive([5]))
            assert isinstance(mismatched, RuntimeError)
        for arguments in into * self.op.has_out:
            assert isinstance(self._into(*arguments), RuntimeError)
        for arguments in in_place * self.op.has_in_place:
            outcome = compare_with_cpu(self.op, self.op.in_place, *arguments)
            # An op that keeps integers as they are accepts the first.
            assert isinstance(outcome, RuntimeError) or not outcome.is_floating_point()

    def test_mixed_devices_raise_and_change_nothing(self) -> None:
        for on_cpu in range(self.op.arity + 1):
            arguments = [*self._operands([4]), *self._outs(positive([4]))]
            arguments[on_cpu] = arguments[on_cpu].cpu()
            before = [each.tolist() for each in arguments]
            with pytest.raises(RuntimeError, match="Expected all tensors to be on the same device"):
                self.op.into(*arguments)
            assert [each.tolist() for each in arguments] == before

    def test_out_of_the_wrong_shape_is_resized_with_a_warning(self, capfd: Any) -> None:
        self._into(*self._operands([4, 6]), positive([5]))
        assert not self.op.description.custom or "was resized" in capfd.readouterr().err

    def test_lists_of_tensors_reach_the_kernel(self) -> None:
        lists = [[positive([size]) for size in (3, 70)] for _ in range(self.op.arity)]
        with launching(*[self.op.kernel] * 2):
            expected = [self.op.call(*operands) for operands in zip(*lists, strict=True)]
        if self.op.foreach:
            with launching(*[self.op.kernel] * 4):
                results = getattr(torch, self.op.foreach)(*lists)
                getattr(torch, self.op.foreach + "_")(*lists)
            torch.testing.assert_close([list(results), lists[0]], [expected] * 2, rtol=0, atol=0)

    def test_other_devices_get_torchs_own_op(self) -> None:
        with launching():
            assert self.op.results(*[torch.ones(3)] * self.op.arity)[0].is_cpu
            assert self.op.results(*[torch.ones(3, device="meta")] * self.op.arity)[0].is_meta

    def test_disabled_gives_the_stock_kernel(self) -> None:
        operands = self._operands([9])
        with npu_ops.disabled():
            compare_with_cpu(self.op, self.op.call, *operands, falls_back=True)
        compare_with_cpu(self.op, self.op.call, *operands)

    @only_on_host
    def test_more_than_2_to_the_32_elements(self) -> None:
        if os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") < 16 << 30:
            pytest.skip("the result alone takes 8 GiB")
        if len(self.op.description.results) > 1 or self.op.description.results[0]:
            pytest.skip("only one float16 result fits")
        rows, columns = 2**16 + 3, 2**16
        operands = self._operands([rows, 1], torch.float16)
        with launching(self.op.kernel):
            result = self.op.call(*(each.expand(rows, columns) for each in operands))
        expected = self.op.call(*operands).cpu()
        assert torch.equal(result[:, [0, 4321, columns - 1]].cpu(), expected.expand(rows, 3))
