"""`npu-ops bench` on a card. Over the stand-in its times mean nothing, and none is judged."""

import sys
import types

import npu_ops
import torch
from _npu_ops_cli.bench import cases, report, timing
from npu_ops import _ops

OPS = {op.name: op for op in _ops.import_installed()}


def test_it_compares_with_torch_npu_and_mx_driving(monkeypatch):
    monkeypatch.setattr(timing, "_ROUNDS", 2)
    monkeypatch.setattr(timing, "_ATTEMPTS", 1)
    monkeypatch.setitem(sys.modules, "mx_driving", types.SimpleNamespace(hypot=torch.hypot))
    with npu_ops.trace() as trace:
        result = timing.measure(next(cases.plan("call", OPS["hypot"])))
    assert set(result.seconds) == {"ours", "torch_npu", "mx_driving.hypot"}
    assert result.target is None
    assert 2e-6 < result.predicted_seconds < 6e-6  # little more than a launch
    assert f"predicted {result.predicted_seconds * 1e6:.1f} us" in report.line(result)
    assert set(trace.fallbacks) == {"aten::hypot"}
