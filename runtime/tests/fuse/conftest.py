import os

import npu_ops
import pytest
import torch
from npu_ops._fuse.codegen import kernel_cache
from torch.utils._pytree import tree_leaves


@pytest.fixture(scope="session", autouse=True)
def _own_kernel_cache(tmp_path_factory):
    """Unless one is named, which makes a second run quick."""
    with pytest.MonkeyPatch.context() as patch:
        if not os.environ.get("NPU_OPS_CACHE_DIR"):
            patch.setenv("NPU_OPS_CACHE_DIR", str(tmp_path_factory.mktemp("kernels")))
        yield


def pytest_collection_modifyitems(items):
    for item in items:
        if "/fuse/" in item.nodeid:
            item.add_marker(pytest.mark.filterwarnings("error:npu_ops"))


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture
def host_only():
    if npu_ops.backend() != "host":
        pytest.skip("it needs float64, or does not depend on the backend")


@pytest.fixture
def builds():
    """Gives the names of the kernels that were new to this process since the test began."""
    before = set(kernel_cache._loaded)
    return lambda: sorted(order.name for order in kernel_cache._loaded if order not in before)


def _moved(value, device, wide):
    if not isinstance(value, torch.Tensor):
        return value
    if wide and value.is_floating_point():
        return value.detach().double().requires_grad_(value.requires_grad)
    copy = torch.empty_strided(value.shape, value.stride(), dtype=value.dtype, device=device)
    distinct = tuple(slice(None) if stride else slice(1) for stride in value.stride())
    copy[distinct] = value.detach()[distinct]
    return copy.requires_grad_(value.requires_grad)


def _run(function, arguments, device, wide=False, upstream=None):
    arguments = [_moved(each, device, wide) for each in arguments]
    with npu_ops.trace() as forward:
        results = tree_leaves(function(*arguments))
    differentiable = [each for each in results if each.requires_grad]
    if upstream is None:
        upstream = [torch.randn(each.shape).to(each.dtype) for each in differentiable]
    grads = [_moved(each, device, wide) for each in upstream]
    inputs = [each for each in arguments if getattr(each, "requires_grad", False)]
    with npu_ops.trace() as backward:
        gradients = (
            torch.autograd.grad(differentiable, inputs, grads, allow_unused=True) if grads else ()
        )
    return [*results, *gradients], upstream, (forward, backward)


def _error(values, exact):
    finite = exact.isfinite() & values.isfinite()
    return (values.double() - exact)[finite].abs().max().item() if finite.any() else 0


def compare(fused, *arguments, launches=(1, 1), ulps=8):
    """Checks results and gradients against eager's, and gives the traces of both passes.

    Against float64, the largest error may be twice eager's and `ulps` of the largest value.
    """
    eager, upstream, _ = _run(fused.__wrapped__, arguments, "cpu")
    exact, _, _ = _run(fused.__wrapped__, arguments, "cpu", True, upstream)
    ours, _, traces = _run(fused, arguments, "npu", False, upstream)
    for index, (actual, expected, truth) in enumerate(zip(ours, eager, exact, strict=True)):
        if expected is None:
            assert actual is None
            continue
        assert (actual.device.type, actual.shape, actual.dtype) == (
            "npu",
            expected.shape,
            expected.dtype,
        )
        assert actual.requires_grad == expected.requires_grad
        actual, expected, truth = actual.detach().cpu(), expected.detach(), truth.detach()
        if not expected.is_floating_point():
            assert torch.equal(actual, expected)
            continue
        special = ~expected.isfinite() & ~truth.isfinite()
        torch.testing.assert_close(actual[special], expected[special], equal_nan=True)
        assert actual[expected.isfinite() & truth.isfinite()].isfinite().all()
        unit = torch.finfo(expected.dtype).eps * _error(torch.zeros_like(truth), truth)
        few = ulps if expected.itemsize > 2 else 1
        assert _error(actual, truth) <= 2 * _error(expected, truth) + few * unit, f"tensor {index}"
    if launches is not None:
        assert [each.fallbacks + each.reasons for each in traces] == [[], []]
        assert tuple(len(each.launches) for each in traces) == launches
    return traces


@pytest.fixture(name="compare", scope="session")
def _compare():
    return compare


@pytest.fixture(scope="session")
def leaf():
    """Makes a CPU tensor that requires a gradient."""
    return lambda *shape, dtype=torch.float32: torch.randn(shape).to(dtype).requires_grad_()
