"""Tests one set of wheels on other releases of torch and Python, each beside its torch_npu."""

import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import nox
from environments import OPS, OVER_CANN, PACKAGES, build_wheel, embedded, use_tools


def test(session: nox.Session, targets: list[str], arguments: list[str]) -> None:
    use_tools(session)
    session.install("uv")
    wheels = [build_wheel(session, "runtime", "bridgeless")]
    wheels += [build_wheel(session, package) for package in PACKAGES[1:]]
    failed = []
    for target in targets:
        with tempfile.TemporaryDirectory(dir=session.create_tmp()) as scratch:
            python = _install_torch(session, Path(scratch).resolve(), target, wheels)
            failed += [f"{target} {suite}" for suite in _failing_suites(session, python, arguments)]
    if failed:
        session.error(f"these failed: {', '.join(failed)}")


def _install_torch(session: nox.Session, scratch: Path, target: str, wheels: list[Path]) -> str:
    """Make an environment, with gigabytes of caches that go when `scratch` does."""
    release, _, version = target.partition("@")
    minor, _, patch = release.rpartition(".")
    session.env["UV_CACHE_DIR"] = os.environ.get("UV_CACHE_DIR", str(scratch / "uv"))
    session.env["XDG_CACHE_HOME"] = str(scratch / "cache")
    environment = scratch / "environment"
    python = str(environment / "bin/python")
    session.run("uv", "venv", "-q", "--python", version or sys.executable, str(environment))
    install = ["uv", "pip", "install", "-q", "--python", python]
    session.run(*install, f"torch=={release}", "pyyaml", "scipy", "setuptools", *map(str, wheels))
    session.run(*install, "--no-deps", f"torch-npu=={minor}.*,<{minor}.{int(patch) + 1}")
    (site,) = environment.glob("lib/*/site-packages")
    shutil.copy(Path(__file__).with_name("without_cuda.py"), site)
    (site / "without_cuda.pth").write_text("import without_cuda")
    session.run(python, "-c", "import npu_ops", env={"NPU_OPS_BACKEND": "host"}, external=True)
    return python


def _failing_suites(session: nox.Session, python: str, arguments: list[str]) -> Iterator[str]:
    ops = [f"{package}/tests" for package in OPS]
    suites = [
        ("host", [*ops, "runtime/tests/bridge", "runtime/tests/device"]),
        ("host", ["runtime/tests/fuse"]),  # apart, because an imported op adds launches of its own
        ("checked", ops),
        ("ascend", ["runtime/tests/ascend"]),
    ]
    for backend, tests in suites:
        over, env = ([python, *OVER_CANN], {}) if backend == "ascend" else ([], embedded(backend))
        try:
            command = [*over, python, "-m", "pytest", "-q", *tests, *arguments]
            session.run(*command, env=env, external=True)
        except nox.command.CommandFailed:
            yield f"{tests[-1]} on {backend}"
