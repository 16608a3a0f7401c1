"""The tiling plans and the cost model, on meta tensors, so that any size is quick."""

import math
import random

import pytest
import torch
from npu_ops import _ops, trace
from npu_ops._checked import CHIPS, chip_name
from npu_ops._model import launches, simulate

KERNELS = [kernel for op in _ops.import_installed() for kernel in op.kernels]
BINARY = {op.name: op.description for op in _ops.import_installed() if op.arity == 2}
FORMATS = [torch.float32, torch.float16, torch.bfloat16]
BROADCAST = [(35, 50, 80, 1, 3), (35, 1, 80, 171, 3)]

on_atlas_a2 = pytest.mark.parametrize("card", [CHIPS["910B1"], CHIPS["910B3"]], ids=["B1", "B3"])
on_measured_chips = pytest.mark.parametrize(
    "card", [CHIPS["910B2"], CHIPS["950"]], ids=["B2", "950"]
)


def meta(*shape, dtype=torch.float32):
    return torch.empty(shape, dtype=dtype, device="meta")


def contiguous(kernel, size, dtype, chip):
    tensors = [meta(size, dtype=dtype) for _ in range(kernel.inputs + kernel.outputs)]
    return simulate(kernel, dtype, tensors[: kernel.inputs], tensors[kernel.inputs :], chip)


def by_name(kernel):
    return kernel.name


@pytest.mark.parametrize("kernel", KERNELS, ids=by_name)
@pytest.mark.parametrize("dtype", FORMATS)
def test_large_contiguous_launches_move_little_in_long_even_copies(kernel, dtype, chip):
    for size in (2**22, 6_000_011, 2**24 + 1):
        model = contiguous(kernel, size, dtype, chip)
        assert model.bytes_moved == model.least_bytes
        assert min(model.copy_sizes) >= 4096
        assert len(model.core_bytes) == chip.cores
        assert max(model.core_bytes) <= 1.05 * min(model.core_bytes)
        assert max(model.core_cycles) <= 1.05 * min(model.core_cycles)


@on_atlas_a2
@pytest.mark.parametrize("kernel", KERNELS, ids=by_name)
@pytest.mark.parametrize(("dtype", "most"), list(zip(FORMATS, [1, 1.5, 1.5], strict=True)))
def test_contiguous_kernels_keep_up_with_their_copies(kernel, dtype, most, card):
    for size in (2**22, 5_000_011, 2**25):
        model = contiguous(kernel, size, dtype, card)
        assert model.vector_seconds <= most * model.memory_seconds
        assert [step["dense"] for step in model.steps] == [True]


def passes(op, x, y, chip):
    result = meta(*torch.broadcast_shapes(x.shape, y.shape), dtype=x.dtype)
    return [simulate(each[0], x.dtype, *each[1:], chip) for each in launches(op, [x, y], [result])]


@on_measured_chips
def test_large_broadcast_beats_expanding_first(card):
    models = passes(BINARY["hypot"], *(meta(*shape) for shape in BROADCAST), card)
    for model in models:
        assert model.bytes_moved <= 1.02 * model.least_bytes
        assert len(model.steps) == 1
    ratio = sum(each.expanded_seconds for each in models) / sum(each.seconds for each in models)
    assert ratio >= (2.8 if card.name == "950" else 3)  # its integer sums run at half rate


@on_measured_chips
@pytest.mark.parametrize("name", ["hypot", "true_divide"])
@pytest.mark.parametrize("length", [64, 1024])
def test_a_column_is_no_slower_than_a_whole_operand(name, length, card):
    whole = meta(16384, length)
    with_column, plain = (passes(BINARY[name], whole, y, card) for y in (meta(16384, 1), whole))
    assert all(a.seconds <= b.seconds for a, b in zip(with_column, plain, strict=True))


@pytest.mark.parametrize("name", BINARY)
@pytest.mark.parametrize("dtype", FORMATS)
@pytest.mark.parametrize("length", [64, 65, 100, 1000, 4096])
def test_simple_broadcasts_cost_little_more_than_contiguous(name, dtype, length):
    rows, card = 2**22 // length, CHIPS["910B2"]
    whole = meta(rows, length, dtype=dtype)
    plain = passes(BINARY[name], whole, whole, card)
    for shape in [(length,), (rows, 1), (1,)]:
        models = passes(BINARY[name], whole, meta(*shape, dtype=dtype), card)
        for model, contiguous_one, most in zip(models, plain, (1.4, 1.6), strict=True):
            assert model.seconds <= most * contiguous_one.seconds, shape
            assert model.bytes_moved <= 1.02 * model.least_bytes, shape


@pytest.mark.parametrize("kernel", KERNELS, ids=by_name)
def test_dense_float32_is_bound_by_memory_on_a_950(kernel):
    for size in (2**22, 2**24 + 1):
        assert contiguous(kernel, size, torch.float32, CHIPS["950"]).is_memory_bound


def cycles_with(kernel, inputs, chip):
    shape = torch.broadcast_shapes(*(each.shape for each in inputs))
    outputs = [inputs[0].new_empty(shape, dtype=inputs[-1].dtype) for _ in range(kernel.outputs)]
    return simulate(kernel, inputs[-1].dtype, inputs, outputs, chip).vector_cycles


