import math
from types import SimpleNamespace

import npu_ops_hypot
import numpy as np
import pytest
import torch
from npu_ops_hypot import Hypot
from npu_ops_testing.contract import Elementwise, ElementwiseContract, launching


class TestContract(ElementwiseContract):
    op = Elementwise(
        "hypot",
        npu_ops_hypot.hypot,
        np.hypot,
        ulps=1.5,
        arity=2,
        takes_integers=False,
    )


def npu(values, **options):
    return torch.tensor(values, device="npu", **options)


@pytest.mark.parametrize("scale", [1, 2.0**-140, 2.0**110])
def test_pythagorean_triples_are_exact(scale):
    legs = torch.arange(1, 4097, dtype=torch.float64)
    sides = (legs[:, None] ** 2 + legs**2).sqrt()
    a, b = (sides == sides.round()).nonzero().T
    x, y = ((legs[index] * scale).float().npu() for index in (a, b))
    with launching("hypot"):
        result = torch.hypot(x, y)
    assert len(a) > 10_000
    assert torch.equal(result.cpu().double(), sides[a, b] * scale)


def test_infinity_beats_nan():
    x = npu([math.inf, math.nan, -math.inf, -math.nan])
    with launching("hypot"):
        result = torch.hypot(x[:, None], x)
    infinite = x.cpu().isinf()
    assert torch.equal(result.cpu() == math.inf, infinite[:, None] | infinite)


def test_half_gradients_do_not_overflow_in_between():
    x, y = (npu(value, dtype=torch.float16, requires_grad=True) for value in (300.0, 400.0))
    grad = npu(1024.0, dtype=torch.float16)
    with launching("hypot", "hypot_backward"):
        torch.hypot(x, y).backward(grad)
    assert (x.grad.item(), y.grad.item()) == (614.5, 819.0)
    assert torch.autograd.grad(torch.hypot(x, y), x, grad, create_graph=True)[0].item() == 614.5


def test_gradients_survive_a_result_that_overflows_or_is_subnormal():
    x = npu([3 * 2.0**126, 3 * 2.0**-149], requires_grad=True)
    y, grad = npu([3 * 2.0**126, 4 * 2.0**-149], requires_grad=True), npu([1.0, 1.0])
    with launching("hypot", "hypot_backward"):
        torch.hypot(x, y).backward(grad)
    assert x.grad.tolist() == pytest.approx([math.sqrt(0.5), 0.6])


@pytest.mark.parametrize("lose", ["overwritten", "data", "freed", "made in inference mode"])
@pytest.mark.parametrize("order", [1, -1])
def test_an_operand_that_needs_no_gradient_is_not_read_again(lose, order):
    x = npu([3.0, 5.0], requires_grad=True)
    with torch.inference_mode(lose == "made in inference mode"):
        y = npu([4.0, 12.0])
    before = torch.npu.memory_allocated()
    result = torch.hypot(*(x, y)[::order])
    added = torch.npu.memory_allocated() - before
    if lose == "overwritten":
        y.zero_()
    elif lose == "data":
        y.data.fill_(0)
    elif lose == "freed":
        y.untyped_storage().resize_(0)
    grad = npu([1.0, 1.0])
    with launching("hypot_backward"):
        result.backward(grad)
    assert x.grad.tolist() == pytest.approx([3 / 5, 5 / 13])
    before = torch.npu.memory_allocated()
    _kept = torch.empty_like(result)
    assert added == torch.npu.memory_allocated() - before, "an operand was copied"


def test_with_both_gradients_the_result_may_be_overwritten():
    x, y, grad = npu([3.0], requires_grad=True), npu([4.0], requires_grad=True), npu([1.0])
    result = torch.hypot(x, y)
    result.detach().zero_()
    with launching("hypot_backward"):
        result.backward(grad)
    assert x.grad.item() == pytest.approx(0.6)


def test_with_one_gradient_overwriting_the_result_raises_as_in_torch():
    x, y = npu([3.0], requires_grad=True), npu([4.0])
    result = torch.hypot(x, y).mul_(2)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        result.sum().backward()


class TestFunction:
    def test_saves_x_y_and_out_and_launches_both_kernels(self):
        x, y, grad = npu([[3.0], [9.0]], requires_grad=True), npu([4.0, 12.0]), npu([[1.0] * 2] * 2)
        with launching("hypot", "hypot_backward"):
            out = Hypot.apply(x, y)
            saved = out.grad_fn.saved_tensors
            out.backward(grad)
        assert [each.data_ptr() for each in saved] == [each.data_ptr() for each in (x, y, out)]
        torch.testing.assert_close(x.grad, (x / out).sum(1, keepdim=True))

    @pytest.mark.parametrize("device", ["npu", "cpu"])
    def test_backward_needs_only_saved_tensors(self, device):
        x, y, grad = (torch.tensor(v, device=device) for v in ([3.0, 3.0], [4.0], [5.0, 10.0]))
        context = SimpleNamespace(saved_tensors=(x.requires_grad_(), y, torch.hypot(x, y)))
        with launching(*["hypot_backward"] * (device == "npu")):
            gradients = Hypot.backward(context, grad)
        assert [each.tolist() for each in gradients] == [pytest.approx([3, 6]), pytest.approx([12])]

    def test_backward_rejects_a_gradient_of_the_wrong_shape(self):
        x = npu([3.0, 4.0])
        with pytest.raises(RuntimeError, match=r"shape \[2\] does not broadcast"):
            Hypot.backward(SimpleNamespace(saved_tensors=(x, x, x)), npu([1.0] * 3))

    def test_second_order_and_transforms(self):
        x, y = (npu(v, dtype=torch.float64, requires_grad=True) for v in ([3.0, 1.0], [4.0]))
        assert torch.autograd.gradgradcheck(Hypot.apply, (x, y))
        expected = torch.func.jacrev(torch.hypot)(x, y)
        torch.testing.assert_close(torch.func.jacrev(Hypot.apply)(x, y), expected)
