"""The chip and the CANN that kernels are compiled for."""

import contextlib
import functools
import re
from dataclasses import dataclass, field

from npu_ops._native import core

OPTIONS = ["--npu-arch=dav-2201"]

_A2_OR_A3 = re.compile(r"Ascend910(B\d|_93\d\d)")
_OLDEST_CANN = (9, 0)
# CANN's packages can be upgraded one by one, and these two also decide what a source compiles to.
_COMPILER_PACKAGES = ("asc-devkit", "bisheng-compiler")


@dataclass
class Target:
    chip: str | None = None
    cann: str | None = None
    compiler_versions: dict[str, str] = field(default_factory=dict)
    problem: str | None = None
    """Why none of our kernels can run here."""


@functools.cache
def current() -> Target:
    target = Target()
    needed = "CANN {}.{} or later".format(*_OLDEST_CANN)
    try:
        target.chip = chip = core.ascend.chip()
        target.cann = cann = core.ascend.package_version("runtime")
        if not _A2_OR_A3.match(chip):
            target.problem = f"the chip is {chip}, and the kernels need an Atlas A2 or A3"
        elif tuple(map(int, re.findall(r"\d+", cann)[:2])) < _OLDEST_CANN:
            target.problem = f"CANN is {cann}, and the kernels need {needed}"
        else:
            core.ascend.load_compiler()
    except core.ascend.CannError as error:
        target.problem = f"the kernels need the toolkit of {needed}, but: {error}"
    for package in _COMPILER_PACKAGES:
        with contextlib.suppress(core.ascend.CannError):
            target.compiler_versions[package] = core.ascend.package_version(package)
    return target
