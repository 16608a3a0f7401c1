"""The time that a call takes on its own thread, for our ops and for stock ops of torch_npu.

Neither the work of the task queue's thread nor the kernel's is counted.
"""

import statistics
import time
from collections import defaultdict
from collections.abc import Callable

import npu_ops
import npu_ops_sqrt  # noqa: F401
import npu_ops_truedivide  # noqa: F401
import torch

ROUNDS, CALLS = 30, 200  # few enough calls that the task queue never fills


def microseconds(call: Callable[[], object]) -> float:
    start = time.thread_time()
    for _ in range(CALLS):
        call()
    elapsed = time.thread_time() - start
    torch.accelerator.synchronize()
    return elapsed / CALLS * 1e6


def main() -> None:
    x, y = torch.ones(16, 64).to("npu"), torch.ones(16, 64).to("npu")
    row = torch.ones(64).to("npu")
    pairs = {
        "sqrt(x) beside neg(x)": (lambda: torch.sqrt(x), lambda: torch.neg(x)),
        "x / y beside x * y": (lambda: x / y, lambda: x * y),
        "x / row beside x * row": (lambda: x / row, lambda: x * row),
    }
    for name, calls in pairs.items():
        with npu_ops.trace(strict=True) as trace:
            calls[0]()
        assert trace.launches
        times = defaultdict(list)
        for _ in range(ROUNDS):
            for call in calls:
                times[call].append(microseconds(call))
        ours, stock = (statistics.median(times[call]) for call in calls)
        print(f"{name:<24}{ours:6.2f} us  {stock:6.2f} us  ratio {ours / stock:.2f}")


if __name__ == "__main__":
    main()
