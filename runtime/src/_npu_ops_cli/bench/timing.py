"""Times a case's contenders in turns, so that a noisy machine slows them all alike."""

import contextlib
import itertools
import statistics
import time
from dataclasses import dataclass, field, replace

import npu_ops
import torch

from _npu_ops_cli import predictions
from _npu_ops_cli.bench.cases import Case
from _npu_ops_cli.bench.contenders import OURS, STOCK, Call, Work

_ROUNDS = 15
_SLOW_ROUNDS = 5  # when one round takes over a second
_SAMPLE_SECONDS = 0.01
_STABLE_SPREAD = 0.1  # of the baseline's times: interquartile range over median
_ATTEMPTS = 3
_TENTH = "ten runs of 2^24"


@dataclass(frozen=True)
class Result:
    group: str
    op: str
    label: str
    elements: int
    seconds: dict[str, float]
    """Each contender's median time for a call."""
    baseline: str
    ratio: float
    """The median over the rounds of the baseline's time over ours."""
    quartiles: tuple[float, float]
    stable: bool
    target: float | None
    peak_memory: float | None
    """With backward: over the bytes of the operands, the result and all the gradients."""
    modelled_gains: dict[str, float] = field(default_factory=dict)
    """For a fused formula, by dtype: its time op by op on a card, over ours."""
    modelled_memory: float | None = None
    """For a fused formula: its peak of memory on a card, over that of its ops one by one."""
    predicted_seconds: float | None = None
    """On a card: the model's time for our kernels from a cold L2, without the host's share."""


def _sample(name: str, call: Call, repeats: int) -> float:
    with npu_ops.disabled() if name == STOCK else contextlib.nullcontext():
        if repeats > 1:
            call()  # the previous contender has had the cache
        torch.accelerator.synchronize()
        start = time.perf_counter()
        for _ in itertools.repeat(None, repeats):
            call()
        torch.accelerator.synchronize()
        return (time.perf_counter() - start) / repeats


def _rounds(calls: dict[str, Call]) -> dict[str, list[float]]:
    once = {name: min(_sample(name, call, 1) for _ in range(2)) for name, call in calls.items()}
    samples: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(_SLOW_ROUNDS if sum(once.values()) > 1 else _ROUNDS):
        for name, call in calls.items():
            samples[name].append(_sample(name, call, max(1, int(_SAMPLE_SECONDS / once[name]))))
    return samples


def _spread(samples: list[float]) -> float:
    low, median, high = statistics.quantiles(samples, method="inclusive")
    return (high - low) / median


def _check(work: Work, ours: Call) -> None:
    with npu_ops.trace(strict=True) as trace:
        actual = ours()
    described = work.op.description
    kernels = [described.forward, *[described.backward] * work.train]
    if not {each.name for each in kernels} <= {launch.kernel for launch in trace.launches}:
        raise RuntimeError(f"{work.op.name} did not run on our kernel")
    # torch sums a gradient in float32, so its own error sets that tolerance.
    tolerance = {"rtol": 1e-4, "atol": 1e-5} if work.train else {}
    torch.testing.assert_close(actual, work.expected(), check_device=False, **tolerance)  # type: ignore[arg-type]


def _peak_memory(work: Work, ours: Call, result: torch.Tensor) -> float:
    operands = sum(operand.nbytes for operand in work.operands)
    npu = torch.get_device_module("npu")
    npu.reset_peak_memory_stats()
    before = npu.memory_allocated()
    ours()
    added: int = npu.max_memory_allocated() - before
    held = operands + result.nbytes  # the upstream gradient is as large as the result
    return (held + added) / (2 * held)


def measure(case: Case) -> Result:
    torch.manual_seed(0)
    work = case.make()
    calls = {OURS: work.ours()}
    _check(work, calls[OURS])
    if case.smaller:
        smaller = case.smaller().ours()
        calls[_TENTH] = lambda: all(smaller() is not None for _ in range(10))
    else:
        calls |= work.peers([*case.against, *case.also])
    rivals = [name for name in calls if name != OURS and name not in case.also]
    # Detached, or the CPU's operands alone would keep their gradient nodes from call to call.
    result = case.op.sample(*(each.detach().to("meta") for each in work.operands))[0]
    timed = compare(
        calls, rivals, case.group, case.op.name, case.label, result.numel(), case.target
    )
    peak_memory = _peak_memory(work, calls[OURS], result) if work.train else None
    predicted = predictions.predict(case.op, work.operands, train=work.train)
    return replace(timed, peak_memory=peak_memory, predicted_seconds=predicted)


def compare(
    calls: dict[str, Call],
    rivals: list[str],
    group: str,
    op: str,
    label: str,
    elements: int,
    target: float | None,
) -> Result:
    """Time the calls, and set ours against the quickest of the rivals."""
    # Which attempt counts depends on the baseline's steadiness alone, never on the ratio.
    attempts = []
    for _ in range(_ATTEMPTS):
        samples = _rounds(calls)
        seconds = {name: statistics.median(times) for name, times in samples.items()}
        baseline = min(rivals, key=seconds.__getitem__)
        attempts.append((_spread(samples[baseline]), baseline, seconds, samples))
        if attempts[-1][0] <= _STABLE_SPREAD:
            break
    spread, baseline, seconds, samples = min(attempts, key=lambda attempt: attempt[0])

    ratios = [theirs / ours for theirs, ours in zip(samples[baseline], samples[OURS], strict=True)]
    low, ratio, high = statistics.quantiles(ratios, method="inclusive")
    return Result(
        group=group,
        op=op,
        label=label,
        elements=elements,
        seconds=seconds,
        baseline=baseline,
        ratio=ratio,
        quartiles=(low, high),
        stable=spread <= _STABLE_SPREAD,
        target=target if npu_ops.backend() == "host" else None,
        peak_memory=None,
    )
