"""Distils a small transformer with kl_div and Adam under autocast, on the npu and on the CPU.

Little here names our ops: kl_div calls xlogy, Adam sqrt and true_divide, and backward ones_like.

    python docs/examples/distillation.py
"""

from collections.abc import Callable

import npu_ops
import npu_ops_hypot  # noqa: F401
import npu_ops_oneslike  # noqa: F401
import npu_ops_sqrt  # noqa: F401
import npu_ops_truedivide  # noqa: F401
import npu_ops_xlogy  # noqa: F401
import torch
from torch import nn
from torch.nn import functional

VOCABULARY, WIDTH, STEPS, TEMPERATURE = 32, 32, 20, 2.0


def transformer(layers: int) -> nn.Module:
    # No dropout, because the npu and the CPU draw different random numbers.
    blocks = [
        nn.TransformerEncoderLayer(WIDTH, 4, 2 * WIDTH, dropout=0.0, batch_first=True)
        for _ in range(layers)
    ]
    return nn.Sequential(nn.Embedding(VOCABULARY, WIDTH), *blocks, nn.Linear(WIDTH, VOCABULARY))


def distil(
    device: str, data_seed: int = 0, wrap: Callable[[nn.Module], nn.Module] = lambda model: model
) -> list[float]:
    """Train a student, and return the loss at each step."""
    torch.manual_seed(0)
    teacher = transformer(layers=2).to(device).requires_grad_(False)
    student = wrap(transformer(layers=1).to(device))
    optimizer = torch.optim.Adam(student.parameters(), lr=1e-2)
    data = torch.Generator().manual_seed(data_seed)
    losses = []
    for _ in range(STEPS):
        tokens = torch.randint(VOCABULARY, (8, 16), generator=data).to(device)
        with torch.autocast(device, dtype=torch.bfloat16):
            target = teacher(tokens).flatten(0, 1).float()
            logits = student(tokens).flatten(0, 1).float()
            divergence = functional.kl_div(
                functional.log_softmax(logits / TEMPERATURE, dim=-1),
                functional.softmax(target / TEMPERATURE, dim=-1),
                reduction="batchmean",
            )
            # Unlike a sum, hypot gives most of the gradient to whichever loss is behind.
            loss = torch.hypot(TEMPERATURE**2 * divergence, functional.mse_loss(logits, target))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def compare(run: Callable[[str], list[float]]) -> str:
    """Check a run on the npu against the same on the CPU, and describe it."""
    with npu_ops.trace(strict=True) as trace:
        on_npu = run("npu")
    on_cpu = run("cpu")
    # bfloat16 has 8 bits, and autocast chooses it for slightly different ops on each device.
    torch.testing.assert_close(on_npu, on_cpu, rtol=0.02, atol=0)
    kernels = " ".join(sorted({launch.kernel for launch in trace.launches}))
    return (
        f"loss {on_npu[0]:.4f} -> {on_npu[-1]:.4f} on npu and "
        f"{on_cpu[0]:.4f} -> {on_cpu[-1]:.4f} on cpu\nkernels: {kernels}"
    )


if __name__ == "__main__":
    print(compare(distil))
