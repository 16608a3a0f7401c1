"""A kernel's first use on a device: from the cache or the compiler, checked, or else refused."""

import threading
import warnings
from typing import Any

from npu_ops._ascend import cache, target
from npu_ops._native import core

_lock = threading.Lock()
# What the other devices of this process need not compile, or fail to compile, again.
_compiled: dict[str, tuple[bytes | None, bytes]] = {}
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
    return cache.Entry(
        kernel.name, source, target.OPTIONS, here.chip, here.cann, here.compiler_versions
    )


def _admit(slot: Any) -> str | None:
    """Make the slot serve, or return why it cannot."""
    name, entry = slot.kernel.name, cache_entry(slot.kernel)
    # A cached binary is checked too: another card, driver or overflow mode may have written it.
    cached = entry.read()
    if cached is not None and slot.admit(cached) is None:
        return None

    binary, log = _compile(slot.kernel)
    if binary is None:
        fault = "did not compile"
    elif (fault := slot.admit(binary)) is None:
        entry.write(binary)
        return None
    problem = f"the kernel {name} {fault}"
    if path := entry.write_log(log + f"\n{problem}\n".encode()):
        return f"{problem} (compile log: {path})"
    return f"{problem} (compile log: {log.decode(errors='replace').strip()})"


def _compile(kernel: Any) -> tuple[bytes | None, bytes]:
    source = core.device_source(kernel)
    if source not in _compiled:
        try:
            _compiled[source] = core.ascend.compile(source, f"{kernel.name}.asc", target.OPTIONS)
        except core.ascend.CannError as error:
            _compiled[source] = None, str(error).encode()
    return _compiled[source]
