"""The host backend: each kernel's compute stage in a threaded SIMD loop."""

from npu_ops._native import core


def install() -> None:
    core.use_host_backend()
