"""The pytest plugin under which contracts run over the stand-in for CANN."""

import npu_ops
import pytest
import torch
from npu_ops_testing.cann import _plugin

pytestmark = [pytest.mark.stand_in, pytest.mark.usefixtures("kernel_cache")]


def test_a_tensor_on_the_npu_can_be_printed():
    _plugin.pytest_configure()
    assert "1.5000" in repr(torch.tensor([1.5]).npu())


def test_printing_leaves_a_trace_as_it_is():
    """torch prints a meta tensor for each overload of `lerp_` that it rules out."""

    def average(mean, x, weight):
        mean.lerp_(x, weight)

    arguments = torch.zeros(8).npu(), torch.ones(8).npu(), 0.1
    _plugin.pytest_configure()
    with_the_plugin = npu_ops.fuse(average).source(*arguments)
    torch.Tensor.__repr__ = _plugin._describe
    assert with_the_plugin == npu_ops.fuse(average).source(*arguments)
