"""The values that the backward kernel gives."""

import dataclasses
import warnings
from collections.abc import Callable
from typing import Any

import npu_ops
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from npu_ops_testing.accuracy import Array
from npu_ops_testing.contract._compare import Contract, launching, skip_without_kernel
from npu_ops_testing.contract._inputs import (
    FLOATS,
    HALVES,
    any_bits,
    bits,
    broadcast_from,
    each_float,
    each_hosts_isa,
    each_isa,
    flushing_subnormals,
    grid,
    ordinary_specials,
    positive,
    scaled,
    seeded,
    shapes,
    subsets,
    views,
)
from npu_ops_testing.contract._judge import (
    Tensors,
    as_tensor,
    assert_bounded,
    compute_eps,
    inside,
    slack,
    widened,
)
from npu_ops_testing.contract._noise import noise
from npu_ops_testing.contract._op import Elementwise


def leaves_of(tensors: Tensors, **to: Any) -> list[torch.Tensor]:
    return [tensor.detach().to(**to).requires_grad_() for tensor in tensors]


class GradientContract(Contract):
    @property
    def _backward(self) -> str:
        kernel = self.op.description.backward or pytest.skip("the op has no backward kernel")
        return str(kernel.name)

    @property
    def _differentiated(self) -> Elementwise:
        """The op, with the domain of its gradients."""
        return dataclasses.replace(self.op, domain=self.op.gradient_domain or self.op.domain)

    def _upstream(self, grad: torch.Tensor) -> list[torch.Tensor]:
        """Another gradient for each float result, so that a kernel cannot mix them up."""
        count = self.op.description.float_results
        return [grad, *(grad.flatten().roll(shift).view(grad.shape) for shift in range(1, count))]

    def _moderated(self, grad: torch.Tensor) -> torch.Tensor:
        if self._differentiated.domain is None:
            return grad
        info = torch.finfo(grad.dtype)
        lowest, highest = max(2**-40, info.tiny), min(2**40, info.max)
        return grad.double().abs().clamp(lowest, highest).copysign(grad).to(grad.dtype)

    def _on_kernel(self, grad: torch.Tensor, operands: Tensors) -> Tensors:
        kernels = [self.op.kernel, self._backward] if grad.numel() else []
        leaves, upstream = leaves_of(operands, device="npu"), self._upstream(grad.to("npu"))
        with launching(*kernels):
            return torch.autograd.grad(self.op.floats(*leaves), leaves, upstream)

    def _on_cpu(self, grad: torch.Tensor, operands: Tensors, dtype: torch.dtype) -> Tensors:
        leaves = leaves_of(operands, device="cpu", dtype=dtype)
        upstream = self._upstream(grad.to("cpu", dtype))
        return torch.autograd.grad(self.op.floats(*leaves), leaves, upstream)

    def _judge(
        self, grad: torch.Tensor, operands: Tensors, check: Callable[[int, Array, Any], None]
    ) -> None:
        """`check` gets an operand's place, its exact gradient before any sum, and what that is
        allowed beside its bound."""

        def terms(*arrays: Array) -> list[Array]:
            gradients = self._on_cpu(grad, [as_tensor(each) for each in arrays], torch.float64)
            return [each.numpy() for each in gradients]

        arrays = [each.detach().cpu().double().expand(grad.shape).numpy() for each in operands]
        eps = compute_eps(grad.dtype)
        exact, step = terms(*arrays), self.op.gradient_ulps * eps
        for at, allowance in enumerate(slack(self.op, terms, arrays, exact, step)):
            try:
                check(at, exact[at], allowance)
            except AssertionError:
                # Where torch's formula cannot keep the bound in this dtype, a kernel need not.
                torchs = 4 * noise(lambda: terms(*arrays), eps)[at]
                excused = np.where(torchs > np.abs(exact[at]) * step, torchs, 0)
                if not excused.any():
                    raise
                check(at, exact[at], allowance + excused)

    def _check_each(self, grad: torch.Tensor, operands: Tensors, gradients: Tensors) -> None:
        arrays = widened([grad, *operands], grad.dtype)
        assert inside(self._differentiated, arrays[1:]).any(), "nothing is in the op's domain"

        def check(at: int, exact: Array, allowance: Any) -> None:
            if self.op.exact is None:  # the kernel may overflow on the way where torch does
                compute = torch.promote_types(grad.dtype, torch.float32)
                torchs = self._on_cpu(grad, operands, compute)[at].double()
                is_shared = torchs.isinf() & (gradients[at].cpu().double() == torchs)
                exact = np.where(is_shared.numpy(), torchs.numpy(), exact)
            assert_bounded(
                self._differentiated, gradients[at], exact, allowance, self.op.gradient_ulps, arrays
            )

        self._judge(grad, operands, check)

    def _check_sums(
        self, grad: torch.Tensor, operands: Tensors, gradients: Tensors, ulps: float
    ) -> None:
        """Terms may cancel, so the bound is in ULP of the sum of their magnitudes."""

        def check(at: int, terms: Array, allowance: Any) -> None:
            actual = gradients[at].cpu()
            exact, size, extra = (
                as_tensor(each).sum_to_size(actual.shape)
                for each in (terms, np.abs(terms), np.broadcast_to(allowance, terms.shape))
            )
            info = torch.finfo(actual.dtype)
            eps = max(info.eps, compute_eps(grad.dtype), 1e-14)
            bound = ulps * eps * size.clamp(min=info.tiny).log2().floor().exp2() + extra
            right = (actual == exact.to(actual.dtype)) | ((actual - exact).abs() <= bound)
            assert right.all(), (
                f"{actual[~right][0]} for {exact[~right][0]}, from {[grad, *operands]}"
            )

        self._judge(grad, operands, check)

    @each_isa
    @each_float
    def test_gradients_at_special_values(self, isa: str, dtype: torch.dtype) -> None:
        skip_without_kernel(dtype)
        grad, *operands = grid(ordinary_specials(dtype), self.op.arity + 1)
        grad = self._moderated(grad)
        self._check_each(grad, operands, self._on_kernel(grad, operands))

    def test_each_gradient_alone_at_special_values(self) -> None:
        """The checker objects if the kernel forgets to ask which ones are wanted."""
        grad, *operands = grid(ordinary_specials(torch.float32), self.op.arity + 1)
        grad, *operands = [each.to("npu") for each in (self._moderated(grad), *operands)]
        upstream = self._upstream(grad)
        gradients: list[torch.Tensor] = []
        for at in range(self.op.arity):
            leaves = [x.detach().requires_grad_(at == place) for place, x in enumerate(operands)]
            with launching(self.op.kernel, self._backward):
                gradients += torch.autograd.grad(self.op.floats(*leaves), leaves[at], upstream)
        self._check_each(grad, operands, gradients)

    @each_isa
    @each_float
    def test_gradients_where_subnormals_are_flushed(self, isa: str, dtype: torch.dtype) -> None:
        skip_without_kernel(dtype)
        grad, *operands = [x[:4000] for x in grid(ordinary_specials(dtype), self.op.arity + 1)]
        grad = self._moderated(grad)
        with flushing_subnormals():
            gradients = self._on_kernel(grad, operands)
        self._check_each(grad, operands, gradients)

    @each_isa
    @pytest.mark.parametrize("dtype", [torch.float32, *HALVES], ids=str)
    def test_gradient_accuracy(self, isa: str, dtype: torch.dtype) -> None:
        def draw() -> torch.Tensor:
            near_one = scaled(torch.randint(-2, 2, [100_000]), dtype)
            if dtype in HALVES:
                return torch.cat([near_one, any_bits(400_000, dtype).nan_to_num(1, 1, 1)])
            return torch.cat([near_one, scaled(torch.randint(-40, 40, [400_000]), dtype)])

        grad, *operands = [draw() for _ in range(self.op.arity + 1)]
        ordinary = torch.stack([grad, *operands]).ne(0).all(0)
        grad = self._moderated(grad)
        grad, *operands = [each[ordinary] for each in (grad, *operands)]
        self._check_each(grad, operands, self._on_kernel(grad, operands))

    def test_gradients_are_finite_wherever_torchs_are_right(self) -> None:
        grad, *operands = [any_bits(400_000, torch.float32) for _ in range(self.op.arity + 1)]
        grad = self._moderated(grad)
        gradients = self._on_kernel(grad, operands)
        judged = torch.from_numpy(
            inside(self._differentiated, widened(operands, torch.float32)).copy()
        )
        torchs, exact = (
            self._on_cpu(grad, operands, each) for each in (torch.float32, torch.float64)
        )
        for ours, theirs, truth in zip(gradients, torchs, exact, strict=True):
            right = theirs.isfinite() & torch.isclose(theirs.double(), truth, rtol=1e-5, atol=1e-44)
            right &= judged
            assert right.sum() > judged.sum() // 2 ** (self.op.arity + 1)
            wrong = right & ~ours.cpu().isfinite()
            assert not wrong.any(), f"from {[each[wrong][0].item() for each in (grad, *operands)]}"

    @each_hosts_isa
    def test_gradients_for_any_shapes_strides_and_dtypes(self, isa: str) -> None:
        assert self._backward

        @seeded
        @given(st.data())
        def check(data: st.DataObject) -> None:
            torch.manual_seed(0)
            shape = data.draw(shapes())
            dtypes = st.sampled_from(FLOATS if npu_ops.backend() == "host" else FLOATS[:-1])
            dtypes = st.just(data.draw(dtypes)) | dtypes
            operands = [
                data.draw(views(data.draw(broadcast_from(shape)), data.draw(dtypes)))
                for _ in range(self.op.arity)
            ]
            result = self.op.floats(*operands)[0]
            grad = data.draw(views(result.shape, result.dtype))
            gradients = self._on_kernel(grad, operands)
            self._check_sums(grad, operands, gradients, 2 * (self.op.gradient_ulps + 4))

        check()

    @pytest.mark.parametrize(
        "pair",
        [
            ([2_000_003], []),
            ([1500, 1], [1300]),
            ([40_000, 3], [3]),
            ([7, 50, 9, 1, 3], [7, 1, 9, 171, 3]),
        ],
        ids=str,
    )
    def test_long_sums_are_accurate_and_repeatable(self, pair: tuple[list[int], ...]) -> None:
        operands = [positive(shape) for shape in self.op.each_operand(pair)]
        grad = positive(torch.broadcast_shapes(*self.op.each_operand(pair)))
        first, before = self._on_kernel(grad, operands), torch.get_num_threads()
        torch.set_num_threads(before + 1)
        try:
            second = self._on_kernel(grad, operands)
        finally:
            torch.set_num_threads(before)
        assert all(map(torch.equal, map(bits, first), map(bits, second)))
        self._check_sums(grad, operands, first, self.op.gradient_ulps + 4)

    def test_backward_allocates_only_the_gradients_that_are_needed(self) -> None:
        backward = self._backward
        for needed in subsets(self.op.arity):
            operands = [positive(shape) for shape in self.op.each_operand([[512, 1], [512]])]
            leaves = [
                each.requires_grad_() for each, need in zip(operands, needed, strict=True) if need
            ]
            results = self.op.floats(*operands)
            grad = positive(results[0].shape)
            upstream = self._upstream(grad)
            torch.get_device_module("npu").reset_peak_memory_stats()
            before = torch.get_device_module("npu").memory_allocated()
            with launching(backward):
                gradients = torch.autograd.grad(results, leaves, upstream)
            assert torch.get_device_module("npu").max_memory_allocated() - before == 512 * 4 * len(
                leaves
            )
            expected = self._on_cpu(grad, operands, torch.float64)
            wanted = [each.float() for each, need in zip(expected, needed, strict=True) if need]
            torch.testing.assert_close(
                list(gradients), wanted, check_device=False, rtol=1e-5, atol=1e-3
            )

    def test_gradients_match_finite_differences_of_the_forward_kernel(self) -> None:
        """In float32, which every backend serves. gradcheck's float64 is a fallback on a card."""
        leaves = leaves_of([positive(shape) for shape in self.op.each_operand([[2, 3], [3]])])
        step = (self.op.ordinary[1] - self.op.ordinary[0]) / 1000
        kernels = {self.op.kernel, self._backward}
        with npu_ops.trace(strict=True) as trace, warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Input #.* is not a double precision")
            assert torch.autograd.gradcheck(self.op.floats, leaves, eps=step, atol=2e-3, rtol=1e-2)
        assert {launch.kernel for launch in trace.launches} >= kernels
