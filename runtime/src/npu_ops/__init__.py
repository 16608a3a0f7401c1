"""The runtime of npu-ops. Importing it gives torch an `npu` device."""

from npu_ops._backend import backend, start, warm

# Before anything below imports torch, which may load torch_npu.
start()
del start

from npu_ops._fuse import fuse  # noqa: E402
from npu_ops._fuse.estimate import estimate  # noqa: E402
from npu_ops._ops import disabled  # noqa: E402
from npu_ops._trace import Launch, Trace, trace  # noqa: E402

__all__ = ["Launch", "Trace", "backend", "disabled", "estimate", "fuse", "trace", "warm"]
