"""The folder that keeps compiled kernels and bridges, which ranks and machines may share."""

import contextlib
import fcntl
import os
from collections.abc import Iterator
from pathlib import Path


def default_folder() -> Path | None:
    """None for a user without a home."""
    try:
        return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "npu-ops"
    except RuntimeError:
        return None


def folder() -> Path | None:
    chosen = os.environ.get("NPU_OPS_CACHE_DIR")
    return Path(chosen) if chosen else default_folder()


@contextlib.contextmanager
def turn(name: str) -> Iterator[None]:
    """Wait while another process does the work `name`. A process that dies gives up its turn.

    Results are renamed into place whole, so a folder that cannot be locked only costs time.
    """
    with contextlib.ExitStack() as held:
        if place := folder():
            with contextlib.suppress(OSError):
                (place / "locks").mkdir(parents=True, exist_ok=True)
                # Unlike flock, this kind of lock is not inherited by a fork.
                fcntl.lockf(held.enter_context((place / "locks" / name).open("a")), fcntl.LOCK_EX)
        yield
