"""Python source under construction. A warm call runs only such code, and no loop over a plan."""

import concurrent.futures.thread  # noqa: F401  (see the hooks for a fork, below)
import math
import os
import threading
from collections.abc import Callable, Iterable, Sequence
from typing import Any

LOCK = threading.RLock()
"""For tracing and planning, which torch does not expect on two threads at once."""
# A fork waits for a trace to end, since the child would inherit the locks that the trace holds.
# Hooks run last one first, so this waits before those of thread pools and logging take their locks.
os.register_at_fork(
    before=LOCK.acquire,
    after_in_parent=LOCK.release,
    after_in_child=LOCK._at_fork_reinit,  # type: ignore[attr-defined]
)
MISS = object()
"""What a script's function returns for a call that it was not written for."""
OVERLAP = object()
"""What it returns if a tensor that it would update shares memory with another."""


class Untraceable(Exception):
    """A function has to run unfused. The argument says what to change, if anything is amiss."""

    def __init__(self, reason: str, holds_while: "Script | None" = None) -> None:
        super().__init__(reason)
        self.holds_while = holds_while
        """Checks on a call's `values` and `sizes`. A call that fails one may yet be a formula."""


class RefusedLine(Untraceable):
    """Its reason begins with the file and line that cannot be traced."""


class Script:
    """Checks, which may define names, and then a body. Objects enter it by name, never as text."""

    def __init__(self) -> None:
        self.namespace: dict[str, Any] = {"MISS": MISS, "math": math}
        self.checks: dict[str, None] = {}
        self._names: dict[int, str] = {}

    def constant(self, value: Any) -> str:
        name = self._names.setdefault(id(value), f"c{len(self._names)}")
        self.namespace[name] = value
        return name

    def sibling(self) -> "Script":
        """One with no code, in which this one's constants have the same names."""
        script = Script()
        script.namespace, script._names = self.namespace, self._names
        return script

    def define(self, target: str, code: str) -> None:
        self.checks[f"{target} = {code}"] = None

    def require(self, condition: str) -> None:
        self.checks[f"if not ({condition}): return MISS"] = None

    def function(self, parameters: Sequence[str], body: Sequence[str]) -> Callable[..., Any]:
        lines = [
            f"def fused({', '.join(parameters)}):",
            "  try:",
            *(f"    {line}" for line in self.checks or ["pass"]),
            "  except Exception:",
            "    return MISS",
            *(f"  {line}" for line in body),
        ]
        exec(compile("\n".join(lines), "<npu_ops.fuse>", "exec"), self.namespace)
        function: Callable[..., Any] = self.namespace.pop("fused")
        return function


def as_tuple(items: Iterable[str]) -> str:
    return f"({''.join(f'{item}, ' for item in items)})"
