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
    "fuse",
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

    from _npu_ops_cli.bench import cases, fused, report, timing, training

    if npu_ops.backend() == "off":
        return _usage_error("NPU_OPS_BACKEND=off leaves nothing to measure")
    if npu_ops.backend() == "checked":
        return _usage_error("the checked backend's speed means nothing; try `npu-ops explain`")
    installed = {op.name: op for op in import_installed()}
    if unknown := [name for name in arguments.ops if name not in installed]:
        return _usage_error(f"no op named {unknown[0]}; installed: {', '.join(installed)}")
    groups = {*arguments.only, *(["sizes"] if arguments.plot else [])}
    if arguments.plot:
        report.check_can_plot(arguments.plot)

    ops = [installed[name] for name in arguments.ops or installed]
    whole = {training.GROUP: training.plan, fused.GROUP: fused.plan}
    if not installed and groups.isdisjoint(whole):
        return _usage_error("no op is installed")
    measures: list[Callable[[], timing.Result]] = [
        functools.partial(timing.measure, case)
        for group in GROUPS
        if group in groups - whole.keys()
        for op in ops
        for case in cases.plan(group, op)
    ]
    # They belong to no op, so naming ops leaves them out unless --only asks for them.
    if not arguments.ops or arguments.only is not GROUPS:
        measures += [each for group, plan in whole.items() if group in groups for each in plan()]
    print(report.heading())
    results = []
    for number, measure in enumerate(measures, 1):
        results.append(measure())
        print(f"{f'[{number}/{len(measures)}]':>9} {report.line(results[-1])}", flush=True)
    print(*fused.summary(results), report.summary(results), sep="\n")
    if arguments.json:
        report.write_json(results, arguments.json)
    if arguments.plot:
        report.plot(results, arguments.plot)
    return 0
