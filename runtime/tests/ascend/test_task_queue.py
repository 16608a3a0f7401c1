"""Launches join torch_npu's task queue, or where its functions are missing, wait for it."""

import ctypes
import json
import os
import subprocess
import sys

import npu_ops
import pytest
import torch
from npu_ops_testing import cann

LAUNCH, FILL = "aclrtLaunchKernelWithHostArgs", "aclnnInplaceFillScalar"


def full(value):
    return torch.full((1000,), float(value)).npu()


def values(tensor):
    return set(tensor.cpu().tolist())


@pytest.fixture(autouse=True)
def _queue_on(monkeypatch):
    monkeypatch.setenv("TASK_QUEUE_ENABLE", "1")


def test_order_holds():
    x, results = full(4).sqrt(), []
    if cann.active():
        cann.delay(FILL, 20)
    with npu_ops.trace(strict=True):
        for root in range(1, 21):
            x.fill_(root * root)
            results.append(x.sqrt() * 2)
    assert [values(result) for result in results] == [{2 * root} for root in range(1, 21)]


@pytest.mark.stand_in
def test_work_that_skips_the_queue_does_overtake_it():
    """The control for the test above."""
    x, copy = full(-1).fill_(0), full(-1)
    kept_handle = torch.npu.current_stream().npu_stream
    cann.delay(FILL, 1000)
    x.fill_(1)
    device_to_device, size = 3, ctypes.c_size_t(x.nbytes)
    to, source, stream = map(ctypes.c_void_p, (copy.data_ptr(), x.data_ptr(), kept_handle))
    ctypes.CDLL("libascendcl.so").aclrtMemcpyAsync(to, size, source, size, device_to_device, stream)
    assert (values(x), values(copy)) == ({1}, {0})


@pytest.mark.stand_in
def test_a_call_returns_while_earlier_work_is_held_up():
    x = full(4).sqrt()
    torch.npu.synchronize()
    launches = cann.calls(LAUNCH)
    cann.delay(FILL, 2000)
    x.fill_(9)
    with npu_ops.trace(strict=True):
        root = x.sqrt()
    assert cann.calls(LAUNCH) == launches
    assert values(root) == {3}
    assert cann.calls(LAUNCH) == launches + 1


@pytest.mark.stand_in
def test_a_queued_launch_keeps_its_arguments_tensors_and_workspace():
    def gradient(rows, scale):
        """Sums over many rows, which takes workspace. Everything else is freed on return."""
        x, y = (torch.empty(shape, device="npu") for shape in ((rows, 8), (8,)))
        quotient = x.fill_(scale) / y.fill_(1).requires_grad_()
        return torch.autograd.grad(quotient, y, x)[0]

    gradient(50_000, 1)
    torch.npu.synchronize()
    cann.delay(FILL, 100)
    with npu_ops.trace(strict=True):
        results = [gradient(rows, scale) for rows, scale in ((50_000, 2), (40_000, 3))]
    torch.npu.empty_cache()
    assert [values(result) for result in results] == [{-200_000}, {-360_000}]


@pytest.mark.stand_in
@pytest.mark.parametrize(
    ("shapes", "limit"),
    [([(300, 70), (300, 70)], 256), ([(5, 6, 8, 1, 3), (5, 1, 8, 17, 3)], 1024)],
    ids=["dense", "broadcast"],
)
def test_arguments_fit_the_drivers_fast_path(shapes, limit):
    x, y = (torch.rand(shape).npu().requires_grad_() for shape in shapes)

    def large_launches_so_far():
        with npu_ops.trace(strict=True):
            result = torch.hypot(x, y)
            torch.autograd.grad(result, (x, y), torch.ones_like(result))
        torch.npu.synchronize()
        return cann.calls(f"arguments_over_{limit}_bytes")

    assert large_launches_so_far() == large_launches_so_far() > 0  # those of the first-use check


@pytest.mark.parametrize("mode", ["0", "2"])
def test_its_other_modes(mode, monkeypatch):
    monkeypatch.setenv("TASK_QUEUE_ENABLE", mode)
    with npu_ops.trace(strict=True):
        assert values((full(3) * 3).sqrt() * 5) == {15}


@pytest.mark.stand_in
def test_a_failed_launch_is_reported_under_its_name_at_the_next_wait():
    x = full(4).sqrt()
    torch.npu.synchronize()
    cann.fail(LAUNCH)
    # torch_npu empties its queue before it notes the error, so a wait begun just then misses it.
    cann.delay(LAUNCH, 300)
    with pytest.raises(RuntimeError, match="npu_ops::sqrt"):
        x.sqrt().cpu()


@pytest.mark.stand_in
def test_without_the_queue_a_failed_launch_raises_and_the_next_one_works(monkeypatch):
    monkeypatch.setenv("TASK_QUEUE_ENABLE", "0")
    x = full(81).sqrt()
    cann.fail(LAUNCH)
    with pytest.raises(RuntimeError, match="injected error"):
        x.sqrt_()
    with npu_ops.trace(strict=True):
        assert values(x.sqrt_()) == {3}


@pytest.mark.stand_in
def test_blocking_launches_raise_a_fault_at_the_call(monkeypatch):
    monkeypatch.setenv("ASCEND_LAUNCH_BLOCKING", "1")
    x = full(4).sqrt()
    assert torch.npu.current_stream().query()
    cann.fail("kernel_faults")
    with pytest.raises(RuntimeError, match="507035"):
        x.sqrt()


WITHOUT_THE_FUNCTIONS = """
import json, torch, torch_npu
torch_npu.__file__ = "/a/torch_npu/that/exports/nothing"
import npu_ops, npu_ops_sqrt
from npu_ops_testing import cann
x = torch.ones(9).npu().sqrt()
cann.delay("aclnnInplaceFillScalar", 200)
with npu_ops.trace(strict=True):
    root = x.fill_(9).sqrt()
finished = torch.npu.current_stream().query()
print(json.dumps([npu_ops._ascend.joins_task_queue, finished, root.tolist()]))
"""


@pytest.mark.stand_in
@pytest.mark.parametrize("blocking", [False, True])
def test_without_its_functions_a_launch_waits_for_it(blocking):
    variables = {**os.environ, "ASCEND_LAUNCH_BLOCKING": str(int(blocking))}
    output = subprocess.check_output([sys.executable, "-c", WITHOUT_THE_FUNCTIONS], env=variables)
    assert json.loads(output.splitlines()[-1]) == [False, blocking, [3] * 9]
