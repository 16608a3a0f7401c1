"""The folder that keeps compiled kernels and bridges, which ranks and machines may share."""

import contextlib
import fcntl
import hashlib
import json
import os
import re
import stat
import uuid
from collections.abc import Iterator
from pathlib import Path

_DIGEST_SIZE = hashlib.sha256().digest_size


def default_folder() -> Path | None:
    """None for a user without a home. It holds code that we load, so only its owner may write."""
    try:
        place = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "npu-ops"
    except RuntimeError:
        return None
    with contextlib.suppress(OSError):
        if place.stat().st_mode & (stat.S_IWGRP | stat.S_IWOTH):
            place.chmod(stat.S_IRWXU)
    return place


def folder() -> Path | None:
    chosen = os.environ.get("NPU_OPS_CACHE_DIR")
    return Path(chosen) if chosen else default_folder()


def create(place: Path) -> None:
    """Make a folder in the cache. One that the user has named follows the umask, to be shared."""
    if not os.environ.get("NPU_OPS_CACHE_DIR") and (root := default_folder()):
        for each in [*reversed(root.parents), root]:
            if not each.is_dir():
                each.mkdir(stat.S_IRWXU, exist_ok=True)
    place.mkdir(parents=True, exist_ok=True)


@contextlib.contextmanager
def turn(name: str) -> Iterator[None]:
    """Wait while another process does the work `name`. A process that dies gives up its turn.

    Results are renamed into place whole, so a folder that cannot be locked only costs time.
    """
    with contextlib.ExitStack() as held:
        if place := folder():
            with contextlib.suppress(OSError):
                create(place / "locks")
                # Unlike flock, this kind of lock is not inherited by a fork.
                fcntl.lockf(held.enter_context((place / "locks" / name).open("a")), fcntl.LOCK_EX)
        yield


class Entry:
    """The place of one binary. `inputs` is everything that the binary depends on.

    It is renamed into place whole and ends with a digest, so reading needs no lock. A cache that
    cannot be read or written only costs compile time.
    """

    def __init__(self, name: str, *inputs: object) -> None:
        key = hashlib.sha256(json.dumps(inputs, sort_keys=True).encode()).hexdigest()
        self.name = f"{re.sub(r'[^A-Za-z0-9_]', '_', name)[:100]}-{key[:32]}"
        self.file_name = f"{self.name}.bin"

    def read(self) -> bytes | None:
        """The binary, unless it is missing or damaged."""
        content = read(self.file_name)
        binary, digest = content[:-_DIGEST_SIZE], content[-_DIGEST_SIZE:]
        return binary if digest == self._digest(binary) else None

    def write(self, binary: bytes) -> Path | None:
        return publish(self.file_name, binary + self._digest(binary))

    def _digest(self, binary: bytes) -> bytes:
        return hashlib.sha256(self.name.encode() + binary).digest()


def read(name: str) -> bytes:
    with contextlib.suppress(OSError):
        if place := folder():
            return (place / name).read_bytes()
    return b""


def publish(name: str, content: bytes) -> Path | None:
    if (place := folder()) is None:
        return None
    partial = place / f".{uuid.uuid4().hex}.partial"
    try:
        create((place / name).parent)
        partial.write_bytes(content)
        return partial.replace(place / name)
    except OSError:
        with contextlib.suppress(OSError):
            partial.unlink()
        return None
