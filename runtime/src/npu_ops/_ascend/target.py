"""The chip and the CANN that kernels are compiled for."""

import contextlib
import ctypes
import functools
import os
import re
import shlex
from dataclasses import dataclass, field

from npu_ops._native import core

_OLDEST_CANN = (8, 5)
_OLDEST_CANN_FOR = {3510: (9, 1)}  # by architecture, where it is newer
# CANN's packages are upgraded one by one. These decide what a source compiles to, or how it runs.
_PACKAGES = ("asc-devkit", "bisheng-compiler", "driver")


@dataclass
class Target:
    chip: str | None = None
    cann: str | None = None
    packages: dict[str, str] = field(default_factory=dict)
    options: list[str] = field(default_factory=list)
    """For the compiler."""
    needs_l2_hint: bool = False
    """Whether reading past L2 takes a macro, which the run-time compiler may not bear."""
    problem: str | None = None
    """Why none of our kernels can run here."""


@functools.cache
def current() -> Target:
    target = Target()
    try:
        target.problem = _examine(target)
    except core.ascend.CannError as error:
        target.problem = f"the kernels need the toolkit of {_at_least(_OLDEST_CANN)}, but: {error}"
    for package in _PACKAGES:
        with contextlib.suppress(core.ascend.CannError):
            target.packages[package] = core.ascend.package_version(package)
    return target


def _at_least(release: tuple[int, int]) -> str:
    return "CANN {}.{} or later".format(*release)


def _examine(target: Target) -> str | None:
    target.chip = chip = core.ascend.chip()
    target.cann = cann = core.ascend.package_version("runtime")
    if (described := core.find_chip(chip)) is None:
        return f"the chip is {chip}, and the kernels need an Atlas A2 or A3, or an Ascend 950"
    release = tuple(map(int, re.findall(r"\d+", cann)[:2]))
    if release < (oldest := _OLDEST_CANN_FOR.get(described.architecture, _OLDEST_CANN)):
        return f"CANN is {cann}, and on {chip} the kernels need {_at_least(oldest)}"
    core.ascend.load_compiler()
    # CANN 8.5 loads the compiler proper with its front, and would call it even if that failed.
    if release < (9, 0) and not hasattr(ctypes.CDLL(None), "asrtcCreateProgram"):
        return f"CANN {cann} lacks its bisheng compiler (libasrtc.so), so install its whole toolkit"
    try:
        extra = shlex.split(os.environb.get(b"NPU_OPS_COMPILER_OPTIONS", b"").decode())
    except ValueError as error:
        return f"NPU_OPS_COMPILER_OPTIONS cannot be read: {error}"
    target.options = [f"--npu-arch=dav-{described.architecture}", "-O3", *extra]
    target.needs_l2_hint = described.architecture == 2201
    return None
