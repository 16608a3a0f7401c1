"""The sessions that are slow or need more than pip can give, and so run only by name."""

import os
import re
import shutil
import tempfile
from pathlib import Path

import nox
import other_torches
from environments import (
    OPS,
    OVER_CANN,
    PACKAGES,
    ROOT,
    SLOW,
    TOOLS,
    TORCH_NPU,
    TWO_WORKERS,
    embedded,
    install,
    pytest,
    pytest_on_both,
    python_on_ascend,
)

EXAMPLES = sorted(ROOT.glob("docs/examples/ops-*"))
OP_TESTS = [f"{package}/tests" for package in OPS]
CONTRACT_ON_ASCEND = [
    *["-m", "pytest", "-q"],
    *["-p", "npu_ops_testing.cann._plugin", "--known-skips=.ci/ascend_skips.txt"],
]
# With torch_npu's queue on, one failed op would make later ones return wrong data silently.
WITHOUT_THE_QUEUE = {"TASK_QUEUE_ENABLE": "0"}


@nox.session(default=False)
def acceptance(session: nox.Session) -> None:
    """Run Huawei's tests, unmodified, on host and checked: nox -s acceptance -- FOLDER."""
    if not session.posargs or not Path(session.invoked_from, session.posargs[0]).exists():
        session.error("name the folder that holds Huawei's tests: nox -s acceptance -- FOLDER")
    tests = str(Path(session.invoked_from, session.posargs[0]).resolve())
    install(session, PACKAGES)
    session.env["PYTHONDONTWRITEBYTECODE"] = "1"  # the folder is not ours to write to
    options = ["-p", "npu_ops_testing.acceptance", "-p", "no:cacheprovider"]
    pytest_on_both(session, tests, *options, *session.posargs[1:])


@nox.session(name="test-slow", default=False)
def test_slow(session: nox.Session) -> None:
    """Run what plain nox leaves out: huge tensors, more dtypes, and the tutorial's builds."""
    install(session, PACKAGES)
    pytest_on_both(session, *OP_TESTS, "-k", SLOW, *session.posargs)
    pytest(
        session,
        "host",
        "runtime/tests/packaging",
        "runtime/tests/bridge",
        "-k",
        SLOW,
        *session.posargs,
    )


@nox.session(name="contract-ascend", default=False)
def contract_ascend(session: nox.Session) -> None:
    """Run the ops' own tests beside the real torch_npu, as far as the stand-in can model."""
    session.env.update(WITHOUT_THE_QUEUE)
    python_on_ascend(session, *CONTRACT_ON_ASCEND, *OP_TESTS)


@nox.session(name="call-time", default=False)
def call_time(session: nox.Session) -> None:
    """Measure the host time of a call beside that of a stock op of torch_npu."""
    python_on_ascend(session, "runtime/tests/ascend/call_time.py")


def _install_examples(session: nox.Session, *folders: Path) -> None:
    """Build them as their authors would: outside the checkout, against the installed wheels."""
    install(session, ["runtime", "testing-utils"])
    with tempfile.TemporaryDirectory() as outside:
        copies = [str(shutil.copytree(each, Path(outside, each.name))) for each in folders]
        session.install("--no-build-isolation", "--no-deps", "--force-reinstall", *copies)


@nox.session(name="test-examples", default=False)
def test_examples(session: nox.Session) -> None:
    """Test the example ops and one op of every other kind, and run doctor over the stand-in."""
    _install_examples(session, *EXAMPLES, ROOT / "runtime/tests/examples/kinds")
    tests = [*(str(folder / "tests") for folder in EXAMPLES), "runtime/tests/examples"]
    pytest_on_both(session, *tests, "-k", "not 2_to_the_32", *session.posargs)
    session.install(*TORCH_NPU)
    session.run("python", *OVER_CANN, "npu-ops", "doctor")


