"""Finds and runs the host's C++ compiler, which builds bridges and fused kernels."""

import os
import shlex
import shutil
import subprocess
from pathlib import Path


class CompilerError(Exception):
    """The compiler is missing or has failed. The message says what to do."""


def words(variable: str) -> list[str]:
    """An environment variable, split as a shell would split it."""
    text = os.environ.get(variable, "")
    try:
        return shlex.split(text)
    except ValueError as error:
        raise CompilerError(f"{variable}={text!r} cannot be read ({error}). Correct it") from None


def command() -> list[str]:
    """The words of CXX, or else g++."""
    found = words("CXX") or ["g++"]
    if not shutil.which(found[0]):
        raise CompilerError(
            f"there is no compiler {found[0]!r}. Install g++ 11 or later, or set CXX"
        )
    return found


def identity() -> list[object]:
    """What a cache's key needs to tell this compiler from another."""
    name, *options = command()
    program = Path(shutil.which(name) or name).resolve()
    return [name, options, str(program), program.stat().st_size, program.stat().st_mtime]


def run(*arguments: str | Path, most_errors: int = 1) -> None:
    """Run the compiler. If it fails, the exception quotes its first `most_errors` errors."""
    compiler = command()
    try:
        done = subprocess.run(
            [*compiler, *arguments], capture_output=True, text=True, errors="replace", check=False
        )
    except OSError as error:
        said = error.strerror
    else:
        if done.returncode == 0:
            return
        errors = [line for line in done.stderr.splitlines() if "error" in line][:most_errors]
        said = "\n".join(errors) or done.stderr[-2000:].strip() or f"status {done.returncode}"
    raise CompilerError(f"{compiler[0]} failed ({said}). It needs g++ 11 or later: set CXX")
