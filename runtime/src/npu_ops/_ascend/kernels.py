"""A kernel's first use on a device: from the cache or the compiler, checked, or else refused."""

import threading
import warnings
from dataclasses import dataclass
from typing import Any

from npu_ops import _cache, _source
from npu_ops._ascend import cache, first_run, target
from npu_ops._native import core

_NO_L2_HINT = "-DNPU_OPS_NO_L2_HINT"
# A large kernel may jump further than one instruction can say. Huawei's remedy is a flag that the
# run-time compiler is not documented to take, so only a kernel that needs the flag gets it.
_JUMP_TOO_FAR = b"out of jump/jumpc imm range"
_LONG_JUMPS = ("-mllvm", "-cce-aicore-jump-expand=true")
_NO_HEADERS = (
    "because CANN's compiler finds no C++ standard headers. Install g++ (`apt-get install g++` or "
    "`yum install gcc-c++`), or name their folders with -I in NPU_OPS_COMPILER_OPTIONS"
)


@dataclass
class _Build:
    """What this process made of a kernel's source, which its other devices need not make again."""

    binary: bytes = b""
    log: bytes = b""
    fault: str = ""
    bypasses_l2: bool = False

    def store(self, entry: cache.Entry) -> None:
        entry.write(bytes([self.bypasses_l2]) + self.binary)


_lock = threading.Lock()
_builds: dict[str, _Build] = {}
_warned: dict[str, object] = {}

bypasses_l2: dict[str, bool] = {}
"""For each kernel that serves, whether its binary can read past L2."""


def settle(slot: Any, capturing: bool) -> None:
    """Leave the kernel serving on its device, or refused with one warning."""
    if capturing:
        _warn_once(
            f"capturing {slot.kernel.name}",
            f"the kernel {slot.kernel.name} is not warm while a graph is being captured, so the "
            "graph gets torch_npu's op, which fails there if it falls back to the CPU. Call "
            "npu_ops.warm() before capturing.",
        )
        return
    with _lock:
        if slot.settled:
            return
        if problem := target.current().problem:
            topic, subject = "every kernel", "Every op"
        elif problem := _admit(slot):
            topic, subject = cache_entry(slot.kernel).name, "The op"  # kernels may share a name
        else:
            return
        slot.refuse(problem)
    advice = f"{subject} keeps torch_npu's behaviour. Run `npu-ops doctor` for a full report."
    _warn_once(topic, f"{problem}. {advice}")


def _warn_once(topic: str, message: str) -> None:
    mine = object()
    if _warned.setdefault(topic, mine) is mine:
        warnings.warn(f"npu_ops: {message}", RuntimeWarning, stacklevel=3)


def cache_entry(kernel: Any) -> cache.Entry:
    here = target.current()
    source = _source.for_card(core.device_source(kernel))
    return cache.Entry(kernel.name, source, here.options, here.chip, here.cann, here.packages)


def _admit(slot: Any) -> str | None:
    """Make the slot serve, or return why it cannot."""
    kernel, entry = slot.kernel, cache_entry(slot.kernel)
    if entry.name not in _builds and (cached := _cached_or_build(slot, entry)) is not None:
        # It is checked here too: another card, or another overflow mode, may have passed it.
        if slot.admit(cached[1:]) is None:
            bypasses_l2[kernel.name] = bool(cached[0])
            return None
        _build([kernel], slot.device)

    build = _builds[entry.name]
    fault = build.fault or slot.admit(build.binary)
    if fault and not build.fault and _has_plainer(build):  # as when no child could try it
        _build([kernel], slot.device, l2_hint=False)
        return _admit(slot)
    if not fault:
        bypasses_l2[kernel.name] = build.bypasses_l2
        if entry.read() is None:
            build.store(entry)
        return None
    problem = f"the kernel {kernel.name} {fault}"
    if path := entry.write_log(build.log + f"\n{problem}\n".encode()):
        return f"{problem} (compile log: {path})"
    return f"{problem} (compile log: {build.log.decode(errors='replace').strip()})"


def _cached_or_build(slot: Any, entry: cache.Entry) -> bytes | None:
    """The cached binary. Without one, build all that its library lacks, one rank at a time."""
    if (cached := entry.read()) is not None:
        return cached
    entries = {kernel: cache_entry(kernel) for kernel in (slot.kernel, *slot.kernel.siblings)}
    earlier = {kernel: each.read_failure() for kernel, each in entries.items()}
    with _cache.turn(min(each.name for each in entries.values())):
        # What failed while this rank waited would fail again, and keep the others waiting longer.
        for kernel, each in entries.items():
            if (failure := each.read_failure()) not in (b"", earlier[kernel]):
                _, fault, log = failure.split(b"\0", 2)
                _builds.setdefault(each.name, _Build(log=log, fault=fault.decode()))
        if (cached := entry.read()) is not None:
            return cached
        if entry.name not in _builds:
            lacking = {k: each for k, each in entries.items() if each.name not in _builds}
            _build(
                [k for k, each in lacking.items() if k is slot.kernel or not each.read()],
                slot.device,
            )
    return None


def _build(kernels: list[Any], device: int, *, l2_hint: bool = True) -> None:
    """Compile the kernels, try them in a child process, and cache those that pass."""
    builds = {kernel: _compile(kernel, l2_hint) for kernel in kernels}
    compiled = [(kernel, build.binary) for kernel, build in builds.items() if not build.fault]
    verdicts = first_run.try_binaries(compiled, device)
    again = []
    for kernel, build in builds.items():
        entry = cache_entry(kernel)
        build.fault = verdicts.get(kernel.name, build.fault)
        if build.fault and _has_plainer(build):
            again.append(kernel)
            continue
        if build.fault:
            entry.write_failure(build.fault, build.log)
        elif kernel.name in verdicts:
            build.store(entry)
        _builds[entry.name] = build
    if again:
        _build(again, device, l2_hint=False)


def _has_plainer(build: _Build) -> bool:
    """Whether to try again without the macro that lets an A2 read past L2. It causes no hang."""
    hinted = build.bypasses_l2 and target.current().needs_l2_hint
    return hinted and not build.fault.startswith(first_run.TIMED_OUT)


def _compile(kernel: Any, l2_hint: bool) -> _Build:
    here = target.current()
    options = here.options if l2_hint else [*here.options, _NO_L2_HINT]
    source = _source.for_card(core.device_source(kernel))
    try:
        binary, log = core.ascend.compile(source, "kernel.asc", options)
        if binary is None and _JUMP_TOO_FAR in log:
            binary, log = core.ascend.compile(source, "kernel.asc", [*options, *_LONG_JUMPS])
    except core.ascend.CannError as error:
        binary, log = None, str(error).encode()
    fault = "" if binary is not None else "did not compile"
    if fault and b"'cstdint' file not found" in log:
        fault += f", {_NO_HEADERS}"
    return _Build(binary or b"", log, fault, _NO_L2_HINT not in options)
