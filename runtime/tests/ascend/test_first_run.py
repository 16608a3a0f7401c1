"""A binary's first run is in a child process, and loading and launching follow CANN's rules."""

import ctypes
import signal
import sys

import npu_ops
import pytest
import torch
from npu_ops._ascend import first_run, kernels
from npu_ops_testing import cann

pytestmark = [pytest.mark.stand_in, pytest.mark.usefixtures("kernel_cache")]

LAUNCH = "aclrtLaunchKernelWithHostArgs"


def roots():
    return torch.tensor([4.0, 9.0]).npu().sqrt().tolist()


def served():
    with npu_ops.trace(strict=True):
        return roots() == [2, 3]


def cached(folder):
    return sorted(path.name.partition("-")[0] for path in folder.glob("*.bin"))


def test_a_fault_on_any_stream_stops_them_all():
    """The control: this is what the child spares us."""
    x = torch.ones(2).npu().sqrt()
    torch.npu.synchronize()
    cann.fail("kernel_faults")
    with torch.npu.stream(side := torch.npu.Stream()):
        x.sqrt()
    with pytest.raises(RuntimeError):
        side.synchronize()
    with pytest.raises(RuntimeError):
        (x * 2).cpu()


def test_a_kernel_that_faults_never_runs_here_and_the_next_is_still_tried(fork, kernel_cache):
    def faulty():
        cann.fail("kernel_faults", times=3)  # sqrt twice, and between those its gradient
        with pytest.warns(RuntimeWarning, match="sqrt failed its known-answer check.*507035"):
            assert roots() == [2, 3]
        return cann.calls(LAUNCH)

    assert fork(faulty).result() == 0
    assert cached(kernel_cache) == ["sqrt_backward"]
    assert fork(served).result()  # the failure was that process's alone


def test_a_kernel_that_hangs_is_given_up(kernel_cache, monkeypatch):
    monkeypatch.setattr(first_run, "TIME_LIMIT_SECONDS", 3)
    cann.delay(LAUNCH, 600_000)
    with pytest.warns(RuntimeWarning, match="sqrt did not finish its first run within 3 seconds"):
        assert roots() == [2, 3]
    assert cached(kernel_cache) == []


def test_a_kernel_that_crashes_its_process(kernel_cache, monkeypatch):
    crash = '#include "kernel_operator.h"\nstatic int crash = (__builtin_trap(), 0);'
    monkeypatch.setenv("NPU_OPS_CANN_REWRITE", f'#include "kernel_operator.h"=>{crash}')
    with pytest.warns(RuntimeWarning, match="sqrt ended its first run's process with status -"):
        assert roots() == [2, 3]
    assert cached(kernel_cache) == []


@pytest.mark.parametrize(
    ("function", "status"),
    [
        ("aclrtBinaryLoadFromData", 207001),
        ("aclrtCreateStream", 207008),
        ("aclrtMemcpy", 207018),
        (LAUNCH, 207005),
        ("aclrtSynchronizeStreamWithTimeout", 207001),
    ],
)
def test_a_shortage_is_not_blamed_on_the_kernel(function, status):
    x = torch.tensor([4.0]).npu()
    cann.fail(function, times=2, status=status)  # in the child, and then here
    with pytest.raises(RuntimeError, match=f"lacks the resources .* sqrt: {function} .* {status}"):
        x.sqrt()
    assert served()


def test_a_signal_from_outside_is_not_blamed_on_the_kernel(kernel_cache, tmp_path, monkeypatch):
    once = f'access("{tmp_path}/sent", 0) && !mkdir("{tmp_path}/sent", 0700)'
    headers = "".join(f"#include <{name}.h>\n" for name in ("signal", "sys/stat", "unistd"))
    interrupt = f"{headers}static int sent = {once} && raise({signal.SIGUSR1:d});\n"
    opening = "namespace npu_ops::sqrt_op {"
    monkeypatch.setenv("NPU_OPS_CANN_REWRITE", f"{opening}=>{interrupt}{opening}")
    assert served()
    assert (tmp_path / "sent").exists()
    assert cached(kernel_cache) == ["sqrt", "sqrt_backward"]


def test_ranks_that_waited_take_a_failure(fork, kernel_cache):
    def refused():
        with pytest.warns(RuntimeWarning, match="sqrt did not compile"):
            assert roots() == [2, 3]
        return cann.calls("aclrtcCompileProg")

    cann.fail("aclrtcCompileProg", times=100)
    cann.delay("aclrtcCompileProg", 700)
    ranks = [fork(refused) for _ in range(3)]
    assert sorted(rank.result() for rank in ranks) == [0, 0, 4]
    cann.fail("aclrtcCompileProg", times=0)
    assert fork(served).result()


