"""Every development task. `nox -l` lists them; plain `nox` runs all tests and checks.

torch and the tools are installed once, in an environment that the sessions' own ones see. Each
session then installs only the wheels that it tests, which are rebuilt when their sources change.
"""

import hashlib
import os
import re
import shutil
import sys
import sysconfig
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import nox

nox.needs_version = ">=2024.4.15"
nox.options.default_venv_backend = "venv"
nox.options.reuse_venv = "yes"

ROOT = Path(__file__).parent.resolve()
WORK = ROOT / ".nox"
SHARED = WORK / "shared"
PYTHON = str(SHARED / "bin" / "python")
OPS = sorted(path.parent.name for path in ROOT.glob("ops-*/pyproject.toml"))
EXAMPLES = sorted(ROOT.glob("docs/examples/ops-*"))
PACKAGES = ["runtime", "testing-utils", *OPS]

TOOLS = [
    "torch==2.13.0",
    *["numpy", "scipy", "matplotlib"],
    *["pytest>=8", "hypothesis", "expecttest", "libclang", "nox"],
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
OVER_CANN = ["-m", "npu_ops_testing.cann"]


def _is_current(stamp: Path, state: str) -> bool:
    return stamp.exists() and stamp.read_text() == state


def _site_packages(environment: Path) -> Path:
    return Path(sysconfig.get_path("purelib", "posix_prefix", {"base": str(environment)}))


def _use_tools(session: nox.Session) -> None:
    state = f"{sys.version} {SHARED} {TOOLS}"
    if not _is_current(SHARED / "stamp", state):
        session.run(sys.executable, "-m", "venv", "--clear", str(SHARED), external=True)
        session.run(PYTHON, "-m", "pip", "install", *TOOLS, external=True, silent=True)
        (SHARED / "stamp").write_text(state)
    session.env["PATH"] = os.pathsep.join([str(SHARED / "bin"), os.environ["PATH"]])


def _tool(session: nox.Session, *command: str) -> None:
    session.run(str(SHARED / "bin" / command[0]), *command[1:], external=True)


def _files(folders: Iterable[Path]) -> list[Path]:
    found = (path for folder in folders for path in folder.rglob("*") if path.is_file())
    ignored = {"build", "dist", "__pycache__"}
    return sorted(path for path in found if ignored.isdisjoint(path.relative_to(ROOT).parts))


def _fingerprint(package: str) -> str:
    headers = [ROOT / "runtime/include", ROOT / "runtime/cmake"] if package in OPS else []
    digest = hashlib.sha256((SHARED / "stamp").read_bytes())
    for path in _files([ROOT / package, *headers]):
        if not path.is_relative_to(ROOT / package / "tests"):
            digest.update(bytes(path) + path.read_bytes())
    return digest.hexdigest()


def _wheel(session: nox.Session, package: str, variant: str = "wheels") -> Path:
    folder = WORK / variant / package
    state = _fingerprint(package)
    if not _is_current(folder / "stamp", state):
        for stale in [*folder.glob("*.whl"), *folder.glob("stamp")]:
            stale.unlink()
        options = [f"-Cbuild-dir={folder / 'build'}", *VARIANTS[variant]]
        session.log(f"Building {package}" + " (minutes, the first time)" * (package == "runtime"))
        build = ["-m", "build", "--wheel", "--no-isolation", "--outdir", str(folder), *options]
        session.run(PYTHON, *build, package, external=True, silent=True)
        (folder / "stamp").write_text(state)
    return next(folder.glob("*.whl"))


def _install(session: nox.Session, packages: Iterable[str], variant: str = "wheels") -> None:
    _use_tools(session)
    environment = Path(session.bin).parent
    (_site_packages(environment) / "shared.pth").write_text(str(_site_packages(SHARED)))
    wheels = [_wheel(session, package, variant) for package in packages]
    state = " ".join((wheel.parent / "stamp").read_text() for wheel in wheels)
    if wheels and not _is_current(environment / "stamp", state):
        session.install("--no-deps", "--force-reinstall", *map(str, wheels))
        (environment / "stamp").write_text(state)


def _embedded(backend: str) -> dict[str, str]:
    # Beside an installed torch_npu, the embedded device needs torch not to load that.
    return {"NPU_OPS_BACKEND": backend, "TORCH_DEVICE_BACKEND_AUTOLOAD": "0"}


def _pytest(
    session: nox.Session,
    backend: str,
    *arguments: str,
    env: Mapping[str, str] | None = None,
    silent: bool = False,
) -> object:
    settings = {**_embedded(backend), **(env or {})}
    return session.run("python", "-m", "pytest", "-q", *arguments, env=settings, silent=silent)


def _pytest_on_both(session: nox.Session, *arguments: str) -> None:
    """On host and on checked, side by side."""
    # Spinning OpenMP threads would take the other run's core.
    env = {"OMP_WAIT_POLICY": "passive"}
    with ThreadPoolExecutor() as pool:
        runs = {
            backend: pool.submit(_pytest, session, backend, *arguments, env=env, silent=True)
            for backend in ("host", "checked")
        }
        for backend, run in runs.items():
            print(f"On the {backend} backend:\n{run.result()}", flush=True)


@nox.session(venv_backend="none")
def lint(session: nox.Session) -> None:
    """Check style with ruff and clang-format."""
    _use_tools(session)
    _tool(session, "ruff", "check", ".")
    _tool(session, "ruff", "format", "--check", ".")
    sources = _files(ROOT / folder for folder in [*PACKAGES, "tools", "docs/examples"])
    native = [str(path.relative_to(ROOT)) for path in sources if path.suffix in (".h", ".cpp")]
    session.run(
        str(SHARED / "bin/clang-format"), "--dry-run", "-Werror", *native, external=True, log=False
    )


@nox.session(venv_backend="none")
def typecheck(session: nox.Session) -> None:
    """Check the packages' source with mypy."""
    _use_tools(session)
    _tool(session, "mypy", *(f"{package}/src" for package in PACKAGES), "tools")


def _add_op_session(package: str) -> None:
    def test(session: nox.Session) -> None:
        _install(session, ["runtime", "testing-utils", package])
        _pytest_on_both(session, f"{package}/tests", *session.posargs)

    test.__doc__ = f"Test {package}'s wheel, with no other op installed, on host and checked."
    nox.session(name=package.replace("ops-", "test-", 1))(test)


for _package in OPS:
    _add_op_session(_package)


@nox.session(name="test-runtime")
def test_runtime(session: nox.Session) -> None:
    """Test the runtime, testing-utils, packaging and the examples in the docs."""
    _install(session, PACKAGES)
    elsewhere = [
        f"--ignore=runtime/tests/{folder}"
        for folder in ("ascend", "checked", "neon", "install", "opinfo", "examples")
    ]
    elsewhere.append("--ignore=testing-utils/tests/libraries")
    _pytest(session, "host", "runtime/tests", "testing-utils/tests", *elsewhere, *session.posargs)


@nox.session(name="test-checked")
def test_checked(session: nox.Session) -> None:
    """Test the device pipeline, the checker's rules and the cost model."""
    _install(session, PACKAGES)
    _pytest(session, "checked", "runtime/tests/checked", *session.posargs)


def _python_on_ascend(session: nox.Session, *arguments: str) -> None:
    _install(session, PACKAGES)
    session.install("--no-deps", "torch-npu==2.13.0", "pyyaml")
    session.run("python", *OVER_CANN, "python", *arguments, *session.posargs)


@nox.session(name="test-ascend")
def test_ascend(session: nox.Session) -> None:
    """Test beside the real torch_npu, over a stand-in for CANN unless there is a card."""
    _python_on_ascend(session, "-m", "pytest", "-q", "runtime/tests/ascend")


@nox.session(name="contract-ascend", default=False)
def contract_ascend(session: nox.Session) -> None:
    """Run the ops' own tests in the same way, for the calls that the stand-in can model."""
    # With the queue on, one failed op would make later ones return wrong data silently.
    session.env["TASK_QUEUE_ENABLE"] = "0"
    plugin = ["-p", "npu_ops_testing.cann._plugin"]
    _python_on_ascend(
        session, "-m", "pytest", "-q", *plugin, *(f"{package}/tests" for package in OPS)
    )


@nox.session(name="call-time", default=False)
def call_time(session: nox.Session) -> None:
    """Measure the host time of a call beside that of a stock op of torch_npu."""
    _python_on_ascend(session, "tools/call_time.py")


def _install_examples(session: nox.Session, *folders: Path) -> None:
    """Build them as their authors would: outside the checkout, against the installed wheels."""
    _install(session, ["runtime", "testing-utils"])
    with tempfile.TemporaryDirectory() as outside:
        copies = [str(shutil.copytree(each, Path(outside, each.name))) for each in folders]
        session.install("--no-build-isolation", "--no-deps", "--force-reinstall", *copies)


@nox.session(name="test-examples", default=False)
def test_examples(session: nox.Session) -> None:
    """Test the example ops and one op of every other kind, and run doctor over the stand-in."""
    _install_examples(session, *EXAMPLES, ROOT / "runtime/tests/examples/kinds")
    tests = [*(str(folder / "tests") for folder in EXAMPLES), "runtime/tests/examples"]
    _pytest_on_both(session, *tests, "-k", "not 2_to_the_32", *session.posargs)
    session.install("--no-deps", "torch-npu==2.13.0", "pyyaml")
    session.run("python", *OVER_CANN, "npu-ops", "doctor")


@nox.session(name="bench-examples", default=False)
def bench_examples(session: nox.Session) -> None:
    """Measure the fused example ops, forward and backward, against eager and compiled torch."""
    _install_examples(session, *EXAMPLES)
    session.run("npu-ops", "bench", "swiglu", "distance", "--only", "train", *session.posargs)


@nox.session(name="test-torch", default=False)
def test_torch(session: nox.Session) -> None:
    """Test on other torches, each with its torch_npu: nox -s test-torch -- 2.7.1@3.10 2.14.0."""
    targets = [word for word in session.posargs if re.fullmatch(r"2\.\d+\.\d+(@3\.\d+)?", word)]
    if not targets:
        session.error("name releases of torch, each with a Python if you like: 2.7.1@3.10 2.14.0")
    arguments = [word for word in session.posargs if word not in targets]
    _use_tools(session)
    session.install("uv")
    wheels = [_wheel(session, "runtime", "bridgeless")]
    wheels += [_wheel(session, package) for package in PACKAGES[1:]]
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
    shutil.copy("tools/without_cuda.py", site)
    (site / "without_cuda.pth").write_text("import without_cuda")
    session.run(python, "-c", "import npu_ops", env={"NPU_OPS_BACKEND": "host"}, external=True)
    return python


def _failing_suites(session: nox.Session, python: str, arguments: list[str]) -> Iterator[str]:
    ops = [f"{package}/tests" for package in OPS]
    suites = {
        "host": [*ops, "runtime/tests/bridge", "runtime/tests/device"],
        "checked": ops,
        "ascend": ["runtime/tests/ascend"],
    }
    for backend, tests in suites.items():
        over, env = ([python, *OVER_CANN], {}) if backend == "ascend" else ([], _embedded(backend))
        try:
            command = [*over, python, "-m", "pytest", "-q", *tests, *arguments]
            session.run(*command, env=env, external=True)
        except nox.command.CommandFailed:
            yield backend


@nox.session(default=False)
def opinfo(session: nox.Session) -> None:
    """Run torch's OpInfo samples on the embedded device and on the CPU, and compare. Slow."""
    _install(session, ["runtime"])
    _pytest(session, "host", "runtime/tests/opinfo", *session.posargs)


@nox.session(default=False)
def libraries(session: nox.Session) -> None:
    """Run Hugging Face's Trainer, accelerate and mmengine under `npu-ops run`."""
    _install(session, PACKAGES)
    # torch is named so that pip keeps the one that is there.
    packages = ["transformers", "accelerate", "mmengine-lite", "opencv-python-headless"]
    session.install(*packages, *(tool for tool in TOOLS if tool.startswith("torch==")))
    _pytest(session, "host", "testing-utils/tests/libraries", *session.posargs)


@nox.session(default=False)
def acceptance(session: nox.Session) -> None:
    """Run Huawei's tests, unmodified, on host and checked: nox -s acceptance -- FOLDER."""
    if not session.posargs or not Path(session.invoked_from, session.posargs[0]).exists():
        session.error("name the folder that holds Huawei's tests: nox -s acceptance -- FOLDER")
    tests = str(Path(session.invoked_from, session.posargs[0]).resolve())
    _install(session, PACKAGES)
    session.env["PYTHONDONTWRITEBYTECODE"] = "1"  # the folder is not ours to write to
    options = ["-p", "npu_ops_testing.acceptance", "-p", "no:cacheprovider"]
    _pytest_on_both(session, tests, *options, *session.posargs[1:])


@nox.session(default=False)
def demo(session: nox.Session) -> None:
    """Run all five ops forward and backward, and check them against the CPU."""
    _install(session, ["runtime", *OPS])
    session.run("python", "docs/examples/demo.py")


@nox.session(default=False)
def bench(session: nox.Session) -> None:
    """Measure the ops against their peers. Takes the arguments of `npu-ops bench`."""
    _install(session, ["runtime", *OPS])
    session.run("npu-ops", "bench", *session.posargs)


@nox.session(default=False)
def accuracy(session: nox.Session) -> None:
    """Find each op's worst errors beside torch's, with every float32 for the unary cases."""
    _install(session, PACKAGES)
    survey = ["-s", "-k", "survey", *(f"{package}/tests" for package in OPS), *session.posargs]
    _pytest(
        session,
        os.environ.get("NPU_OPS_BACKEND", "host"),
        *survey,
        env={"NPU_OPS_TEST_SURVEY": "1"},
    )


@nox.session(default=False)
def neon(session: nox.Session) -> None:
    """Cross-compile the kernels for Arm, and check their results under qemu-user."""
    if missing := [
        name for name in ("aarch64-linux-gnu-g++", "qemu-aarch64") if not shutil.which(name)
    ]:
        session.error(f"{missing[0]} is missing: apt-get install g++-aarch64-linux-gnu qemu-user")
    _install(session, PACKAGES)
    _pytest(session, "host", "runtime/tests/neon", *session.posargs)


@nox.session(default=False)
def sanitize(session: nox.Session) -> None:
    """Run a longer differential test against torch's CPU ops under AddressSanitizer and UBSan."""
    _install(session, PACKAGES, "sanitized")
    compiler = os.environ.get("CXX", "c++")
    libraries = [
        str(session.run(compiler, f"-print-file-name={name}", external=True, silent=True)).strip()
        for name in ("libasan.so", "libstdc++.so")
    ]
    env = {
        "LD_PRELOAD": " ".join(libraries),
        "ASAN_OPTIONS": "detect_leaks=0:allocator_may_return_null=1",  # Python never frees it all
        "NPU_OPS_TEST_EXAMPLES": os.environ.get("NPU_OPS_TEST_EXAMPLES", "1000"),
    }
    tests = ["-s", "-k", "not opinfo and not 2_to_the_32", *(f"{package}/tests" for package in OPS)]
    _pytest(session, "host", *tests, "runtime/tests/bridge", *session.posargs, env=env)
    _pytest(session, "checked", *tests, "-k", "any_shapes", *session.posargs, env=env)


@nox.session(default=False)
def build(session: nox.Session) -> None:
    """Build every sdist, and from it a manylinux wheel, into dist/. Takes package folders."""
    if unknown := set(session.posargs) - set(PACKAGES):
        session.error(f"{unknown.pop()} is not one of: {', '.join(PACKAGES)}")
    _install(session, [])
    session.install("auditwheel", "patchelf", "twine")
    built = Path(session.create_tmp(), "built")
    shutil.rmtree(built, ignore_errors=True)
    for package in session.posargs or PACKAGES:
        options = ["--no-isolation", "--outdir", str(built)]
        session.run(PYTHON, "-m", "build", *options, package, external=True, silent=True)
    Path("dist").mkdir(exist_ok=True)
    from_torch = ["--exclude=libtorch*", "--exclude=libc10*"]
    for path in sorted(built.iterdir()):
        if "-linux_" in path.name:
            session.run(
                "auditwheel", "repair", *from_torch, "--wheel-dir=dist", str(path), silent=True
            )
        else:
            shutil.copy(path, "dist")
    session.run("twine", "check", "--strict", *map(str, sorted(Path("dist").iterdir())))


def _run_release_tool(session: nox.Session, script: str) -> None:
    _install(session, [])
    session.install("auditwheel>=6.5", "patchelf", "twine", "wheel")
    session.run("python", f"tools/{script}", *session.posargs)


@nox.session(default=False)
def release(session: nox.Session) -> None:
    """Build manylinux_2_28 wheels into release/: nox -s release -- --torch 2.7.1 2.13.0."""
    _run_release_tool(session, "build_wheels.py")


@nox.session(default=False)
def arm(session: nox.Session) -> None:
    """Cross-build for aarch64, and run every op on all three backends under qemu-user."""
    _run_release_tool(session, "arm.py")


@nox.session(name="install-check", default=False)
def install_check(session: nox.Session) -> None:
    """Install into new environments as users do: from paths, wheels and a git URL. Slow."""
    _install(session, [])
    _pytest(session, "host", "runtime/tests/install", *session.posargs)


@nox.session(name="new-op", default=False)
def new_op(session: nox.Session) -> None:
    """Write the folder of a new op, ready for its kernel: nox -s new-op -- rsqrt."""
    _install(session, ["runtime", "testing-utils"])
    session.run("python", "-m", "npu_ops_testing.new_op", *session.posargs)
