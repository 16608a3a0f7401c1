"""Run a command over the stand-in for CANN, or over the real CANN on a machine with a card."""

import argparse
import os
from pathlib import Path

from npu_ops_testing.cann._install import environment


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m npu_ops_testing.cann", description=__doc__)
    parser.add_argument("--stand-in", action="store_true", help="use it even if there is a card")
    parser.add_argument("command")
    parser.add_argument("arguments", nargs=argparse.REMAINDER)
    options = parser.parse_args()
    has_card = any(Path("/dev").glob("davinci[0-9]*"))
    try:
        variables = os.environ if has_card and not options.stand_in else environment()
        os.execvpe(options.command, [options.command, *options.arguments], variables)
    except (OSError, RuntimeError) as error:
        parser.exit(1, f"{parser.prog}: cannot run {options.command}: {error}\n")


if __name__ == "__main__":
    main()
