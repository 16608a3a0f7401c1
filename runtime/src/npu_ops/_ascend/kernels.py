"""A kernel's first use on a device: from the cache or the compiler, checked, or else refused."""

import threading
import warnings
from dataclasses import dataclass
from typing import Any

from npu_ops import _cache, _ops
from npu_ops._ascend import cache, first_run, target
from npu_ops._native import core

_NO_HEADERS = (
    "because CANN's compiler finds no C++ standard headers. Install g++ (`apt-get install g++` or "
    "`yum install gcc-c++`), or name their folders with -I in NPU_OPS_COMPILER_OPTIONS"
)


@dataclass
class _Build:
    """What this process made of a kernel's source, which its other devices need not make again."""

    binary: bytes
    log: bytes
    fault: str = ""


_lock = threading.Lock()
_builds: dict[str, _Build] = {}
_warned: set[str] = set()


def settle(slot: Any) -> None:
    """Leave the kernel serving on its device, or refused with one warning."""
    with _lock:
        if slot.settled:
            return
        if problem := target.current().problem:
            topic = "every kernel"
            advice = "Every op keeps torch_npu's behaviour."
        elif problem := _admit(slot):
            topic = slot.kernel.name
            advice = "The op keeps torch_npu's behaviour."
        else:
            return
        slot.refuse(problem)
        if topic in _warned:
            return
        _warned.add(topic)
    message = f"npu_ops: {problem}. {advice} Run `npu-ops doctor` for a full report."
    warnings.warn(message, RuntimeWarning, stacklevel=2)


def cache_entry(kernel: Any) -> cache.Entry:
    here = target.current()
    source = core.device_source(kernel)
    return cache.Entry(kernel.name, source, here.options, here.chip, here.cann, here.packages)


def _admit(slot: Any) -> str | None:
    """Make the slot serve, or return why it cannot."""
    entry = cache_entry(slot.kernel)
    if entry.name not in _builds and (cached := _cached_or_build(slot, entry)) is not None:
        # It is checked here too: another card, or another overflow mode, may have passed it.
        if slot.admit(cached) is None:
            return None
        _build([slot.kernel], slot.device)

    build = _builds[entry.name]
    if not (fault := build.fault or slot.admit(build.binary)):
        if entry.read() is None:  # as when no child could try it
            entry.write(build.binary)
        return None
    problem = f"the kernel {slot.kernel.name} {fault}"
    if path := entry.write_log(build.log + f"\n{problem}\n".encode()):
        return f"{problem} (compile log: {path})"
    return f"{problem} (compile log: {build.log.decode(errors='replace').strip()})"


def _cached_or_build(slot: Any, entry: cache.Entry) -> bytes | None:
    """The cached binary. Without one, build all that its op lacks, one rank at a time."""
    if (cached := entry.read()) is not None:
        return cached
    of_op = next((op.kernels for op in _ops.imported() if slot.kernel in op.kernels), [slot.kernel])
    entries = {kernel: cache_entry(kernel) for kernel in of_op}
    with _cache.turn(min(each.name for each in entries.values())):
        if (cached := entry.read()) is not None:
            return cached
        others = [
            kernel
            for kernel, other in entries.items()
            if kernel is not slot.kernel and other.name not in _builds and other.read() is None
        ]
        _build([slot.kernel, *others], slot.device)
    return None


def _build(kernels: list[Any], device: int) -> None:
    """Compile the kernels, try them in a child process, and cache those that pass."""
    builds = {kernel: _compile(kernel) for kernel in kernels}
    compiled = [(kernel, build.binary) for kernel, build in builds.items() if not build.fault]
    verdicts = first_run.try_binaries(compiled, device)
    for kernel, build in builds.items():
        entry = cache_entry(kernel)
        if verdicts.get(kernel.name) == "":
            entry.write(build.binary)
        build.fault = verdicts.get(kernel.name, build.fault)
        _builds[entry.name] = build


def _compile(kernel: Any) -> _Build:
    here = target.current()
    source = core.device_source(kernel)
    try:
        binary, log = core.ascend.compile(source, f"{kernel.name}.asc", here.options)
    except core.ascend.CannError as error:
        binary, log = None, str(error).encode()
    if binary is not None:
        return _Build(binary, log)
    lacks_headers = b"'cstdint' file not found" in log
    return _Build(
        b"", log, f"did not compile, {_NO_HEADERS}" if lacks_headers else "did not compile"
    )
