import subprocess
import sys
import textwrap

import npu_ops  # noqa: F401
import pytest


@pytest.fixture
def run_python():
    """Run a program in a new interpreter, which must exit cleanly, and return its output."""

    def run(program):
        command = [sys.executable, "-X", "faulthandler", "-c", textwrap.dedent(program)]
        done = subprocess.run(command, capture_output=True, text=True, timeout=180)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    return run
