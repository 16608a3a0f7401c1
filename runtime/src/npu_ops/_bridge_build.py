"""Builds the extensions that link torch, for a release of torch that the wheel has none for."""

import hashlib
import os
import re
import sys
import sysconfig
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
from npu_ops import _cache, _compiler

_PACKAGE = Path(__file__).parent
_SOURCES = _PACKAGE / "bridge_source"
_FLAGS = _PACKAGE / "bridge_flags.txt"
_TORCH = Path(torch.__file__).parent


def find_or_build() -> Path:
    """The folder that holds `<extension>.so` for the installed torch."""
    name = f"bridge-torch{torch.__version__}-{_fingerprint()}"
    place = _cache.folder()
    for folder in (place, _cache.default_folder()):
        if folder and (folder / name).is_dir():
            return folder / name
    if place is None:
        raise _failure("there is no home folder to keep it in. Set NPU_OPS_CACHE_DIR")
    print(
        f"npu_ops: building the bridge to torch {torch.__version__} in {place}. "
        "This takes a few minutes, once.",
        file=sys.stderr,
        flush=True,
    )
    with _cache.turn(name):
        try:
            if not (place / name).exists():
                _build(place / name)
        except _compiler.CompilerError as error:
            needs = "The bridge needs g++ 11 or later and Python's headers"
            raise _failure(f"{error}. {needs}") from None
        except OSError as error:
            if not (place / name).is_dir():  # otherwise another machine finished first
                raise _failure(
                    f"{error}. Set NPU_OPS_CACHE_DIR to a folder that can be written"
                ) from error
    return place / name


def _fingerprint() -> str:
    build = (torch.version.git_version, sysconfig.get_config_var("SOABI"), _libc())
    digest = hashlib.sha256(repr(build).encode() + Path(__file__).read_bytes())
    for path in sorted([_FLAGS, *_SOURCES.rglob("*.*"), *_PACKAGE.glob("include/**/*.h")]):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:16]


def _libc() -> str | None:
    return os.confstr("CS_GNU_LIBC_VERSION")


def _build(folder: Path) -> None:
    _cache.create(folder.parent)
    with tempfile.TemporaryDirectory(dir=folder.parent, suffix=".partial") as scratch:
        staged = Path(scratch, "bridge")
        staged.mkdir()
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda unit: _build_extension(unit, staged), _SOURCES.glob("_*.cpp")))
        staged.rename(folder)


def _flags(step: str) -> list[str]:
    return " ".join(re.findall(rf"^{step}: (.*)", _FLAGS.read_text(), re.MULTILINE)).split()


def _build_extension(unit: Path, folder: Path) -> None:
    objects = folder.parent / f"{unit.stem}.o"
    ours = [_SOURCES, _PACKAGE / "include", _PACKAGE / "include/npu_ops/checked"]
    python = sysconfig.get_path("include")
    theirs = [_TORCH / "include", _TORCH / "include/torch/csrc/api/include", python]
    _compiler.run(
        *_flags("optimise"),
        *_flags("compile"),
        *(f"-I{path}" for path in ours),
        *(f"-isystem{path}" for path in theirs),
        *_compiler.words("CXXFLAGS"),
        *("-c", unit, "-o", objects),
        most_errors=10,
    )
    _compiler.run(
        *("-shared", "-s", objects, "-o", folder / f"{unit.stem}.so", f"-L{_PACKAGE}"),
        *(f"-L{_TORCH / 'lib'}", "-lnpu_ops", *_flags("link")),
    )


def _failure(cause: str) -> ImportError:
    files = _PACKAGE.glob("_core.torch*.so")
    shipped = sorted(path.name.removeprefix("_core.torch").rsplit(".", 2)[0] for path in files)
    others = " or ".join(f"`pip install torch=={release}`" for release in shipped)
    return ImportError(
        f"npu-ops-runtime has no bridge to torch {torch.__version__}, and could not build one: "
        f"{cause}." + (f" Or use a torch that it has one for: {others}." if others else "")
    )
