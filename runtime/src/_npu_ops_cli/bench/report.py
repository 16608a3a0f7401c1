"""The benchmark's results as text, JSON and a plot."""

import dataclasses
import json
import platform
import re
from pathlib import Path

import npu_ops
import torch
from npu_ops._native import core

from _npu_ops_cli.bench.contenders import OURS
from _npu_ops_cli.bench.timing import Result


def _machine() -> dict[str, object]:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return {
        "backend": npu_ops.backend(),
        "instruction set": core.active_isa(),
        "threads": torch.get_num_threads(),
        "cpu": model[1] if model else platform.machine(),
        "torch": torch.__version__,
    }


def heading() -> str:
    facts = ", ".join(f"{name} {value}" for name, value in _machine().items())
    return f"{facts}\nEach ratio is the baseline's time over ours, with its quartiles."


def _misses(result: Result) -> bool:
    return result.target is not None and result.ratio < result.target


def line(result: Result) -> str:
    low, high = result.quartiles
    notes = []
    if result.predicted_seconds is not None:
        notes.append(f"predicted {result.predicted_seconds * 1e6:.1f} us")
    if result.target is not None:
        notes.append(f"target {result.target:.2f}" + (" MISSED" if _misses(result) else ""))
    for name, seconds in result.seconds.items():
        if name not in (OURS, result.baseline):
            notes.append(f"{name} {seconds / result.seconds[OURS]:.2f}x")
    notes += [f"{name} modelled {gain:.2f}x" for name, gain in result.modelled_gains.items()]
    if result.modelled_memory is not None:
        notes.append(f"in {result.modelled_memory:.2f} of the memory")
    if result.peak_memory is not None:
        notes.append(f"peak memory {result.peak_memory:.2f}x")
    if not result.stable:
        notes.append("unstable baseline")
    return (
        f"{result.op:<20}{result.label:<27}{result.seconds[OURS] * 1e6:>10.1f} us "
        f"{result.ratio:>6.2f}x ({low:.2f}-{high:.2f}) {result.baseline:<16} {', '.join(notes)}"
    ).rstrip()


def summary(results: list[Result]) -> str:
    judged = [result for result in results if result.target is not None]
    if not judged:
        return f"{len(results)} rows measured; targets apply only to the host backend's table"
    return f"{sum(not _misses(result) for result in judged)} of {len(judged)} targets met"


def write_json(results: list[Result], path: Path) -> None:
    rows = [dataclasses.asdict(result) for result in results]
    path.write_text(json.dumps({"machine": _machine(), "rows": rows}, indent=2) + "\n")


def check_can_plot(path: Path) -> None:
    """Fail now, and not after minutes of measuring."""
    try:
        from matplotlib.backend_bases import FigureCanvasBase
    except ImportError:
        raise ImportError("--plot needs matplotlib: pip install matplotlib") from None
    if path.suffix[1:].lower() not in FigureCanvasBase.get_supported_filetypes():
        raise SystemExit(f"npu-ops bench: cannot draw {path}: end its name in .png, .svg or .pdf")


def plot(results: list[Result], path: Path) -> None:
    from matplotlib.figure import Figure

    rows = [result for result in results if result.group == "sizes"]
    ops = list(dict.fromkeys(row.op for row in rows))
    figure = Figure(figsize=(max(2.7 * len(ops), 7), 3.4), layout="constrained")
    panels = figure.subplots(1, len(ops), sharey=True, squeeze=False)[0]
    for panel, op in zip(panels, ops, strict=True):
        own = [row for row in rows if row.op == op]
        for name in own[0].seconds:
            rates = [row.elements / row.seconds[name] / 1e9 for row in own]
            panel.loglog([row.elements for row in own], rates, marker=".", label=name)
        panel.set(title=op, xlabel="float32 elements")
        panel.grid(alpha=0.3)
    panels[0].set_ylabel("billion elements a second")
    figure.legend(handles=panels[0].lines, loc="outside lower center", ncols=3, frameon=False)
    figure.suptitle(", ".join(f"{name} {value}" for name, value in _machine().items()), fontsize=9)
    figure.savefig(path, dpi=100)
