"""Run a command with an npu device, the installed ops and torch_npu, with or without a card.

Without a card, the command and its child processes get the embedded device and a stand-in for
torch_npu. The last line on stderr says what ran, and the exit status is the command's.
"""

import argparse
import functools
import os
import signal
import subprocess
import sys

from _npu_ops_cli.run.session import DEFAULT_DEVICES, CannotRun, Session, parse_devices

_FORWARDED = {
    signal.SIGHUP,
    signal.SIGINT,
    signal.SIGQUIT,
    signal.SIGTERM,
    signal.SIGUSR1,
    signal.SIGUSR2,
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--devices",
        metavar="N",
        help=f"how many devices there are without a card (default: {DEFAULT_DEVICES})",
    )
    parser.add_argument("command", nargs=argparse.REMAINDER, metavar="COMMAND...")


def _supervise(command: list[str], environment: dict[str, str]) -> int:
    """Pass signals on until the command ends, and return its status as a shell would."""
    awaited = {*_FORWARDED, signal.SIGCHLD}
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
    unblock = functools.partial(signal.pthread_sigmask, signal.SIG_SETMASK, mask)
    try:
        child = subprocess.Popen(command, env=environment, close_fds=False, preexec_fn=unblock)
        while child.poll() is None:
            received = signal.sigtimedwait(awaited, 1)
            # A terminal's signal has no sender, and has reached the child already.
            if received and received.si_signo in _FORWARDED and received.si_pid:
                child.send_signal(received.si_signo)
        while signal.sigtimedwait(awaited, 0):
            pass
    finally:
        unblock()
    return child.returncode if child.returncode >= 0 else 128 - child.returncode


def _fail(message: object, status: int) -> int:
    print(f"npu-ops run: {message}", file=sys.stderr)
    return status


def run(arguments: argparse.Namespace) -> int:
    command = arguments.command[1:] if arguments.command[:1] == ["--"] else arguments.command
    if not command:
        return _fail("name a command, as in `npu-ops run python train.py`", 2)
    try:
        session = Session(None if arguments.devices is None else parse_devices(arguments.devices))
    except CannotRun as error:
        return _fail(error, 2)
    try:
        status = _supervise(command, os.environ | session.variables)
    except OSError as error:
        status = 127 if isinstance(error, FileNotFoundError) else 126
        return _fail(f"cannot run {command[0]}: {error.strerror}", status)
    print(session.summary(), file=sys.stderr)
    return status
