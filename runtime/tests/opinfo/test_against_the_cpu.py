"""Every OpInfo sample of torch, on the device and on the CPU: results, gradients and warnings."""

import functools
import warnings

import npu_ops
import pytest
import torch
from npu_ops._embedded.npu.devices import native
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves, tree_map

DTYPES = [torch.float32, torch.bfloat16, torch.complex64, torch.int64, torch.bool]

UNINITIALISED = {"empty", "empty_like", "empty_permuted", "empty_strided"}
UNINITIALISED |= {"new_empty", "new_empty_strided"}

# What the device does not have, as docs/reference/embedded-device.md lists.
UNSUPPORTED = {"to_sparse", "sparse.sampled_addmm", "sparse.mm"}

# torch's Python code picks a more exact method for the CPU's half types than for other devices'.
ROUNDED_OTHERWISE = {("nn.functional.linear_cross_entropy", torch.bfloat16)}

# Arguments that stay on the CPU for every accelerator, by position.
ON_THE_CPU = {"tensor_split": 1}


def moved(value):
    """On the device, with the same strides, offset and surroundings."""
    if isinstance(value, torch.Tensor):
        storage = value.untyped_storage().to(device=torch.device("npu"))
        view = torch.empty(0, dtype=value.dtype, device="npu")
        view.set_(storage, value.storage_offset(), value.shape, value.stride())
        view = view.conj() if value.is_conj() else view
        return view.requires_grad_(value.requires_grad)
    is_cpu = isinstance(value, str | torch.device) and str(value) == "cpu"
    return "npu" if is_cpu else value


def as_leaf(value):
    """Some samples are views made without grad mode, which no gradient reaches."""
    return value.detach().requires_grad_() if getattr(value, "requires_grad", False) else value


def map_tensors(function, value):
    # tree_map would turn a torch.Size into a tuple.
    return tree_map(function, value, is_leaf=lambda each: isinstance(each, torch.Size))


def outcome(op, args, kwargs):
    """The results and then the gradients, or else the error's type, and the warnings."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            values = tree_leaves(op(*args, **kwargs))
            roots = [each for each in values if getattr(each, "requires_grad", False)]
            leaves = tree_leaves([args, kwargs])
            leaves = [each for each in leaves if getattr(each, "requires_grad", False)]
            if roots and leaves:
                upstream = [torch.ones_like(each) for each in roots]
                values += torch.autograd.grad(roots, leaves, upstream, allow_unused=True)
        except Exception as error:
            values = error
    return values, {(each.category, str(each.message).split("(Triggered")[0]) for each in caught}


def layout(value):
    if not isinstance(value, torch.Tensor):
        return type(value)
    pairs = zip(value.stride(), value.shape, strict=True)
    strides = [stride for stride, size in pairs if size > 1 and value.numel()]
    return value.dtype, value.shape, strides


@functools.cache
def takes_a_generator(overload):
    name, _, form = overload.partition(".")
    return "Generator" in str(torch._C._get_schema(name, form))


def compare(op, sample):
    args, kwargs = map_tensors(as_leaf, ((sample.input, *sample.args), sample.kwargs))
    on_device = []
    for _ in range(2):  # before the CPU's call, which may write to the sample
        npu_args, npu_kwargs = map_tensors(moved, (list(args), kwargs))
        if (kept := ON_THE_CPU.get(op.name)) is not None:
            npu_args[kept] = args[kept]
        on_device.append((npu_args, npu_kwargs))
    expected, expected_warnings = outcome(op, args, kwargs)

    # Small and large operands reach the CPU's code in different ways.
    for limit, (npu_args, npu_kwargs) in zip((0, 2**62), on_device, strict=True):
        native.set_shortcut_limit(limit)
        with npu_ops.trace() as trace:
            actual, actual_warnings = outcome(op, npu_args, npu_kwargs)
        if isinstance(expected, Exception):
            assert type(actual) is type(expected)
            continue
        if isinstance(actual, Exception):
            raise actual
        assert actual_warnings == expected_warnings
        is_random = any(map(takes_a_generator, trace.fallbacks))
        assert list(map(layout, actual)) == list(map(layout, expected))
        if not is_random and op.name not in UNINITIALISED:
            loose = (op.name, getattr(args[0], "dtype", None)) in ROUNDED_OTHERWISE
            limits = {"rtol": 0.05, "atol": 0.05} if loose else {}
            torch.testing.assert_close(
                actual, expected, check_device=False, equal_nan=True, **limits
            )


@pytest.fixture(autouse=True)
def every_warning():
    torch.set_warn_always(True)
    yield
    torch.set_warn_always(False)


@pytest.mark.parametrize(
    ("op", "dtype"),
    [
        pytest.param(op, dtype, id=f"{op.full_name}-{str(dtype).removeprefix('torch.')}")
        for dtype in DTYPES
        for op in op_db
        if op.supports_dtype(dtype, "cpu") and op.name not in UNSUPPORTED
        if not op.name.startswith("jiterator")  # CUDA's alone
    ],
)
def test_an_op_behaves_as_on_the_cpu(op, dtype):
    differentiable = op.supports_autograd and dtype in op.supported_backward_dtypes("cpu")
    torch.manual_seed(0)
    # With a seed for each sample, torch spends most of the time seeding.
    for sample in op.sample_inputs("cpu", dtype, requires_grad=differentiable, set_seed=False):
        tensors = tree_leaves([sample.input, sample.args, sample.kwargs])
        if all(getattr(each, "layout", torch.strided) == torch.strided for each in tensors):
            compare(op, sample)
