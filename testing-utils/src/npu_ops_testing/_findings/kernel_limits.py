"""What an Atlas A2 does inside an op that has a kernel: refuse it, or leave it to a slower unit.

These were read from CANN 9.1.0's ops-math and ops-nn, and from op-plugin. A source such as
`ops-nn/index/index` is a folder, in which the file is `aclnn_*.cpp` under `op_api`.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch

MOST_AXES = 8

_Dtypes = frozenset[torch.dtype]
_NONE: _Dtypes = frozenset()
_COMPLEX = frozenset({torch.complex64, torch.complex128})
_DOUBLE = frozenset({torch.float64})
_INTEGERS = frozenset({torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64})
_ALL_BUT_SHORT_FLOATS = _DOUBLE | _COMPLEX | _INTEGERS
FLOAT8 = frozenset(getattr(torch, name) for name in dir(torch) if name.startswith("float8_"))


class Limit(NamedTuple):
    source: str
    refused: _Dtypes = _NONE
    """Dtypes of the first operand that the CPU takes and a card does not."""
    on_ai_cpu: _Dtypes = _NONE
    limits_axes: bool = True


# By the name of the op that the embedded device runs, without a trailing underscore.
LIMITS = {
    "copy": Limit("ops-math/conversion/view_copy"),
    "add": Limit("ops-math/math/add"),
    "sub": Limit("ops-math/math/sub"),
    "mul": Limit("ops-math/math/mul"),
    "div": Limit("ops-math/math/div"),
    "sum": Limit("ops-math/math/reduce_sum"),
    "mean": Limit("ops-math/math/reduce_mean"),
    "where": Limit("ops-math/math/select"),
    "exp": Limit("ops-math/math/exp"),
    "log": Limit("ops-math/math/log"),
    "sigmoid": Limit("ops-nn/activation/sigmoid"),
    "clamp": Limit("ops-math/conversion/clip_by_value_v2"),
    "index_select": Limit("ops-nn/index/gather_v2"),
    "flip": Limit("ops-nn/index/reverse_v2"),
    "_softmax": Limit("ops-nn/activation/softmax_v2"),
    "_log_softmax": Limit("ops-nn/activation/log_softmax_v2"),
    "abs": Limit("ops-math/math/abs", frozenset({torch.complex128})),
    "cat": Limit("ops-math/conversion/concat_d", frozenset({torch.complex128})),
    "neg": Limit("ops-math/math/neg", frozenset({torch.uint8, torch.int16})),
    "tanh": Limit("ops-math/math/tanh", _DOUBLE | _COMPLEX),
    "gelu": Limit("ops-nn/activation/gelu", _DOUBLE),
    "silu": Limit("ops-nn/activation/swish", _DOUBLE | _COMPLEX),
    "relu": Limit("ops-nn/activation/relu", _DOUBLE | {torch.int16}),
    "native_layer_norm": Limit("ops-nn/norm/layer_norm_v4", _DOUBLE),
    "native_group_norm": Limit("ops-nn/norm/group_norm", _DOUBLE),
    "linalg_vector_norm": Limit("ops-nn/norm/lp_norm_v2", _DOUBLE | _COMPLEX),
    "mse_loss": Limit("ops-nn/loss/mse_loss", _DOUBLE),
    "nll_loss_forward": Limit("ops-nn/loss/nll_loss", _DOUBLE, limits_axes=False),
    "mm": Limit("ops-nn/matmul/mat_mul_v3", _ALL_BUT_SHORT_FLOATS),
    "addmm": Limit("ops-nn/matmul/mat_mul_v3", _ALL_BUT_SHORT_FLOATS),
    "bmm": Limit("ops-nn/matmul/batch_mat_mul_v3", _ALL_BUT_SHORT_FLOATS),
    "lerp": Limit("ops-math/math/lerp", _DOUBLE | _COMPLEX),
    "addcmul": Limit("ops-math/math/addcmul", _COMPLEX | {torch.int16}),
    "addcdiv": Limit("ops-math/math/addcdiv", _COMPLEX),
    "masked_fill": Limit(
        "ops-math/conversion/masked_fill", _DOUBLE | _COMPLEX | {torch.uint8, torch.int16}
    ),
    "masked_select": Limit("ops-math/conversion/masked_select_v3", _COMPLEX),
    "nonzero": Limit("ops-nn/index/non_zero", _COMPLEX),
    "gather": Limit("ops-nn/index/gather_elements_v2", _COMPLEX),
    "index_add": Limit("ops-nn/index/inplace_scatter_add", _COMPLEX),
    "_index_put_impl": Limit("ops-nn/index/index_put_v2", _COMPLEX),
    "embedding_dense_backward": Limit("ops-nn/index/embedding_dense_grad_v2", _DOUBLE),
    "roll": Limit("ops-math/conversion/roll", _DOUBLE | _COMPLEX),
    "tril": Limit("ops-math/conversion/tril", _COMPLEX),
    "triu": Limit("ops-math/conversion/triu", _COMPLEX),
    "sort": Limit("ops-math/math/sort, and op-plugin's Sort", _DOUBLE, _INTEGERS),
    "cumsum": Limit("ops-math/math/cumsum", on_ai_cpu=frozenset({torch.int64})),
    "pow": Limit("ops-math/math/pow", on_ai_cpu=frozenset({torch.int64})),
}
JUDGED_BY_RESULT = ("aten::cumsum", "aten::pow", "aten::addcmul", "aten::cat")
"""These promote their operands first."""
INDEX = Limit("ops-nn/index/index", _COMPLEX)
STATISTICS = Limit("ops-math/math/reduce_var and reduce_std_v2", _DOUBLE | _COMPLEX)
CAST_SOURCE = "ops-math/math/cast, and torch_npu's CopyKernelOpApi.cpp"

# Whatever their dtypes.
ON_THE_AI_CPU = {
    **dict.fromkeys(["cumprod", "cumprod.out", "cumprod_"], "ops-math/math/cumprod"),
    **dict.fromkeys(["cummax", "cummax.out"], "ops-math/math/cummax"),
    **dict.fromkeys(
        ["searchsorted.Tensor", "searchsorted.Tensor_out", "searchsorted.Scalar"],
        "ops-math/math/search_sorted",
    ),
}

_Arguments = dict[str, Any]


class Detour(NamedTuple):
    """A kernel of op-plugin that sends some calls to the host's CPU."""

    overloads: list[str]
    file: str
    applies: Callable[[_Arguments], bool]


