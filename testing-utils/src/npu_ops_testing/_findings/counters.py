"""Counters in a mapped file for each process of a run, so they outlive one that is killed.

A file has a line of JSON for each key. It starts with counters of a fixed width, which are written
over, so a long run takes no more room than a short one.
"""

import json
import mmap
import os
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from _npu_ops_startup.process import TALLY_VARIABLE

Key = tuple[Any, ...]

_WIDTH = 20


class Counters:
    """`count` counters for each key. The files of one kind end in `suffix`."""

    def __init__(self, suffix: str, count: int) -> None:
        self._suffix, self._count = suffix, count
        self._forget()
        os.register_at_fork(after_in_child=self._forget)

    def _forget(self) -> None:
        self._text: mmap.mmap | None = None
        self._starts: dict[Key, int] = {}
        self._lock = threading.RLock()

    def _open(self) -> mmap.mmap | None:
        tally = Path(os.environ.get(TALLY_VARIABLE, ""))
        if not tally.is_file():
            return None
        descriptor, _ = tempfile.mkstemp(self._suffix, dir=tally.parent)
        os.write(descriptor, b"\n")
        text = mmap.mmap(descriptor, 0)
        os.close(descriptor)
        return text

    def add(self, key: Key, *amounts: int) -> None:
        """Add to the key's first counters. Outside a run, this does nothing."""
        with self._lock:
            text = self._text = self._text or self._open()
            if text is None:
                return
            if (start := self._starts.get(key)) is None:
                start = len(text)
                line = b"[%s%s]\n" % (b"%*d," % (_WIDTH, 0) * self._count, json.dumps(key).encode())
                text.resize(start + len(line))
                text[start:] = line
                self._starts[key] = start
            for amount in amounts:
                field = slice(start + 1, start + 1 + _WIDTH)
                text[field] = b"%*d" % (_WIDTH, int(text[field]) + amount)
                start = field.stop

    def files(self, folder: Path) -> set[Path]:
        return set(folder.glob(f"*{self._suffix}"))

    @staticmethod
    def read(file: Path) -> Iterator[tuple[Key, list[int]]]:
        # What follows the last newline is still being written.
        for line in file.read_bytes().split(b"\n")[1:-1]:
            *counts, key = json.loads(line)
            yield tuple(key), counts
