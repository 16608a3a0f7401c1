"""Builds generated kernels into libraries in the kernel cache, and loads them."""

import atexit
import collections
import contextlib
import functools
import hashlib
import itertools
import os
import shutil
import tempfile
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import torch
from npu_ops import _cache, _compiler, _kernels
from npu_ops._backend import backend
from npu_ops._fuse.python_source import Untraceable
from npu_ops._native import LIBRARY, core

ON_HOST = backend() == "host"

_INCLUDE = LIBRARY.with_name("include")
# As npu_ops_add_op() has them. Only explicit multiply-adds are fused.
_FLAGS = ["-std=c++17", "-shared", "-fPIC", "-s", "-w", "-fvisibility=hidden", "-ffp-contract=off"]
_AVX2 = ["-mavx2", "-mfma", "-mf16c"]
_ISA_FLAGS = {"avx2": _AVX2, "avx512": [*_AVX2, *(f"-mavx512{x}" for x in ("f", "bw", "dq", "vl"))]}

_loaded: dict["Order", _kernels.Kernel] = {}
_lock = threading.Lock()
_BUILDS_BEFORE_A_HEADER = 3
_builds: dict[tuple[int, str], Iterator[int]] = collections.defaultdict(itertools.count)


class Order(NamedTuple):
    """A library of one kernel, which is `npu_ops::fused::Kernel` in `source`."""

    name: str
    source: str
    loop: tuple[str, torch.dtype] | None
    """The instruction set and result type of its host loop. Without, it is for a card."""
    prebuilt: Path | None = None
    """The folder of a package, whose libraries serve in place of the compiler and the cache."""

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.source.encode()).hexdigest()[:16]


class NotPrebuilt(Untraceable):
    """A package has no library for an order."""


def order(
    name: str, source: str, result_type: torch.dtype, on_host: bool, prebuilt: Path | None = None
) -> Order:
    return Order(name, source, (core.active_isa(), result_type) if on_host else None, prebuilt)


def kernels(orders: Sequence[Order]) -> list[_kernels.Kernel]:
    """Those that are neither loaded nor cached are built side by side. Raises Untraceable."""
    with _lock:
        if missing := [each for each in dict.fromkeys(orders) if each not in _loaded]:
            with ThreadPoolExecutor(os.cpu_count(), initializer=_unpin) as pool:
                for each, library in zip(missing, pool.map(_library, missing), strict=True):
                    try:
                        (_loaded[each],) = _kernels.load(library, each.source)
                    except RuntimeError as error:
                        raise Untraceable(f"{error} Or set NPU_OPS_CACHE_DIR") from None
        return [_loaded[each] for each in orders]


def for_a_card(kernel: _kernels.Kernel) -> _kernels.Kernel:
    """The build of a kernel that has the card's program. An op's own kernel always has it."""
    with _lock:
        built_for = next((each for each, loaded in _loaded.items() if loaded is kernel), None)
    return kernel if built_for is None else kernels([built_for._replace(loop=None)])[0]


def _unpin() -> None:
    """A compiler would inherit the one core of a thread that OpenMP has pinned."""
    os.sched_setaffinity(0, range(os.sysconf("SC_NPROCESSORS_CONF")))


def _options(wanted: Order) -> list[str]:
    if wanted.loop is None:
        return ["-O0", "-DNPU_OPS_ONLY_STAGE"]
    isa, result_type = wanted.loop
    return [
        *("-O2", "-fno-math-errno", "-fno-trapping-math", *_ISA_FLAGS.get(isa, [])),
        *(f"-DNPU_OPS_HOST_ISA={isa}", f"-DNPU_OPS_IS_{isa}"),
        f"-DNPU_OPS_ONLY_TYPE=NPU_OPS_{str(result_type).removeprefix('torch.').upper()}",
    ]


