import os

import npu_ops
import pytest
import torch
from npu_ops._fuse.codegen import kernel_cache
from npu_ops_testing import tolerance
from torch.utils._pytree import tree_leaves

from . import interpreter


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


@pytest.fixture
def interpreted(monkeypatch):
    """Launches run in Python, and nothing is built. Gives the list of those that have run."""
    return interpreter.install(monkeypatch)


def compare(fused, *arguments, launches=(1, 1), ulps=8):
    """Checks each element of the results and gradients, and gives the traces of both passes."""
    places = [at for at, each in enumerate(arguments) if isinstance(each, torch.Tensor)]
    upstream, traces = [], []

    def both_passes(function, *tensors):
        given = [
            dict(zip(places, tensors, strict=True)).get(*each) for each in enumerate(arguments)
        ]
        with npu_ops.trace() as forward:
            results = tree_leaves(function(*given))
        differentiable = [each for each in results if each.requires_grad]
        if not upstream:
            upstream.extend(torch.randn(each.shape).to(each.dtype) for each in differentiable)
        grads = [grad.to(each.device) for grad, each in zip(upstream, differentiable, strict=True)]
        inputs = [each for each in tensors if each.requires_grad]
        with npu_ops.trace() as backward:
            gradients = grads and torch.autograd.grad(
                differentiable, inputs, grads, allow_unused=True
            )
        traces.append((forward, backward))
        return [*results, *gradients]

    tensors = [arguments[at] for at in places]
    ours = both_passes(fused, *(tolerance.copy_of(each, "npu") for each in tensors))
    assert {each.device.type for each in ours if each is not None} <= {"npu"}
    (fused_traces,) = traces
    tolerance.assert_as_close_as_eager(
        ours, lambda *xs: both_passes(fused.__wrapped__, *xs), tensors, ulps
    )
    if launches is not None:
        assert [each.fallbacks + each.reasons for each in fused_traces] == [[], []]
        assert tuple(len(each.launches) for each in fused_traces) == launches
    return fused_traces


@pytest.fixture(name="compare", scope="session")
def _compare():
    return compare


@pytest.fixture(scope="session")
def leaf():
    """Makes a CPU tensor that requires a gradient."""
    return lambda *shape, dtype=torch.float32: torch.randn(shape).to(dtype).requires_grad_()
