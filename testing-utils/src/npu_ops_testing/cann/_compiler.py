"""The stand-in's compiler: _compiler.py CACHE RUNTIME SOURCE BINARY OPTION..., logging to stderr.

It builds the source as npu_ops/simulator.h describes, into a library that runs it under the
checker. NPU_OPS_CANN_REWRITE="old=>new" edits the source first, to play a faulty compiler.
"""

import hashlib
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

_ENTRY = re.compile(r"__global__\s+__vector__\s+void\s+(\w+)")
_MODELLED = re.compile(r"--npu-arch=dav-\d+|-O[0-3]|-g|-[DI].+|--cce-.+")


def _architecture() -> str:
    return "3510" if os.environ.get("NPU_OPS_CANN_CHIP", "").startswith("Ascend950") else "2201"


def _complaint(options: list[str]) -> str | None:
    """What CANN's compiler would say before it came to our code."""
    if unknown := [option for option in options if not _MODELLED.fullmatch(option)]:
        return f"error: unknown argument: '{unknown[0]}'"
    if f"--npu-arch=dav-{_architecture()}" not in options:
        return f"error: the stand-in's chip needs --npu-arch=dav-{_architecture()}"
    folders = [Path(option[2:]) for option in options if option.startswith("-I")]
    has_headers = any((folder / "cstdint").exists() for folder in folders)
    if os.environ.get("NPU_OPS_CANN_MISSING") == "headers" and not has_headers:
        return "kernel_operator.h: fatal error: 'cstdint' file not found"
    return None


def main(cache: Path, runtime: Path, source: Path, binary: Path, options: list[str]) -> int:
    print("options:", shlex.join(options), file=sys.stderr, flush=True)
    if complaint := _complaint(options):
        print(complaint, file=sys.stderr)
        return 1
    text = source.read_text()
    if rewrite := os.environ.get("NPU_OPS_CANN_REWRITE"):
        old, new = rewrite.split("=>")
        text = text.replace(old, new)
    exports = "".join(f"NPU_OPS_SIMULATE({entry})\n" for entry in _ENTRY.findall(text))
    macros = [f"-D__NPU_ARCH__={_architecture()}", *(o for o in options if o.startswith("-D"))]
    # Tests empty the kernel cache often, and each build takes seconds.
    built = cache / f"{hashlib.sha256(f'{macros}{text}'.encode()).hexdigest()}.so"
    if not built.exists():
        partial = built.with_suffix(f".{os.getpid()}")
        command = [
            *shlex.split(os.environ.get("CXX", "c++")),
            *("-std=c++17", "-O1", "-ffp-contract=off", "-shared", "-fPIC", "-o", str(partial)),
            *("-I", str(runtime / "include"), "-I", str(runtime / "include/npu_ops/checked")),
            *(*macros, "-x", "c++", "-", "-L", str(runtime), "-lnpu_ops"),
        ]
        unit = f'#line 1 "{source.name}"\n{text}\n{exports}'
        if subprocess.run(command, input=unit, text=True, check=False).returncode:
            return 1
        partial.replace(built)
    shutil.copyfile(built, binary)
    return 0


if __name__ == "__main__":
    cache, runtime, source, binary = map(Path, sys.argv[1:5])
    sys.exit(main(cache, runtime, source, binary, sys.argv[5:]))
