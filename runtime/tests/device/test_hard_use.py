"""Threads, fork, exit, long runs and running out of memory."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor

import npu_ops
import npu_ops_hypot  # noqa: F401
import pytest
import torch

# AddressSanitizer holds freed memory back, and needs terabytes of address space.
needs_plain_memory = pytest.mark.skipif(
    "libasan" in os.environ.get("LD_PRELOAD", ""), reason="running under AddressSanitizer"
)


def test_eight_threads_lose_nothing_while_traces_open_and_close():
    rounds = 150

    def work(scale):
        for step in range(rounds):
            size = 1 + 997 * (step % 50)
            x = torch.full((size,), 3.0 * scale, device="npu", requires_grad=True)
            with npu_ops.trace() as inner:
                length = torch.hypot(x, torch.full_like(x, 4.0 * scale))
                length.sum().backward()
            assert {"hypot", "hypot_backward"} <= {launch.kernel for launch in inner.launches}
            assert length.unique().tolist() == [5 * scale]
            assert x.grad.unique().tolist() == pytest.approx([0.6])
            if step % 20 == scale:
                torch.npu.empty_cache()

    start = torch.npu.memory_stats()
    with npu_ops.trace() as outer, ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(1, 9)))
    kernels = [launch.kernel for launch in outer.launches]
    assert kernels.count("hypot") == kernels.count("hypot_backward") == 8 * rounds
    end = torch.npu.memory_stats()
    assert end["allocation.all.allocated"] > start["allocation.all.allocated"] + 8 * rounds
    assert end["allocated_bytes.all.current"] <= start["allocated_bytes.all.current"]


def test_backward_runs_on_the_thread_that_asks():
    def backward():
        threads = []
        x = torch.ones(1, device="npu", requires_grad=True)
        x.register_hook(lambda grad: threads.append(threading.get_ident()))
        (x * 2).backward()
        return threads == [threading.get_ident()]

    with ThreadPoolExecutor(1) as pool:
        assert backward()
        assert pool.submit(backward).result()


def test_the_device_may_arrive_after_a_backward(run_python):
    program = """
        import torch
        torch.manual_seed(5)
        torch.ones(1, requires_grad=True).backward()
        import npu_ops
        x = torch.ones(1, device="npu", requires_grad=True)
        (x * 2).backward()
        print(x.grad.item(), torch.npu.initial_seed())
    """
    assert run_python(program) == "2.0 5"


def test_a_child_forked_amid_use_runs_ops_and_backward(run_python):
    program = """
        import os, signal, threading, npu_ops_hypot, torch

        def step(device, size):
            x = torch.full((size,), 3.0, device=device, requires_grad=True)
            torch.hypot(x, torch.full_like(x, 4.0)).sum().backward()
            return abs(x.grad[-1].item() - 0.6) < 1e-6

        def churn():
            while not stop.is_set():
                torch.rand(100, device="npu").cpu().pin_memory()

        torch.set_num_threads(2)
        stop = threading.Event()
        thread = threading.Thread(target=churn)
        thread.start()
        statuses = set()
        for _ in range(20):
            step("npu", 2**18)
            if (child := os.fork()) == 0:
                signal.alarm(20)
                torch.rand(100, device="npu").cpu().pin_memory()
                os._exit(0 if step("npu", 2**17) and step("cpu", 8) else 1)
            statuses.add(os.waitpid(child, 0)[1])
        stop.set()
        thread.join()
        print(statuses)
    """
    assert run_python(program) == "{0}"


def test_exit_with_live_tensors_and_a_running_thread(run_python):
    program = """
        import threading, npu_ops, npu_ops_hypot, torch

        x = torch.ones(2**20, device="npu", requires_grad=True)
        live = [torch.hypot(x, x), x.nonzero(), torch.ones(4).pin_memory(), torch.npu.Event()]
        live.append(live)
        opened = npu_ops.trace()
        opened.__enter__()

        def work():
            main.join()
            print(sum(torch.hypot(x, x).sum().item() > 0 for _ in range(20)))

        main = threading.current_thread()
        threading.Thread(target=work).start()
        threading.Thread(target=lambda held=x + 1: threading.Event().wait(), daemon=True).start()
    """
    assert run_python(program) == "20"


def test_exit_while_daemon_threads_call_ops(run_python):
    program = """
        import threading, npu_ops_hypot, torch

        def work(size):
            x = torch.ones(size, device="npu", requires_grad=True)
            while True:
                torch.hypot(x, x).sum().backward()
                started.release()

        started = threading.Semaphore(0)
        for size in (8, 8, 2**18):
            threading.Thread(target=work, args=[size], daemon=True).start()
        print(all(started.acquire() for _ in range(100)))
    """
    assert run_python(program) == "True"


@needs_plain_memory
def test_memory_is_flat_after_a_million_calls_and_random_sizes(run_python):
    program = """
        import random, resource, npu_ops_hypot, torch

        def resident():
            return int(open("/proc/self/statm").read().split()[1]) * resource.getpagesize()

        def use(calls, allocations):
            for _ in range(calls):
                torch.hypot(x, x)
            for _ in range(calls // 10):
                x.nonzero()
            for _ in range(allocations):
                torch.empty(int(2 ** sizes.uniform(0, 20)), device="npu").fill_(1)
            torch.npu.empty_cache()
            return resident(), torch.npu.memory_reserved()

        x, sizes = torch.ones(8, device="npu"), random.Random(0)
        before, after = use(1000, 1000), use(1_000_000, 10_000)
        print(after[0] - before[0], after[1] - before[1])
    """
    resident, reserved = map(int, run_python(program).split())
    assert resident < 4 * 2**20  # any leak of the million calls would be 16 MB or more
    assert reserved == 0


@needs_plain_memory
def test_the_cache_gives_way_under_an_address_space_cap(run_python):
    program = """
        import resource, npu_ops_hypot, torch

        def floats(mebibytes):
            return torch.empty(mebibytes * 2**18, device="npu")

        def outcome(call):
            try:
                call()
            except torch.OutOfMemoryError:
                return "refused"
            return "served"

        torch.set_num_threads(1)
        one = torch.ones(1, device="npu")
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + 300 * 2**20, resource.RLIM_INFINITY))

        floats(56)  # small enough to stay cached, and in the way of the next
        print(outcome(lambda: floats(256)), torch.npu.memory_stats()["num_alloc_retries"])
        # flip allocates its result in torch's CPU code.
        print(outcome(lambda: one.expand(160 * 2**18).flip(0)))
        large = one.expand(400 * 2**18)
        print(outcome(lambda: torch.hypot(large, large)), outcome(lambda: large.flip(0)))
        print(torch.hypot(3 * one, 4 * one).item())
    """
    assert run_python(program).splitlines() == ["served 1", "served", "refused refused", "5.0"]
