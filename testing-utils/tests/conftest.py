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
def kernels_of(command):
    """Runs Python under `npu-ops run`, which must succeed, and gives each kernel's launches."""

    def run(*arguments, **variables):
        done = command("_npu_ops_cli", "run", sys.executable, *arguments, **variables)
        assert done.returncode == 0, done.stdout + done.stderr
        listed = done.stderr.rpartition("backend: ")[2].partition(";")[0]
        return {name: int(count) for name, count in map(str.split, listed.split(", "))}

    return run
