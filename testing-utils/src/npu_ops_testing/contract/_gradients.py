"""The backward kernel, and autograd around it."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

import npu_ops
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from npu_ops_testing.accuracy import assert_within_ulps
from npu_ops_testing.contract._compare import Contract, launching, skip_without_kernel
from npu_ops_testing.contract._inputs import (
    FLOATS,
    HALVES,
    any_bits,
    bits,
    broadcast_from,
    each_float,
    each_isa,
    grid,
    ordinary_specials,
    positive,
    scaled,
    seeded,
    shapes,
    subsets,
    views,
)
from torch.autograd import forward_ad
from torch.utils.checkpoint import checkpoint

Tensors = Sequence[torch.Tensor]


def _leaves(tensors: Tensors, **to: Any) -> list[torch.Tensor]:
    return [tensor.detach().to(**to).requires_grad_() for tensor in tensors]


class GradientContract(Contract):
    def _on_kernel(self, grad: torch.Tensor, operands: Tensors) -> Tensors:
        leaves, grad = _leaves(operands, device="npu"), grad.to("npu")
        kernels = [self.op.kernel, self.op.kernel + "_backward"] if grad.numel() else []
        with launching(*kernels):
            return torch.autograd.grad(self.op.function(*leaves), leaves, grad)

    def _on_cpu(self, grad: torch.Tensor, operands: Tensors, dtype: torch.dtype) -> Tensors:
        leaves = _leaves(operands, device="cpu", dtype=dtype)
        return torch.autograd.grad(self.op.function(*leaves), leaves, grad.to("cpu", dtype))

    def _same_on_both(self, run: Callable[..., Any], *shapes: Sequence[int]) -> None:
        """`run` takes float32 operands, and gives any nest of tensors."""
        operands = [positive(shape) for shape in shapes[: self.op.arity]]
        expected = run(*(operand.cpu() for operand in operands))
        with npu_ops.trace(strict=True) as trace:
            actual = run(*operands)
        assert self.op.kernel in [launch.kernel for launch in trace.launches]
        torch.testing.assert_close(actual, expected, check_device=False)

    @each_isa
    @each_float
    def test_gradients_at_special_values(self, isa: str, dtype: torch.dtype) -> None:
        skip_without_kernel(dtype)
        grad, *operands = grid(ordinary_specials(dtype), self.op.arity + 1)
        expected = self._on_cpu(grad, operands, torch.float64)
        for actual, torchs in zip(self._on_kernel(grad, operands), expected, strict=True):
            assert_within_ulps(actual, torchs.numpy(), 4)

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
        grad, *operands = [each[ordinary] for each in (grad, *operands)]
        expected = self._on_cpu(grad, operands, torch.float64)
        for actual, exact in zip(self._on_kernel(grad, operands), expected, strict=True):
            assert_within_ulps(actual, exact.numpy(), 4)

    def test_gradients_are_finite_wherever_torchs_are_right(self) -> None:
        grad, *operands = [any_bits(400_000, torch.float32) for _ in range(self.op.arity + 1)]
        torchs, exact = (
            self._on_cpu(grad, operands, each) for each in (torch.float32, torch.float64)
        )
        for ours, theirs, truth in zip(self._on_kernel(grad, operands), torchs, exact, strict=True):
            right = theirs.isfinite() & torch.isclose(theirs.double(), truth, rtol=1e-5, atol=1e-44)
            assert right.sum() > 100_000
            assert ours.cpu()[right].isfinite().all()

    def test_gradients_for_any_shapes_strides_and_dtypes(self) -> None:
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
            result = self.op.function(*operands)
            grad = data.draw(views(result.shape, result.dtype))
            expected = self._on_cpu(grad, operands, torch.float64)
            for actual, exact in zip(self._on_kernel(grad, operands), expected, strict=True):
                # The terms share a sign, so a sum is as accurate as they are.
                eps = max(torch.finfo(each).eps for each in (actual.dtype, torch.float32))
                eps = 1e-14 if actual.dtype == result.dtype == torch.float64 else eps
                torch.testing.assert_close(
                    actual.cpu(), exact.to(actual.dtype), rtol=8 * eps, atol=0
                )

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
        operands = [positive(shape) for shape in pair[: self.op.arity]]
        grad = positive(torch.broadcast_shapes(*pair[: self.op.arity]))
        first, before = self._on_kernel(grad, operands), torch.get_num_threads()
        torch.set_num_threads(before + 1)
        try:
            second = self._on_kernel(grad, operands)
        finally:
            torch.set_num_threads(before)
        exact = self._on_cpu(grad, operands, torch.float64)
        for once, again, truth in zip(first, second, exact, strict=True):
            assert torch.equal(bits(once), bits(again))
            assert_within_ulps(once, truth.numpy(), 8)

    def test_backward_allocates_only_the_gradients_that_are_needed(self) -> None:
        for needed in subsets(self.op.arity):
            operands = [positive(shape) for shape in ([512, 1], [512])[: self.op.arity]]
            leaves = [
                each.requires_grad_() for each, need in zip(operands, needed, strict=True) if need
            ]
            result = self.op.function(*operands)
            grad = positive(result.shape)
            torch.accelerator.reset_peak_memory_stats()
            before = torch.accelerator.memory_allocated()
            with launching(self.op.kernel + "_backward"):
                gradients = torch.autograd.grad(result, leaves, grad)
            assert torch.accelerator.max_memory_allocated() - before == 512 * 4 * len(leaves)
            expected = self._on_cpu(grad, operands, torch.float64)
            wanted = [each.float() for each, need in zip(expected, needed, strict=True) if need]
            torch.testing.assert_close(list(gradients), wanted, check_device=False)

    def test_gradients_beside_numbers_integers_and_cpu_scalars(self) -> None:
        def run(x: torch.Tensor, *_: torch.Tensor) -> list[torch.Tensor]:
            scalar = torch.tensor(2.5, dtype=torch.float64, requires_grad=True)
            others: list[Any] = [scalar, torch.arange(2, 7).to(x.device)]
            others += [3, 0.7] if self.op.takes_numbers else []
            x.requires_grad_()
            for other in others:
                self.op.function(*[x, other][: self.op.arity]).sum().backward()
                self.op.function(*[other, x][-self.op.arity :]).sum().backward()
            return [each.grad.float() for each in (x, scalar) if each.grad is not None]

        self._same_on_both(run, [4, 5], [4, 5])

    def test_gradcheck_in_both_modes_and_to_second_order(self) -> None:
        leaves = _leaves([positive(s, torch.float64) for s in ([2, 3], [3])[: self.op.arity]])
        for function in (self.op.function, lambda x, *rest: self.op.in_place(x.clone(), *rest)):
            assert torch.autograd.gradcheck(
                function, leaves, check_forward_ad=True, check_batched_grad=True
            )
            assert torch.autograd.gradgradcheck(function, leaves, check_fwd_over_rev=True)

    @pytest.mark.parametrize("name", ["grad", "vmap", "jacrev", "jacfwd", "hessian"])
    def test_function_transforms(self, name: str) -> None:
        transformed = getattr(torch.func, name)(lambda *xs: self.op.function(*xs).sum())
        self._same_on_both(transformed, [3, 2], [3, 1])

    def test_tangents_and_gradients_together(self) -> None:
        def run(x: torch.Tensor, *rest: torch.Tensor) -> Any:
            with forward_ad.dual_level():
                dual = forward_ad.make_dual(x.requires_grad_(), x.detach() * 2)
                result, tangent = forward_ad.unpack_dual(self.op.function(dual, *rest))
            return tangent, torch.autograd.grad(result.sum(), x)

        self._same_on_both(run, [3, 2], [2])

    def test_in_place_on_a_view(self) -> None:
        def run(*operands: torch.Tensor) -> Tensors:
            leaves = _leaves(operands)
            base = leaves[0] * 2
            self.op.in_place(base[1:], *leaves[1:])
            return torch.autograd.grad((base * base).sum(), leaves)

        self._same_on_both(run, [4, 5], [5])

    @pytest.mark.parametrize("reentrant", [False, True])
    def test_checkpointing(self, reentrant: bool) -> None:
        def run(*operands: torch.Tensor) -> list[Any]:
            leaves = _leaves(operands)
            checkpoint(self.op.function, *leaves, use_reentrant=reentrant).sum().backward()
            return [leaf.grad for leaf in leaves]

        self._same_on_both(run, [4, 5], [5])

    def test_inference_mode(self) -> None:
        @torch.inference_mode()
        def run(*operands: torch.Tensor) -> Any:
            result = self.op.function(*_leaves(operands))
            assert not result.requires_grad
            return self.op.in_place(result, *operands[1:])

        self._same_on_both(run, [4, 5], [5])

    def test_overwriting_is_allowed_wherever_torch_allows_it(self) -> None:
        def gradients(device: str, needed: Sequence[bool], target: int) -> Any:
            torch.manual_seed(0)
            leaves = [positive([6]).to(device).requires_grad_(need) for need in needed]
            tensors = [leaf.clone() for leaf in leaves]
            tensors.append(self.op.function(*tensors))
            tensors[target].mul_(2)
            tensors[-1].sum().backward()
            return [leaf.grad for leaf in leaves]

        for needed in subsets(self.op.arity):
            for target in range(self.op.arity + 1):
                try:
                    expected = gradients("cpu", needed, target)
                except RuntimeError:
                    expected = None  # torch saved it
                try:
                    actual = gradients("npu", needed, target)
                except RuntimeError as error:
                    if "modified by an inplace operation" not in str(error):
                        raise
                    assert expected is None or self.op.saves_every_operand
                else:
                    assert expected is not None or target == self.op.arity
                    if expected is not None:
                        torch.testing.assert_close(actual, expected, check_device=False)

    def test_autograd_mistakes_raise_as_in_torch(self) -> None:
        leaves = _leaves([positive([3]) for _ in range(self.op.arity)])
        with pytest.raises(RuntimeError, match="a leaf Variable that requires grad"):
            self.op.in_place(*leaves)
        with pytest.raises(RuntimeError, match="don't support automatic differentiation"):
            self.op.into(*leaves, positive([3]))
        loss = self.op.function(*leaves).sum()
        loss.backward()
        with pytest.raises(RuntimeError, match="backward through the graph a second time"):
            loss.backward()

    def test_a_call_never_enters_python(self) -> None:
        plain = [positive([3]) for _ in range(self.op.arity)]
        leaves, function, entered = _leaves(plain), self.op.function, []
        with launching(self.op.kernel, self.op.kernel):
            sys.setprofile(lambda frame, event, _: entered.append((event, frame.f_code.co_name)))
            try:
                function(*plain)
                function(*leaves)
            finally:
                sys.setprofile(None)
        assert [name for event, name in entered if event == "call"] == []
