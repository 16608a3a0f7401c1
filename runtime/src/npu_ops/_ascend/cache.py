"""Compiled kernels on disk. A cache that cannot be read or written only costs compile time.

An entry is renamed into place whole and starts with a digest of the rest, so reading needs no lock.
"""

import contextlib
import hashlib
import json
import re
import tempfile
import uuid
from pathlib import Path

from npu_ops._cache import folder

_DIGEST_SIZE = hashlib.sha256().digest_size


class Entry:
    """The place of one binary. `inputs` is everything that the binary depends on."""

    def __init__(self, name: str, *inputs: object) -> None:
        key = hashlib.sha256(json.dumps(inputs, sort_keys=True).encode()).hexdigest()
        self.name = f"{re.sub(r'[^A-Za-z0-9_]', '_', name)[:100]}-{key[:32]}"

    def read(self) -> bytes | None:
        """The binary, unless it is missing or damaged."""
        content = _read(f"{self.name}.bin")
        digest, binary = content[:_DIGEST_SIZE], content[_DIGEST_SIZE:]
        return binary if digest == self._digest(binary) else None

    def write(self, binary: bytes) -> None:
        _publish(f"{self.name}.bin", self._digest(binary) + binary)

    def read_failure(self) -> bytes:
        """The last failure to make the binary. No two are equal, so a new one can be told."""
        return _read(f"failures/{self.name}")

    def write_failure(self, fault: str, log: bytes) -> None:
        _publish(
            f"failures/{self.name}", b"\0".join((uuid.uuid4().hex.encode(), fault.encode(), log))
        )

    def write_log(self, log: bytes) -> Path | None:
        """Keep a log in the cache, or failing that among temporary files, and return where."""
        if path := _publish(f"{self.name}.log", log):
            return path
        try:
            with tempfile.NamedTemporaryFile(prefix=self.name, suffix=".log", delete=False) as file:
                file.write(log)
        except OSError:
            return None
        return Path(file.name)

    def _digest(self, binary: bytes) -> bytes:
        return hashlib.sha256(self.name.encode() + binary).digest()


def _read(name: str) -> bytes:
    with contextlib.suppress(OSError):
        if place := folder():
            return (place / name).read_bytes()
    return b""


def _publish(name: str, content: bytes) -> Path | None:
    if (place := folder()) is None:
        return None
    partial = place / f".{uuid.uuid4().hex}.partial"
    try:
        (place / name).parent.mkdir(parents=True, exist_ok=True)
        partial.write_bytes(content)
        return partial.replace(place / name)
    except OSError:
        with contextlib.suppress(OSError):
            partial.unlink()
        return None
