"""Runs the five ops and a fused formula on the npu, and checks both against the CPU."""

import statistics
import time
from collections.abc import Callable

import npu_ops
import npu_ops_hypot
import npu_ops_oneslike
import npu_ops_sqrt
import npu_ops_truedivide
import npu_ops_xlogy
import torch

Formula = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]


def five_ops(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    cosine = npu_ops_truedivide.true_divide(x.detach(), npu_ops_hypot.hypot(x, y))
    return npu_ops_xlogy.xlogy(npu_ops_sqrt.sqrt(cosine), 3.0)


def score(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    return torch.fmax(x, y).tanh() * x


def both_ways(formula: Formula, x: torch.Tensor, y: torch.Tensor) -> list[torch.Tensor]:
    result = formula(x.requires_grad_(), y.requires_grad_())
    return [result, *torch.autograd.grad(result, (x, y), npu_ops_oneslike.ones_like(result))]


def check(formula: Formula, x: torch.Tensor, y: torch.Tensor) -> None:
    with npu_ops.trace(strict=True) as trace:
        on_npu = both_ways(formula, x.npu(), y.npu())
    print(trace)
    on_cpu = both_ways(formula, x.double(), y.double())
    for name, ours, exact in zip(("result", "x.grad", "y.grad"), on_npu, on_cpu, strict=True):
        torch.testing.assert_close(ours.cpu(), exact.float())
        error = (ours.cpu() - exact).abs().max() / exact.abs().max()
        print(f"{name} matches torch on the CPU, within {error:.1e} of its largest value")


def milliseconds(formula: Formula, x: torch.Tensor, y: torch.Tensor) -> float:
    times = []
    for _ in range(9):
        start = time.perf_counter()
        both_ways(formula, x, y)
        torch.npu.synchronize()
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times)


def main() -> None:
    torch.manual_seed(0)
    x, y = torch.rand(2048, 1024) + 1, torch.rand(1024) + 1
    on_card = npu_ops.backend() == "ascend"
    where = "an Ascend card" if on_card else "this machine's CPU, with no card"
    print(f"backend: {npu_ops.backend()} (the Ascend C kernels run on {where})")

    print("\n1. The five ops, forward and backward")
    check(five_ops, x, y)

    print("\n2. fmax(x, y).tanh() * x, fused. torch_npu would send its fmax to the CPU", flush=True)
    fused = npu_ops.fuse(score)
    check(fused, x, y)

    print(f"\n3. Its time both ways, measured on {where}")
    ours = milliseconds(fused, x.npu(), y.npu())
    eager = milliseconds(score, *(each.to("npu" if on_card else "cpu") for each in (x, y)))
    print(f"fused {ours:.1f} ms, eager torch {eager:.1f} ms: {eager / ours:.1f} times as fast")

    print("\n4. Its time on a card")
    fused.explain(x.npu().requires_grad_(), y.npu().requires_grad_())


if __name__ == "__main__":
    main()
