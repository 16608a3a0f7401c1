"""The corpus through `npu_ops.fuse`, both ways: measured here, and modelled for a card."""

import dataclasses
import functools
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from typing import Any

import npu_ops
import torch

from _npu_ops_cli.bench import timing
from _npu_ops_cli.bench.contenders import COMPILED, EAGER, OURS, STOCK, Call
from _npu_ops_cli.bench.corpus import CORPUS, SHAPES, Formula

GROUP = "fuse"

_POSITIVE = ("iou_loss", "adamw")  # they take a logarithm or a root
_FIRST_CALL = """
import os, time, npu_ops, torch, torch._dynamo
os.sched_setaffinity(0, range(os.cpu_count()))
from _npu_ops_cli.bench.corpus import swiglu
gate, value = (torch.ones(8, device="{1}", requires_grad=True) for _ in range(2))
start = time.perf_counter()
{0}(swiglu)(gate, value).sum().backward()
print(time.perf_counter() - start)
"""


def _operands(formula: Formula, device: str, dtype: torch.dtype = torch.float32) -> list[Any]:
    torch.manual_seed(0)
    draw = torch.rand if formula.function.__name__ in _POSITIVE else torch.randn
    tensors = [
        draw(SHAPES[word.lstrip("*")]).to(device, dtype).requires_grad_(word[0] != "*")
        for word in formula.operands.split()
    ]
    return [*tensors, *formula.numbers]


def _step(function: Callable[..., Any], operands: list[Any]) -> tuple[Call, list[Any]]:
    """A call that runs both passes, and what its first run gave."""
    inputs = [each for each in operands if getattr(each, "requires_grad", False)]
    result = function(*operands)
    if result is None:
        return functools.partial(function, *operands), [
            x.clone() for x in operands if torch.is_tensor(x)
        ]
    grad = torch.full_like(result, 0.5)
    first = [result.detach(), *torch.autograd.grad(result, inputs, grad)]
    return lambda: torch.autograd.grad(function(*operands), inputs, grad), first


def _modelled(fused: Any, operands: list[Any]) -> float:
    """The time op by op over ours, for both passes."""
    report = npu_ops.estimate(fused, *operands)
    ours, theirs = (x.forward_us + x.backward_us for x in (report.fused, report.unfused))
    return theirs / ours


def _measure(formula: Formula) -> timing.Result:
    plain, fused = formula.function, npu_ops.fuse(formula.function)
    with npu_ops.trace(strict=True):
        ours, actual = _step(fused, _operands(formula, "npu"))
    eager, expected = _step(plain, _operands(formula, "cpu"))
    torch.testing.assert_close(actual, expected, rtol=2e-3, atol=2e-3, check_device=False)
    if npu_ops.backend() == "host":
        calls = {
            OURS: ours,
            EAGER: eager,
            COMPILED: _step(torch.compile(plain), _operands(formula, "cpu"))[0],
        }
    else:
        calls = {OURS: ours, STOCK: _step(plain, _operands(formula, "npu"))[0]}
    result = timing.compare(
        calls, list(calls)[1:2], GROUP, plain.__name__, "fused, both passes", 2**22, None
    )
    modelled = {
        name: _modelled(fused, _operands(formula, "npu", getattr(torch, name)))
        for name in ("float32", "bfloat16")
    }
    return dataclasses.replace(result, modelled_gains=modelled)


def _measure_small_call() -> timing.Result:
    def three_ops(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
        return torch.sigmoid(a) * a * b

    fused = npu_ops.fuse(three_ops)
    on_cpu, on_npu = (
        [torch.ones(8, device=on, requires_grad=True) for _ in "ab"] for on in ("cpu", "npu")
    )
    with npu_ops.trace(strict=True):
        fused(*on_npu)
    calls: dict[str, Call] = {
        OURS: functools.partial(fused, *on_npu),
        EAGER: functools.partial(three_ops, *on_cpu),
    }
    return timing.compare(calls, [EAGER], GROUP, "three ops", "8 elements, requires_grad", 8, 1)


def _measure_first_call(cached: bool) -> timing.Result:
    """SwiGLU both ways in a new process, once torch's tracing is imported."""
    with tempfile.TemporaryDirectory() as cache:
        settings = os.environ | {
            "NPU_OPS_CACHE_DIR": cache,
            "TORCHINDUCTOR_CACHE_DIR": cache,
            "TMPDIR": cache,
        }

        def first(wrapper: str, device: str) -> float:
            command = [sys.executable, "-c", _FIRST_CALL.format(wrapper, device)]
            return [
                float(subprocess.check_output(command, env=settings)) for _ in range(1 + cached)
            ][-1]

        seconds = {OURS: first("npu_ops.fuse", "npu"), COMPILED: first("torch.compile", "cpu")}
    ratio, label = (
        seconds[COMPILED] / seconds[OURS],
        f"first call, {'cached' if cached else 'cold'}",
    )
    return timing.Result(
        GROUP, "swiglu", label, 8, seconds, COMPILED, ratio, (ratio, ratio), True, 1, None
    )


def plan() -> list[Callable[[], timing.Result]]:
    measures: list[Callable[[], timing.Result]]
    measures = [functools.partial(_measure, formula) for formula in CORPUS]
    if npu_ops.backend() == "host":
        measures.append(_measure_small_call)
        measures += [functools.partial(_measure_first_call, cached) for cached in (False, True)]
    return measures


def gains(result: timing.Result) -> dict[str, float]:
    """By what they are against."""
    measured = {name: taken / result.seconds[OURS] for name, taken in result.seconds.items()}
    del measured[OURS]
    card = "op by op on a 910B2 in {}, modelled"
    return measured | {card.format(name): gain for name, gain in result.modelled_gains.items()}


def summary(results: list[timing.Result]) -> Iterator[str]:
    rows = [gains(result) for result in results if result.modelled_gains]
    for name in rows[0] if rows else ():
        own = [row[name] for row in rows]
        mean = statistics.geometric_mean(own)
        yield f"fuse: {mean:.2f}x (geometric mean), {min(own):.2f}x at least, against {name}"
