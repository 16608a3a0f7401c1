"""The stand-in's compiler: _compiler.py CACHE RUNTIME SOURCE BINARY, with the log on stderr.

It builds the source against the checked backend's headers, as a library that runs it under the
checker. NPU_OPS_CANN_REWRITE="old=>new" edits the source first, to play a faulty compiler.
"""

import hashlib
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

_EXPORT = '\n#include "npu_ops/checked/run.h"\nNPU_OPS_SIMULATE(npu_ops_entry)\n'


def main(cache: Path, runtime: Path, source: Path, binary: Path) -> int:
    text = source.read_text()
    if rewrite := os.environ.get("NPU_OPS_CANN_REWRITE"):
        old, new = rewrite.split("=>")
        text = text.replace(old, new)
    # Tests empty the kernel cache often, and each build takes seconds.
    built = cache / f"{hashlib.sha256(text.encode()).hexdigest()}.so"
    if not built.exists():
        partial = built.with_suffix(f".{os.getpid()}")
        command = [
            *shlex.split(os.environ.get("CXX", "c++")),
            *("-std=c++17", "-O1", "-ffp-contract=off", "-shared", "-fPIC", "-o", str(partial)),
            *("-I", str(runtime / "include"), "-I", str(runtime / "include/npu_ops/checked")),
            *("-x", "c++", "-", "-L", str(runtime), "-lnpu_ops", f"-Wl,-rpath,{runtime}"),
        ]
        unit = f'#line 1 "{source.name}"\n{text}{_EXPORT}'
        if subprocess.run(command, input=unit, text=True, check=False).returncode:
            return 1
        partial.replace(built)
    shutil.copyfile(built, binary)
    return 0


if __name__ == "__main__":
    sys.exit(main(*map(Path, sys.argv[1:])))
