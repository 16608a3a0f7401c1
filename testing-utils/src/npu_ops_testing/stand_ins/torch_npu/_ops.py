"""The fused ops as `torch.ops.npu`, with torch_npu's schemas."""

import torch

from . import _attention, _fused

_SCHEMAS = [
    "npu_add_rms_norm(Tensor x1, Tensor x2, Tensor gamma, float epsilon=1e-06) "
    "-> (Tensor, Tensor, Tensor)",
    "npu_fast_gelu(Tensor self) -> Tensor",
    "npu_fusion_attention(Tensor query, Tensor key, Tensor value, int head_num, str input_layout, "
    "Tensor? pse=None, Tensor? padding_mask=None, Tensor? atten_mask=None, float scale=1., "
    "float keep_prob=1., int pre_tockens=2147483647, int next_tockens=2147483647, "
    "int inner_precise=0, int[]? prefix=None, int[]? actual_seq_qlen=None, "
    "int[]? actual_seq_kvlen=None, int sparse_mode=0, bool gen_mask_parallel=True, "
    "bool sync=False, str softmax_layout='', Tensor? sink=None, Tensor? dropout_mask=None, "
    "int seed=0, int offset=0) -> (Tensor, Tensor, Tensor, Tensor, int, int, int)",
    "npu_geglu(Tensor self, int dim=-1, int approximate=1, bool activate_left=False) "
    "-> (Tensor, Tensor)",
    "npu_gelu(Tensor self, *, str approximate='none') -> Tensor",
    "npu_rms_norm(Tensor self, Tensor gamma, float epsilon=1e-06) -> (Tensor, Tensor)",
    "npu_rotary_mul(Tensor self, Tensor r1, Tensor r2, str rotary_mode='half', "
    "Tensor? rotate=None) -> Tensor",
    "npu_swiglu(Tensor self, int dim=-1) -> Tensor",
]

_library = torch.library.Library("npu", "FRAGMENT")


def install() -> None:
    for schema in _SCHEMAS:
        name = _library.define(schema)
        function = getattr(_fused if hasattr(_fused, name) else _attention, name)
        _library.impl(name, function, "CompositeImplicitAutograd")
