"""The corpus through `npu_ops.fuse`, both ways: measured here, and modelled for a card."""

import dataclasses
import functools
import os
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import npu_ops
import torch
from torch.utils._pytree import tree_leaves

from _npu_ops_cli.bench import timing
from _npu_ops_cli.bench.contenders import COMPILED, EAGER, OURS, STOCK, Call
from _npu_ops_cli.bench.corpus import CLASSES, CORPUS, MEASURED, MODELLED, Formula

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


def operands(formula: Formula, device: str, dtype: torch.dtype) -> list[Any]:
    """On the device `meta` they have a trainer's sizes."""
    torch.manual_seed(0)
    draw = torch.rand if formula.function.__name__ in _POSITIVE else torch.randn
    sizes, where = (MODELLED, "meta") if device == "meta" else (MEASURED, "cpu")

    def tensor(word: str) -> torch.Tensor:
        shape = sizes[word.lstrip("*")]
        if word == "*labels":
            return torch.randint(CLASSES, shape, device=where).to(device)
        return draw(shape, device=where).to(device, dtype).requires_grad_(word[0] != "*")

    return [*map(tensor, formula.operands.split()), *formula.numbers]


def both_passes(function: Callable[..., Any], given: list[Any]) -> tuple[Call, list[Any]]:
    """A call that runs both passes, and what its first run gave."""
    inputs = [each for each in given if getattr(each, "requires_grad", False)]
    results = tree_leaves(function(*given))
    if not inputs:
        tensors = [each for each in (*results, *given) if torch.is_tensor(each)]
        return functools.partial(function, *given), [each.clone() for each in tensors]
    grads = [torch.rand(each.shape).to(each) for each in results]
    first = [*(each.detach() for each in results), *torch.autograd.grad(results, inputs, grads)]
    return lambda: torch.autograd.grad(function(*given), inputs, grads), first


def _check(actual: list[torch.Tensor], expected: list[torch.Tensor]) -> None:
    """Only against a gross error. The tests bound each element's."""
    for ours, theirs in zip(actual, expected, strict=True):
        error, size = (ours.cpu().double() - theirs.double()).norm(), theirs.double().norm()
        if not error <= size * (0.1 if theirs.itemsize < 4 else 2e-3):
            raise AssertionError(f"a fused result is off by {error / size:.1%}")


def _measure(formula: Formula, dtype: torch.dtype) -> timing.Result:
    plain, fused = formula.function, npu_ops.fuse(formula.function)
    with npu_ops.trace(strict=True):
        ours, actual = both_passes(fused, operands(formula, "npu", dtype))
    eager, expected = both_passes(plain, operands(formula, "cpu", dtype))
    _check(actual, expected)
    if npu_ops.backend() == "host":
        compiled = both_passes(torch.compile(plain, dynamic=False), operands(formula, "cpu", dtype))
        calls = {OURS: ours, EAGER: eager, COMPILED: compiled[0]}
    else:
        calls = {OURS: ours, STOCK: both_passes(plain, operands(formula, "npu", dtype))[0]}
    name = str(dtype).removeprefix("torch.")
    label = f"both passes, {name}"
    result = timing.compare(calls, list(calls)[1:2], GROUP, plain.__name__, label, 2**22, None)
    report = npu_ops.estimate(fused, *operands(formula, "meta", dtype))
    fast, slow = (each.forward_us + each.backward_us for each in (report.fused, report.unfused))
    memory = report.fused.peak_bytes / max(report.unfused.peak_bytes, 1)
    return dataclasses.replace(result, modelled_gains={name: slow / fast}, modelled_memory=memory)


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
    dtypes = torch.float32, torch.bfloat16
    measures = [functools.partial(_measure, each, dtype) for dtype in dtypes for each in CORPUS]
    if npu_ops.backend() == "host":
        measures.append(_measure_small_call)
        measures += [functools.partial(_measure_first_call, cached) for cached in (False, True)]
    return measures


def summary(results: list[timing.Result]) -> Iterator[str]:
    losses = {each.function.__name__ for each in CORPUS if each.is_vocabulary_loss}
    gains: dict[str, list[float]] = defaultdict(list)
    for result in results:
        for dtype, modelled in result.modelled_gains.items():
            for name in result.seconds.keys() - {OURS}:
                gains[f"{name} in {dtype}"].append(result.seconds[name] / result.seconds[OURS])
            card = f"op by op on a 910B2 in {dtype}, modelled"
            gains[card].append(modelled)
            if result.op in losses:
                gains[f"{card}, for the vocabulary losses"].append(modelled)
    for name, own in sorted(gains.items()):
        mean = statistics.geometric_mean(own)
        yield f"fuse: {mean:.2f}x (geometric mean), {min(own):.2f}x at least, against {name}"
