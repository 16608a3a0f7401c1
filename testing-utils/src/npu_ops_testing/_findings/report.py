"""The findings of all the processes of a run. The runtime loads `Report` by an entry point."""

import importlib
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from npu_ops_testing._findings import profile, record
from npu_ops_testing._findings.rules import CARD, FALLBACK, RULES, VERDICTS, name_of, survey
from npu_ops_testing._findings.wording import short_path, size_in_words


def _advice(name: str) -> str | None:
    if wheel := survey()["wheels"].get(name):
        return f"{wheel} has a kernel for it"
    return "npu_ops.fuse would keep it on the card" if name in survey()["fusable"] else None


def _columns(finding: dict[str, Any]) -> list[str]:
    copied, count = finding["bytes_copied"], finding["count"]
    note = f" [{finding['name']}]" if copied is None else f", {size_in_words(copied)} copied"
    place = f"{short_path(finding['file'])}:{finding['line']}"
    return [finding["verdict"], finding["message"] + note, place, f"{count} times" * (count > 1)]


class Report:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._before = record.read(folder)  # of an outer run
        self._profiled_before = profile.counters.files(folder)
        self._profiles = False

    def configure(self, strict: bool, allowed: Sequence[str], profiles: bool = False) -> None:
        """For this process and those that it starts. Raises ValueError for an unknown name."""
        for name in allowed:
            if name not in RULES and not name.startswith("aten::"):
                raise ValueError(
                    f"no finding is named {name!r}. Name an op, as in aten::lgamma, or one of: "
                    + ", ".join(RULES)
                )
        if strict:
            os.environ[record.STRICT_VARIABLE] = "1"
        if allowed:
            os.environ[record.ALLOW_VARIABLE] = " ".join(allowed)
        self._profiles = profiles
        if profiles:
            os.environ[profile.VARIABLE] = "1"
            if "npu_ops_testing._findings.calls" in sys.modules:  # pytest has loaded the stand-in
                importlib.import_module("npu_ops_testing._findings.profiling").install()

    def data(self) -> dict[str, Any]:
        calls, copied = map(lambda now, then: now - then, record.read(self._folder), self._before)

        def worst_first(each: record.Finding) -> tuple[Any, ...]:
            return VERDICTS.index(RULES[each.rule].verdict), -copied[each], -calls[each], each

        findings = [
            {
                "name": name_of(each.rule, each.detail),
                "verdict": RULES[each.rule].verdict,
                "message": RULES[each.rule].message.format(each.detail),
                "file": each.file,
                "line": each.line,
                "count": calls[each],
                "bytes_copied": copied[each] if each.rule == FALLBACK else None,
                "advice": _advice(name_of(each.rule, each.detail)),
                "source": each.source or RULES[each.rule].source,
                "allowed": record.is_allowed(each),
            }
            for each in sorted(calls, key=worst_first)
        ]
        files = profile.counters.files(self._folder) - self._profiled_before
        return {
            "card": CARD,
            "torch_npu": survey()["version"],
            "findings": findings,
            "profile": profile.data(files) if self._profiles else None,
        }

    def lines(self) -> list[str]:
        found = self.data()
        lines = self._finding_lines([each for each in found["findings"] if not each["allowed"]])
        return lines + (profile.lines(found["profile"]) if self._profiles else [])

    @staticmethod
    def _finding_lines(findings: list[dict[str, Any]]) -> list[str]:
        if not findings:
            return []
        rows = [_columns(each) for each in findings]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = [f"npu-ops: on an {CARD} with torch_npu {survey()['version']}, this program would"]
        for finding, row in zip(findings, rows, strict=True):
            lines.append("  " + "  ".join(map(str.ljust, row, widths)).rstrip())
            if finding["advice"]:
                lines.append(" " * (widths[0] + 6) + finding["advice"])
        return lines
