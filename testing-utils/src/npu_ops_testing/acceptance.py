"""Runs tests written for Huawei's packages on our ops. Opt in with `-p npu_ops_testing.acceptance`.

It supplies the imports that they need, and fails a test in which one of our ops falls back, or a
file in which no kernel of ours is launched.
"""

import importlib
from collections import Counter
from collections.abc import Callable, Generator
from typing import Any

import npu_ops
import pytest
from npu_ops._for_testing import imported
from npu_ops_testing import stand_ins
from npu_ops_testing.stand_ins import driving_sdk

_launches: Counter[str] = Counter()


def _golden_data_cache(*_: object, **__: object) -> Callable[[Any], Any]:
    return lambda function: function


def pytest_configure() -> None:
    stand_ins.add_module("data_cache", golden_data_cache=_golden_data_cache)
    driving_sdk.replace()  # even beside the real one, since our ops are under test
    if npu_ops.backend() != "ascend":
        stand_ins.install()
        importlib.import_module("torch_npu")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call() -> Generator[None, None, None]:
    with npu_ops.trace(strict=True) as trace:
        yield
    ours = {overload for op in imported() for overload in op.overloads}
    assert not ours.intersection(trace.fallbacks), f"an op fell back:\n{trace}"
    _launches.update(launch.kernel for launch in trace.launches)


@pytest.fixture(scope="module", autouse=True)
def _some_kernel_runs() -> Generator[None, None, None]:
    # By file, because a single test may rightly ask for its result on the CPU.
    before = _launches.total()
    yield
    assert _launches.total() > before, "no kernel of ours ran in this file's tests"


def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter) -> None:
    counts = ", ".join(f"{kernel} {count}" for kernel, count in sorted(_launches.items()))
    terminalreporter.write_line(f"launches on the {npu_ops.backend()} backend: {counts or 'none'}")
