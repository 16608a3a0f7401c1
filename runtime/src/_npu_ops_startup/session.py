"""What `npu-ops run` and its pytest plugin share: the environment, and the account of the run."""

import importlib.util
import json
import os
import reprlib
import shutil
import struct
import subprocess
import sys
import tempfile
import weakref
from collections import Counter
from collections.abc import Callable, Sequence
from importlib import metadata
from pathlib import Path

from _npu_ops_startup.process import STAND_IN_VARIABLE, TALLY_VARIABLE

DEFAULT_DEVICES = 8
MAX_DEVICES = 64

_SITE = str(Path(__file__).with_name("site"))
# A count, a key and a name, as csrc/launch/tally.cpp writes them. The first two rows count
# fallbacks and copies, and have no name.
_ROW = struct.Struct("Q8x48s")
_ROWS = 1024
_FALLBACKS, _COPIES = _UNNAMED = ("other calls", "copies and casts")


class CannotRun(Exception):
    """Its message says what the user can do."""


def parse_devices(text: str) -> int:
    if (digits := text.lstrip("0")) not in map(str, range(1, MAX_DEVICES + 1)):
        raise CannotRun(f"{reprlib.repr(text)} is not a number of devices from 1 to {MAX_DEVICES}")
    return int(digits)


def _has_card() -> bool:
    """Asks in another process, since a torch_npu that fails to load spoils this one."""
    if "torch_npu._C" not in sys.modules and not importlib.util.find_spec("torch_npu"):
        return False
    probe = "import torch_npu._C, torch; raise SystemExit(torch.npu.device_count() == 0)"
    answer = subprocess.run(
        [sys.executable, "-c", probe], stdin=subprocess.DEVNULL, capture_output=True, check=False
    )
    return answer.returncode == 0


def _choose_backend() -> str:
    backend = os.environ.get("NPU_OPS_BACKEND") or "auto"
    if backend not in ("auto", "ascend", "host", "checked"):
        raise CannotRun(
            f"NPU_OPS_BACKEND={backend!r} runs no kernels. Unset it, or use one of: auto, ascend, "
            "host, checked"
        )
    if backend == "auto":
        return "ascend" if _has_card() else "host"
    return backend


def _check_writable(path: Path) -> None:
    """Raises OSError, and changes nothing, since the command may never start."""
    existed = os.path.lexists(path)
    path.open("a").close()
    if not existed:
        path.unlink()


class Session:
    """One run. `variables` are what its processes need added to their environment."""

    def __init__(self, devices: int | None = None) -> None:
        self.backend = _choose_backend()
        self.variables = {"NPU_OPS_BACKEND": self.backend}
        stand_in = {each.name: each for each in metadata.entry_points(group="npu_ops.stand_in")}
        if stand_in:
            self.variables[STAND_IN_VARIABLE] = stand_in["torch_npu"].module
        if self.backend != "ascend":
            if not stand_in:
                raise CannotRun(
                    "without a card, the stand-in for torch_npu is needed. "
                    "Install it with `pip install npu-ops-testing`"
                )
            count = devices or parse_devices(os.getenv("NPU_OPS_DEVICES") or str(DEFAULT_DEVICES))
            self.variables |= {"NPU_OPS_DEVICES": str(count), "TORCH_DEVICE_BACKEND_AUTOLOAD": "0"}
        folders = filter(None, [_SITE, os.environ.get("PYTHONPATH")])
        self.variables["PYTHONPATH"] = os.pathsep.join(folders)

        # A run within a run counts in the outer one's file, so that both see its launches.
        self._tally = Path(os.environ.get(TALLY_VARIABLE, ""))
        if not self._tally.is_file():
            try:
                folder = tempfile.mkdtemp(prefix="npu-ops-run-")
                weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
                self._tally = Path(folder, "tally")
                self._tally.write_bytes(bytes(_ROWS * _ROW.size))
            except OSError as error:
                raise CannotRun(f"{error}. Set TMPDIR to a folder that you can write to") from None
        self.variables[TALLY_VARIABLE] = str(self._tally)
        self._before = self._counts()
        # What a card would do otherwise. A card speaks for itself.
        on_card = self.backend == "ascend"
        self._findings = None if on_card else stand_in["report"].load()(self._tally.parent)
        self._report: Path | None = None

    def configure(
        self, strict: bool, allowed: Sequence[str], report: str | None, profile: bool
    ) -> None:
        """Take the options of `add_options`. They reach other processes through os.environ."""
        if profile and not self._findings:
            raise CannotRun(
                "the profile models a card from the embedded device. Set NPU_OPS_BACKEND=host, or "
                "measure this card with torch_npu.profiler"
            )
        try:
            if self._findings:
                self._findings.configure(strict, allowed, profile)
            if report is not None:
                self._report = Path(report).absolute()
                _check_writable(self._report)
        except ValueError as error:
            raise CannotRun(str(error)) from None
        except OSError as error:
            raise CannotRun(f"cannot write the report to {report!r}: {error.strerror}") from None

    def _counts(self) -> Counter[str]:
        counts: Counter[str] = Counter()
        if self._tally.exists():  # the command may have emptied the temporary folder
            for row, (count, name) in enumerate(_ROW.iter_unpack(self._tally.read_bytes())):
                kernel = name.rstrip(b"\0").decode(errors="replace")
                counts[_UNNAMED[row] if row < len(_UNNAMED) else kernel] += count
        return counts

    def finish(self) -> list[str]:
        """Write the report, if one is wanted, and give the lines on what ran in all processes."""
        kernels = self._counts() - self._before
        fallbacks, copies = kernels.pop(_FALLBACKS, 0), kernels.pop(_COPIES, 0)
        lines = self._findings.lines() if self._findings else []
        if self._report:
            data = {"backend": self.backend, "kernels": kernels, "other_calls": fallbacks}
            data |= {"copies": copies} | dict.fromkeys(["card", "torch_npu", "findings", "profile"])
            data |= self._findings.data() if self._findings else {}
            try:
                self._report.write_text(json.dumps(data, indent=2) + "\n")
            except OSError as error:
                lines.append(f"npu-ops: cannot write the report: {error}")
        return [*lines, self._last_line(kernels, fallbacks, copies)]

    def _last_line(self, kernels: Counter[str], fallbacks: int, copies: int) -> str:
        if not kernels and not fallbacks:
            if copies:
                return f"npu-ops: only copies and casts ran on npu: {copies}"
            # Only our own kernels are counted on a card.
            nothing = "nothing of ours" if self.backend == "ascend" else "nothing"
            return f"npu-ops: warning: {nothing} ran on npu"
        listed = ", ".join(f"{kernel} {count}" for kernel, count in sorted(kernels.items()))
        line = f"npu-ops: kernels on the {self.backend} backend: {listed or 'none'}"
        return f"{line}; other calls on npu: {fallbacks}" if fallbacks else line


def add_options(add: Callable[..., object], prefix: str) -> None:
    """Declare the options that `Session.configure` takes, to argparse or to pytest."""
    add(f"{prefix}strict", action="store_true", help="raise each finding at its call")
    add(f"{prefix}allow", action="append", default=[], metavar="NAME", help="accept this finding")
    add(f"{prefix}report", metavar="FILE", help="write all that is reported as JSON")
    add(f"{prefix}profile", action="store_true", help="rank functions by modelled time on a card")
