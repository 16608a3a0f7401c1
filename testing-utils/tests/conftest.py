import json
import os
import subprocess
import sys

import pytest


@pytest.fixture
def command(tmp_path):
    """Runs `python -m ...` in tmp_path, with none of our settings but those given."""

    def run(*arguments, **variables):
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("NPU_OPS_")}
        inherited.pop("TORCH_DEVICE_BACKEND_AUTOLOAD", None)
        return subprocess.run(
            [sys.executable, "-m", *map(str, arguments)],
            env={**inherited, "GLOO_SOCKET_IFNAME": "lo", **variables},
            cwd=tmp_path,
            capture_output=True,
            text=True,
            timeout=300,
        )

    return run


@pytest.fixture
def report_of(command, tmp_path):
    """Runs Python under `npu-ops run`, which must succeed, and gives the report."""

    def run(*arguments, **variables):
        run = ["_npu_ops_cli", "run", "--report=report.json"]
        done = command(*run, sys.executable, *arguments, **variables)
        assert done.returncode == 0, done.stdout + done.stderr
        return json.loads((tmp_path / "report.json").read_text())

    return run
