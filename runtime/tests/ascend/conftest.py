"""Run with `python -m npu_ops_testing.cann python -m pytest runtime/tests/ascend`.

This process imports everything but never touches the device, and each test runs in a fork of it.
So every test starts with cold kernels, and neither a failed stream nor a hang outlives it.
"""

import multiprocessing
import os
import traceback
import warnings

import npu_ops
import pytest
from npu_ops import _ops
from npu_ops_testing import cann

TIMEOUT_SECONDS = 600

_ops.import_installed()


class Fork:
    """Calls a function in a child process, with extra environment variables."""

    def __init__(self, function, **environment):
        context = multiprocessing.get_context("fork")
        self._receiver, sender = context.Pipe(duplex=False)
        self._process = context.Process(target=self._main, args=(function, environment, sender))
        self._process.start()
        sender.close()

    @staticmethod
    def _main(function, environment, sender):
        os.environ.update({name: str(value) for name, value in environment.items()})
        # A refused kernel still gives right answers, so its warning has to fail the test.
        warnings.filterwarnings("error", "npu_ops")
        try:
            sender.send((function(), None))
        except pytest.skip.Exception as skipped:
            sender.send((None, ("skip", skipped.msg)))
        except BaseException:
            sender.send((None, ("fail", traceback.format_exc())))

    def exit_code(self):
        self._process.join(TIMEOUT_SECONDS)
        self._process.kill()
        return self._process.exitcode

    def result(self):
        if not self._receiver.poll(TIMEOUT_SECONDS):
            self._process.kill()
            pytest.fail("the process hung")
        try:
            value, outcome = self._receiver.recv()
        except EOFError:
            value, outcome = None, ("fail", f"the process died with exit code {self.exit_code()}")
        self.exit_code()
        match outcome:
            case "skip", reason:
                pytest.skip(reason)
            case "fail", reason:
                pytest.fail(reason, pytrace=False)
        return value


@pytest.fixture
def fork():
    """For a test that needs several processes. It must not use the device itself first."""
    return Fork


@pytest.fixture
def kernel_cache(tmp_path, monkeypatch):
    """An empty kernel cache."""
    folder = tmp_path / "kernels"
    monkeypatch.setenv("NPU_OPS_CACHE_DIR", str(folder))
    return folder


def pytest_configure(config):
    config.addinivalue_line("markers", "stand_in: watches or disturbs the stand-in for CANN")


def pytest_runtest_setup(item):
    assert npu_ops.backend() == "ascend", "these tests need torch_npu; see this folder's conftest"
    if item.get_closest_marker("stand_in") and not cann.active():
        pytest.skip("needs the stand-in for CANN")


@pytest.hookimpl(wrapper=True)
def pytest_pyfunc_call(pyfuncitem):
    test = pyfuncitem.obj
    pyfuncitem.obj = lambda **arguments: Fork(lambda: test(**arguments)).result()
    try:
        return (yield)
    finally:
        pyfuncitem.obj = test
