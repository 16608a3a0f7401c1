"""Fixtures for downstream test suites. Opt in with `-p npu_ops_testing.plugin`."""

from collections.abc import Callable, Generator, Iterator

import npu_ops
import pytest
import torch

_HAS_RUN = pytest.StashKey[Callable[[], bool]]()


@pytest.fixture
def npu() -> torch.device:
    """The npu device: a card beside torch_npu, and the embedded device elsewhere."""
    return torch.device("npu", 0)


@pytest.fixture
def strict_trace() -> Iterator[npu_ops.Trace]:
    """A trace of the test, which makes it an error if an imported op falls back."""
    with npu_ops.trace(strict=True) as trace:
        yield trace


@pytest.fixture
def ran_on_npu(request: pytest.FixtureRequest) -> Iterator[npu_ops.Trace]:
    """A trace of the test, which fails the test if no op ran on npu in this process."""

    def allocations() -> int:
        # A card's own ops are not in a trace, but their results are in its statistics.
        if npu_ops.backend() != "ascend":
            return 0
        device = torch.get_device_module("npu")
        return int(device.memory_stats().get("allocation.all.allocated", 0))

    before = allocations()
    with npu_ops.trace() as trace:
        request.node.stash[_HAS_RUN] = lambda: bool(
            trace.launches or trace.fallbacks or allocations() > before
        )
        yield trace


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    yield
    # Here and not in the fixture, where it would be an error beside a test that has passed.
    if _HAS_RUN in item.stash and not item.stash[_HAS_RUN]():
        pytest.fail("nothing ran on npu in this test", pytrace=False)
