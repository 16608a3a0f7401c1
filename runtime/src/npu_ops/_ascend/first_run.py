"""A binary's first run, in a child process: a fault stops every stream of its process's context."""

import json
import pickle
import signal
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from npu_ops._native import LIBRARY, core

TIME_LIMIT_SECONDS = 120.0
TIMED_OUT = "did not finish its first run"

# Any other signal was sent to the child, as to a job's process group or for lack of memory.
_CRASHES = {
    signal.SIGABRT,
    signal.SIGBUS,
    signal.SIGFPE,
    signal.SIGILL,
    signal.SIGSEGV,
    signal.SIGSYS,
    signal.SIGTRAP,
}
_MOST_INTERRUPTIONS = 3


def try_binaries(binaries: Sequence[tuple[Any, bytes]], device: int) -> dict[str, str]:
    """By kernel name, what its binary did wrong, or "". One that no child could try is left out."""
    verdicts: list[str] = []
    # A child stops at a failure, which may have stopped its device.
    while len(verdicts) < len(binaries):
        if not (more := _run_child(binaries[len(verdicts) :], device)):
            break
        verdicts += more
    return {kernel.name: fault for (kernel, _), fault in zip(binaries, verdicts, strict=False)}


def _run_child(
    binaries: Sequence[tuple[Any, bytes]], device: int, interruptions: int = 0
) -> list[str]:
    kernels = [(core.ascend.library_of(kernel), kernel.name, binary) for kernel, binary in binaries]
    try:
        child = subprocess.run(
            [sys.executable or "", "-I", "-S", Path(__file__).with_name("child.py")],
            input=pickle.dumps((str(LIBRARY), device, kernels)),
            capture_output=True,
            timeout=TIME_LIMIT_SECONDS,
            check=False,
        )
        output = child.stdout
        status = child.returncode
        if status < 0 and -status not in _CRASHES:
            if interruptions < _MOST_INTERRUPTIONS:
                return _run_child(binaries, device, interruptions + 1)
            status = 0
        ending = status and f"ended its first run's process with status {status}"
    except subprocess.TimeoutExpired as expired:
        output = expired.stdout or b""
        ending = f"{TIMED_OUT} within {TIME_LIMIT_SECONDS:g} seconds"
    except OSError:
        return []
    _, opened, lines = output.partition(b'"open"\n')
    verdicts: list[str] = [json.loads(line) for line in lines.splitlines()]
    if opened and ending and not any(verdicts) and len(verdicts) < len(binaries):
        verdicts.append(ending)
    return verdicts
