"""A kernel that cannot serve leaves its op to torch_npu, with one warning."""

import os
import re
import warnings
from pathlib import Path

import npu_ops
import pytest
import torch
from npu_ops._ascend import target
from npu_ops_testing import cann

pytestmark = [pytest.mark.stand_in, pytest.mark.usefixtures("kernel_cache")]


def squares(device="npu"):
    return torch.tensor([4.0, 9.0]).to(device)


def the_one_warning():
    """Check that torch_npu computes sqrt in every form and on each device, after one warning."""
    with warnings.catch_warnings(record=True) as caught, npu_ops.trace() as trace:
        warnings.simplefilter("always")
        for device in ("npu:0", "npu:1"):
            assert squares(device).sqrt().tolist() == [2, 3]
            assert squares(device).sqrt_().tolist() == [2, 3]
    assert (trace.launches, trace.fallbacks) == ([], ["aten::sqrt", "aten::sqrt_"] * 2)
    assert (cann.calls("aclnnSqrt"), cann.calls("aclnnInplaceSqrt")) == (2, 2)
    (warning,) = (warning for warning in caught if "npu_ops" in str(warning.message))
    assert (warning.category, warning.filename) == (RuntimeWarning, __file__)
    return str(warning.message)


def compile_log(message):
    return Path(re.search(r"compile log: (\S+)\)", message)[1])


def test_a_kernel_that_does_not_compile(monkeypatch, kernel_cache):
    monkeypatch.setenv("NPU_OPS_CANN_REWRITE", 'kernel_operator.h"=>no_such_header.h"')
    message = the_one_warning()
    assert "the kernel sqrt did not compile" in message
    assert "no_such_header.h" in compile_log(message).read_text()
    assert cann.calls("aclrtcCompileProg") == 4  # each kernel with the L2 hint and without
    assert not list(kernel_cache.glob("*.bin"))

    monkeypatch.delenv("NPU_OPS_CANN_REWRITE")
    with npu_ops.trace(strict=True):
        assert (squares() / 2).tolist() == [2, 4.5]


def test_a_kernel_that_compiles_to_the_wrong_arithmetic(monkeypatch, kernel_cache):
    monkeypatch.setenv("NPU_OPS_CANN_REWRITE", "Sqrt(tile=>Abs(tile")
    message = the_one_warning()
    assert "the kernel sqrt failed its known-answer check" in message
    assert "is 1.5 and should be 1.22474" in message
    assert compile_log(message).exists()
    assert not list(kernel_cache.glob("sqrt-*.bin"))


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("aclrtcCreateProg", "did not compile"),
        ("aclrtcGetBinData", "did not compile"),
        ("aclrtBinaryLoadFromData", "did not load: aclrtBinaryLoadFromData failed"),
        ("aclrtBinaryGetFunction", "did not load: aclrtBinaryGetFunction failed"),
        ("aclrtLaunchKernelWithHostArgs", "known-answer check: aclrtLaunchKernelWithHostArgs"),
        ("kernel_faults", "failed with error 507035"),
        ("kernel_does_nothing", "known-answer check: with dense float32"),
    ],
)
def test_an_error_on_the_way_to_serving(fault, cause, kernel_cache):
    cann.fail(fault, times=100)
    assert cause in the_one_warning()
    assert not list(kernel_cache.glob("*.bin"))


def test_the_log_is_kept_elsewhere_when_the_cache_cannot_be_written(monkeypatch):
    monkeypatch.setenv("NPU_OPS_CACHE_DIR", os.devnull)
    cann.fail("aclrtcCompileProg", times=100)
    log = compile_log(the_one_warning())
    assert "aclrtcCompileProg failed" in log.read_text()
    log.unlink()


@pytest.mark.parametrize(
    ("setting", "value", "cause"),
    [
        ("CHIP", "Ascend310P3", "the chip is Ascend310P3, and the kernels need an Atlas A2 or A3"),
        ("CHIP", "Ascend950PR_9599", "on Ascend950PR_9599 the kernels need CANN 9.1 or later"),
        ("VERSION", "8.3.RC1", "the kernels need the toolkit of CANN 8.5 or later"),
    ],
)
def test_an_unsupported_chip_or_cann_warns_once_for_all_ops(setting, value, cause, monkeypatch):
    monkeypatch.setenv(f"NPU_OPS_CANN_{setting}", value)
    torch.npu.set_compile_mode(jit_compile=False)  # an older torch_npu would compile for a 310P
    assert cause in the_one_warning()
    assert (squares() / 2).tolist() == [2, 4.5]  # a second warning would be an error here
    assert cann.calls("aclrtcCreateProg") == 0


