"""Build sdists and manylinux wheels.

With --torch, they go in release/ and serve any system with glibc 2.28. Otherwise the system's
compiler builds them for this machine and its torch, each from its sdist, into dist/.
"""

import argparse
import platform
import re
import shutil
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from manylinux import toolchain
from manylinux.toolchain import run

ROOT = Path(__file__).resolve().parents[2]
OPS = sorted(path.parent for path in ROOT.glob("ops-*/pyproject.toml"))
PACKAGES = ["runtime", "testing-utils", *(op.name for op in OPS)]


def build(into: Path, torches: Sequence[str], pythons: Sequence[str], architecture: str) -> None:
    for version in pythons:
        folders = (str(toolchain.torch(release, version, architecture)) for release in torches)
        headers = toolchain.python(version, architecture) / f"include/python{version}"
        abi = "cp" + version.replace(".", "")
        _build_native(
            *(ROOT / "runtime", into, architecture, version),
            f"-Ccmake.define.NPU_OPS_TORCH={';'.join(folders)}",
            f"-Ccmake.define.NPU_OPS_PYTHON_HEADERS={headers}",
            f"-Ccmake.define.NPU_OPS_SOABI=cpython-{abi[2:]}-{architecture}-linux-gnu",
            tags=[f"--python-tag={abi}", f"--abi-tag={abi}"],
        )
    for op in OPS:
        _build_native(op, into, architecture, "any")
    _build(ROOT / "testing-utils", into, "--wheel")


def _build(package: Path, into: Path, *options: str, **variables: str) -> None:
    command = [sys.executable, "-m", "build", "--no-isolation", f"--outdir={into}", *options]
    run(*command, package, **variables)


def _repair(*wheels: Path, into: Path) -> None:
    run("auditwheel", "repair", "--exclude=libtorch*", "--exclude=libc10*", f"-w{into}", *wheels)


def _build_for_this_machine(package: Path, into: Path) -> None:
    print(f"Building {package.name}", flush=True)
    into.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        _build(package, Path(scratch))
        for path in Path(scratch).iterdir():
            if "-linux_" in path.name:
                _repair(path, into=into)
            else:
                shutil.copy(path, into)


def _build_native(
    package: Path,
    into: Path,
    architecture: str,
    python: str,
    *options: str,
    tags: Sequence[str] = (),
) -> None:
    variables = toolchain.compiler(architecture)
    print(f"Building {package.name} for {architecture} and {python} Python", flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        _build(
            package,
            Path(scratch),
            *("--wheel", *options),
            f"-Cbuild-dir={toolchain.WORK}/build/{package.name}-{architecture}",
            "-Ccmake.define.CMAKE_SYSTEM_NAME=Linux",
            f"-Ccmake.define.CMAKE_SYSTEM_PROCESSOR={architecture}",
            **variables,
        )
        retag = ["wheel", "tags", "--remove", f"--platform-tag=linux_{architecture}", *tags]
        run(*retag, *Path(scratch).glob("*.whl"))
        _repair(*Path(scratch).glob("*.whl"), into=Path(scratch, "repaired"))
        (wheel,) = Path(scratch).glob("repaired/*.whl")
        if min(map(int, re.findall(r"manylinux_2_(\d+)", wheel.name))) > 28:
            sys.exit(f"{wheel.name} needs a newer system than manylinux_2_28")
        into.mkdir(parents=True, exist_ok=True)
        shutil.copy(wheel, into)


def main() -> None:
    this_python = "{}.{}".format(*sys.version_info)
    parser = argparse.ArgumentParser(prog="nox -s release --", description=__doc__)
    parser.add_argument("packages", nargs="*", help="folders to build, without --torch")
    parser.add_argument("--torch", nargs="+", help="exact releases, such as 2.7.1")
    parser.add_argument("--python", nargs="+", default=[this_python], help="such as 3.10")
    architectures = list(toolchain.PLATFORMS)
    parser.add_argument("--arch", nargs="+", default=[platform.machine()], choices=architectures)
    options = parser.parse_args()
    into = ROOT / ("release" if options.torch else "dist")
    if options.torch:
        if options.packages:
            parser.error("--torch builds every package")
        for architecture in options.arch:
            build(into, options.torch, options.python, architecture)
        for package in PACKAGES:
            _build(ROOT / package, into, "--sdist")
    elif (options.python, options.arch) != ([this_python], [platform.machine()]):
        parser.error("another Python or architecture needs --torch")
    elif unknown := set(options.packages) - set(PACKAGES):
        parser.error(f"{unknown.pop()} is not one of: {', '.join(PACKAGES)}")
    else:
        for package in options.packages or PACKAGES:
            _build_for_this_machine(ROOT / package, into)
    print(run("twine", "check", "--strict", *sorted(into.iterdir())), end="")


if __name__ == "__main__":
    main()
