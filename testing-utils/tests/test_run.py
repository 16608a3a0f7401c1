"""`npu-ops run` and its pytest plugin."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest

PROGRAMS = Path(__file__).with_name("programs")
RUN = ("_npu_ops_cli", "run")
NOTHING = "npu-ops: warning: nothing ran on npu\n"


@pytest.mark.parametrize(("script", "status"), [("exit 0", 0), ("exit 7", 7), ("kill -9 $$", 137)])
def test_the_status_is_the_commands_and_an_idle_run_warns(command, script, status):
    done = command(*RUN, "--", "sh", "-c", f"echo out; {script}")
    assert (done.returncode, done.stdout, done.stderr) == (status, "out\n", NOTHING)


@pytest.mark.parametrize(
    ("arguments", "variables", "status", "message"),
    [
        ([], {}, 2, "name a command"),
        (["--devices", "0", "true"], {}, 2, "'0' is not a number of devices"),
        (["true"], {"NPU_OPS_DEVICES": "many"}, 2, "'many' is not a number of devices"),
        (["true"], {"NPU_OPS_BACKEND": "off"}, 2, "runs no kernels"),
        (["no-such-program"], {}, 127, "cannot run no-such-program"),
    ],
)
def test_bad_input_is_refused(command, arguments, variables, status, message):
    done = command(*RUN, *arguments, **variables)
    assert done.returncode == status
    assert message in done.stderr


def test_without_the_stand_in_it_says_what_to_install(monkeypatch, capsys):
    from _npu_ops_cli import main

    monkeypatch.setitem(sys.modules, "npu_ops_testing", None)
    monkeypatch.setenv("NPU_OPS_BACKEND", "host")
    assert main(["run", "true"]) == 2
    assert "pip install npu-ops-testing" in capsys.readouterr().err


def test_a_signal_reaches_the_command():
    program = "import time; print(flush=True); time.sleep(60)"
    arguments = [sys.executable, "-m", *RUN, sys.executable, "-c", program]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE) as run:
        run.stdout.readline()
        run.terminate()
        assert run.wait(timeout=30) == 128 + signal.SIGTERM


def test_python_starts_light_and_keeps_its_own_customisation(command, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("print('mine')")
    program = "import sys; print('torch' in sys.modules)"
    done = command(*RUN, sys.executable, "-c", program, PYTHONPATH=str(tmp_path))
    assert done.stdout.endswith("mine\nFalse\n")


@pytest.mark.parametrize("first", ["torch", "torch_npu", "npu_ops_hypot", "mx_driving"])
def test_any_first_import_works_and_a_killed_child_is_counted(command, first):
    program = (
        f"import {first}, os, torch\n"
        "x = torch.ones(2, device=f'npu:{torch.npu.device_count() - 1}')\n"
        "if os.fork() == 0:\n"
        "    torch.hypot(x, x).sqrt(), os.kill(os.getpid(), 9)\n"
        "os.wait(), print(x.sqrt().device)"
    )
    done = command(*RUN, "--devices", "2", sys.executable, "-c", program, NPU_OPS_BACKEND="checked")
    assert done.stdout == "npu:1\n", done.stderr
    line = "npu-ops: kernels on the checked backend: hypot 1, sqrt 2; other calls on npu: 1\n"
    assert done.stderr.endswith(line)


def test_a_real_torch_npu_that_cannot_load_is_hidden(command, tmp_path):
    (tmp_path / "torch_npu").mkdir()
    (tmp_path / "torch_npu/__init__.py").write_text("raise ImportError('libhccl.so is missing')")
    record = tmp_path / "torch_npu-9.9.dist-info"
    record.mkdir()
    (record / "METADATA").write_text("Name: torch_npu\nVersion: 9.9\n")
    (record / "entry_points.txt").write_text("[torch.backends]\ntorch_npu = torch_npu:_autoload\n")
    doctor = [sys.executable, "-m", "_npu_ops_cli", "doctor", "--json"]
    done = command(*RUN, *doctor, PYTHONPATH=str(tmp_path))
    assert done.returncode == 0, done.stdout + done.stderr
    report = json.loads(done.stdout)
    assert "stand-in" in report["reason"]
    assert report["versions"]["torch_npu"].endswith("stand.in")


def test_a_cuda_script_needs_only_transfer_to_npu(kernels_of):
    kernels = kernels_of(PROGRAMS / "written_for_cuda.py")
    assert (kernels["hypot"], kernels["hypot_backward"]) == (3, 3)


def test_two_ranks_train_with_ddp_and_both_fsdps(kernels_of):
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--standalone"]
    kernels = kernels_of(*torchrun, "--local-addr=127.0.0.1", PROGRAMS / "two_ranks.py")
    assert kernels["hypot_backward"] == 2 * 3 * 3


def test_the_plugin_gives_a_suite_the_stand_in(command):
    options = ["-q", "-p", "npu_ops_testing.run", "-p", "no:cacheprovider"]
    done = command("pytest", *options, PROGRAMS / "stand_in_checks.py")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "npu-ops: kernels on the host backend: hypot 2" in done.stdout
