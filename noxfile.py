"""The everyday tasks. `nox -l` lists them all, and plain `nox` runs those that it marks."""

import sys
from pathlib import Path

import nox

sys.path.insert(0, str(Path(__file__).with_name(".ci")))

from environments import (
    OPS,
    PACKAGES,
    QUICK,
    TWO_WORKERS,
    files,
    install,
    pytest,
    pytest_on_both,
    python_on_ascend,
    run_tool,
)

nox.needs_version = ">=2024.4.15"
nox.options.default_venv_backend = "venv"
nox.options.reuse_venv = "yes"


@nox.session(default=False)
def demo(session: nox.Session) -> None:
    """Run the five ops and a fused formula, check them against the CPU, and time the formula."""
    install(session, ["runtime", *OPS], silent=False)
    session.run("python", "docs/examples/demo.py")


@nox.session(default=False)
def bench(session: nox.Session) -> None:
    """Measure the ops against their peers. Takes the arguments of `npu-ops bench`."""
    install(session, ["runtime", *OPS])
    session.run("npu-ops", "bench", *session.posargs)


@nox.session(name="new-op", default=False)
def new_op(session: nox.Session) -> None:
    """Write the folder of a new op, ready for its kernel: nox -s new-op -- rsqrt."""
    install(session, ["runtime", "testing-utils"])
    session.run("python", "-m", "npu_ops_testing.new_op", *session.posargs)


@nox.session(venv_backend="none")
def lint(session: nox.Session) -> None:
    """Check style with ruff and clang-format."""
    run_tool(session, "ruff", "check", ".")
    run_tool(session, "ruff", "format", "--check", ".")
    sources = files([*PACKAGES, ".ci", "docs/examples"])
    native = [str(path) for path in sources if path.suffix in (".h", ".cpp")]
    run_tool(session, "clang-format", "--dry-run", "-Werror", *native, log=False)


@nox.session(venv_backend="none")
def typecheck(session: nox.Session) -> None:
    """Check the source with mypy."""
    run_tool(session, "mypy", *(f"{package}/src" for package in PACKAGES), ".ci", "noxfile.py")


def _add_op_session(package: str) -> None:
    def test(session: nox.Session) -> None:
        install(session, ["runtime", "testing-utils", package])
        pytest_on_both(session, f"{package}/tests", *QUICK, *session.posargs)

    test.__doc__ = f"Test {package}'s wheel, with no other op installed, on host and checked."
    nox.session(name=package.replace("ops-", "test-", 1))(test)


for _package in OPS:
    _add_op_session(_package)


@nox.session(name="test-runtime")
def test_runtime(session: nox.Session) -> None:
    """Test the runtime, testing-utils, packaging and the examples in the docs."""
    install(session, PACKAGES)
    apart = ("arm", "ascend", "checked", "examples", "fuse", "install", "opinfo")
    ignored = [f"--ignore=runtime/tests/{folder}" for folder in apart]
    ignored.append("--ignore=testing-utils/tests/libraries")
    tests = ["runtime/tests", "testing-utils/tests", *ignored]
    pytest(session, "host", *tests, *QUICK, *TWO_WORKERS, *session.posargs)


@nox.session(name="test-checked")
def test_checked(session: nox.Session) -> None:
    """Test the device pipeline, the checker's rules and the cost model."""
    install(session, PACKAGES)
    pytest(session, "checked", "runtime/tests/checked", *session.posargs)


@nox.session(name="test-fuse")
def test_fuse(session: nox.Session) -> None:
    """Test npu_ops.fuse and the torch.compile backend, on host and checked."""
    install(session, PACKAGES)
    pytest_on_both(session, "runtime/tests/fuse", *session.posargs)


@nox.session(name="test-ascend")
def test_ascend(session: nox.Session) -> None:
    """Test beside the real torch_npu, over a stand-in for CANN unless there is a card."""
    python_on_ascend(session, "-m", "pytest", "-q", "runtime/tests/ascend", *TWO_WORKERS)


import slow_sessions  # noqa: E402, F401  (last, so that `nox -l` lists them last)