@on_measured_chips
@pytest.mark.parametrize("name", ["hypot", "hypot_backward"])
@pytest.mark.parametrize("dtype", FORMATS)
def test_pairs_of_zeros_are_ordinary_for_hypot(kernels, name, dtype, card):
    torch.manual_seed(0)
    values = torch.randn(kernels[name].inputs, 2**16).to(dtype)
    ordinary, rectified = (cycles_with(kernels[name], [*x], card) for x in (values, values.relu()))
    assert rectified == ordinary


@pytest.mark.parametrize("name", ["sqrt", "true_divide"])
def test_a_950_pays_for_subnormals_only_where_they_are(kernels, name):
    def cycles(*odd):
        values = torch.full((kernels[name].inputs, 2**16), 3.0)
        values[0, : len(odd)] = torch.tensor(odd)
        return cycles_with(kernels[name], [*values], CHIPS["950"].with_cores(1))

    assert cycles() < cycles(0.0) < 1.1 * cycles() < cycles(1e-40) < 3 * cycles()


@on_measured_chips
@pytest.mark.parametrize("name", ["hypot", "hypot_backward", "true_divide"])
def test_lanes_past_the_data_do_not_choose_the_path(kernels, name, card):
    """The checker's UB starts as NaN, and without values every test passes."""
    rng = random.Random(0)
    for _ in range(40):
        shape = [rng.choice([1, 3, 37, 130]) for _ in range(2)] + [rng.choice([1, 3, 64, 101])]
        dtype = rng.choice(FORMATS)
        sizes = [shape] * (kernels[name].inputs - 1) + [[rng.choice([1, n, n]) for n in shape]]
        inputs = [torch.ones(each, dtype=dtype) for each in sizes]
        if rng.random() < 0.3:
            inputs[0] = inputs[0].mT.contiguous().mT
        modelled = cycles_with(kernels[name], [each.to("meta") for each in inputs], card)
        assert cycles_with(kernels[name], inputs, card) == modelled, sizes


def test_only_what_is_read_once_from_a_large_launch_bypasses_l2(kernels):
    def bypassing(rows):
        whole = meta(rows, 1024)
        model = simulate(
            kernels["hypot"], torch.float32, [whole, meta(1024)], [whole], CHIPS["910B1"]
        )
        return [operand["bypasses_l2"] for operand in model.steps[0]["inputs"]]

    assert (bypassing(2**10), bypassing(2**15)) == ([False, False], [True, False])


def test_interleaved_coordinates_are_read_once_in_long_copies(kernels, chip):
    points = meta(10**6, 2)
    inputs = [points[..., 0], points[..., 1]]
    model = simulate(kernels["hypot"], torch.float32, inputs, [meta(10**6)], chip)
    assert model.bytes_moved / model.copies >= 4096
    assert model.bytes_read == points.nbytes


def test_traced_launch_carries_the_model(kernels):
    x = torch.ones(300_000).npu()
    with trace() as record:
        torch.hypot(x, x)
    (launch,) = record.launches
    model = contiguous(kernels["hypot"], 300_000, torch.float32, CHIPS[chip_name()])
    assert (launch.bytes_read, launch.bytes_written) == (2_400_000, 1_200_000)
    assert launch.vector_cycles == model.vector_cycles == sum(launch.core_cycles)
    assert launch.copy_sizes == model.copy_sizes
    assert launch.core_bytes == model.core_bytes


# Without values the checker still requires every copy to stay within its tensor, and every byte
# of the outputs to be written once.
@pytest.mark.parametrize(
    ("source", "target"),
    [
        ((2**32 + 5,), (2**32 + 5,)),
        ((2**16 + 1, 1), (2**16 + 1, 2**16 + 3)),
        ((2**16 + 1, 2**16 + 3), (2**16 + 3,)),
        ((2**32 + 5,), (1,)),
    ],
)
def test_plans_past_2_to_the_32_elements(stages, source, target):
    x, out = meta(*source, dtype=torch.float16), meta(*target, dtype=torch.float16)
    model = simulate(stages["identity"], torch.float16, [x], [out], CHIPS["910B1"])
    assert model.bytes_written == out.nbytes + model.workspace_bytes
    assert model.least_bytes <= model.bytes_moved <= 1.01 * model.least_bytes
    assert model.vector_cycles >= math.prod(torch.broadcast_shapes(source, target)) / 64


def test_fill_past_2_to_the_32_bytes(kernels, chip):
    assert contiguous(kernels["ones_like"], 2**32 + 5, torch.int8, chip).bytes_written == 2**32 + 5


@pytest.mark.parametrize("stride", [2**30 - 1, 2**30 + 100, 2**40])
def test_gaps_too_wide_for_one_copy(stages, stride, chip):
    rows = torch.empty_strided((50, 10), (stride, 1), device="meta")
    model = simulate(stages["identity"], torch.float32, [rows], [rows], chip)
    assert (model.bytes_read, model.bytes_written) == (2000, 2000)
