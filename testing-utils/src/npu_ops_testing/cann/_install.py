"""Builds the stand-in, once, into a folder laid out as CANN's is."""

import hashlib
import importlib.util
import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

HOME_VARIABLE = "NPU_OPS_CANN_HOME"

_SOURCES = Path(__file__).with_name("csrc")
# One library plays all of these.
_ALIASES = ("acl_op_compiler", "acl_rtc", "acl_tdt_channel", "ge_runner", "graph", "hccl", "opapi")


def environment() -> dict[str, str]:
    """This process's environment, changed so that CANN means the stand-in."""
    home = _install()
    search_path = filter(None, [str(home / "lib64"), os.environ.get("LD_LIBRARY_PATH")])
    script = Path(__file__).with_name("_compiler.py")
    compiler = [sys.executable, "-I", "-S", script, home / "compiler", _package("npu_ops")]
    return {
        **os.environ,
        HOME_VARIABLE: str(home),
        "ASCEND_HOME_PATH": str(home),
        "ASCEND_OPP_PATH": str(home / "opp"),
        "LD_LIBRARY_PATH": os.pathsep.join(search_path),
        "NPU_OPS_CANN_COMPILER": shlex.join(map(str, compiler)),
        # The stand-in's binaries must never meet a real card's in one kernel cache.
        "NPU_OPS_CACHE_DIR": str(home / "kernels"),
    }


def _package(name: str) -> Path:
    spec = importlib.util.find_spec(name)
    if spec is None or spec.origin is None:
        raise RuntimeError(f"the stand-in for CANN needs {name}, which is not installed")
    return Path(spec.origin).parent


def _install() -> Path:
    runtime, torch_npu = _package("npu_ops"), _package("torch_npu")
    digest = hashlib.sha256(f"{runtime} {torch_npu}".encode())
    for file in sorted([*_SOURCES.iterdir(), *runtime.glob("include/npu_ops/checked/*.h")]):
        digest.update(file.read_bytes())
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "npu-ops-testing"
    home = cache / f"cann-{digest.hexdigest()[:16]}"
    if home.exists():
        return home

    cache.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=cache) as scratch:
        staged = Path(scratch, "cann")
        for folder in ("compiler", "lib64", "opp", "runtime"):
            (staged / folder).mkdir(parents=True)
        _build(staged / "lib64/libascendcl.so", runtime, torch_npu)
        for alias in _ALIASES:
            (staged / f"lib64/lib{alias}.so").symlink_to("libascendcl.so")
        try:
            staged.rename(home)
        except OSError:
            if not home.exists():  # otherwise another process finished first
                raise
    return home


def _build(library: Path, runtime: Path, torch_npu: Path) -> None:
    # One translation unit reads the headers once. They are torch_npu's copy of ACL's, so the
    # compiler holds the stand-in to the real signatures.
    alone = _SOURCES / "unmodelled.cpp"
    unit = "".join(f'#include "{f}"\n' for f in sorted(_SOURCES.glob("*.cpp")) if f != alone)
    command = [
        *shlex.split(os.environ.get("CXX", "c++")),
        *("-std=c++20", "-O1", "-Wall", "-Wextra", "-shared", "-fPIC", "-pthread"),
        *("-isystem", str(torch_npu / "include"), "-I", str(runtime / "include")),
        *("-o", str(library), str(alone), "-x", "c++", "-", "-ldl"),
    ]
    if subprocess.run(command, input=unit, text=True, check=False).returncode:
        raise RuntimeError("the stand-in for CANN did not compile")
