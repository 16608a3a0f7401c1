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
# libascendcl.so also plays all of these.
_ALIASES = ("acl_op_compiler", "acl_tdt_channel", "ge_runner", "graph", "hccl", "opapi")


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
    for file in sorted([*_SOURCES.iterdir(), *runtime.glob("include/**/*.h")]):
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
        _build(staged / "lib64", runtime, torch_npu)
        for alias in _ALIASES:
            (staged / f"lib64/lib{alias}.so").symlink_to("libascendcl.so")
        try:
            staged.rename(home)
        except OSError:
            if not home.exists():  # otherwise another process finished first
                raise
    return home


def _build(folder: Path, runtime: Path, torch_npu: Path) -> None:
    def link(name: str, *inputs: str | Path, unit: str = "") -> None:
        command = [
            *shlex.split(os.environ.get("CXX", "c++")),
            *("-std=c++20", "-O1", "-Wall", "-Wextra", "-shared", "-fPIC", "-pthread"),
            *("-isystem", torch_npu / "include/third_party/acl/inc", "-I", runtime / "include"),
            *("-isystem", torch_npu / "include"),
            *(f"-Wl,-soname,{name}", "-o", folder / name, *inputs, "-ldl"),
        ]
        if subprocess.run(command, input=unit, text=True, check=False).returncode:
            raise RuntimeError("the stand-in for CANN did not compile")

    compiler = _SOURCES / "compiler.cpp"
    alone = [_SOURCES / name for name in ("cores.cpp", "kernels.cpp", "unmodelled.cpp")]
    # The rest read torch_npu's copy of ACL's headers, once, which holds them to its signatures.
    rest = sorted(set(_SOURCES.glob("*.cpp")) - {compiler, *alone})
    unit = "".join(f'#include "{file}"\n' for file in rest)
    link("libascendcl.so", *alone, "-x", "c++", "-", unit=unit)
    link("libacl_rtc.so", compiler, "-L", folder, "-lascendcl")
