import threading

import npu_ops
import npu_ops_hypot
import npu_ops_sqrt
import pytest
import torch


@pytest.fixture
def x():
    return torch.ones(4).npu()


def kernels(trace):
    return [launch.kernel for launch in trace.launches]


def test_it_lists_launches_and_fallbacks_in_order_and_prints_a_table(x):
    with npu_ops.trace() as trace:
        npu_ops_sqrt.sqrt(npu_ops_hypot.hypot(x, x)).sqrt().gt(1)
    assert kernels(trace) == ["hypot", "sqrt", "sqrt"]
    assert trace.fallbacks == ["aten::gt.Scalar_out"]
    assert trace.launches[0].bytes_read is None
    assert str(trace).splitlines() == [
        "calls  ran as    name",
        "    1  kernel    hypot",
        "    2  kernel    sqrt",
        "    1  fallback  aten::gt.Scalar_out",
    ]


def test_traces_nest_and_stop_when_closed(x):
    with npu_ops.trace() as outer:
        x.sqrt()
        with npu_ops.trace() as inner:
            x.hypot(x)
        assert kernels(outer) == ["sqrt", "hypot"]
    x.sqrt()
    assert (kernels(outer), kernels(inner)) == (["sqrt", "hypot"], ["hypot"])


def test_it_sees_other_threads(x):
    with npu_ops.trace() as trace:
        thread = threading.Thread(target=x.sqrt)
        thread.start()
        thread.join()
    assert kernels(trace) == ["sqrt"]


def test_strict_objects_to_our_ops_alone(x):
    with npu_ops.trace(strict=True) as trace:
        x.sin()
    assert trace.fallbacks
    with (
        pytest.raises(RuntimeError, match=r"aten::sqrt \(the result is not a real"),
        npu_ops.trace(strict=True),
    ):
        x.to(torch.complex64).sqrt()


def test_strict_does_not_hide_the_blocks_own_error(x):
    with (
        pytest.raises(RuntimeError, match="not implemented for 'Long'"),
        npu_ops.trace(strict=True),
    ):
        x.long().hypot(x.long())


def test_disabled_nests_survives_errors_and_covers_backward(x):
    result = x.requires_grad_().sqrt()
    with npu_ops.trace() as trace, npu_ops.disabled():
        with pytest.raises(KeyError), npu_ops.disabled():
            raise KeyError
        result.backward(x.detach())
        x.sqrt()
    assert (kernels(trace), x.grad.tolist()) == ([], [0.5] * 4)
    with npu_ops.trace() as trace:
        x.sqrt()
    assert kernels(trace) == ["sqrt"]


def test_the_profiler_shows_launches_by_name(x):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        x.requires_grad_().hypot(x).backward(x.detach())
    assert {"npu_ops::hypot", "npu_ops::hypot_backward"} <= {e.name for e in profile.events()}
