"""`npu-ops run` and its pytest plugin."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import _npu_ops_cli
import _npu_ops_startup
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
        (["--devices", "9" * 5000, "true"], {}, 2, "9' is not a number of devices"),
        (["true"], {"NPU_OPS_DEVICES": "many"}, 2, "'many' is not a number of devices"),
        (["true"], {"NPU_OPS_BACKEND": "off"}, 2, "runs no kernels"),
        (["--allow", "double", "true"], {}, 2, "no finding is named 'double'"),
        (["--report", "missing/report", "true"], {}, 2, "cannot write the report"),
        (["no-such-program"], {}, 127, "cannot run no-such-program"),
    ],
)
def test_bad_input_is_refused(command, arguments, variables, status, message):
    done = command(*RUN, *arguments, **variables)
    assert done.returncode == status
    assert message in done.stderr


def test_a_command_that_cannot_start_leaves_the_report_as_it_was(command, tmp_path):
    (tmp_path / "old").write_text("kept")
    for name in ("old", "new"):
        assert command(*RUN, "--report", name, "no-such-program").returncode == 127
    assert [(each.name, each.read_text()) for each in tmp_path.iterdir()] == [("old", "kept")]


def test_counting_devices_finds_a_bad_setting_and_a_cast_is_work(command):
    program = (
        "import os, torch\n"
        "torch.npu.is_available(), torch.npu.is_available()\n"
        "os.environ['ASCEND_RT_VISIBLE_DEVICES'] = '9'\n"
        "torch.npu.device_count()\n"
        "torch.ones(2).npu().half()"
    )
    done = command(*RUN, sys.executable, "-c", program, ASCEND_RT_VISIBLE_DEVICES="1,0")
    assert re.findall(r"DEVICES='(.*)' leaves no device.*<string>:(.*)", done.stderr) == [
        ("1,0", "2"),
        ("9", "4"),
    ]
    assert done.stderr.endswith("npu-ops: only copies and casts ran on npu: 2\n")


def test_without_the_stand_in_it_says_what_to_install(monkeypatch, capsys):
    monkeypatch.setattr("importlib.metadata.entry_points", lambda group: [])
    monkeypatch.setenv("NPU_OPS_BACKEND", "host")
    assert _npu_ops_cli.main(["run", "true"]) == 2
    assert "pip install npu-ops-testing" in capsys.readouterr().err


def test_without_a_temporary_folder_it_says_what_to_set(monkeypatch, capsys, tmp_path):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "missing"))
    assert _npu_ops_cli.main(["run", "true"]) == 2
    assert "Set TMPDIR" in capsys.readouterr().err


@pytest.mark.parametrize("prelude", ["trap '' CHLD", "exec 2>/dev/full", "exec 2>&-"])
def test_the_status_and_stdout_are_the_commands_however_it_was_started(prelude):
    run = [sys.executable, "-m", *RUN, "sh", "-c", "echo out; exit 7"]
    done = subprocess.run(["bash", "-c", f'{prelude}; exec "$@"', "-", *run], capture_output=True)
    assert (done.returncode, done.stdout) == (7, b"out\n")


def test_a_command_whose_reader_has_left_is_silent():
    reader, writer = os.pipe()
    os.close(reader)
    explain = [sys.executable, "-m", "_npu_ops_cli", "explain", "sqrt", "8"]
    done = subprocess.run(explain, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (128 + signal.SIGPIPE, b"")


@pytest.mark.parametrize(
    ("send", "first"), [(os.kill, ""), (os.killpg, ""), (os.killpg, "os.setpgrp()")]
)
def test_each_signal_reaches_the_command_once(send, first):
    # Real-time signals queue, so a second copy cannot hide in the first.
    sent = [signal.SIGRTMIN, signal.SIGINT, signal.SIGALRM, signal.SIGRTMIN]
    program = (
        f"import os, signal as s; {first}\n"
        "s.pthread_sigmask(s.SIG_BLOCK, wanted := [s.SIGRTMIN, s.SIGINT, s.SIGALRM, s.SIGRTMAX])\n"
        "while not print(flush=True): print(s.sigwait(wanted) + 0, end='')"
    )
    arguments = [sys.executable, "-m", *RUN, sys.executable, "-c", program]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, start_new_session=True) as run:
        try:
            run.stdout.readline()
            for number in sent:
                send(run.pid, number)
                assert int(run.stdout.readline()) == number
                # This one is passed on after any second copy of the last.
                os.kill(run.pid, signal.SIGRTMAX)
                assert int(run.stdout.readline()) == signal.SIGRTMAX
        finally:
            send(run.pid, signal.SIGTERM)
        assert run.wait(timeout=30) == 128 + signal.SIGTERM


def test_python_starts_light_and_keeps_its_own_customisation(command, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("print('mine')")
    program = "import sys; print('torch' in sys.modules)"
    second = shutil.copytree(Path(_npu_ops_startup.__file__).parent / "site", tmp_path / "second")
    done = command(*RUN, sys.executable, "-c", program, PYTHONPATH=f"{second}:{tmp_path}")
    assert done.stdout.endswith("mine\nFalse\n")
    assert done.stderr == NOTHING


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


def test_a_cuda_script_needs_only_transfer_to_npu_and_is_told_what_a_cards_lacks(report_of):
    report = report_of(PROGRAMS / "written_for_cuda.py")
    assert (report["kernels"]["hypot"], report["kernels"]["hypot_backward"]) == (3, 3)
    assert [each["message"].split()[0] for each in report["findings"]] == [
        'Module.cuda("cuda")',
        'Tensor.cuda("cuda")',
        "Tensor.type('torch.cuda.FloatTensor')",
        'asarray("cuda")',
        "torch.cuda.memory.max_memory_allocated",
    ]


def test_two_ranks_train_with_ddp_and_both_fsdps(report_of):
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--standalone"]
    report = report_of(*torchrun, "--local-addr=127.0.0.1", PROGRAMS / "two_ranks.py")
    assert (report["kernels"]["hypot_backward"], report["findings"]) == (2 * 3 * 3, [])


FINDINGS = """import os, torch
assert torch.npu.device_count() == 8
os.environ["ASCEND_RT_VISIBLE_DEVICES"] = "3,1"
x = torch.ones(512, device="npu:1")
del os.environ["ASCEND_RT_VISIBLE_DEVICES"]
assert torch.npu.device_count() == torch.accelerator.device_count() == 2
child = os.fork()
x.lgamma()
x.double()
os.wait() if child else os.kill(os.getpid(), 9)
"""


def test_the_report_lists_each_finding_once_for_all_processes(command, tmp_path):
    (tmp_path / "train.py").write_text(FINDINGS)
    done = command(*RUN, sys.executable, "train.py")
    assert done.returncode == 0, done.stderr
    assert [re.split(" {2,}", line.strip()) for line in done.stderr.splitlines()[-6:-1]] == [
        ["npu-ops: on an Atlas A2 with torch_npu 2.13.0, this program would"],
        [
            "fail",
            "ASCEND_RT_VISIBLE_DEVICES='3,1' leaves no device [visible-devices]",
            "train.py:4",
        ],
        ["differ", "float64 becomes float32 (Tensor.double) [float64]", "train.py:9", "2 times"],
        ["use the CPU", "aten::lgamma, float32, 12.0 KiB copied", "train.py:8", "2 times"],
        ["npu_ops.fuse would keep it on the card"],
    ]

    options = ["--strict", "--allow=visible-devices", "--allow=cpu-fallback"]
    done = command(*RUN, *options, "sh", "-c", f"{sys.executable} train.py; exit 7")
    assert done.returncode == 7
    assert "RuntimeError: npu-ops: on a card, this call would differ" in done.stderr
    assert "lgamma" not in done.stderr


def test_the_plugin_gives_a_suite_the_stand_in_and_the_report(command, tmp_path):
    options = ["-q", "-p", "npu_ops_testing.run", "-p", "no:cacheprovider"]
    options += ["--npu-report=report.json", "--npu-allow=fork"]
    done = command("pytest", *options, *sorted(PROGRAMS.glob("*_checks.py")))
    assert done.returncode == 0, done.stdout + done.stderr
    assert "npu-ops: kernels on the host backend: hypot 4" in done.stdout
    assert "[gloo]" in done.stdout
    findings = json.loads((tmp_path / "report.json").read_text())["findings"]
    assert [each["name"] for each in findings if each["allowed"]] == ["fork"]
