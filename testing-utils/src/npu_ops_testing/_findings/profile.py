"""Adds up what `profiling` has counted in the processes of a run, and ranks the functions."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from npu_ops_testing._findings.counters import Counters, Key
from npu_ops_testing._findings.wording import short_path, size_in_words

VARIABLE = "_NPU_OPS_PROFILE"
CHIP = "910B2"

LEFT_OUT = ("matrix products", "convolutions", "attention calls", "copies between devices")
MATRIX_PRODUCTS, CONVOLUTIONS, ATTENTION, TRANSFERS = LEFT_OUT
PEAK = "peak"

counters = Counters(".profile", 3)
"""Launches, bytes and nanoseconds. A key is a function's name, file and first line with a line in
it, or else just PEAK or one of LEFT_OUT."""

_FIGURES = ("launches", "bytes", "ns")
_MOST_ROWS = 20


def _figures(counts: Iterable[Counter[str]]) -> dict[str, Any]:
    total = sum(counts, Counter[str]())
    return {"seconds": total["ns"] / 1e9, "launches": total["launches"], "bytes": total["bytes"]}


def _slowest_first(rows: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
    return sorted(rows, key=lambda row: (-row["seconds"], row["line"]))


def data(files: Iterable[Path]) -> dict[str, Any]:
    by_function: dict[Key, dict[int, Counter[str]]] = defaultdict(lambda: defaultdict(Counter))
    left_out, peak, processes = dict.fromkeys(LEFT_OUT, 0), 0, 0
    for file in sorted(files):
        processes += 1
        for key, counts in counters.read(file):
            if key == (PEAK,):
                peak = max(peak, counts[1])
            elif len(key) == 1:
                left_out[key[0]] += counts[0]
            else:
                by_function[key[:-1]][key[-1]].update(dict(zip(_FIGURES, counts, strict=True)))
    functions = []
    for (name, source, _), by_line in by_function.items():
        rows = _slowest_first({"line": at, **_figures([each])} for at, each in by_line.items())
        place = {"function": name, "file": source, "line": rows[0]["line"]}
        functions.append({**place, **_figures(by_line.values()), "lines": rows})
    return {
        "chip": CHIP,
        "modelled": True,
        **_figures(each for by_line in by_function.values() for each in by_line.values()),
        "peak_bytes": peak,
        "processes": processes,
        "left_out": left_out,
        "functions": _slowest_first(functions),
    }


def _time(seconds: float) -> str:
    if seconds < 1e-3:
        return f"{seconds * 1e6:.0f} us"
    return f"{seconds * 1e3:.1f} ms" if seconds < 1 else f"{seconds:.2f} s"


def _listed(parts: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(parts[:-1]), parts[-1]]))


def lines(found: dict[str, Any]) -> list[str]:
    left_out = [f"{count:,} {kind}" for kind, count in found["left_out"].items() if count]
    title = f"npu-ops: modelled on a {found['chip']}"
    title += f", leaving out {_listed(left_out)}" if left_out else ""

    def row(figures: dict[str, Any], where: str) -> str:
        time, share = _time(figures["seconds"]), figures["seconds"] / found["seconds"]
        size = size_in_words(figures["bytes"])
        return f"{time:>9}  {share:>5.0%}  {figures['launches']:>8}  {size:>10}  {where}"

    shown, rest = found["functions"][:_MOST_ROWS], found["functions"][_MOST_ROWS:]
    width = max((len(each["function"]) for each in shown), default=0)
    rows = [
        row(each, f"{each['function']:<{width}}  {short_path(each['file'])}:{each['line']}")
        for each in shown
    ]
    if rest:
        others = {key: sum(each[key] for each in rest) for key in ("seconds", "launches", "bytes")}
        rows.append(row(others, f"{len(rest)} more, which --report lists"))
    total = f"  in all {_time(found['seconds'])}, {found['launches']:,} launches"
    total += f" in {found['processes']} processes" if found["processes"] > 1 else ""
    total += f", and a peak of {size_in_words(found['peak_bytes'])}"
    heading = f"{'time':>9}  share  launches  {'bytes':>10}  where"
    return [title, *([heading, *rows] if rows else []), total]
