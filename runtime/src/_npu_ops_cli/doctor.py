"""Report on this installation, and check every kernel against torch on the CPU."""

import argparse
import contextlib
import json
import os
import platform
import sys
import warnings
from dataclasses import asdict, dataclass, field
from importlib import metadata
from typing import Any


@dataclass
class Report:
    backend: str | None = None
    reason: str | None = None
    platform: str = field(default_factory=platform.platform)
    versions: dict[str, str | None] = field(default_factory=dict)
    chip: str | None = None
    devices: int | None = None
    cache: str | None = None
    task_queue: str | None = None
    """Whether a launch has "joined" torch_npu's task queue, or "waited for" it."""
    bypasses_l2: dict[str, bool] = field(default_factory=dict)
    """For each kernel on a card, whether the build that can read past L2 is in use."""
    ops: dict[str, str] = field(default_factory=dict)
    """The installed ops' packages and their versions."""
    checks: list[dict[str, Any]] = field(default_factory=list)
    timings: list[dict[str, Any]] = field(default_factory=list)
    """On a card, measured times beside the model's. Nothing is judged by them."""
    warnings: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        return not self.problems and all(check["ok"] for check in self.checks)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the report as JSON")
    parser.add_argument(
        "--warm",
        action="store_true",
        help="on a card, first compile every kernel, and fail unless the cache then holds it",
    )


def run(arguments: argparse.Namespace) -> int:
    report = Report()
    _add_packages(report)
    # torch_npu prints as it loads, and stdout is for the report alone.
    with contextlib.redirect_stdout(sys.stderr), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("default", RuntimeWarning)
        try:
            _examine(report, warm=arguments.warm)
        except Exception as error:  # whatever it is, the user needs the rest of the report
            report.problems.append(f"{type(error).__name__}: {error}")
    report.warnings = list(dict.fromkeys(str(warning.message) for warning in caught))
    if arguments.json:
        print(json.dumps({"ok": report.ok, **asdict(report)}, indent=2))
    else:
        print(_as_text(report))
    return 0 if report.ok else 1


def _version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def _add_packages(report: Report) -> None:
    """Add what is known without importing anything, since that may fail."""
    report.versions["python"] = platform.python_version()
    for package in ("npu-ops-runtime", "torch", "torch_npu"):
        report.versions[package] = _version(package)
    report.versions["cann"] = None
    packages = (entry.dist for entry in metadata.entry_points(group="npu_ops.ops"))
    report.ops = dict(sorted((package.name, package.version) for package in packages if package))

    torch, torch_npu = report.versions["torch"], report.versions["torch_npu"]
    if torch and torch_npu and torch.split(".")[:2] != torch_npu.split(".")[:2]:
        release = ".".join(torch.split(".")[:2])
        report.problems.append(
            f"torch_npu {torch_npu} does not match torch {torch}. "
            f"Run `pip install 'torch-npu=={release}.*'`."
        )


def _examine(report: Report, *, warm: bool) -> None:
    from npu_ops import _backend, _ops

    from _npu_ops_cli import kernel_checks

    choice = _backend.choice()
    report.backend, report.reason = choice.name, choice.reason
    if choice.name == "off":
        warnings.warn(
            "There is no npu device, so no kernel is checked.", RuntimeWarning, stacklevel=1
        )
        return
    if choice.name == "ascend":
        _warn_of_lazy_fusion(report)
        if not _add_card(report):
            return
    ops = _ops.import_installed()
    if warm and choice.name == "ascend":
        _warm(report, ops)
    report.checks = [asdict(check) for op in ops for check in kernel_checks.check(op)]
    if choice.name == "ascend":
        from npu_ops._ascend import kernels

        from _npu_ops_cli import predictions

        report.bypasses_l2 = kernels.bypasses_l2
        if report.ok and ops:
            try:
                report.timings = list(predictions.pairs(max(ops, key=lambda op: op.arity)))
            except RuntimeError as error:  # such as a card that a job has filled
                warnings.warn(f"No call was timed: {error}", RuntimeWarning, stacklevel=1)