def _prebuilt_library(wanted: Order, folder: Path) -> Path:
    """The file has the name that npu_ops_add_fused_kernel() gives it."""
    target = "_".join(map(str, wanted.loop or ["card"])).replace("torch.", "")
    if not (library := folder / f"{wanted.digest}_{target}.so").is_file():
        raise NotPrebuilt("its package was not built with this kernel")
    return library


def _library(wanted: Order) -> Path:
    if wanted.prebuilt:
        return _prebuilt_library(wanted, wanted.prebuilt)
    try:
        return _find_or_build(wanted)
    except _compiler.CompilerError as error:
        raise Untraceable(str(error)) from None
    except OSError as error:
        raise Untraceable(
            f"its kernel cannot be built ({error}). Free some space, or set TMPDIR"
        ) from None


def _find_or_build(wanted: Order) -> Path:
    entry = _cache.Entry(
        f"fused_{wanted.name}", wanted.source, _options(wanted), _compiler.identity(), _headers()
    )
    if entry.read() is None:
        with _cache.turn(entry.name):
            if entry.read() is None and not entry.write(binary := _compile(wanted)):
                (kept := _scratch(os.getpid()) / entry.file_name).write_bytes(binary)
                return kept
    return Path(_cache.folder() or "", entry.file_name).absolute()


def _compile(wanted: Order) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernel.h").write_text(wanted.source, encoding="utf-8")
        Path(folder, "bindings.cpp").write_text(
            '#include "npu_ops/bindings.h"\n#include "kernel.h"\n'
            f'NPU_OPS_EXPORT(NPU_OPS_KERNEL("{wanted.name}", npu_ops::fused::Kernel))\n'
        )
        includes = [f"-I{_INCLUDE}", f"-I{_INCLUDE}/npu_ops/checked"]
        files = [f"{folder}/bindings.cpp", "-o", f"{folder}/kernel.so"]
        options = [*_FLAGS, *_options(wanted), *includes]
        _compiler.run(*options, *_precompiled(wanted, options), *files)
        return Path(folder, "kernel.so").read_bytes()


def _precompiled(wanted: Order, options: Sequence[str]) -> list[str]:
    """The options that use a precompiled header, once this process has needed several kernels.

    Parsing x86's intrinsics is up to half of a build. The header takes 30 MB and as long as two
    builds, so each process makes its own. A compiler that cannot use it reads the text instead.
    """
    if wanted.loop is None or wanted.loop[0] == "neon":
        return []
    owner, name = os.getpid(), _cache.Entry(wanted.loop[0], _compiler.identity()).name
    builds = next(_builds[owner, name])
    if builds < _BUILDS_BEFORE_A_HEADER:
        return []
    header = _scratch(owner) / f"{name}.h"
    precompiled = header.with_suffix(".h.gch")
    if builds == _BUILDS_BEFORE_A_HEADER:
        with contextlib.suppress(OSError, _compiler.CompilerError):
            header.write_text('#include "npu_ops/formula.h"\n')
            partial = header.with_suffix(".partial")
            shared = [each for each in options if not each.startswith("-DNPU_OPS_ONLY_TYPE")]
            _compiler.run(*shared, "-c", "-xc++-header", header, "-o", partial)
            partial.replace(precompiled)
    return ["-include", str(header)] if precompiled.exists() else []


@functools.cache
def _headers() -> str:
    digest = hashlib.sha256(
        repr([_FLAGS, os.uname().machine, os.confstr("CS_GNU_LIBC_VERSION")]).encode()
    )
    for path in sorted(_INCLUDE.rglob("*.h")):
        digest.update(path.read_bytes())
    return digest.hexdigest()


@functools.cache
def _scratch(owner: int) -> Path:
    """For precompiled headers, and for libraries that the cache cannot take.

    A card's first-use check opens those libraries again.
    """
    folder = tempfile.mkdtemp(prefix="npu-ops-")

    @atexit.register
    def remove() -> None:
        if os.getpid() == owner:  # and not a fork of it
            shutil.rmtree(folder, ignore_errors=True)

    return Path(folder)
