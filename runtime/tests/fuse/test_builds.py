"""The compiler and the kernel cache."""

import os
import platform
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import npu_ops
import pytest
import torch
from npu_ops import fuse
from npu_ops._fuse.codegen import kernel_cache

pytestmark = pytest.mark.usefixtures("host_only")


@pytest.fixture
def compiles(tmp_path, monkeypatch):
    """An empty cache. Gives, for each run of the compiler, the number of cores that it had."""
    compiler, log = tmp_path / "counting-g++", tmp_path / "log"
    real = os.environ.get("CXX", "g++")
    compiler.write_text(f'#!/bin/sh\nenv -u OMP_NUM_THREADS nproc >> {log}\nexec {real} "$@"\n')
    compiler.chmod(0o755)
    log.touch()
    monkeypatch.setenv("CXX", str(compiler))
    monkeypatch.setenv("NPU_OPS_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(kernel_cache, "_loaded", {})
    return lambda: [int(line) for line in log.read_text().split()]


def run(function=lambda x: x * 3 + 1):
    with npu_ops.trace(strict=True):
        assert fuse(function)(torch.ones(2, device="npu")).tolist() == [4, 4]


def test_ranks_and_threads_that_start_together_build_once(compiles):
    code = "import npu_ops, torch; x = torch.ones(1).npu()"
    code += "; print(npu_ops.fuse(lambda x: x * 3 + 1)(x).item())"
    with ThreadPoolExecutor() as pool:
        ranks = [
            pool.submit(subprocess.check_output, [sys.executable, "-c", code]) for _ in range(2)
        ]
        for thread in [pool.submit(run) for _ in range(3)]:
            thread.result()
    assert ([rank.result() for rank in ranks], len(compiles())) == ([b"4.0\n"] * 2, 1)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="only x86's headers are slow to read")
def test_later_kernels_use_a_precompiled_header(compiles, monkeypatch):
    monkeypatch.setattr(kernel_cache, "_BUILDS_BEFORE_A_HEADER", 0)
    run()
    headers = kernel_cache._scratch(os.getpid()).glob("*.h")
    max(headers, key=os.path.getmtime).write_text("#error the text is read")
    halves = torch.ones(2, device="npu", dtype=torch.float16)
    with npu_ops.trace(strict=True) as trace:
        assert fuse(lambda x: x * 2 + 2)(halves).tolist() == [4, 4]
    assert (len(trace.launches), len(compiles())) == (1, 3)


def test_a_damaged_entry_is_built_again_and_a_pinned_thread_pins_no_compiler(compiles, tmp_path):
    order = fuse(lambda x: x * 3 + 1)._trace((torch.ones(2).npu(),), ()).forward.orders(True)[0]
    entry = kernel_cache._library(order)
    entry.write_bytes(entry.read_bytes()[:5000])
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(cores)])
    try:
        run()
    finally:
        os.sched_setaffinity(0, cores)
    kernel_cache._loaded.clear()
    run()
    assert len(compiles()) == 2
    assert compiles()[1] >= len(cores)


def test_a_cache_that_cannot_be_written_costs_only_time(compiles, tmp_path):
    (tmp_path / "cache").touch()
    run()
    assert len(compiles()) == 1


@pytest.mark.parametrize(
    ("compiler", "advice"), [("no-such-g++", "Install g"), ("false", "set CXX")]
)
def test_without_a_compiler_it_runs_unfused(compiles, monkeypatch, compiler, advice):
    monkeypatch.setenv("CXX", compiler)
    fused, x = fuse(lambda x: x * 3 + 1), torch.ones(2, device="npu")
    with pytest.warns(RuntimeWarning, match=advice):
        assert fused(x).tolist() == [4, 4]
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert fused(x.half()).tolist() == [4, 4]


def test_the_users_names_and_text_never_become_cpp():
    def named(int, Tile__é, text):
        return int * 3 + Tile__é

    named.__name__ = 'x"); #error\n*/ é'
    x = torch.ones(2, device="npu")
    with npu_ops.trace(strict=True) as trace:
        assert fuse(named)(x, x * 1, '"\n#error').tolist() == [4, 4]
    assert [launch.kernel for launch in trace.launches] == ["x_error"]
    source = fuse(named).source(x, x * 1, '"\n#error')
    assert source.isascii()
    assert "#error" not in source
