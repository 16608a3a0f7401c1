"""Measure the installed ops against their peers, interleaved in one run on the same threads."""

import argparse
import functools
import os
import sys
from collections.abc import Callable
from pathlib import Path

GROUPS = (
    "stream",
    "cache",
    "allocate",
    "broadcast",
    "train",
    "compile",
    "layout",
    "call",
    "scale",
    "sizes",
    "steps",
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("ops", nargs="*", help="ops to measure (default: all that are installed)")
    parser.add_argument(
        "--only",
        nargs="+",
        choices=GROUPS,
        default=GROUPS,
        metavar="GROUP",
        help="groups of rows: " + ", ".join(GROUPS),
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="write every figure here")
    parser.add_argument("--plot", type=Path, metavar="FILE", help="draw throughput against size")


def _usage_error(message: str) -> int:
    print(f"npu-ops bench: {message}", file=sys.stderr)
    return 2


def run(arguments: argparse.Namespace) -> int:
    for path in filter(None, (arguments.json, arguments.plot)):
        if not path.parent.is_dir() or path.is_dir():
            return _usage_error(f"cannot write {path}: name a file in a folder that exists")
    # OpenMP reads this once, when torch loads it.
    os.environ.setdefault("OMP_PROC_BIND", "true")
    import npu_ops
    from npu_ops._ops import import_installed

    from _npu_ops_cli.bench import report, rows, steps, timing

    if npu_ops.backend() == "off":
        return _usage_error("NPU_OPS_BACKEND=off leaves nothing to measure")
    if npu_ops.backend() == "checked":
        return _usage_error("the checked backend's speed means nothing; try `npu-ops explain`")
    installed = {op.name: op for op in import_installed()}
    if unknown := [name for name in arguments.ops if name not in installed]:
        return _usage_error(f"no op named {unknown[0]}; installed: {', '.join(installed)}")
    if not installed:
        return _usage_error("no op is installed")
    groups = {*arguments.only, *(["sizes"] if arguments.plot else [])}
    if arguments.plot:
        report.check_can_plot(arguments.plot)

    ops = [installed[name] for name in arguments.ops or installed]
    planned = [
        functools.partial(timing.measure, row)
        for group in GROUPS
        if group in groups - {steps.GROUP}
        for op in ops
        for row in rows.plan(group, op)
    ]
    # They belong to no op, so naming ops leaves them out unless --only asks for them.
    whole = steps.GROUP in groups and not (arguments.ops and arguments.only is GROUPS)
    measures: list[Callable[[], timing.Result]] = [*planned, *(steps.plan() if whole else [])]
    print(report.heading())
    results = []
    for number, measure in enumerate(measures, 1):
        results.append(measure())
        print(f"{f'[{number}/{len(measures)}]':>9} {report.line(results[-1])}", flush=True)
    print(report.summary(results))
    if arguments.json:
        report.write_json(results, arguments.json)
    if arguments.plot:
        report.plot(results, arguments.plot)
    return 0