@nox.session(name="test-generated", default=False)
def test_generated(session: nox.Session) -> None:
    """Generate, build and test whole packages: nox -s test-generated -- fmax formulas:gated."""
    install(session, ["runtime", "testing-utils"])
    session.install(*TORCH_NPU)
    functions = "bias_gelu gated blend rms_norm rotary cross_entropy masked_loss adam_step grpo"
    usual = [f"formulas:{name}" for name in functions.split()]
    usual += ["copysign", "fmax", "lgamma", "special.xlog1py"]
    for name in session.posargs or usual:
        with tempfile.TemporaryDirectory() as outside:
            generator = ["-m", "npu_ops_testing.new_op", name, "--into", outside]
            formulas = {"PYTHONPATH": str(ROOT / "testing-utils/tests")}
            session.run("python", *generator, env=embedded("host") | formulas)
            (folder,) = Path(outside).iterdir()
            session.env["PYTHONPATH"] = target = f"{outside}/installed"
            session.install("--no-build-isolation", "--no-deps", "--target", target, str(folder))
            pytest_on_both(session, str(folder / "tests"), "-k", "not 2_to_the_32")
            if ":" in name:  # the stand-in lacks the stock ops that another op's contract calls
                # One dtype, because each kernel's first use takes the stand-in many seconds.
                tests = [*CONTRACT_ON_ASCEND, str(folder / "tests"), "-k", "bfloat16", *TWO_WORKERS]
                session.run("python", *OVER_CANN, "python", *tests, env=WITHOUT_THE_QUEUE)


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
    other_torches.test(session, targets, arguments)


@nox.session(default=False)
def opinfo(session: nox.Session) -> None:
    """Run torch's OpInfo samples on the embedded device and through fuse, against the CPU."""
    install(session, PACKAGES)
    tests = ["runtime/tests/opinfo", "runtime/tests/fuse/test_opinfo.py"]
    pytest(session, "host", *tests, *session.posargs, env={"NPU_OPS_TEST_OPINFO": "1"})


@nox.session(default=False)
def libraries(session: nox.Session) -> None:
    """Run transformers, accelerate, diffusers and mmengine under `npu-ops run`."""
    install(session, PACKAGES)
    # torch is named so that pip keeps the one that is there.
    packages = [
        "transformers",
        "accelerate",
        "diffusers",
        "peft",
        "kernels",
        "mmengine-lite",
        "opencv-python-headless",
    ]
    session.install(*packages, *(tool for tool in TOOLS if tool.startswith("torch==")))
    pytest(session, "host", "testing-utils/tests/libraries", *session.posargs)


@nox.session(default=False)
def survey(session: nox.Session) -> None:
    """Write the list of ops that the real torch_npu leaves to the CPU, for `npu-ops run`."""
    data = ROOT / "testing-utils/src/npu_ops_testing/_findings/torch_npu.json"
    python_on_ascend(session, "-m", "npu_ops_testing._findings.survey", str(data))


@nox.session(default=False)
def accuracy(session: nox.Session) -> None:
    """Find each op's worst errors beside torch's, with every float32 for the unary cases."""
    install(session, PACKAGES)
    survey = ["-s", "-k", "survey", *OP_TESTS, *session.posargs]
    backend = os.environ.get("NPU_OPS_BACKEND", "host")
    pytest(session, backend, *survey, env={"NPU_OPS_TEST_SURVEY": "1"})


@nox.session(default=False)
def sanitize(session: nox.Session) -> None:
    """Run a longer differential test against torch's CPU ops under AddressSanitizer and UBSan."""
    install(session, PACKAGES, "sanitized")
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
    tests = ["-s", "-k", "not opinfo and not more_than_2_to_the", *OP_TESTS]
    pytest(session, "host", *tests, "runtime/tests/bridge", *session.posargs, env=env)
    pytest(session, "checked", *tests, "-k", "any_shapes", *session.posargs, env=env)


@nox.session(name="install-check", default=False)
def install_check(session: nox.Session) -> None:
    """Install into new environments as users do: from paths, wheels and a git URL. Slow."""
    install(session, [])
    pytest(session, "host", "runtime/tests/install", *session.posargs)


def _use_wheel_tools(session: nox.Session) -> None:
    session.install("auditwheel>=6.5", "patchelf", "twine", "wheel")
    session.env["PYTHONPATH"] = str(ROOT / ".ci")


@nox.session(default=False)
def arm(session: nox.Session) -> None:
    """Cross-build for aarch64 and test under qemu-user. `-- -k kernels` is the quick part."""
    for name in ("aarch64-linux-gnu-g++", "qemu-aarch64"):
        if not shutil.which(name):
            session.error(f"{name} is missing: apt-get install g++-aarch64-linux-gnu qemu-user")
    install(session, PACKAGES)
    _use_wheel_tools(session)
    pytest(session, "host", "runtime/tests/arm", *session.posargs)


@nox.session(default=False)
def release(session: nox.Session) -> None:
    """Build sdists and wheels: for this machine, or for any with `-- --torch 2.7.1 2.13.0`."""
    install(session, [])
    _use_wheel_tools(session)
    session.run("python", "-m", "manylinux.wheels", *session.posargs)