@pytest.mark.parametrize("fault", ["aclrtcCompileProg", "aclrtBinaryLoadFromData", "kernel_faults"])
def test_a_build_that_fails_is_made_again_without_the_l2_hint(fork, fault):
    def bypasses_l2():
        assert served()
        return kernels.bypasses_l2["sqrt"], cann.calls("aclrtcCompileProg")

    cann.fail(fault)
    assert [fork(bypasses_l2).result() for _ in range(2)] == [(False, 3), (False, 0)]


def test_the_check_goes_through_a_copy_that_bypasses_l2(monkeypatch):
    hint = "tensor.SetL2CacheHint(AscendC::CacheMode::CACHE_MODE_DISABLE);"
    astray = "{\n#ifdef L2_CACHE_HINT\ntensor.SetGlobalBuffer(nullptr);\n#endif\n}"
    monkeypatch.setenv("NPU_OPS_CANN_REWRITE", f"{hint}=>{astray}")
    assert served()
    assert kernels.bypasses_l2 == {"sqrt": False}


def test_one_child_tries_all_of_an_op_and_none_is_needed_after(fork, kernel_cache):
    def children():
        started = []
        sys.addaudithook(lambda event, args: event == "subprocess.Popen" and started.append(args))
        x = torch.tensor([4.0]).npu().requires_grad_()
        with npu_ops.trace(strict=True):
            x.sqrt().backward(x)
        assert cann.calls(LAUNCH) > 10  # each process checks the known answers too
        return sum("child.py" in str(arguments[1]) for arguments in started)

    assert [fork(children).result() for _ in range(2)] == [1, 0]
    assert cached(kernel_cache) == ["sqrt", "sqrt_backward"]


@pytest.mark.parametrize("obstacle", ["device", "program"])
def test_without_a_child_the_check_runs_here(obstacle, kernel_cache, monkeypatch):
    torch.ones(1).npu()
    if obstacle == "device":
        cann.fail("aclInit")
    else:
        monkeypatch.setattr(sys, "executable", "")
    assert served()
    assert cached(kernel_cache) == ["sqrt"]


def test_the_check_tries_every_entry():
    assert served()
    assert all(cann.calls(f"npu_ops_sqrt_{entry}") for entry in ("dense", "tiled", "wide"))


def test_a_rejected_binary_is_not_unloaded(fork):
    fork(served).result()
    cann.fail("kernel_does_nothing")
    with npu_ops.trace(strict=True):
        assert roots() == [2, 3]
        assert (torch.tensor([6.0]).npu() / 2).item() == 3
    assert cann.calls("aclrtBinaryUnLoad") == 0


@pytest.mark.parametrize("limited", ["stream", "device"])
def test_each_launch_respects_the_core_limit(limited):
    """The stand-in refuses a launch with more blocks."""
    x = torch.full((300_000,), 4.0).npu()
    x.sqrt()
    acl, vector_cores = ctypes.CDLL("libascendcl.so"), 1
    for limit in (3, 1):
        stream = ctypes.c_void_p(torch.npu.current_stream().npu_stream)
        if limited == "stream":
            assert acl.aclrtSetStreamResLimit(stream, vector_cores, limit) == 0
        else:
            assert acl.aclrtSetDeviceResLimit(0, vector_cores, limit) == 0
        with npu_ops.trace(strict=True):
            assert x.sqrt().cpu().eq(2).all()
    with npu_ops.trace(strict=True):
        assert (x / 2).cpu().eq(2).all()  # a first use, under the limit


@pytest.mark.parametrize(
    ("chip", "version"),
    [("Ascend910B1", "8.5.0"), ("Ascend910_9391", "9.1.0"), ("Ascend950PR_9599", "9.1.0")],
)
def test_other_chips_and_releases_of_cann_serve(chip, version, monkeypatch):
    monkeypatch.setenv("NPU_OPS_CANN_CHIP", chip)
    monkeypatch.setenv("NPU_OPS_CANN_VERSION", version)
    x = torch.full((300_000,), 4.0).npu().requires_grad_()
    with npu_ops.trace(strict=True):
        x.sqrt().backward(x)
    assert x.grad.cpu().eq(1).all()
