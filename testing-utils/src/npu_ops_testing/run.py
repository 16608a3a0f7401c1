"""What `npu-ops run` does, for a test suite. Opt in with `-p npu_ops_testing.run`.

It also brings the fixtures of `npu_ops_testing.plugin`. NPU_OPS_DEVICES sets the number of devices.
"""

import importlib
import os
import sys

import pytest
from _npu_ops_startup import process
from _npu_ops_startup.session import CannotRun, Session, add_options

pytest_plugins = ["npu_ops_testing.plugin"]


def _start() -> Session:
    if "npu_ops" in sys.modules and process.TALLY_VARIABLE not in os.environ:
        raise pytest.UsageError(
            "npu_ops_testing.run must load before npu_ops is imported. Put "
            "`-p npu_ops_testing.run` before any other plugin that uses npu-ops."
        )
    try:
        session = Session()
    except CannotRun as error:
        raise pytest.UsageError(f"npu_ops_testing.run: {error}") from None
    os.environ.update(session.variables)
    process.install()
    importlib.import_module("torch")
    return session


# Now, because the plugins and conftest files that load next may import torch.
_session = _start()
_lines: list[str] = []


def pytest_addoption(parser: pytest.Parser) -> None:
    add_options(parser.getgroup("npu-ops").addoption, "--npu-")


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config: pytest.Config) -> None:
    options = config.option
    # A worker of pytest-xdist leaves the report to the process that started it.
    report = None if hasattr(config, "workerinput") else options.npu_report
    try:
        _session.configure(options.npu_strict, options.npu_allow, report, options.npu_profile)
    except CannotRun as error:
        raise pytest.UsageError(f"npu_ops_testing.run: {error}") from None


@pytest.hookimpl(trylast=True)
def pytest_sessionfinish() -> None:
    _lines[:] = _session.finish()  # here, because the summary may be turned off


def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter) -> None:
    terminalreporter.write_line("\n".join(_lines))
