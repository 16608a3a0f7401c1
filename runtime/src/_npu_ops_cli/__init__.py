"""The `npu-ops` command.

It is outside the npu_ops package so that a command can set the environment before torch loads,
and can report why `import npu_ops` fails.
"""

import argparse
import os
import sys
from collections.abc import Sequence
from importlib import metadata

from _npu_ops_cli import bench, doctor, explain
from _npu_ops_cli.run import command as run

_READER_LEFT = 141  # as a shell reports SIGPIPE


def main(argv: Sequence[str] | None = None) -> int:
    # Given None, print would write to stdout.
    sys.stderr = sys.stderr or open(os.devnull, "w")  # noqa: PTH123, SIM115
    try:
        status = _run(argv)
        print(end="", flush=True)
        return status
    except BrokenPipeError:
        return _READER_LEFT
    finally:
        # Python would try a failed write again as it exits, and then change the status.
        for stream in filter(None, [sys.stdout, sys.stderr]):
            try:
                stream.flush()
            except OSError:
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _run(argv: Sequence[str] | None) -> int:
    parser = argparse.ArgumentParser(prog="npu-ops", description="Tools for the npu-ops operators.")
    version = f"%(prog)s {metadata.version('npu-ops-runtime')}"
    parser.add_argument("--version", action="version", version=version)
    commands = parser.add_subparsers(required=True, metavar="command")
    for name, module in {"run": run, "doctor": doctor, "bench": bench, "explain": explain}.items():
        summary = str(module.__doc__).splitlines()[0]
        command = commands.add_parser(name, help=summary, description=module.__doc__)
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    arguments = parser.parse_args(argv)
    try:
        return int(arguments.run(arguments))
    except ImportError as error:
        print(f"npu-ops: {error}", file=sys.stderr)
        return 1
