"""Every kind of finding, with the place in torch_npu or op-plugin that shows it."""

import functools
import json
from pathlib import Path
from typing import Any, NamedTuple

CARD = "Atlas A2"

VERDICTS = ("fail", "differ", "use the CPU", "use the AI CPU")
FAIL, DIFFER, USE_THE_CPU, USE_THE_AI_CPU = VERDICTS
FALLBACK, AI_CPU = "cpu-fallback", "ai-cpu"


class Rule(NamedTuple):
    verdict: str
    message: str
    """`{}` stands for a finding's detail."""
    source: str


_HCCL = "torch_npu/csrc/distributed/ProcessGroupHCCL.cpp"
_MANUAL = "op-plugin/docs/zh/custom_APIs/torch_npu"

RULES = {
    "channels-last": Rule(
        FAIL,
        "channels_last is not supported ({})",
        "torch_npu/csrc/aten/common: ToKernelNpu.cpp, TensorFactories.cpp, TensorProperties.cpp",
    ),
    "channels-last-ignored": Rule(
        DIFFER,
        "channels_last gives a contiguous tensor ({})",
        "torch_npu/csrc/aten: common/TensorFactories.cpp, ops/op_api/CloneKernelOpApi.cpp",
    ),
    "float64": Rule(
        DIFFER, "float64 becomes float32 ({})", "torch_npu/csrc/aten/common/ToKernelNpu.cpp"
    ),
    "hccl-reduction": Rule(
        FAIL, "HCCL has no reduction {}", f"{_HCCL}: checkSupportedDataType, getHcclReduceOp"
    ),
    "hccl-strided": Rule(
        FAIL, "HCCL refuses a strided tensor ({})", f"{_HCCL}: check_npu_single_tensor and its kin"
    ),
    "gloo": Rule(
        FAIL,
        "gloo takes no npu tensors ({})",
        "torch_npu/_init/registry/distributed.py, which gives npu to hccl and lccl alone",
    ),
    "fork": Rule(
        FAIL,
        "the device cannot be used in a fork of a process that has used it",
        "torch_npu/npu/__init__.py: _lazy_init, _after_fork",
    ),
    "visible-devices": Rule(
        FAIL,
        "ASCEND_RT_VISIBLE_DEVICES={} leaves no device",
        "torch_npu/npu/__init__.py: _device_count_ascend_hal",
    ),
    "fused-optimizer": Rule(
        FAIL, "the NpuFused optimizers refuse {}", "torch_npu/optim/npu_fused_optim_base.py"
    ),
    "npu_fusion_attention": Rule(
        FAIL, "{} is undocumented", f"{_MANUAL}/torch_npu-npu_fusion_attention.md"
    ),
    "npu_rotary_mul": Rule(FAIL, "{} is undocumented", f"{_MANUAL}/torch_npu-npu_rotary_mul.md"),
    "npu_rms_norm": Rule(FAIL, "{} is undocumented", f"{_MANUAL}/*torch_npu-npu_rms_norm.md"),
    "transfer_to_npu": Rule(
        FAIL, "{} is not translated to npu", "torch_npu/contrib/transfer_to_npu.py: _init"
    ),
    FALLBACK: Rule(USE_THE_CPU, "{}", "torch_npu/csrc/aten/VariableFallbackKernel.cpp"),
    # kernel_limits.py has the source for each op.
    "dtype": Rule(FAIL, "{} is refused", "CANN's aclnn operators"),
    "rank": Rule(FAIL, "{} is refused", "CANN's aclnn operators"),
    AI_CPU: Rule(USE_THE_AI_CPU, "{}", "CANN's aclnn operators"),
}

# A card never reaches these: only the CPU's way of doing attention, a recurrent layer or a weight
# norm leads to them, and torch_npu has its own.
ONLY_THE_CPU_CALLS = ("_for_cpu", "mkldnn", "_weight_norm_interface")

# torch_npu has kernels for these, where torch builds them from ops of another name that fall back.
SERVED_WHOLE = ("aten::inverse", "aten::linalg_cholesky", "aten::slogdet")

# These parts of torch ask for float64 in passing, to print a tensor or to invert a loss scale.
CONTENT_WITH_FLOAT32 = (
    "torch._tensor_str",
    "torch.amp.grad_scaler",
    "torch.distributed.fsdp.sharded_grad_scaler",
)

# By collective, the arguments that HCCL needs contiguous, and those that may be in any order but
# must have no gaps.
HCCL_LAYOUTS = {
    "allreduce_": (["tensors"], []),
    "allreduce_coalesced_": ([], ["tensors"]),
    "reduce_": (["tensors"], []),
    "broadcast_": (["tensors"], []),
    "send": (["tensors"], []),
    "recv_": (["tensors"], []),
    "recv_any_source_": ([], []),
    "allgather_": (["input_tensors"], ["output_tensors"]),
    "allgather_coalesced_": ([], []),
    "allgather_into_tensor_coalesced_": ([], []),
    "_allgather_base_": (["input_tensor", "output_tensor"], []),
    "reduce_scatter_": (["output_tensors"], ["input_tensors"]),
    "reduce_scatter_tensor_coalesced_": ([], ["outputs", "inputs"]),
    "_reduce_scatter_base_": (["input_tensor"], []),
    "gather_": (["input_tensors"], []),
    "scatter_": (["output_tensors"], []),
    "alltoall_": (["input_tensors", "output_tensors"], []),
    "alltoall_base_": (["input", "output"], []),
}

# torch_npu's transfer_to_npu leaves these as they are, in torch and in torch.cuda.
NOT_TRANSLATED = {
    "asarray",
    "empty_permuted",
    "reset_accumulated_memory_stats",
    "sparse_bsc_tensor",
    "sparse_bsr_tensor",
    "sparse_csc_tensor",
}


@functools.cache
def survey() -> dict[str, Any]:
    found: dict[str, Any] = json.loads(Path(__file__).with_name("torch_npu.json").read_text())
    return found


def name_of(rule: str, detail: str) -> str:
    """What a user calls a finding. A fallback goes by its op, with which its detail starts."""
    return detail.partition(",")[0] if rule == FALLBACK else rule
