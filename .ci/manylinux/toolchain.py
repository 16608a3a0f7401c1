"""Compilers, Pythons and torches for building manylinux_2_28 wheels without a container.

conda-forge has new compilers with the sysroot of glibc 2.28, but they link their own libstdc++,
which old systems lack. So we link a list of what the oldest permitted libstdc++ has, and take the
few newer functions from the static library.
"""

import os
import re
import shutil
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

WORK = Path(__file__).resolve().parents[2] / ".nox" / "toolchains"
PLATFORMS = {"x86_64": "linux-64", "aarch64": "linux-aarch64"}  # conda's names

_GCC = "14.3"
_NEWEST_SYMBOLS = {"GLIBCXX": [3, 4, 24], "CXXABI": [1, 3, 11]}  # that manylinux_2_28 permits


def run(*command: str | Path, **variables: str) -> str:
    """Run a command with more environment variables, and show its output only if it fails."""
    done = subprocess.run(
        command, env={**os.environ, **variables}, capture_output=True, text=True, check=False
    )
    if done.returncode:
        sys.exit(f"{done.stdout}{done.stderr}\nFailed: {' '.join(map(str, command))}")
    return done.stdout


@contextmanager
def _finishing(folder: Path) -> Iterator[None]:
    shutil.rmtree(folder, ignore_errors=True)
    print(f"Fetching {folder.name}", flush=True)
    yield
    (folder / "finished").touch()


def _is_finished(folder: Path) -> bool:
    return (folder / "finished").exists()


def _conda(folder: Path, *arguments: str) -> None:
    if not shutil.which("micromamba"):
        sys.exit("micromamba is missing. It fetches compilers and Pythons from conda-forge")
    run("micromamba", "create", "-y", "-p", folder, "-c", "conda-forge", *arguments)


def python(version: str, architecture: str) -> Path:
    """The prefix of a Python for that architecture."""
    folder = WORK / f"python{version}-{architecture}"
    if not _is_finished(folder):
        with _finishing(folder):
            _conda(folder, "--platform", PLATFORMS[architecture], f"python={version}", "libstdcxx")
    return folder


def download(folder: Path, version: str, architecture: str, *arguments: str | Path) -> None:
    """Install wheels for another Python or architecture into a folder."""
    glibcs = [*(f"_2_{minor}" for minor in range(28, 16, -1)), "2014"]
    tags = [f"manylinux{glibc}_{architecture}" for glibc in glibcs]
    run(
        *(sys.executable, "-m", "pip", "install", "--no-compile", "--only-binary=:all:"),
        *(f"--platform={tag}" for tag in tags),
        *(f"--python-version={version}", "--upgrade", "--target", folder, *arguments),
    )


def torch(release: str, version: str, architecture: str) -> Path:
    """The folder of PyPI's torch package, without what it depends on."""
    folder = WORK / f"torch{release}-python{version}-{architecture}"
    if not _is_finished(folder):
        with _finishing(folder):
            download(folder, version, architecture, "--no-deps", f"torch=={release}")
    return folder / "torch"


def compiler(architecture: str) -> dict[str, str]:
    """The environment variables that make CMake build for manylinux_2_28."""
    folder = WORK / f"gcc{_GCC}-{architecture}"
    prefix = f"{folder}/bin/{architecture}-conda-linux-gnu-"
    if not _is_finished(folder):
        with _finishing(folder):
            platform = PLATFORMS[architecture]
            _conda(folder, f"gxx_impl_{platform}={_GCC}", f"sysroot_{platform}=2.28")
            _drop_run_path(folder)
            _make_old_libstdcxx(prefix, folder / "old")
    flags = f"-L{folder}/old -pthread -Wl,--exclude-libs,ALL"
    return {"CXX": f"{prefix}g++", "LDFLAGS": flags}


def _drop_run_path(folder: Path) -> None:
    """conda's compiler makes all that it links search its own folder."""
    (specs,) = folder.glob("lib/gcc/*/*/specs")
    text = specs.read_text().replace(f"-rpath {folder}/lib", "")
    specs.unlink()  # it may be a link into conda's cache
    specs.write_text(text)


def _make_old_libstdcxx(prefix: str, folder: Path) -> None:
    def find(name: str) -> str:
        return run(f"{prefix}g++", f"-print-file-name={name}").strip()

    listing = run(f"{prefix}readelf", "-W", "--dyn-syms", find("libstdc++.so"))
    row = r"(\w+) (FUNC|OBJECT|TLS) .* (\w+)@@(GLIBCXX|CXXABI)_([\d.]+)$"
    sections = {"FUNC": ".text", "OBJECT": ".data", "TLS": ".section .tbss"}
    types = {"FUNC": "function", "OBJECT": "object", "TLS": "tls_object"}
    lines, versions = [], defaultdict(list)
    for size, kind, name, family, number in re.findall(row, listing, re.MULTILINE):
        if list(map(int, number.split("."))) <= _NEWEST_SYMBOLS[family]:
            versions[f"{family}_{number}"].append(name)
            lines += [sections[kind], f".globl {name}", f".type {name}, %{types[kind]}"]
            lines += [f".size {name}, {size}", f"{name}: .zero 8"]

    folder.mkdir()
    (folder / "symbols.s").write_text("\n".join(lines) + "\n")
    script = (f"{version} {{ {'; '.join(names)}; }};\n" for version, names in versions.items())
    (folder / "versions").write_text("".join(script))
    run(
        *(f"{prefix}gcc", "-shared", "-nostdlib", "-Wl,-soname,libstdc++.so.6,-z,noexecstack"),
        *(
            f"-Wl,--version-script={folder}/versions",
            folder / "symbols.s",
            "-o",
            folder / "list.so",
        ),
    )
    extras = Path(__file__).with_name("newer_libstdcxx.cpp")
    run(f"{prefix}g++", "-O2", "-fPIC", "-c", extras, "-o", folder / "newer.o")
    run(f"{prefix}ar", "rcs", folder / "newer.a", folder / "newer.o")
    parts = f"{folder}/list.so {folder}/newer.a {find('libstdc++.a')}"
    (folder / "libstdc++.so").write_text(f"GROUP({parts})\n")
