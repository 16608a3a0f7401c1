"""The parts of torch that a formula may use. Its other Python code is interpreted like any."""

import types
from typing import Any

import torch
from npu_ops import _ops
from npu_ops._fuse.python_objects import package_of

PROPERTIES = {
    *("shape", "dtype", "device", "ndim", "layout", "requires_grad", "itemsize", "nbytes"),
    *("is_cpu", "is_cuda", "is_npu", "is_xpu", "is_mps", "is_meta", "is_sparse", "is_nested"),
    *("is_quantized", "data", "T", "mT", "H", "mH", "real", "imag"),
}
"""Of a tensor."""

GRAD_MODES = (torch.no_grad, torch.enable_grad, torch.set_grad_enabled)

# Their answers follow from their arguments, or from what a call's signature holds.
_QUERIES = (
    *(torch.device, torch.finfo, torch.iinfo, torch.Size, torch.get_default_dtype),
    *(torch.is_grad_enabled, torch._C._is_tracing, torch._C._get_tracing_state),
    *(torch.broadcast_shapes, torch._C._are_functorch_transforms_active),
)
# Operations that aten does not have under the same name.
_OTHER_NAMES = {
    *("tensor", "as_tensor", "float", "double", "half", "bfloat16", "bool", "int", "long"),
    *("short", "char", "byte", "type", "cpu", "npu", "new_tensor", "nelement", "ndimension"),
    *("element_size", "tolist", "getitem", "setitem", "len", "iter", "reversed", "contains"),
    *("index", "invert", "pos", "radd", "rmul", "iadd", "isub", "imul", "ipow", "rpow", "rdiv"),
    *("truediv", "rtruediv", "itruediv", "floordiv", "rfloordiv", "ifloordiv", "mod", "rmod"),
    *("imod", "rmatmul", "and", "rand", "iand", "or", "ror", "ior", "xor", "rxor", "ixor"),
    *("lshift", "rshift", "rlshift", "rrshift", "ilshift", "irshift"),
}
# A fake tensor would answer these wrongly, or a graph would leave out what they do.
_UNSAFE_NAMES = {
    *("backward", "retain_grad", "retains_grad", "requires_grad_", "detach_", "is_leaf"),
    *("output_nr", "is_inference", "is_pinned", "pin_memory", "record_stream", "is_set_to"),
    *("storage_offset", "as_strided", "as_strided_", "as_strided_copy", "as_strided_scatter"),
    *("set_", "resize_", "resize_as_", "t_", "transpose_", "squeeze_", "unsqueeze_", "swapaxes_"),
    *("swapdims_", "rename_", "from_file", "manual_seed", "seed", "initial_seed", "get_device"),
    *("hash", "format", "str", "save", "warn", "set_grad_enabled", "is_grad_enabled"),
}
# For symbolic sizes torch rewrites these as other ops, which are slower or drop a check.
_REWRITTEN = (
    *("interpolate", "upsample", "lstm", "gru", "rnn_", "stft", "istft", "pad_sequence"),
    *("multi_margin_loss", "multilabel_margin_loss", "one_hot"),
)
_SAFE_PRIVATE_NAMES = ("_foreach_", "_softmax", "_log_softmax", "_assert_async", "_weight_norm")
_PYTHON_MODULES = ("torch.nn.functional", "torch.functional")
_NATIVE_MODULES = [
    torch._C._VariableFunctions,
    *(getattr(torch._C, name) for name in ("_nn", "_special", "_linalg", "_fft")),
]
_STATELESS_MODULES = ("torch.nn.modules.loss", "torch.nn.modules.activation")


def is_query(function: Any) -> bool:
    return any(function is each for each in _QUERIES)


def is_stateless_module(kind: Any) -> bool:
    """Whether it is a class such as `nn.MSELoss`, which a formula may make on the spot."""
    has_parameters = kind is torch.nn.PReLU or kind is torch.nn.MultiheadAttention
    return type(kind) is type and kind.__module__ in _STATELESS_MODULES and not has_parameters


def is_rewritten(name: str) -> bool:
    return name.lstrip("_").startswith(_REWRITTEN)


def operation_name(function: Any) -> str | None:
    """The name of a function that only computes tensors or updates them, and else None."""
    kind = type(function)
    if kind in (torch._ops.OpOverload, torch._ops.OpOverloadPacket):
        packet = getattr(function, "overloadpacket", function)
        namespace, name = packet._qualified_op_name.split("::")
        is_ours = any(op.description.name == f"{namespace}::{name}" for op in _ops.imported())
        is_torchs = namespace == "aten" and name not in _UNSAFE_NAMES and name != "_print"
        return name if is_ours or is_torchs else None
    if kind is types.BuiltinFunctionType:
        name = function.__name__
        is_torchs = any(getattr(each, name, None) is function for each in _NATIVE_MODULES)
        return name if is_torchs and _is_safe_name(name) else None
    if kind is types.FunctionType and function.__module__ in _PYTHON_MODULES:
        name = function.__name__
        is_torchs = package_of(function) == "torch" and not name.startswith("_")
        return name if is_torchs and name not in _UNSAFE_NAMES else None
    return None


def is_torchs_method(method: Any) -> bool:
    """As against one that a program has added to `torch.Tensor`."""
    if type(method) is types.FunctionType:
        return package_of(method) in ("torch", "torch_npu", "npu_ops")
    is_native = type(method) in (types.MethodDescriptorType, types.WrapperDescriptorType)
    return is_native and method.__objclass__ is torch._C.TensorBase


def is_safe_method(name: str) -> bool:
    return _is_safe_name(name[2:-2] if name.startswith("__") else name)


def _is_safe_name(name: str) -> bool:
    if name in _UNSAFE_NAMES or (name.startswith("_") and not name.startswith(_SAFE_PRIVATE_NAMES)):
        return False
    return name in _OTHER_NAMES or hasattr(torch.ops.aten, name)
