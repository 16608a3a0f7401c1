import os
import platform
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def repository():
    return Path(__file__).parents[2]


@pytest.fixture(scope="session")
def run_python():
    """Run code in a new interpreter, with these environment variables added."""

    def run(code, cwd=None, **variables):
        return subprocess.run(
            [sys.executable, "-c", textwrap.dedent(code)],
            env={**os.environ, **{name: str(value) for name, value in variables.items()}},
            cwd=cwd,
            capture_output=True,
            text=True,
            timeout=600,
        )

    return run


@pytest.fixture
def released_ops(tmp_path):
    """The released wheels, unpacked, and the arguments with which Python exercises them."""
    if platform.machine() != "x86_64":
        pytest.skip("the released wheels are for x86-64")
    released = Path(__file__).parent / "packaging/released"
    for wheel in released.glob("*.whl"):
        shutil.unpack_archive(wheel, tmp_path, "zip")
    return tmp_path, [shutil.copy(released / "exercise.py", tmp_path), tmp_path]
