"""Tensors in torch_npu's private formats, whose strides do not describe their memory."""

import npu_ops
import pytest
import torch
import torch_npu

NC1HWC0, FRACTAL_NZ = 3, 29
pytestmark = pytest.mark.parametrize("layout", [NC1HWC0, FRACTAL_NZ])


def sample():
    return torch.rand(2, 19, 3, 5) + 1


def private(tensor, layout):
    on_card = tensor.npu()
    torch.npu.config.allow_internal_format = True
    cast = torch_npu.npu_format_cast(on_card, layout)
    assert torch_npu.get_npu_format(cast) == layout
    return cast


def test_as_input(layout):
    x, y = sample(), sample()
    with npu_ops.trace(strict=True) as trace:
        results = [
            torch.hypot(private(x, layout), y.npu()),
            torch.xlogy(private(x, layout), private(y, layout)),
            torch.ones_like(private(x, layout)),
        ]
    assert len(trace.launches) == 3
    expected = [torch.hypot(x, y), torch.xlogy(x, y), torch.ones_like(x)]
    torch.testing.assert_close([result.cpu() for result in results], expected)


def test_a_view_as_input(layout):
    x = sample()
    with npu_ops.trace(strict=True) as trace:
        result = private(x, layout)[1, 2:].transpose(0, 2).sqrt()
    assert len(trace.launches) == 1
    torch.testing.assert_close(result.cpu(), x[1, 2:].transpose(0, 2).sqrt())


def test_as_out(layout):
    x, out = sample(), private(sample(), layout)
    with npu_ops.trace(strict=True) as trace:
        assert torch.sqrt(x.npu(), out=out) is out
    assert len(trace.launches) == 1
    assert torch_npu.get_npu_format(out) == layout
    torch.testing.assert_close(out.cpu(), x.sqrt())


@pytest.mark.parametrize("shape", [(2, 19, 3, 5), (3, 20, 4, 5), (7, 5)])
def test_as_an_out_that_is_resized(layout, shape):
    x, out = torch.rand(shape), private(torch.rand(1, 3, 2, 2), layout)
    with npu_ops.trace(strict=True) as trace, pytest.warns(UserWarning, match="resized"):
        torch.sqrt(x.npu(), out=out)
    assert len(trace.launches) == 1
    torch.testing.assert_close(out.cpu(), x.sqrt())


def test_in_place(layout):
    x, y = sample(), sample()
    target = private(x, layout)
    with npu_ops.trace(strict=True) as trace:
        target /= private(y, layout)
    assert len(trace.launches) == 1
    assert torch_npu.get_npu_format(target) == layout
    torch.testing.assert_close(target.cpu(), x / y)


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x[1],
        lambda x: x[1, 2:].transpose(0, 2),
        lambda x: x[1, 2, 0],
        lambda x: x[1, 2, 0, 3],
    ],
    ids=["dense", "strided", "row", "element"],
)
def test_in_place_on_a_view(layout, view):
    x = sample()
    target = private(x, layout)
    with npu_ops.trace(strict=True) as trace:
        view(target).sqrt_()
    assert len(trace.launches) == 1
    view(x).sqrt_()
    torch.testing.assert_close(target.cpu(), x)


def test_saved_for_backward_and_as_the_upstream_gradient(layout):
    x, y, upstream = sample(), sample(), sample()
    leaves = [private(tensor, layout).requires_grad_() for tensor in (x, y)]
    with npu_ops.trace(strict=True) as trace:
        grads = torch.autograd.grad(torch.hypot(*leaves), leaves, private(upstream, layout))
    assert [launch.kernel for launch in trace.launches] == ["hypot", "hypot_backward"]
    expected = [upstream * tensor / torch.hypot(x, y) for tensor in (x, y)]
    torch.testing.assert_close([grad.cpu() for grad in grads], expected)