def _warn_of_lazy_fusion(report: Report) -> None:
    """torch_npu ends a chain at whatever joins its task queue, and has these two ops in chains."""
    switch, *_ = os.environ.get("TORCH_NPU_LAZY_FUSION", "").split() or ["off"]
    fused_there = sorted(report.ops.keys() & {"npu-ops-sqrt", "npu-ops-truedivide"})
    if fused_there and switch.lower() not in ("false", "0", "off"):
        warnings.warn(
            "TORCH_NPU_LAZY_FUSION is on, and each of our launches ends one of its chains. Do not "
            f"import {' or '.join(fused_there)}, which it would fuse. `npu-ops run` imports "
            "every installed op.",
            RuntimeWarning,
            stacklevel=1,
        )


def _add_card(report: Report) -> bool:
    """Describe the card, and return whether kernels can run on it."""
    import torch
    from npu_ops import _ascend, _cache
    from npu_ops._ascend import target

    npu: Any = torch.get_device_module("npu")
    report.devices = npu.device_count()
    if report.devices:
        npu.init()
    here = target.current()
    report.chip, report.versions["cann"] = here.chip, here.cann
    report.versions["driver"] = here.packages.get("driver")
    report.cache = str(folder) if (folder := _cache.folder()) else None
    report.task_queue = "joined" if _ascend.joins_task_queue else "waited for"
    if not report.devices:
        report.problems.append(
            "torch_npu finds no card. Check `npu-smi info` and ASCEND_RT_VISIBLE_DEVICES, or set "
            "NPU_OPS_BACKEND=host to run without one."
        )
    elif here.problem:
        report.problems.append(f"No kernel can run: {here.problem}.")
    return bool(report.devices) and not here.problem


def _warm(report: Report, ops: Any) -> None:
    from npu_ops import _ascend

    refused = _ascend.warm()  # the checks will say why
    kernels = (kernel for op in ops for kernel in op.kernels if kernel.name not in refused)
    if missing := [k.name for k in kernels if _ascend.kernels.cache_entry(k).read() is None]:
        report.problems.append(
            f"The cache ({report.cache}) did not keep {', '.join(missing)}. "
            "Set NPU_OPS_CACHE_DIR to a folder that can be written."
        )


def _as_text(report: Report) -> str:
    rows: dict[str, object] = {
        "backend": f"{report.backend} ({report.reason})" if report.backend else "none",
        "platform": report.platform,
        **{name: version or "not found" for name, version in report.versions.items()},
        "chip": f"{report.devices} x {report.chip}" if report.chip else "none",
    }
    if report.cache:
        rows["kernel cache"] = report.cache
    if report.task_queue:
        rows["task queue"] = report.task_queue
    if report.bypasses_l2:
        plain = ", ".join(name for name, bypasses in report.bypasses_l2.items() if not bypasses)
        rows["L2 bypass"] = f"not built into {plain}" if plain else "built in"
    rows["ops"] = ", ".join(" ".join(op) for op in report.ops.items()) or "none installed"
    lines = [f"{name:<17}{value}" for name, value in rows.items()]

    if report.checks:
        lines.append("")
    for check in report.checks:
        verdict = "ok" if check["ok"] else "FAILED"
        lines.append(f"{verdict:<8}{check['kernel']:<22}{check['dtype']:<10}{check['detail']}")
    lines.append("")
    for each in report.timings:
        measured, predicted = each["measured_microseconds"], each["predicted_microseconds"]
        call = f"{each['kernel']} of {' and '.join(map(str, each['shapes']))}"
        lines.append(f"{call} took {measured:,.1f} us; the model predicts {predicted:,.1f}.")
    lines += [f"Warning: {warning}" for warning in report.warnings]
    lines += [f"Problem: {problem}" for problem in report.problems]
    passed = sum(check["ok"] for check in report.checks)
    verdict = "OK" if report.ok else "FAILED"
    lines.append(f"{verdict}: {passed} of {len(report.checks)} kernel checks passed.")
    return "\n".join(lines)
