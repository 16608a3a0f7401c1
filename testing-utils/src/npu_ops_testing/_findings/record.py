"""Counts findings in a mapped file for each process, so they outlive one that is killed.

A file has a line of JSON for each finding and place. It starts with two counters of a fixed width,
which are written over.
"""

import functools
import json
import mmap
import os
import sys
import sysconfig
import tempfile
import threading
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from _npu_ops_startup.process import TALLY_VARIABLE
from npu_ops_testing._findings.rules import RULES, name_of

STRICT_VARIABLE = "_NPU_OPS_STRICT"
ALLOW_VARIABLE = "_NPU_OPS_ALLOW"

_SUFFIX = ".findings"
_WIDTH = 20
_CALLS, _COPIED = range(2)
_NOT_THE_USERS = (*map(sysconfig.get_path, ("stdlib", "scripts")), "<frozen", "<eval_with_key")


class Finding(NamedTuple):
    rule: str
    detail: str
    file: str
    line: int


class _Counts:
    def __init__(self, folder: Path) -> None:
        descriptor, _ = tempfile.mkstemp(_SUFFIX, dir=folder)
        os.write(descriptor, b"\n")
        self._text = mmap.mmap(descriptor, 0)
        os.close(descriptor)
        self._starts: dict[Finding, int] = {}
        self._lock = threading.RLock()

    def add(self, finding: Finding, counter: int, amount: int) -> None:
        with self._lock:
            if (start := self._starts.get(finding)) is None:
                start = len(self._text)
                line = b"[%*d,%*d,%s]\n" % (_WIDTH, 0, _WIDTH, 0, json.dumps(finding).encode())
                self._text.resize(start + len(line))
                self._text[start:] = line
                self._starts[finding] = start
            start += 1 + counter * (_WIDTH + 1)
            field = slice(start, start + _WIDTH)
            self._text[field] = b"%*d" % (_WIDTH, int(self._text[field]) + amount)


@functools.cache
def _counts() -> _Counts | None:
    tally = Path(os.environ.get(TALLY_VARIABLE, ""))
    return _Counts(tally.parent) if tally.is_file() else None


os.register_at_fork(after_in_child=_counts.cache_clear)


def read(folder: Path) -> tuple[Counter[Finding], Counter[Finding]]:
    """The calls and the bytes copied, over all processes."""
    calls, copied = Counter[Finding](), Counter[Finding]()
    for path in folder.glob(f"*{_SUFFIX}"):
        # What follows the last newline is still being written.
        for line in path.read_bytes().split(b"\n")[1:-1]:
            count, size, fields = json.loads(line)
            calls[Finding(*fields)] += count
            copied[Finding(*fields)] += size
    return calls, copied


@functools.cache
def _distance(file: str) -> int:
    """0 for the user's own code, 1 for a library's, and 2 for torch's, Python's or ours."""
    _, installed, within = file.rpartition("-packages/")
    if installed:
        return 2 if within.startswith(("torch/", "npu_ops", "_npu_ops")) else 1
    return 2 if file.startswith(_NOT_THE_USERS) or "/npu_ops_testing/" in file else 0


def _place() -> tuple[str, int]:
    """The innermost line of the code that is nearest to the user."""
    frame = best = sys._getframe()
    least = _distance(best.f_code.co_filename)
    while least and (outer := frame.f_back):
        frame = outer
        if (distance := _distance(frame.f_code.co_filename)) < least:
            best, least = frame, distance
    return best.f_code.co_filename, best.f_lineno


def is_allowed(finding: Finding) -> bool:
    names = os.environ.get(ALLOW_VARIABLE, "").split()
    return finding.rule in names or name_of(finding.rule, finding.detail) in names


def notice(rule: str, detail: str = "") -> Finding:
    """Count a finding at the user's line. In a strict run, raise it too."""
    finding = Finding(rule, detail, *_place())
    if counts := _counts():
        counts.add(finding, _CALLS, 1)
    if STRICT_VARIABLE in os.environ and not is_allowed(finding):
        verdict, message, source = RULES[rule]
        name = name_of(rule, detail)
        raise RuntimeError(
            f"npu-ops: on a card, this call would {verdict}: {message.format(detail)} (see "
            f"{source}). To accept it, add `--allow {name}`, or `--npu-allow {name}` in pytest."
        )
    return finding


def add_copied(finding: Finding, size: int) -> None:
    if counts := _counts():
        counts.add(finding, _COPIED, size)
