"""What importing an op does to a program that has no use for npu."""

import pytest


def test_off_changes_nothing_and_the_functions_are_torchs(run_python):
    program = """
        import os, sys, torch

        def state():
            return (
                torch._C._get_privateuse1_backend_name(), torch._C._get_accelerator(),
                hasattr(torch, "npu"), torch.autograd.Variable._execution_engine,
                torch.autograd.is_multithreading_enabled(), list(sys.meta_path), dict(os.environ),
                torch.backends.mha.get_fastpath_enabled, torch.distributed.BackendConfig.__init__,
                [torch._C._dispatch_dump(name) for name in ("aten::hypot", "aten::ones_like")],
            )

        before = state()
        import npu_ops, npu_ops_hypot, npu_ops_oneslike
        assert state() == before
        assert npu_ops.backend() == "off" and npu_ops_hypot.hypot is torch.hypot
        x = torch.tensor(3.0, requires_grad=True)
        with npu_ops.trace(strict=True) as trace, npu_ops.disabled():
            npu_ops.warm()
            npu_ops_hypot.Hypot.apply(x, torch.tensor(4.0)).backward()
        print(round(x.grad.item(), 3), trace.launches)
    """
    done = run_python(program, NPU_OPS_BACKEND="off")
    assert done.stdout == "0.6 []\n", done.stderr


@pytest.mark.parametrize(("setting", "expected"), [("auto", "off False"), ("host", "host True")])
def test_beside_a_gpu_the_device_must_be_asked_for(run_python, setting, expected):
    program = """
        import torch
        torch.cuda.is_available = lambda: True
        import npu_ops_hypot, npu_ops
        assert npu_ops.fuse(torch.neg)(torch.ones(1)).item() == -1
        print(npu_ops.backend(), torch._C._get_accelerator().type == "npu")
    """
    done = run_python(program, NPU_OPS_BACKEND=setting)
    assert (done.stdout, done.stderr) == (expected + "\n", "")


def test_autograd_keeps_its_threads_until_npu_is_used(run_python):
    program = """
        import npu_ops, torch
        for device in ("cpu", "npu"):
            x = torch.ones(1, device=device, requires_grad=True)
            x.register_hook(lambda _: print(torch.autograd.is_multithreading_enabled()))
            (x * 2).backward()
    """
    assert run_python(program).stdout.split() == ["True", "False"]


def test_a_bad_number_of_devices_is_an_import_error(run_python):
    error = run_python("import npu_ops", NPU_OPS_DEVICES="0").stderr
    assert "ImportError: NPU_OPS_DEVICES='0' is not a number from 1 to 64" in error
