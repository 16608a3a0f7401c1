"""A record of which kernels ran and which calls fell back."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from npu_ops._native import core


@dataclass(frozen=True)
class Launch:
    """One run of one of our kernels.

    The figures come from the checked backend's model of a card, and are None elsewhere.
    """

    kernel: str
    bytes_read: int | None = None
    bytes_written: int | None = None
    vector_cycles: int | None = None
    """Summed over the cores."""
    copy_sizes: dict[int, int] | None = None
    """How many copies there were of each size in bytes."""
    core_bytes: list[int] | None = None
    core_cycles: list[int] | None = None


class Trace:
    """What ran, on any thread, while `trace()` was open. Prints as a table."""

    def __init__(self) -> None:
        self._events = core.Trace()

    @property
    def launches(self) -> list[Launch]:
        """Our kernels, in order."""
        return [Launch(**fields) for fields in self._events.launches()]

    @property
    def fallbacks(self) -> list[str]:
        """The aten overloads that ran on something other than our kernels, in order."""
        return list(self._events.fallbacks())

    @property
    def reasons(self) -> list[str]:
        """Each call that one of our kernels might have served and did not, with the reason."""
        return list(self._events.refusals())

    def __repr__(self) -> str:
        calls = Counter(("kernel", launch.kernel) for launch in self.launches)
        calls.update(("fallback", name) for name in self.fallbacks)
        calls.update(("not ours", reason) for reason in self.reasons)
        if not calls:
            return "no kernels and no fallbacks"
        rows = [f"{count:>5}  {kind:<8}  {name}" for (kind, name), count in calls.items()]
        return "\n".join(["calls  ran as    name", *rows])


@contextmanager
def trace(*, strict: bool = False) -> Iterator[Trace]:
    """Record launches and fallbacks on every thread.

    With `strict`, leaving the block raises RuntimeError if a call to an imported op or a fused
    function fell back.
    """
    record = Trace()
    try:
        yield record
    finally:
        record._events.close()
    if strict and (refusals := dict.fromkeys(record.reasons)):
        raise RuntimeError("npu_ops: these calls fell back: " + "; ".join(refusals))