def _is_not_a_float32_sum(given: _Arguments) -> bool:
    is_sum = given["reduce"] in ("sum", "add") and given["include_self"]
    return not (is_sum and given["self"].dtype == torch.float32)


def _has_fractional_correction(given: _Arguments) -> bool:
    return given["correction"] is not None and given["correction"] % 1 != 0


def _is_not_attention_shaped(given: _Arguments) -> bool:
    along_rows = given["dim"] in (None, -1, 3)
    return not (given["self"].dim() == 4 and along_rows and given["mask_type"] == 2)


def _shrinkings(given: _Arguments) -> list[float]:
    """For the height and the width, how many input pixels make one output pixel."""
    sizes = (given["input_size"] if "input_size" in given else given["self"].shape)[-2:]
    scales = given["scales_h"], given["scales_w"]
    return [
        1 / scale if scale and scale > 0 else size / max(wanted, 1)
        for size, wanted, scale in zip(sizes, given["output_size"], scales, strict=False)
    ]


def _resizing(mode: str, least_in_backward: float) -> list[Detour]:
    op, file = f"_upsample_{mode}2d_aa", f"Upsample{mode.title()}2dAA"
    return [
        Detour([op, f"{op}.out"], file, lambda given: max(_shrinkings(given), default=1) > 50),
        Detour(
            [f"{op}_backward", f"{op}_backward.grad_input"],
            f"{file}Backward",
            lambda given: min(_shrinkings(given), default=1) < least_in_backward,
        ),
    ]


def _statistic(name: str, file: str, *more: str) -> Detour:
    overloads = [f"{name}.{overload}" for overload in ("correction", *more)]
    return Detour(overloads, file, _has_fractional_correction)


DETOURS = [
    Detour(["scatter_reduce.two", "scatter_reduce_.two"], "ScatterReduce", _is_not_a_float32_sum),
    Detour(
        ["_embedding_bag_per_sample_weights_backward"],
        "EmbeddingBagPerSampleWeightsBackward",
        lambda _: True,
    ),
    _statistic("var", "Var", "correction_out"),
    _statistic("var_mean", "Var"),
    _statistic("std", "Std", "correction_out"),
    _statistic("std_mean", "StdMean"),
    Detour(["_masked_softmax"], "MaskedSoftMax", _is_not_attention_shaped),
    *_resizing("bilinear", 0.02),
    *_resizing("bicubic", 0.03),
    Detour(
        ["adaptive_max_pool3d", "adaptive_max_pool3d.out"],
        "AdaptiveMaxPool3d",
        lambda given: given["self"].dtype == torch.float64,
    ),
]
