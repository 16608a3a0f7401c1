"""Autograd around the op: what it saves, and how it meets torch's other features."""

import contextlib
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import npu_ops
import pytest
import torch
from npu_ops_testing.contract._compare import Contract, has_kernel, launching
from npu_ops_testing.contract._gradients import leaves_of
from npu_ops_testing.contract._inputs import positive, subsets
from npu_ops_testing.contract._judge import Tensors
from torch.autograd import forward_ad
from torch.autograd.graph import saved_tensors_hooks
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

_STATES: dict[str, Callable[[], Any]] = {
    "plain": contextlib.nullcontext,
    "mode": lambda: FlopCounterMode(display=False),
    "disabled": npu_ops.disabled,
}


def _outcome(run: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return run(*arguments)
    except RuntimeError as error:
        return error


class AutogradContract(Contract):
    def _total(self, *operands: Any) -> torch.Tensor:
        """The float results as one tensor, which is the result itself if there is just one."""
        floats = self.op.floats(*operands) or pytest.skip("the op has no gradient")
        return sum((each * (2 + at) for at, each in enumerate(floats[1:])), floats[0])

    def _skip_without_gradient(self) -> None:
        leaves = leaves_of([positive([2])] * self.op.arity, device="cpu")
        if isinstance(_outcome(lambda: self._total(*leaves).sum().backward()), RuntimeError):
            pytest.skip("the op has no gradient")

    def _skip_without_backward_kernel(self) -> None:
        if self.op.description.backward is None:
            pytest.skip("the op has no backward kernel")

    def _same_on_both(
        self,
        run: Callable[..., Any],
        *shapes: Sequence[int],
        launches: bool = True,
        order: int = 1,
        tolerance: float = 1e-5,
    ) -> None:
        """`run` takes float32 operands, and gives any nest of tensors."""
        self._skip_without_gradient()
        operands = [positive(shape) for shape in self.op.each_operand(shapes)]
        expected = run(*(operand.cpu() for operand in operands))
        with npu_ops.trace(strict=launches and self.op.keeps_to_kernels(order)) as trace:
            actual = run(*operands)
        assert not launches or self.op.kernel in [launch.kernel for launch in trace.launches]
        torch.testing.assert_close(
            actual, expected, check_device=False, rtol=tolerance, atol=tolerance
        )

    def test_gradients_beside_numbers_integers_and_cpu_scalars(self) -> None:
        middle = sum(self.op.ordinary) / 2

        def run(x: torch.Tensor, *_: torch.Tensor) -> list[torch.Tensor]:
            scalar = torch.tensor(middle, dtype=torch.float64, requires_grad=True)
            others: list[Any] = [scalar, torch.arange(2, 7).to(x.device)]
            others += [3, 0.7] if self.op.takes_numbers else []
            x.requires_grad_()
            for other in others:
                self._total(
                    *[x] * (self.op.arity - 1 or 1), *[other][: self.op.arity - 1]
                ).sum().backward()
                self._total(
                    *[other][: self.op.arity - 1], *[x] * (self.op.arity - 1 or 1)
                ).sum().backward()
            return [each.grad.float() for each in (x, scalar) if each.grad is not None]

        self._same_on_both(run, [4, 5], [4, 5])

    def test_gradcheck_in_both_modes_and_to_second_order(self) -> None:
        self._skip_without_gradient()
        if not has_kernel(torch.float64):
            pytest.skip("float64 is a fallback on this backend")
        leaves = leaves_of(
            [positive(s, torch.float64) for s in self.op.each_operand([[2, 3], [3]])]
        )
        in_place = [lambda x, *rest: self.op.in_place(x.clone(), *rest)] * self.op.has_in_place
        with npu_ops.trace(strict=self.op.keeps_to_kernels(2)) as trace:
            for function in (self._total, *in_place):
                assert torch.autograd.gradcheck(
                    function, leaves, check_forward_ad=True, check_batched_grad=True
                )
                assert torch.autograd.gradgradcheck(function, leaves, check_fwd_over_rev=True)
        assert self.op.kernel in [launch.kernel for launch in trace.launches]

    def test_second_order(self) -> None:
        def run(*operands: torch.Tensor) -> Tensors:
            leaves = leaves_of(operands)
            first = torch.autograd.grad(
                self._total(*leaves).square().sum(), leaves, create_graph=True
            )
            return torch.autograd.grad(sum(each.sum() for each in first), leaves)  # type: ignore[arg-type]

        self._same_on_both(run, [2, 3], [3], order=2, tolerance=1e-4)

    @pytest.mark.parametrize("name", ["grad", "vmap", "jacrev", "jacfwd", "hessian"])
    def test_function_transforms(self, name: str) -> None:
        transformed = getattr(torch.func, name)(lambda *xs: self._total(*xs).sum())
        # A custom op's derivatives there are those of its reference.
        launches = name == "vmap" or not self.op.description.custom
        self._same_on_both(transformed, [3, 2], [3, 1], launches=launches)

    def test_tangents_and_gradients_together(self) -> None:
        def run(x: torch.Tensor, *rest: torch.Tensor) -> Any:
            with forward_ad.dual_level():
                dual = forward_ad.make_dual(x.requires_grad_(), x.detach() * 2)
                result, tangent = forward_ad.unpack_dual(self._total(dual, *rest))
            return tangent, torch.autograd.grad(result.sum(), x)

        self._same_on_both(run, [3, 2], [2], launches=not self.op.description.custom)

    def test_in_place_on_a_view(self) -> None:
        def run(*operands: torch.Tensor) -> Tensors:
            leaves = leaves_of(operands)
            base = leaves[0] * 1
            self.op.in_place(base[1:], *leaves[1:])
            return torch.autograd.grad((base * base).sum(), leaves)

        self._same_on_both(run, [4, 5], [5])

    @pytest.mark.parametrize("reentrant", [False, True])
    def test_checkpointing(self, reentrant: bool) -> None:
        def run(*operands: torch.Tensor) -> list[Any]:
            leaves = leaves_of(operands)
            checkpoint(self._total, *leaves, use_reentrant=reentrant).sum().backward()
            return [leaf.grad for leaf in leaves]

        self._same_on_both(run, [4, 5], [5])

    @pytest.mark.parametrize("first", _STATES)
    @pytest.mark.parametrize("second", _STATES)
    def test_checkpointing_when_the_passes_differ(self, first: str, second: str) -> None:
        for needed in subsets(self.op.arity):

            def run(*operands: torch.Tensor, needed: Sequence[bool] = needed) -> list[Any]:
                leaves = [
                    x.detach().requires_grad_(n) for x, n in zip(operands, needed, strict=True)
                ]
                with _STATES[first]():
                    loss = checkpoint(self._total, *leaves, use_reentrant=False).sum()
                with _STATES[second]():
                    loss.backward()
                return [leaf.grad for leaf in leaves]

            self._same_on_both(
                run,
                [5],
                launches="disabled" not in (first, second) and not self.op.description.custom,
            )

    def test_saved_tensors_that_have_changed_give_torchs_outcome(self) -> None:
        def shrunk(device: str, place: int) -> Tensors:
            leaves = leaves_of(operands, device=device)
            loss = self._total(*leaves).sum()
            leaves[place].data = torch.empty(0, device=device)
            return torch.autograd.grad(loss, leaves)

        def flattened(device: str) -> Tensors:
            leaves = leaves_of(operands, device=device)
            with saved_tensors_hooks(lambda tensor: tensor, torch.flatten):
                result = self._total(*leaves)
            return torch.autograd.grad(result.sum(), leaves)

        def called_directly(device: str) -> Any:
            node = self._total(*leaves_of(operands, device=device)).grad_fn
            with torch.no_grad():
                return node(torch.ones(1, device=device))  # type: ignore[misc, operator]

        self._skip_without_backward_kernel()
        operands = [positive([2, 3]) for _ in range(self.op.arity)]
        cases: list[Any] = [[flattened], *([shrunk, at] for at in range(self.op.arity))]
        if not self.op.description.custom and len(self.op.description.results) == 1:
            cases.append([called_directly])
        for run, *rest in cases:
            expected, actual = (_outcome(run, device, *rest) for device in ("cpu", "npu"))
            if isinstance(expected, RuntimeError):
                assert isinstance(actual, RuntimeError)
            elif not isinstance(actual, RuntimeError):  # we may read what torch does not
                torch.testing.assert_close(actual, expected, check_device=False)

    @pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
    def test_saved_tensors_that_come_back_on_the_cpu_raise(self, dtype: torch.dtype) -> None:
        self._skip_without_backward_kernel()
        leaves = leaves_of([positive([3], dtype) for _ in range(self.op.arity)])
        with saved_tensors_hooks(torch.Tensor.cpu, lambda tensor: tensor):
            loss = self._total(*leaves).sum()
        with pytest.raises(RuntimeError, match="on the same device"):
            loss.backward()

    def test_in_place_with_a_wider_operand(self) -> None:
        if self.op.arity == 1:
            pytest.skip("the op has one operand")

        def run(x: torch.Tensor, *rest: torch.Tensor) -> torch.Tensor:
            x = x.detach().requires_grad_()
            # In float32 these would be zeros.
            result = self.op.in_place(x.clone(), *(each.double() * 1e-60 for each in rest))
            return torch.autograd.grad(result, x, torch.full_like(x, 1e-30))[0].double() * 1e30

        self._same_on_both(run, [5], launches=has_kernel(torch.float64))

    def test_operands_made_in_inference_mode(self) -> None:
        def run(device: str, place: int) -> Tensors:
            leaves = leaves_of(operands, device=device)
            with torch.inference_mode():
                constant = leaves.pop(place).detach().clone()
            result = self._total(*leaves[:place], constant, *leaves[place:])
            return torch.autograd.grad(result.sum(), leaves)

        self._skip_without_gradient()
        operands = [positive([4]) for _ in range(self.op.arity)]
        for place in range(self.op.arity * (self.op.arity > 1)):
            expected, actual = (_outcome(run, device, place) for device in ("cpu", "npu"))
            if isinstance(actual, RuntimeError):
                assert isinstance(expected, RuntimeError) or self.op.may_save_more
            else:
                torch.testing.assert_close(actual, expected, check_device=False)

    def test_the_node_is_a_node_with_torchs_name(self) -> None:
        self._skip_without_backward_kernel()
        calls: list[list[Any]] = [[None] * self.op.arity]
        calls += [[2.5, None], [None, 2.5]] * (self.op.takes_numbers and self.op.arity == 2)
        for call in calls:
            ours, torchs = (
                self.op.floats(
                    *(each or torch.ones(2, device=device, requires_grad=True) for each in call)
                )[0].grad_fn
                for device in ("npu", "cpu")
            )
            assert isinstance(ours, torch.autograd.graph.Node)
            assert self.op.description.custom or (torchs and ours.name() == torchs.name())

    def test_inference_mode(self) -> None:
        @torch.inference_mode()
        def run(*operands: torch.Tensor) -> Any:
            result = self._total(*leaves_of(operands))
            assert not result.requires_grad
            if self.op.has_in_place:
                return result, self.op.in_place(operands[0].clone(), *operands[1:])
            return result

        self._same_on_both(run, [4, 5], [5])

    def test_overwriting_is_allowed_wherever_torch_allows_it(self) -> None:
        def gradients(device: str, needed: Sequence[bool], target: int | None) -> Any:
            torch.manual_seed(0)
            leaves = [positive([6]).to(device).requires_grad_(need) for need in needed]
            tensors = [leaf.clone() for leaf in leaves]
            tensors.append(self._total(*tensors))
            if target is not None:
                tensors[target].mul_(2)
            tensors[-1].sum().backward()
            return [leaf.grad for leaf in leaves]

        self._skip_without_gradient()
        for needed in subsets(self.op.arity):
            for target in range(self.op.arity + 1):
                expected, actual = (
                    _outcome(gradients, each, needed, target) for each in ("cpu", "npu")
                )
                if isinstance(actual, RuntimeError):
                    assert "modified by an inplace operation" in str(actual)
                    assert isinstance(expected, RuntimeError) or (
                        self.op.may_save_more and target < self.op.arity
                    )
                    continue
                if isinstance(expected, RuntimeError):
                    # torch saved it and we did not. Only doubling the result changes a gradient.
                    factor = 2 if target == self.op.arity else 1
                    untouched = gradients("cpu", needed, None)
                    expected = [None if each is None else each * factor for each in untouched]
                torch.testing.assert_close(actual, expected, check_device=False)

    def test_autograd_mistakes_raise_as_in_torch(self) -> None:
        self._skip_without_gradient()
        leaves = leaves_of([positive([3]) for _ in range(self.op.arity)])
        if self.op.has_in_place:
            with pytest.raises(RuntimeError, match="a leaf Variable that requires grad"):
                self.op.in_place(*leaves)
        if self.op.has_out:
            outs = [each.detach() for each in self.op.results(*leaves)]
            with pytest.raises(RuntimeError, match="don't support automatic differentiation"):
                self.op.into(*leaves, *outs)
        loss = self._total(*leaves).sum()
        loss.backward()
        with pytest.raises(RuntimeError, match="backward through the graph a second time"):
            loss.backward()

    def test_a_call_never_enters_our_python(self) -> None:
        ours = str(Path(npu_ops.__file__).parent)
        plain = [positive([3]) for _ in range(self.op.arity)]
        leaves, function, entered = leaves_of(plain), self.op.function, []
        attributes = dict(self.op.attributes)
        with launching(self.op.kernel, self.op.kernel):
            sys.setprofile(
                lambda frame, event, _: entered.append((event, frame.f_code.co_filename))
            )
            try:
                function(*plain, **attributes)
                function(*leaves, **attributes)
            finally:
                sys.setprofile(None)
        assert [path for event, path in entered if event == "call" and path.startswith(ours)] == []
