"""Follows docs/writing-an-op.md in temporary folders: inside a repository, and outside one."""

import os
import re
import shutil
import subprocess
import sys

import pytest
from npu_ops_testing.new_op import write_op


def run(*command, cwd, **variables):
    done = subprocess.run(
        command, cwd=cwd, env={**os.environ, **variables}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-4000:]
    return done.stdout + done.stderr


def fill_in(folder, repository):
    tutorial = (repository / "docs/writing-an-op.md").read_text()
    files = re.findall(r"^`([\w/.]+)`:\n\n```\w+\n(.*?)^```", tutorial, re.DOTALL | re.MULTILINE)
    assert len(files) == 3
    for name, text in files:
        assert "fill in" in (folder / name).read_text()
        (folder / name).write_text(text)


def test_outside_the_repository_it_builds_on_the_installed_runtime_and_passes(tmp_path, repository):
    folder, target = write_op("rsqrt", tmp_path), tmp_path / "installed"
    fill_in(folder, repository)
    options = ["--no-build-isolation", "--no-deps", "--target", target]
    run(sys.executable, "-m", "pip", "install", *options, folder, cwd=tmp_path)
    for backend, chosen in [("host", "not 2_to_the_32"), ("checked", "special or accuracy")]:
        tests = [sys.executable, "-m", "pytest", "-q", "-k", chosen, "tests"]
        assert " passed" in run(*tests, cwd=folder, PYTHONPATH=str(target), NPU_OPS_BACKEND=backend)


def test_inside_it_gets_sessions_and_an_sdist_that_builds_alone(tmp_path, repository):
    for name in ("runtime/cmake", "runtime/include"):
        shutil.copytree(repository / name, tmp_path / name)
    for name in ("noxfile.py", "LICENSE", "ruff.toml", ".clang-format"):
        shutil.copy(repository / name, tmp_path)
    folder = write_op("rsqrt", tmp_path)
    fill_in(folder, repository)
    assert "* test-rsqrt" in run(sys.executable, "-m", "nox", "--list", cwd=tmp_path)
    run("ruff", "check", folder, cwd=tmp_path)
    run("ruff", "format", "--check", folder, cwd=tmp_path)
    run("clang-format", "--dry-run", "-Werror", *folder.glob("csrc/*"), cwd=tmp_path)
    # This unpacks the sdist somewhere else, and builds the wheel from that.
    run(sys.executable, "-m", "build", "--no-isolation", cwd=folder)
    assert len(list(folder.glob("dist/npu_ops_rsqrt-0.1.0-py3-none-*.whl"))) == 1


def test_the_template_follows_the_ops_signature(tmp_path):
    folder = write_op("logaddexp", tmp_path)
    assert "kInputs = 2" in (folder / "csrc/kernel.h").read_text()
    module = (folder / "src/npu_ops_logaddexp/__init__.py").read_text()
    assert "gradients=(x_gradient, y_gradient)" in module
    assert "promotes_integers=False" in module
    with pytest.raises(ValueError, match="already exists"):
        write_op("logaddexp", tmp_path)


@pytest.mark.parametrize("name", ["", "../sqrt", "Sqrt", "sqrt_", "nonsense", "matmul", "isnan"])
def test_a_bad_name_writes_nothing(tmp_path, name):
    with pytest.raises(ValueError, match="is not an elementwise op"):
        write_op(name, tmp_path)
    assert list(tmp_path.iterdir()) == []
