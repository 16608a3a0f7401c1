"""Runs the five ops forward and backward on the npu, and checks them against the CPU."""

import npu_ops
import npu_ops_hypot
import npu_ops_oneslike
import npu_ops_sqrt
import npu_ops_truedivide
import npu_ops_xlogy
import torch


def step(x: torch.Tensor, y: torch.Tensor) -> list[torch.Tensor]:
    x, y = x.requires_grad_(), y.requires_grad_()
    distance = npu_ops_hypot.hypot(x, y)
    cosine = npu_ops_truedivide.true_divide(x.detach(), distance)
    score = npu_ops_xlogy.xlogy(npu_ops_sqrt.sqrt(cosine), 3.0)
    return [score, *torch.autograd.grad(score, (x, y), npu_ops_oneslike.ones_like(score))]


def main() -> None:
    torch.manual_seed(0)
    x, y = torch.rand(512, 1024) + 1, torch.rand(1024) + 1
    with npu_ops.trace(strict=True) as trace:
        on_npu = step(x.npu(), y.npu())
    on_cpu = step(x.double(), y.double())

    where = (
        "an Ascend card" if npu_ops.backend() == "ascend" else "this machine's CPU, with no card"
    )
    print(f"backend: {npu_ops.backend()} (the Ascend C kernels ran on {where})\n\n{trace}\n")
    for name, ours, exact in zip(("result", "x.grad", "y.grad"), on_npu, on_cpu, strict=True):
        torch.testing.assert_close(ours.cpu(), exact.float())
        error = ((ours.cpu() - exact) / exact).abs().max()
        print(f"{name} matches torch on the CPU: largest relative error {error:.1e}")


if __name__ == "__main__":
    main()
