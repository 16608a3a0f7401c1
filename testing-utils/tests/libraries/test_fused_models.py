"""`npu_ops.fuse(model)` on the models of transformers, peft and diffusers.

Each figure is the fused model's over eager's, for a bfloat16 step with checkpointing. Launches and
bytes leave out matrix products and attention.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent


@pytest.fixture
def run(tmp_path):
    """Runs a program of this folder under `npu-ops run` with an empty cache. Gives its output."""

    def run(program, *arguments, options=()):
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("NPU_OPS_")}
        inherited.pop("TORCH_DEVICE_BACKEND_AUTOLOAD", None)
        command = [sys.executable, "-m", "_npu_ops_cli", "run", *options, sys.executable]
        done = subprocess.run(
            [*command, HERE / f"{program}.py", *arguments],
            env=inherited
            | {"GLOO_SOCKET_IFNAME": "lo", "NPU_OPS_CACHE_DIR": str(tmp_path / "cache")},
            cwd=tmp_path,
            capture_output=True,
            text=True,
            timeout=3600,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        assert "runs unfused" not in done.stderr
        return done.stdout

    return run


@pytest.fixture
def figures_of(run, capsys):
    def figures_of(*arguments):
        line = run("with_fused_model", *arguments, options=["--profile"]).splitlines()[-1]
        with capsys.disabled():
            print(f"\n{line}")
        figures = json.loads(line)
        assert figures["error"] < 1.1  # of the gradients, against float32's
        return figures

    return figures_of


@pytest.mark.parametrize("name", ["llama", "qwen3", "gemma"])
def test_a_language_model_meets_the_targets(figures_of, name):
    figures = figures_of(name)
    assert figures["launches"] <= 0.3
    assert figures["bytes"] <= 0.33
    assert max(figures["memory"], figures["first_memory"]) <= 0.5


@pytest.mark.parametrize("name", ["lora", "mixtral", "vit", "flux"])
def test_another_kind_of_model_does_no_more_work(figures_of, name):
    figures = figures_of(name)
    assert max(figures["launches"], figures["bytes"]) <= 1


def test_trainer_follows_eagers_losses_on_a_pretrained_model(run):
    assert run("with_fused_training").count("and in eager") == 2


def test_ddp_and_fsdp2_give_eagers_gradients(run):
    run("with_fused_ranks")
