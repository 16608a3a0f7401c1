"""The kernel cache on disk. Each fork is a new process."""

import os
import resource
import signal

import npu_ops
import pytest
import torch
from npu_ops import _ops
from npu_ops._ascend import cache, target
from npu_ops._native import core
from npu_ops_testing import cann

pytestmark = [pytest.mark.stand_in, pytest.mark.usefixtures("kernel_cache")]


def use_kernel():
    """Run our sqrt, and return how many kernels this process has compiled. The op has two."""
    with npu_ops.trace(strict=True):
        assert torch.tensor([4.0, 9.0]).npu().sqrt().tolist() == [2, 3]
    return cann.calls("aclrtcCompileProg")


def test_a_second_process_does_not_compile(fork):
    assert [fork(use_kernel).result() for _ in range(2)] == [2, 0]


def test_warm_fills_it_for_every_imported_kernel(fork, kernel_cache):
    def warm():
        with npu_ops.trace() as trace:
            npu_ops.warm()
        assert (trace.launches, trace.fallbacks) == ([], [])
        return cann.calls("aclrtcCompileProg")

    names = sorted(kernel.name for op in _ops.imported() for kernel in op.kernels)
    assert [fork(warm).result() for _ in range(2)] == [len(names), 0]
    assert sorted(path.name.partition("-")[0] for path in kernel_cache.glob("*.*")) == names


@pytest.mark.parametrize(
    "change", [{"CHIP": "Ascend910_9391"}, {"VERSION": "9.0.1"}, {"DRIVER": "26.0.0"}], ids=str
)
def test_another_chip_cann_or_driver_has_its_own_entry(fork, change):
    other = {f"NPU_OPS_CANN_{name}": value for name, value in change.items()}
    assert [fork(use_kernel, **where).result() for where in ({}, other, {}, other)] == [2, 2, 0, 0]


def test_other_source_or_options_have_their_own_entry(fork, monkeypatch):
    def is_cached():
        (sqrt,) = (each for op in _ops.imported() for each in op.kernels if each.name == "sqrt")
        return npu_ops._ascend.kernels.cache_entry(sqrt).read() is not None

    fork(use_kernel).result()
    assert is_cached()
    source = core.device_source
    with monkeypatch.context() as patch:
        patch.setattr(core, "device_source", lambda *arguments: source(*arguments) + "\n")
        assert not is_cached()
    monkeypatch.setenv("NPU_OPS_COMPILER_OPTIONS", "-g")
    target.current.cache_clear()
    assert not is_cached()


def test_one_rank_compiles_and_tries_an_op_while_the_others_wait(fork, kernel_cache):
    cann.delay("aclrtcCompileProg", 300)
    ranks = [fork(use_kernel) for _ in range(4)]
    assert sorted(rank.result() for rank in ranks) == [0, 0, 0, 2]
    assert len(list(kernel_cache.glob("*.*"))) == 2
    assert fork(use_kernel).result() == 0


def test_a_kill_in_mid_write_leaves_no_entry(fork, kernel_cache):
    def die_while_writing():
        write = cache.Entry.write

        def limited(entry, binary):
            signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
            write(entry, binary)

        cache.Entry.write = limited
        use_kernel()

    assert fork(die_while_writing).exit_code() == -signal.SIGXFSZ
    assert [(path.suffix, path.stat().st_size) for path in kernel_cache.glob("*.*")] == [
        (".partial", 1000)
    ]
    assert [fork(use_kernel).result() for _ in range(2)] == [2, 0]


@pytest.mark.parametrize(
    "damage",
    [lambda _: b"", lambda data: data[:-100], lambda data: data[:-1] + bytes([data[-1] ^ 1])],
    ids=["empty", "truncated", "one bit"],
)
def test_a_corrupt_entry_is_never_loaded_and_is_replaced(fork, kernel_cache, damage):
    fork(use_kernel).result()
    (entry,) = kernel_cache.glob("sqrt-*")
    entry.write_bytes(damage(entry.read_bytes()))
    assert fork(lambda: (use_kernel(), cann.calls("aclrtBinaryLoadFromData"))).result() == (1, 1)
    assert fork(use_kernel).result() == 0


@pytest.mark.parametrize("fault", ["aclrtBinaryLoadFromData", "kernel_does_nothing"])
def test_an_entry_that_the_card_rejects_is_compiled_again(fork, fault):
    fork(use_kernel).result()
    cann.fail(fault)
    assert use_kernel() == 1


def test_the_default_folder_follows_xdg_and_then_home(fork, tmp_path, monkeypatch):
    monkeypatch.delenv("NPU_OPS_CACHE_DIR")
    fork(use_kernel, HOME=tmp_path / "home", XDG_CACHE_HOME="").result()
    fork(use_kernel, HOME=tmp_path / "home", XDG_CACHE_HOME=tmp_path / "xdg").result()
    assert len(list(tmp_path.glob("home/.cache/npu-ops/sqrt-*.bin"))) == 1
    assert len(list(tmp_path.glob("xdg/npu-ops/sqrt-*.bin"))) == 1


def test_a_home_that_cannot_be_written_only_costs_a_compile(fork, monkeypatch):
    monkeypatch.delenv("NPU_OPS_CACHE_DIR")
    # Permissions do not stop root, but nobody can make a folder here.
    home = {"HOME": os.devnull, "XDG_CACHE_HOME": ""}
    assert [fork(use_kernel, **home).result() for _ in range(2)] == [2, 2]
