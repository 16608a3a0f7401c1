"""Whole training steps on npu beside the same on the CPU. Most of their ops are fallbacks."""

import copy
import functools
from collections.abc import Callable

import torch
from torch import Tensor, nn

from _npu_ops_cli.bench import timing
from _npu_ops_cli.bench.contenders import OURS, Call

GROUP = "steps"

_CPU = "cpu"
_STEP_TARGET = 0.87
_CALL_TARGET = 1 / 1.5


class _Forecaster(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.encoder = nn.LSTM(16, 64, num_layers=2, batch_first=True)
        self.head = nn.Linear(64, 16)

    def forward(self, x: Tensor) -> Tensor:
        result: Tensor = self.head(self.encoder(x)[0])
        return result


def _mlp() -> nn.Module:
    return nn.Sequential(
        nn.Linear(64, 256), nn.ReLU(), nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 64)
    )


def _convolutions() -> nn.Module:
    layers = [nn.Conv2d(3, 32, 3, padding=1), nn.BatchNorm2d(32), nn.ReLU()]
    return nn.Sequential(*layers, nn.Conv2d(32, 3, 3, padding=1))


def _transformer() -> nn.Module:
    layer = nn.TransformerEncoderLayer(64, 4, 256, dropout=0.0, batch_first=True)
    return nn.TransformerEncoder(layer, 2)


# Each model gives a result of its input's shape.
_MODELS: dict[str, tuple[Callable[[], nn.Module], tuple[int, ...]]] = {
    "mlp": (_mlp, (64, 64)),
    "lstm": (_Forecaster, (32, 32, 16)),
    "transformer": (_transformer, (16, 32, 64)),
    "convolution": (_convolutions, (16, 3, 32, 32)),
}


def _step(model: nn.Module, x: Tensor, device: str) -> Callable[[], Tensor]:
    model, x = copy.deepcopy(model).to(device), x.to(device)
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-4)

    def step() -> Tensor:
        optimizer.zero_grad()
        loss = nn.functional.mse_loss(model(x), x)
        loss.backward()
        optimizer.step()
        return loss.detach()

    return step


def _measure_step(name: str) -> timing.Result:
    torch.manual_seed(0)
    make, shape = _MODELS[name]
    model, x = make(), torch.randn(shape)
    ours, theirs = _step(model, x, "npu"), _step(model, x, _CPU)
    for _ in range(2):  # the second loss depends on the first step's gradients
        torch.testing.assert_close(ours().cpu(), theirs(), rtol=1e-3, atol=0)
    calls: dict[str, Call] = {OURS: ours, _CPU: theirs}
    return timing.compare(calls, [_CPU], GROUP, name, "Adam step", x.numel(), _STEP_TARGET)


def _measure_fallback() -> timing.Result:
    x = torch.rand(8)
    on_npu = x.to("npu")
    calls: dict[str, Call] = {
        OURS: functools.partial(torch.add, on_npu, on_npu.clone()),
        _CPU: functools.partial(torch.add, x, x.clone()),
    }
    return timing.compare(calls, [_CPU], GROUP, "fallback", "add of 8 elements", 8, _CALL_TARGET)


def plan() -> list[Callable[[], timing.Result]]:
    return [*(functools.partial(_measure_step, name) for name in _MODELS), _measure_fallback]
