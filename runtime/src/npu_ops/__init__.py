"""The runtime of npu-ops. Importing it gives torch an `npu` device."""

from npu_ops._trace import Launch, Trace, trace

__all__ = ["Launch", "Trace", "trace"]
