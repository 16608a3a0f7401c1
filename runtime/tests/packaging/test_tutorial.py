"""Follows docs/guides/writing-an-op.md in temporary folders, inside a repository and outside."""

import os
import re
import shutil
import subprocess
import sys
import venv

import pytest
from npu_ops_testing.new_op import write_op


def run(*command, cwd, **variables):
    done = subprocess.run(
        command, cwd=cwd, env={**os.environ, **variables}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-4000:]
    return done.stdout + done.stderr


def fill_in(folder, repository):
    tutorial = (repository / "docs/guides/writing-an-op.md").read_text()
    tutorial += (repository / "runtime/tests/packaging/softsign.md").read_text()
    files = re.findall(r"^`([\w/.-]+)`:\n\n```\w+\n(.*?)^```", tutorial, re.DOTALL | re.MULTILINE)
    own = folder.name + "/" if folder.name != "ops-rsqrt" else ""
    files = [(name.removeprefix(own), text) for name, text in files if name.startswith(own)]
    files = [(name, text) for name, text in files if re.match("csrc/|src/|tests/", name)]
    assert len(files) == 3
    for name, text in files:
        assert "fill in" in (folder / name).read_text()
        (folder / name).write_text(text)
    assert not any("fill in" in path.read_text() for path in folder.rglob("*.*"))


@pytest.mark.parametrize(
    ("name", "on_host"),
    [
        ("rsqrt", "not (2_to_the_32 or opinfo or baseline)"),
        ("mine::softsign", "not (2_to_the_32 or baseline or avx2 or all_exponents or every_half)"),
    ],
)
def test_outside_the_repository_it_builds_on_the_installed_runtime_and_passes(
    name, on_host, tmp_path, repository
):
    folder, target = write_op(name, tmp_path, blank=True), tmp_path / "installed"
    fill_in(folder, repository)
    # An environment that sees the runtime only through PYTHONPATH.
    venv.create(tmp_path / "bare")
    options = ["--no-build-isolation", "--no-deps", "--target", target]
    path = os.pathsep.join(filter(None, sys.path))
    run(
        tmp_path / "bare/bin/python",
        "-m",
        "pip",
        "install",
        *options,
        folder,
        cwd=tmp_path,
        PYTHONPATH=path,
    )
    for backend, chosen in [("host", on_host), ("checked", "special_values or card")]:
        tests = [sys.executable, "-m", "pytest", "-q", "-k", chosen, "tests"]
        variables = {"NPU_OPS_BACKEND": backend, "NPU_OPS_TEST_EXAMPLES": "30"}
        assert " passed" in run(*tests, cwd=folder, PYTHONPATH=str(target), **variables)


def test_inside_it_gets_sessions_and_an_sdist_that_builds_alone(tmp_path, repository):
    for name in ("runtime/cmake", "runtime/include", ".ci"):
        shutil.copytree(repository / name, tmp_path / name)
    for name in ("noxfile.py", "LICENSE", "ruff.toml", ".clang-format"):
        shutil.copy(repository / name, tmp_path)
    folder = write_op("rsqrt", tmp_path, blank=True)
    fill_in(folder, repository)
    assert "* test-rsqrt" in run(sys.executable, "-m", "nox", "--list", cwd=tmp_path)
    run("ruff", "check", folder, cwd=tmp_path)
    run("ruff", "format", "--check", folder, cwd=tmp_path)
    run("clang-format", "--dry-run", "-Werror", *folder.glob("csrc/*"), cwd=tmp_path)
    # This unpacks the sdist somewhere else, and builds the wheel from that.
    run(sys.executable, "-m", "build", "--no-isolation", cwd=folder)
    assert len(list(folder.glob("dist/npu_ops_rsqrt-0.1.0-py3-none-*.whl"))) == 1


def test_the_template_follows_the_ops_signature(tmp_path):
    folder = write_op("logaddexp", tmp_path, blank=True)
    assert "kInputs = 2" in (folder / "csrc/kernel.h").read_text()
    module = (folder / "src/npu_ops_logaddexp/__init__.py").read_text()
    assert "gradients=(x_gradient, y_gradient)" in module
    assert "promotes_integers=False" in module
    with pytest.raises(ValueError, match="already exists"):
        write_op("logaddexp", tmp_path)


@pytest.mark.parametrize(
    ("name", "counts", "definition"),
    [
        ("special.entr", "kInputs = 1, kOutputs = 1, kAttributes = 0", "entr = torch.special.entr"),
        ("leaky_relu", "kAttributes = 1", "leaky_relu = torch.nn.functional.leaky_relu"),
        ("frexp", "kOutputs = 2", "frexp = torch.frexp"),
        ("isnan", "kOutputs = 1", "promotes_integers=False,\n)"),
        (
            "mine::mix(Tensor a, Tensor b, *, int n=2) -> (Tensor, Tensor)",
            "kInputs = 2 + 2, kOutputs = 2, kAttributes = 1",
            "mix = torch.ops.mine.mix",
        ),
    ],
)
def test_every_kind_of_op_gets_a_folder(tmp_path, name, counts, definition):
    folder = write_op(name, tmp_path, blank=True)
    assert counts in (folder / "csrc/kernel.h").read_text()
    assert definition in next(folder.glob("src/*/__init__.py")).read_text()
    for path in folder.rglob("*.py"):
        compile(path.read_text(), path, "exec")


@pytest.mark.parametrize("name", ["mine::", "mine::Soft", "mine::lambda", "mine::f(int n) -> int"])
def test_a_bad_schema_writes_nothing(tmp_path, name):
    with pytest.raises(ValueError, match="mine::"):
        write_op(name, tmp_path)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("name", ["", "../sqrt", "Sqrt", "sqrt_", "nonsense", "matmul", "cumsum"])
def test_a_bad_name_writes_nothing(tmp_path, name):
    with pytest.raises(ValueError, match="is not an elementwise op"):
        write_op(name, tmp_path)
    assert list(tmp_path.iterdir()) == []
