"""A motion-forecasting loss with broadcast hypot, on the npu and on the CPU.

python docs/examples/trajectory_loss.py
"""

import npu_ops
import npu_ops_hypot  # noqa: F401
import npu_ops_oneslike  # noqa: F401
import npu_ops_sqrt  # noqa: F401
import npu_ops_truedivide  # noqa: F401
import npu_ops_xlogy  # noqa: F401
import torch

AGENTS, MODES, STEPS = 32, 6, 80


def trajectory_loss(paths: torch.Tensor, scores: torch.Tensor, truth: torch.Tensor) -> torch.Tensor:
    """Shapes: [agents, modes, steps, 2], [agents, modes] and [agents, steps, 2]."""
    error = paths - truth[:, None]
    distance = torch.hypot(error[..., 0], error[..., 1])
    # A softening length for each step, broadcast over agents and modes, keeps the loss smooth at 0.
    softening = torch.linspace(0.1, 1.0, STEPS, device=paths.device)
    distance = torch.hypot(distance, softening)

    weights = torch.ones_like(softening)
    weights[-1] = 5.0  # the end point matters most
    mode_error = torch.sqrt((weights * distance**2).sum(-1) / weights.sum())

    # Train the closest mode, and teach the scores which one that is.
    target = torch.softmax(-mode_error.detach(), dim=-1)
    cross_entropy = -torch.xlogy(target, scores.softmax(dim=-1)).sum(-1)
    return (mode_error.amin(dim=-1) + cross_entropy).mean()


def loss_and_gradients(device: str) -> list[torch.Tensor]:
    torch.manual_seed(0)
    truth = torch.randn(AGENTS, STEPS, 2).cumsum(1).to(device)
    paths = torch.randn(AGENTS, MODES, STEPS, 2).cumsum(2).to(device).requires_grad_()
    scores = torch.randn(AGENTS, MODES).to(device).requires_grad_()
    loss = trajectory_loss(paths, scores, truth)
    return [value.cpu() for value in (loss, *torch.autograd.grad(loss, (paths, scores)))]


if __name__ == "__main__":
    with npu_ops.trace(strict=True) as trace:
        on_npu = loss_and_gradients("npu")
    on_cpu = loss_and_gradients("cpu")
    torch.testing.assert_close(on_npu, on_cpu, rtol=1e-4, atol=1e-7)
    print(f"loss {on_npu[0]:.5f} on npu and {on_cpu[0]:.5f} on cpu; the gradients match too")
    print("kernels:", *sorted({launch.kernel for launch in trace.launches}))
