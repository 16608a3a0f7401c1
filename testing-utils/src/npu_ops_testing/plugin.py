"""Fixtures for downstream test suites. Opt in with `-p npu_ops_testing.plugin`."""

from collections.abc import Iterator

import npu_ops
import pytest
import torch


@pytest.fixture
def npu() -> torch.device:
    """The npu device: a card beside torch_npu, and the embedded device elsewhere."""
    return torch.device("npu", 0)


@pytest.fixture
def strict_trace() -> Iterator[npu_ops.Trace]:
    """A trace of the test, which makes it an error if an imported op falls back."""
    with npu_ops.trace(strict=True) as trace:
        yield trace
