"""Streams, devices, threads and graph capture."""

import ctypes
import faulthandler
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import npu_ops
import pytest
import torch
from npu_ops_testing import cann

BLOCKING = (
    "aclrtSynchronizeStream",
    "aclrtSynchronizeStreamWithTimeout",
    "aclrtSynchronizeDevice",
    "aclrtSynchronizeEvent",
)


def full(value, device="npu"):
    return torch.full((1000,), float(value)).to(device)


def values(tensor):
    return set(tensor.cpu().tolist())


def warm_sqrt():
    with npu_ops.trace(strict=True):
        assert values(full(4).sqrt()) == {2}


@pytest.mark.stand_in
def test_a_warm_call_neither_waits_nor_copies():
    x, y = torch.rand(300, 70).npu().requires_grad_(), torch.rand(70).npu().requires_grad_()

    def step():
        out = torch.hypot(x, y) / 2
        torch.autograd.grad(out, (x, y), torch.ones_like(out))

    step()
    torch.npu.synchronize()
    watched = (*BLOCKING, "aclrtMemcpy", "aclrtMemcpyAsync", "aclrtBinaryLoadFromData")
    before = [cann.calls(name) for name in watched]
    with npu_ops.trace(strict=True) as trace:
        step()
    assert len(trace.launches) == 5
    assert [cann.calls(name) for name in watched] == before
    assert not torch.npu.current_stream().query()


@pytest.mark.stand_in
def test_the_host_cannot_read_the_stand_ins_device_memory(fork):
    def read():
        faulthandler.disable()
        x = full(1)
        ctypes.string_at(x.data_ptr(), 4)

    assert fork(read).exit_code() == -signal.SIGSEGV


def test_a_launch_goes_on_the_current_stream():
    warm_sqrt()
    x, side = full(0), torch.npu.Stream()
    with torch.npu.stream(side), npu_ops.trace(strict=True):
        result = x.fill_(9).sqrt()
    if cann.active():
        assert torch.npu.default_stream().query()
        assert not side.query()
    torch.npu.current_stream().wait_stream(side)
    assert values(result) == {3}


def test_first_use_on_a_side_stream_with_work_pending():
    with torch.npu.stream(torch.npu.Stream()), npu_ops.trace(strict=True):
        # Each temporary is freed before it has been read, and its block offered to the check.
        total = sum(full(1).fill_(step) * 2 for step in range(5)) + 5
        assert values(total.sqrt()) == {5}


def test_a_launch_goes_to_the_tensors_device(kernel_cache):
    if torch.npu.device_count() < 2:
        pytest.skip("needs two cards")
    for current, other in ((0, 1), (1, 0)):
        torch.npu.set_device(current)
        x = full(16, f"npu:{other}").requires_grad_()
        with npu_ops.trace(strict=True):
            result = x.sqrt()
            (grad,) = torch.autograd.grad(result, x, torch.ones_like(result))
        assert (result.device, grad.device) == (x.device, x.device)
        assert (values(result), values(grad)) == ({4}, {0.125})
        assert torch.npu.current_device() == current
    if cann.active():
        assert (cann.calls("aclrtcCompileProg"), cann.calls("aclrtBinaryLoadFromData")) == (3, 6)
    with pytest.raises(RuntimeError, match="same device"):
        torch.hypot(full(1, "npu:0"), full(1, "npu:1"))


def test_a_thread_whose_first_device_call_is_our_kernel():
    warm_sqrt()
    x = full(49)
    with ThreadPoolExecutor(1) as pool, npu_ops.trace(strict=True):
        pool.submit(x.sqrt_).result()
    assert values(x) == {7}


def test_threads_race_to_first_use_on_their_own_streams_and_devices(kernel_cache):
    count, devices = 8, torch.npu.device_count()
    together = threading.Barrier(count, timeout=60)

    def work(index):
        device = torch.device("npu", index % devices)
        with torch.npu.device(device), torch.npu.stream(torch.npu.Stream(device)):
            x = full(index + 1, device)
            together.wait()
            for _ in range(20):
                x = (x * x).sqrt()
            return values(x)

    with ThreadPoolExecutor(count) as pool, npu_ops.trace(strict=True) as trace:
        assert list(pool.map(work, range(count))) == [{index + 1} for index in range(count)]
    assert len(trace.launches) == 20 * count
    if cann.active():
        assert cann.calls("aclrtcCompileProg") == 2


def test_a_warm_kernel_is_captured_and_replayed():
    npu_ops.warm()
    x, graph = full(4), torch.npu.NPUGraph()
    with npu_ops.trace(strict=True) as trace, torch.npu.graph(graph):
        result = (x * 4).sqrt() / 2
    assert [launch.kernel for launch in trace.launches] == ["sqrt", "true_divide"]
    for root in (3, 5):
        x.fill_(root * root)
        graph.replay()
        assert values(result) == {root}


def test_during_capture_a_cold_kernel_leaves_the_call_to_torch_npu():
    x, graph = full(4), torch.npu.NPUGraph()
    with npu_ops.trace() as captured, torch.npu.graph(graph):
        with pytest.warns(RuntimeWarning, match=r"sqrt is not warm .* npu_ops\.warm\(\)"):
            x.sqrt()
        result = x.sqrt()  # a second warning would be an error here
    assert (captured.launches, captured.fallbacks) == ([], ["aten::sqrt"] * 2)
    x.fill_(9)
    graph.replay()
    assert values(result) == {3}
    warm_sqrt()


def test_first_use_on_another_thread_does_not_spoil_a_capture():
    x, y, graph = full(4), full(9), torch.npu.NPUGraph()
    with ThreadPoolExecutor(1) as pool, npu_ops.trace(strict=True), torch.npu.graph(graph):
        doubled = x * 2
        assert torch.npu.current_stream().npu_stream  # which drains the task queue
        pool.submit(y.sqrt_).result()
    graph.replay()
    assert (values(doubled), values(y)) == ({8}, {3})
