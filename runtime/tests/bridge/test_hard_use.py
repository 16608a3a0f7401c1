import contextlib
import random
import sys
from concurrent.futures import ThreadPoolExecutor

import npu_ops
import npu_ops_hypot
import npu_ops_oneslike
import pytest
import torch
from npu_ops_testing.contract import launching


def test_eight_threads_lose_nothing_while_traces_open_and_close():
    def work(seed):
        sizes = random.Random(seed)
        for _ in range(100):
            size = sizes.choice([1, 100, 40_000])
            x = torch.full([2, size], 3.0 * seed).npu().requires_grad_()
            y = torch.full([size], 4.0 * seed).npu().requires_grad_()
            with npu_ops.trace() as own:
                result = npu_ops_hypot.hypot(x, y)
                result.backward(npu_ops_oneslike.ones_like(result))
            assert {"hypot", "hypot_backward"} <= {launch.kernel for launch in own.launches}
            assert result.cpu().eq(5 * seed).all()
            assert y.grad.cpu().eq(1.6).all()

    with npu_ops.trace() as trace, ThreadPoolExecutor(8) as pool:
        list(pool.map(work, [2**power for power in range(8)]))
    assert len(trace.launches) == 8 * 100 * 3


def test_a_forked_child_can_use_threaded_ops_and_backward(run_python):
    child = run_python("""
        import os, npu_ops_hypot, torch
        x, y, grad = (torch.full([2**20], value).npu() for value in (3.0, 4.0, 5.0))
        def step():
            return torch.autograd.grad(x.requires_grad_().hypot(y), x, grad)[0][-1].item()
        print(step(), flush=True)
        if os.fork() == 0:
            print(step(), flush=True)
            os._exit(0)
        print(os.wait()[1], step())
    """)
    assert child.stdout.split() == ["3.0", "3.0", "0", "3.0"], child.stderr


def test_exit_with_a_live_graph_and_an_open_trace(run_python):
    child = run_python("""
        import npu_ops, npu_ops_hypot, torch
        opened = npu_ops.trace()
        opened.__enter__()
        x = torch.ones(10**6).npu().requires_grad_()
        graph = torch.autograd.grad(x.hypot(x).sum(), x, create_graph=True)
    """)
    assert (child.returncode, child.stderr) == (0, "")


def test_memory_is_flat_after_a_million_small_calls(run_python):
    child = run_python(
        """
        import resource, npu_ops_hypot, torch
        x, leaf = torch.ones(8).npu(), torch.ones(2, 8).npu().requires_grad_()
        def calls(count):
            for _ in range(count // 2):
                x.hypot(x), leaf.hypot(x)
            return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, torch.npu.memory_allocated()
        before, after = calls(50_000), calls(1_000_000)
        print(after[0] - before[0] < 2048, after[1] - before[1])
    """,
        ASAN_OPTIONS="detect_leaks=0:quarantine_size_mb=0:thread_local_quarantine_size_kb=0",
    )
    assert child.stdout.split() == ["True", "0"], child.stderr


@pytest.mark.parametrize(
    ("side", "error"),
    [(2**25, torch.OutOfMemoryError), (2**31, RuntimeError), (2**40, RuntimeError)],
)
def test_results_too_large_to_hold_or_to_count_raise(side, error):
    one = torch.ones(1).npu()
    with pytest.raises(error, match=r"(?i)out of memory|overflow"):
        torch.hypot(one.expand(side, 1), one.expand(side))
    with launching("hypot"):
        assert torch.hypot(one, torch.tensor(0.0)).item() == 1


@pytest.mark.parametrize("requires_grad", [False, True])
def test_a_call_leaves_its_operands_reference_counts_as_they_were(requires_grad):
    x = torch.ones(3, device="npu", requires_grad=requires_grad)
    others = [
        torch.ones(3, device="npu"),
        torch.ones(3, device="npu", dtype=torch.complex64),  # a fallback
        torch.ones(3, device="npu", dtype=torch.float8_e5m2),  # promotion raises
        torch.ones(4, device="npu"),  # sizing the result raises
    ]
    for other in others:
        before = [(each._use_count(), sys.getrefcount(each)) for each in (x, other)]
        with contextlib.suppress(RuntimeError):
            torch.true_divide(x, other)
        assert [(each._use_count(), sys.getrefcount(each)) for each in (x, other)] == before
