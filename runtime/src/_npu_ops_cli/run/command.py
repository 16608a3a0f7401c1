"""Run a command with an npu device, the installed ops and torch_npu, with or without a card.

Without a card, the command and its child processes get the embedded device and a stand-in for
torch_npu. The last lines on stderr give the findings, where a card would do otherwise, and say what
ran. The exit status is the command's.
"""

import argparse
import contextlib
import os
import sys

from _npu_ops_startup.session import DEFAULT_DEVICES, CannotRun, Session, add_options, parse_devices

from _npu_ops_cli.run.signals import run_to_end


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--devices",
        metavar="N",
        help=f"how many devices there are without a card (default: {DEFAULT_DEVICES})",
    )
    add_options(parser.add_argument, "--")
    parser.add_argument("command", nargs=argparse.REMAINDER, metavar="COMMAND...")


def _say(text: str) -> None:
    with contextlib.suppress(OSError):  # the status matters more
        print(text, file=sys.stderr)


def _fail(message: object, status: int) -> int:
    _say(f"npu-ops run: {message}")
    return status


def run(arguments: argparse.Namespace) -> int:
    command = arguments.command[1:] if arguments.command[:1] == ["--"] else arguments.command
    if not command:
        return _fail("name a command, as in `npu-ops run python train.py`", 2)
    try:
        session = Session(None if arguments.devices is None else parse_devices(arguments.devices))
        session.configure(arguments.strict, arguments.allow, arguments.report, arguments.profile)
    except CannotRun as error:
        return _fail(error, 2)
    try:
        status = run_to_end(command, os.environ | session.variables)
    except OSError as error:
        status = 127 if isinstance(error, FileNotFoundError) else 126
        return _fail(f"cannot run {command[0]}: {error.strerror}", status)
    _say("\n".join(session.finish()))
    return status
