"""A card's binary in the kernel cache, with what went wrong in making it."""

import tempfile
import uuid
from pathlib import Path

from npu_ops import _cache


class Entry(_cache.Entry):
    def read_failure(self) -> bytes:
        """The last failure to make the binary. No two are equal, so a new one can be told."""
        return _cache.read(f"failures/{self.name}")

    def write_failure(self, fault: str, log: bytes) -> None:
        _cache.publish(
            f"failures/{self.name}", b"\0".join((uuid.uuid4().hex.encode(), fault.encode(), log))
        )

    def write_log(self, log: bytes) -> Path | None:
        """Keep a log in the cache, or failing that among temporary files, and return where."""
        if path := _cache.publish(f"{self.name}.log", log):
            return path
        try:
            with tempfile.NamedTemporaryFile(prefix=self.name, suffix=".log", delete=False) as file:
                file.write(log)
        except OSError:
            return None
        return Path(file.name)
