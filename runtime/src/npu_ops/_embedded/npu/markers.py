"""`torch.npu.mstx`: a card's profiling markers, which show in torch's profiler here."""

import itertools
import threading
from typing import Any

from torch.profiler import record_function

__all__ = ["mstx"]

_ids = itertools.count(1)
_open: dict[int, record_function] = {}


class _Stacks(threading.local):
    def __init__(self) -> None:
        self.by_domain: dict[str, list[int]] = {}


_stacks = _Stacks()


class mstx:
    @staticmethod
    def mark(message: str, stream: Any = None, domain: str = "default") -> None:
        mstx.range_end(mstx.range_start(message))

    @staticmethod
    def range_start(message: str, stream: Any = None, domain: str = "default") -> int:
        range_id = next(_ids)
        _open[range_id] = record_function(message).__enter__()
        return range_id

    @staticmethod
    def range_end(range_id: int, domain: str = "default") -> None:
        """As on a card, a marker never stops the program: an unknown id is ignored."""
        if record := _open.pop(range_id, None):
            record.__exit__(None, None, None)

    @staticmethod
    def range_push(message: str, stream: Any = None, domain: str = "default") -> int:
        """Open a nested range on this thread, and return its depth from 0."""
        stack = _stacks.by_domain.setdefault(domain, [])
        stack.append(mstx.range_start(message))
        return len(stack) - 1

    @staticmethod
    def range_pop(domain: str = "default") -> int:
        """Close the innermost range, and return its depth, or -1 if there is none."""
        if not (stack := _stacks.by_domain.get(domain)):
            return -1
        mstx.range_end(stack.pop())
        return len(stack)

    @staticmethod
    def mstx_range(message: str, stream: Any = None, domain: str = "default") -> record_function:
        """A decorator that puts each call in a range."""
        return record_function(message)
