"""The environments that nox's sessions run in.

torch and the tools are installed once, in an environment that the sessions' own ones see. Each
session then installs only the wheels that it tests, which are rebuilt when their sources change.
"""

import hashlib
import os
import sys
import sysconfig
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import nox

ROOT = Path(__file__).resolve().parents[1]
WORK = ROOT / ".nox"
SHARED = WORK / "shared"
PYTHON = str(SHARED / "bin" / "python")
OPS = sorted(path.parent.name for path in ROOT.glob("ops-*/pyproject.toml"))
PACKAGES = ["runtime", "testing-utils", *OPS]

TOOLS = [
    "torch==2.13.0",
    *["numpy", "scipy", "matplotlib"],
    *["pytest>=8", "pytest-xdist", "hypothesis", "expecttest", "libclang", "nox"],
    *["scikit-build-core>=1.0", "hatchling>=1.27", "cmake", "ninja", "build"],
    # Pinned, because a new release of any of these finds new faults in old code.
    *["ruff==0.17.8", "mypy==2.5.0", "clang-format==23.1.5"],
]
SANITIZERS = "-fsanitize=address,undefined -fno-sanitize=vptr -fno-sanitize-recover=all"
# The ways to build a wheel, by the folder that keeps them.
VARIANTS = {
    "wheels": [],
    "sanitized": [
        f"-Ccmake.define.CMAKE_CXX_FLAGS={SANITIZERS}",
        "-Ccmake.define.CMAKE_CXX_FLAGS_RELEASE=-O1 -g1",
        "-Cinstall.strip=false",
    ],
    "bridgeless": ["-Ccmake.define.NPU_OPS_TORCH=OFF", "-Cwheel.py-api=py3"],
}
TORCH_NPU = ["--no-deps", "torch-npu==2.13.0", "pyyaml"]
OVER_CANN = ["-m", "npu_ops_testing.cann"]
TWO_WORKERS = ["--numprocesses=2", "--dist=worksteal"]
# The tests that `test-slow` runs in place of the everyday sessions, as pytest's -k selects them.
SLOW = " or ".join(
    [
        "more_than_2_to_the",
        "(opinfo_reference and not (float32 or bfloat16 or int64))",
        "builds_on_the_installed_runtime",
        "sdist_that_builds_alone",
    ]
)
QUICK = ["-k", f"not ({SLOW})"]


def _is_current(stamp: Path, state: str) -> bool:
    return stamp.exists() and stamp.read_text() == state


def _site_packages(environment: Path) -> Path:
    return Path(sysconfig.get_path("purelib", "posix_prefix", {"base": str(environment)}))


def use_tools(session: nox.Session, *, silent: bool = True) -> None:
    state = f"{sys.version} {SHARED} {TOOLS}"
    if not _is_current(SHARED / "stamp", state):
        session.run(sys.executable, "-m", "venv", "--clear", str(SHARED), external=True)
        session.run(PYTHON, "-m", "pip", "install", *TOOLS, external=True, silent=silent)
        (SHARED / "stamp").write_text(state)
    session.env["PATH"] = os.pathsep.join([str(SHARED / "bin"), os.environ["PATH"]])


def run_tool(session: nox.Session, name: str, *arguments: str, log: bool = True) -> None:
    use_tools(session)
    session.run(str(SHARED / "bin" / name), *arguments, external=True, log=log)


def files(folders: Iterable[str]) -> list[Path]:
    found = (path for folder in folders for path in (ROOT / folder).rglob("*") if path.is_file())
    ignored = {"build", "dist", "__pycache__"}
    return sorted(path for path in found if ignored.isdisjoint(path.relative_to(ROOT).parts))


def _fingerprint(package: str) -> str:
    headers = ["runtime/include", "runtime/cmake"] if package in OPS else []
    digest = hashlib.sha256((SHARED / "stamp").read_bytes())
    for path in files([package, *headers]):
        if not path.is_relative_to(ROOT / package / "tests"):
            digest.update(bytes(path) + path.read_bytes())
    return digest.hexdigest()


def build_wheel(
    session: nox.Session, package: str, variant: str = "wheels", *, silent: bool = True
) -> Path:
    folder = WORK / variant / package
    state = _fingerprint(package)
    if not _is_current(folder / "stamp", state):
        for stale in [*folder.glob("*.whl"), *folder.glob("stamp")]:
            stale.unlink()
        options = [f"-Cbuild-dir={folder / 'build'}", *VARIANTS[variant]]
        options.append("-Ccmake.define.CMAKE_INSTALL_MESSAGE=NEVER")
        session.log(f"Building {package}" + " (minutes, the first time)" * (package == "runtime"))
        build = ["-m", "build", "--wheel", "--no-isolation", "--outdir", str(folder), *options]
        session.run(PYTHON, *build, package, external=True, silent=silent)
        (folder / "stamp").write_text(state)
    return next(folder.glob("*.whl"))


def install(
    session: nox.Session, packages: Iterable[str], variant: str = "wheels", *, silent: bool = True
) -> None:
    """Unless it is silent, pip and ninja show their progress."""
    use_tools(session, silent=silent)
    environment = Path(session.bin).parent
    (_site_packages(environment) / "shared.pth").write_text(str(_site_packages(SHARED)))
    wheels = [build_wheel(session, package, variant, silent=silent) for package in packages]
    state = " ".join((wheel.parent / "stamp").read_text() for wheel in wheels)
    if wheels and not _is_current(environment / "stamp", state):
        session.install("--no-deps", "--force-reinstall", *map(str, wheels))
        (environment / "stamp").write_text(state)


def embedded(backend: str) -> dict[str, str]:
    return {
        "NPU_OPS_BACKEND": backend,
        "TORCH_DEVICE_BACKEND_AUTOLOAD": "0",  # or torch would load an installed torch_npu
        "OMP_WAIT_POLICY": "passive",  # spinning threads would take another run's core
    }


def pytest(
    session: nox.Session,
    backend: str,
    *arguments: str,
    env: Mapping[str, str] | None = None,
    silent: bool = False,
) -> object:
    settings = {**embedded(backend), **(env or {})}
    return session.run("python", "-m", "pytest", "-q", *arguments, env=settings, silent=silent)


def pytest_on_both(session: nox.Session, *arguments: str) -> None:
    """On host and on checked, side by side."""
    with ThreadPoolExecutor() as pool:
        runs = {
            backend: pool.submit(pytest, session, backend, *arguments, silent=True)
            for backend in ("host", "checked")
        }
        for backend, run in runs.items():
            print(f"On the {backend} backend:\n{run.result()}", flush=True)


def python_on_ascend(session: nox.Session, *arguments: str) -> None:
    install(session, PACKAGES)
    session.install(*TORCH_NPU)
    session.run("python", *OVER_CANN, "python", *arguments, *session.posargs)
