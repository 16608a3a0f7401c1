"""Every OpInfo entry that `fuse` lowers, on its samples and its error inputs, in the interpreter.

It takes minutes, so it runs only under `nox -s opinfo`.
"""

import os
import random
import warnings

import npu_ops
import pytest
import torch
from npu_ops_testing import tolerance
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map_only, tree_unflatten

if not os.environ.get("NPU_OPS_TEST_OPINFO"):
    pytest.skip("NPU_OPS_TEST_OPINFO is not set", allow_module_level=True)

from torch.testing._internal.common_methods_invocations import op_db

DTYPES = [torch.float32, torch.bfloat16, torch.bool, torch.int32]
MOST_SAMPLES = 8
# Their results are not a function of their arguments, or they read a tensor's storage.
UNSTABLE = (
    "empty",
    "rand",
    "dropout",
    "normal",
    "bernoulli",
    "multinomial",
    "as_strided",
    "resize",
    "rrelu",
)
# Their second results have another dtype or shape on the CPU than on an accelerator.
UNSTABLE += (
    "native_layer_norm",
    "native_batch_norm",
    "_batch_norm_with_update",
    "native_group_norm",
)
ENTRIES = [each for each in op_db if not any(word in each.name for word in UNSTABLE)]


def with_gradients(op, sample):
    """A function of the sample's tensors that gives the op's results and their gradients."""
    leaves, structure = tree_flatten((sample.input, sample.args, sample.kwargs))
    places = [at for at, each in enumerate(leaves) if torch.is_tensor(each)]

    def both_passes(*tensors):
        given = [dict(zip(places, tensors, strict=True)).get(*each) for each in enumerate(leaves)]
        first, arguments, keywords = tree_unflatten(given, structure)
        keywords |= {"device": tensors[0].device} if "device" in keywords else {}
        results = tree_leaves(op(first, *arguments, **keywords))
        outputs = [each for each in results if each.requires_grad]
        grads = [(torch.arange(x.numel()) % 7 - 2.5).view(x.shape).to(x) for x in outputs]
        inputs = [each for each in tensors if each.requires_grad]
        found = outputs and torch.autograd.grad(outputs, inputs, grads, allow_unused=True)
        return [*results, *found]

    return both_passes, [leaves[at] for at in places]


def raises(function, *arguments, **keywords):
    try:
        function(*arguments, **keywords)
    except Exception:
        return True
    return False


def is_usable(sample):
    tensors = [
        x for x in tree_leaves((sample.input, sample.args, sample.kwargs)) if torch.is_tensor(x)
    ]
    is_small = all(x.is_cpu and x.layout == torch.strided and x.numel() < 10**5 for x in tensors)
    return bool(tensors) and is_small and not any(each.is_complex() for each in tensors)


@pytest.mark.parametrize("entry", ENTRIES, ids=lambda entry: entry.full_name)
def test_samples_and_errors(entry, interpreted):
    warnings.simplefilter("ignore")
    rng = random.Random(entry.full_name)
    for dtype in (each for each in DTYPES if entry.supports_dtype(each, "cpu")):
        differentiates = entry.supports_autograd and dtype in entry.supported_backward_dtypes("cpu")
        torch.manual_seed(0)
        samples = list(
            filter(is_usable, entry.sample_inputs("cpu", dtype, requires_grad=differentiates))
        )
        for count, sample in enumerate(rng.sample(samples, min(MOST_SAMPLES, len(samples)))):
            if count == 3 and not interpreted:
                pytest.skip("fuse does not lower it")
            fused, tensors = with_gradients(npu_ops.fuse(entry.op), sample)
            before = len(interpreted)
            try:
                ours = fused(*(tolerance.copy_of(each, "npu") for each in tensors))
            except Exception:
                # Then the device, or the sample, is at fault without `fuse` too.
                plain, _ = with_gradients(entry.op, sample)
                if not raises(plain, *(tolerance.copy_of(each, "npu") for each in tensors)):
                    raise
                continue
            if len(interpreted) > before:
                eager, _ = with_gradients(entry.op, sample)
                tolerance.assert_as_close_as_eager(ours, eager, tensors, context=str(sample)[:600])
    if not interpreted:
        pytest.skip("fuse does not lower it")
    for case in entry.error_inputs("cpu") if entry.error_inputs_func else ():
        sample = case.sample_input
        if "out" in sample.kwargs or not is_usable(sample):
            continue
        given = (sample.input, sample.args, sample.kwargs)
        first, arguments, keywords = tree_map_only(
            torch.Tensor, lambda x: tolerance.copy_of(x, "npu"), given
        )
        if raises(entry.op, first, *arguments, **keywords):
            try:
                results = tree_leaves(npu_ops.fuse(entry.op)(first, *arguments, **keywords))
            except case.error_type:
                continue
            # A kernel cannot raise for a tensor's values, and gives NaN.
            assert any(each.isnan().any() for each in results), case.error_regex