def test_which_chips_are_supported(monkeypatch):
    a2_and_a3 = ["Ascend910B1", "Ascend910B2C", "Ascend910B4-1", "Ascend910_9362", "Ascend910_9391"]
    flags = {chip: ["--npu-arch=dav-2201", "-O3"] for chip in a2_and_a3}
    flags["Ascend950PR_9599"] = flags["Ascend950DT_9581"] = ["--npu-arch=dav-3510", "-O3"]
    monkeypatch.setenv("NPU_OPS_CANN_VERSION", "9.1.0")
    # A plain Ascend910B is of the first generation.
    for chip in [*flags, "Ascend910A", "Ascend910B", "Ascend310B1"]:
        monkeypatch.setenv("NPU_OPS_CANN_CHIP", chip)
        target.current.cache_clear()
        assert (target.current().problem is None) == (chip in flags), chip
        assert target.current().options == flags.get(chip, [])


def test_cann_8_5_without_its_compiler_proper_is_not_called(monkeypatch):
    monkeypatch.setenv("NPU_OPS_CANN_VERSION", "8.5.0")
    monkeypatch.setenv("NPU_OPS_CANN_MISSING", "bisheng")
    assert "lacks its bisheng compiler" in the_one_warning()


def test_missing_cxx_headers_say_what_to_install(monkeypatch):
    monkeypatch.setenv("NPU_OPS_CANN_MISSING", "headers")
    assert "finds no C++ standard headers. Install g++" in the_one_warning()


def test_a_user_can_name_the_headers(monkeypatch, tmp_path):
    (tmp_path / "c++ 12").mkdir()
    (tmp_path / "c++ 12/cstdint").touch()
    monkeypatch.setenv("NPU_OPS_CANN_MISSING", "headers")
    monkeypatch.setenv("NPU_OPS_COMPILER_OPTIONS", f"-g '-I{tmp_path}/c++ 12'")
    with npu_ops.trace(strict=True):
        assert squares().sqrt().tolist() == [2, 3]


@pytest.mark.parametrize("options", ["-I'unclosed", "-I\udcff"], ids=["quote", "not UTF-8"])
def test_options_that_cannot_be_read(options, monkeypatch):
    monkeypatch.setenv("NPU_OPS_COMPILER_OPTIONS", options)
    assert "NPU_OPS_COMPILER_OPTIONS cannot be read" in the_one_warning()


def test_a_refused_backward_kernel_leaves_the_formula():
    x = squares().requires_grad_()
    root = x.sqrt()
    cann.fail("aclrtBinaryLoadFromData", times=2)
    with npu_ops.trace() as trace, pytest.warns(RuntimeWarning, match="sqrt_backward did not"):
        root.backward(squares())
    assert "sqrt_backward" not in [launch.kernel for launch in trace.launches]
    assert x.grad.tolist() == [1, 1.5]


def test_a_warning_turned_into_an_error_is_raised_once():
    cann.fail("aclrtcCompileProg", times=100)
    x = squares()
    with pytest.raises(RuntimeWarning, match="did not compile"):
        x.sqrt_()
    assert x.sqrt_().tolist() == [2, 3]


def test_a_strict_trace_names_the_cause():
    cann.fail("aclrtcCompileProg", times=100)
    with pytest.warns(RuntimeWarning):
        squares().sqrt()
    with pytest.raises(RuntimeError, match="sqrt did not compile"), npu_ops.trace(strict=True):
        squares().sqrt()


def test_running_out_of_memory_at_first_use_does_not_condemn_the_kernel():
    x = torch.full((1 << 20,), 4.0).npu()  # large, so that the check needs a block of its own
    cann.fail("aclrtMalloc", times=100)
    with pytest.raises(RuntimeError, match="out of memory"):  # its class varies with torch_npu
        x.sqrt_()
    cann.fail("aclrtMalloc", times=0)
    with npu_ops.trace(strict=True):
        assert x.sqrt_().cpu().eq(2).all()


def test_earlier_failed_work_is_not_blamed_on_a_new_kernel():
    x = squares()
    x.sqrt()
    torch.npu.synchronize()
    cann.fail("kernel_faults")
    x.sqrt()
    with pytest.raises(RuntimeError, match="507035"):
        torch.npu.current_stream().synchronize()
    with pytest.raises(RuntimeError, match="earlier work on npu:0 failed"):
        x / 2
