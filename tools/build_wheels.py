"""Build manylinux_2_28 wheels of every package, with a bridge to each torch that is given."""

import argparse
import platform
import re
import shutil
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import toolchain
from toolchain import run

ROOT = Path(__file__).resolve().parents[1]
OPS = sorted(path.parent for path in ROOT.glob("ops-*/pyproject.toml"))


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
        exclude = ["--exclude=libtorch*", "--exclude=libc10*"]
        run("auditwheel", "repair", *exclude, f"-w{scratch}/repaired", *Path(scratch).glob("*.whl"))
        (wheel,) = Path(scratch).glob("repaired/*.whl")
        if min(map(int, re.findall(r"manylinux_2_(\d+)", wheel.name))) > 28:
            sys.exit(f"{wheel.name} needs a newer system than manylinux_2_28")
        into.mkdir(parents=True, exist_ok=True)
        shutil.copy(wheel, into)


def main() -> None:
    this_python = "{}.{}".format(*sys.version_info)
    parser = argparse.ArgumentParser(prog="nox -s release --", description=__doc__)
    parser.add_argument("--torch", nargs="+", required=True, help="exact releases, such as 2.7.1")
    parser.add_argument("--python", nargs="+", default=[this_python], help="such as 3.10")
    architectures = list(toolchain.PLATFORMS)
    parser.add_argument("--arch", nargs="+", default=[platform.machine()], choices=architectures)
    options = parser.parse_args()
    if not shutil.which("micromamba"):
        parser.error("micromamba is missing. It fetches the compilers from conda-forge")
    into = ROOT / "release"
    for architecture in options.arch:
        build(into, options.torch, options.python, architecture)
    for package in (ROOT / "runtime", ROOT / "testing-utils", *OPS):
        _build(package, into, "--sdist")
    print(run("twine", "check", "--strict", *sorted(into.iterdir())), end="")


if __name__ == "__main__":
    main()
