"""A stand-in for torch_npu, over the embedded device of npu-ops. It is not Huawei's package.

It follows torch_npu's documented behaviour, for the names that programs commonly use.
"""

import os

import npu_ops  # noqa: F401
from _npu_ops_startup.process import TALLY_VARIABLE
from npu_ops_testing._findings import calls, profiling
from npu_ops_testing._findings.profile import VARIABLE as _PROFILE_VARIABLE
from npu_ops_testing.stand_ins import lacking, torch_npu_version

from . import _data_parallel, _ops, contrib, optim, profiler
from ._attention import npu_fusion_attention
from ._formats import Format, get_npu_format, npu_format_cast, npu_format_cast_
from ._fused import (
    npu_add_rms_norm,
    npu_fast_gelu,
    npu_geglu,
    npu_gelu,
    npu_rms_norm,
    npu_rotary_mul,
    npu_swiglu,
)
from ._npu import npu

__all__ = [
    "Format",
    "contrib",
    "get_npu_format",
    "npu",
    "npu_add_rms_norm",
    "npu_fast_gelu",
    "npu_format_cast",
    "npu_format_cast_",
    "npu_fusion_attention",
    "npu_geglu",
    "npu_gelu",
    "npu_rms_norm",
    "npu_rotary_mul",
    "npu_swiglu",
    "optim",
    "profiler",
]
__version__ = torch_npu_version()
__getattr__ = lacking(__name__)

_data_parallel.install()
_ops.install()
if TALLY_VARIABLE in os.environ:
    calls.install()
    if _PROFILE_VARIABLE in os.environ:
        profiling.install()
