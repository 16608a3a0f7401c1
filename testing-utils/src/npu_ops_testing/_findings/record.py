"""Counts each finding at the line of the user's code that led to it."""

import functools
import os
import sys
import sysconfig
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from npu_ops_testing._findings.counters import Counters
from npu_ops_testing._findings.rules import RULES, USE_THE_AI_CPU, name_of

STRICT_VARIABLE = "_NPU_OPS_STRICT"
ALLOW_VARIABLE = "_NPU_OPS_ALLOW"

_counters = Counters(".findings", 2)  # calls, and bytes copied
_NOT_THE_USERS = (*map(sysconfig.get_path, ("stdlib", "scripts")), "<frozen", "<eval_with_key")


class Finding(NamedTuple):
    rule: str
    detail: str
    source: str
    """If it is more exact than the rule's, and else empty."""
    file: str
    line: int


def read(folder: Path) -> tuple[Counter[Finding], Counter[Finding]]:
    """The calls and the bytes copied, over all processes."""
    calls, copied = Counter[Finding](), Counter[Finding]()
    for file in _counters.files(folder):
        for key, (count, size) in _counters.read(file):
            calls[Finding(*key)] += count
            copied[Finding(*key)] += size
    return calls, copied


@functools.cache
def distance_of(file: str) -> int:
    """0 for the user's own code, 1 for a library's, and 2 for torch's, Python's or ours."""
    _, installed, within = file.rpartition("-packages/")
    if installed:
        return 2 if within.startswith(("torch/", "npu_ops", "_npu_ops")) else 1
    return 2 if file.startswith(_NOT_THE_USERS) or "/npu_ops_testing/" in file else 0


def _place() -> tuple[str, int]:
    """The innermost line of the code that is nearest to the user."""
    frame = best = sys._getframe()
    least = distance_of(best.f_code.co_filename)
    while least and (outer := frame.f_back):
        frame = outer
        if (distance := distance_of(frame.f_code.co_filename)) < least:
            best, least = frame, distance
    return best.f_code.co_filename, best.f_lineno


def is_allowed(finding: Finding) -> bool:
    names = os.environ.get(ALLOW_VARIABLE, "").split()
    return finding.rule in names or name_of(finding.rule, finding.detail) in names


def notice(rule: str, detail: str = "", source: str = "") -> Finding:
    """Count a finding at the user's line. In a strict run, raise it too."""
    finding = Finding(rule, detail, source, *_place())
    _counters.add(finding, 1)
    verdict, message, listed_source = RULES[rule]
    if STRICT_VARIABLE in os.environ and verdict != USE_THE_AI_CPU and not is_allowed(finding):
        name = name_of(rule, detail)
        raise RuntimeError(
            f"npu-ops: on a card, this call would {verdict}: {message.format(detail)} (see "
            f"{source or listed_source}). To accept it, add `--allow {name}`, or "
            f"`--npu-allow {name}` in pytest."
        )
    return finding


def add_copied(finding: Finding, size: int) -> None:
    _counters.add(finding, 0, size)
