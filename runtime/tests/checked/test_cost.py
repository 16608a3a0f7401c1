"""The tiling plans and the cost model, on meta tensors, so that any size is quick."""

import math

import pytest
import torch
from npu_ops import _ops, trace
from npu_ops._checked import CHIPS, chip_name
from npu_ops._model import simulate

KERNELS = [kernel for op in _ops.import_installed() for kernel in op.kernels]
BINARY = [op.description for op in _ops.import_installed() if op.arity == 2]
FORMATS = [torch.float32, torch.float16, torch.bfloat16]
BROADCAST = [(35, 50, 80, 1, 3), (35, 1, 80, 171, 3)]

on_atlas_a2 = pytest.mark.parametrize("card", [CHIPS["910B1"], CHIPS["910B3"]], ids=["B1", "B3"])


def meta(*shape, dtype=torch.float32):
    return torch.empty(shape, dtype=dtype, device="meta")


def contiguous(kernel, size, dtype, chip):
    tensor = meta(size, dtype=dtype)
    return simulate(kernel, dtype, [tensor] * kernel.inputs, [tensor] * kernel.outputs, chip)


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


def seconds(model):
    return max(model.vector_seconds, model.memory_seconds)


@on_atlas_a2
def test_large_broadcast_beats_expanding_first(kernels, card):
    x, y = (meta(*shape) for shape in BROADCAST)
    result = meta(*torch.broadcast_shapes(*BROADCAST))
    forward = simulate(kernels["hypot"], torch.float32, [x, y], [result], card)
    backward = simulate(kernels["hypot_backward"], torch.float32, [result, x, y], [x, y], card)
    assert forward.least_bytes == x.nbytes + y.nbytes + result.nbytes
    for model in (forward, backward):
        assert model.bytes_moved <= 1.02 * model.least_bytes
        assert len(model.steps) == 1
    expanding_first = 3857 * 2**20 / card.bytes_per_second
    assert expanding_first >= 2.5 * (seconds(forward) + seconds(backward))


@on_atlas_a2
@pytest.mark.parametrize("op", BINARY, ids=lambda op: op.forward.name)
@pytest.mark.parametrize("dtype", FORMATS)
@pytest.mark.parametrize("length", [64, 65, 100, 1000, 4096])
def test_simple_broadcasts_cost_little_more_than_contiguous(op, stages, dtype, length, card):
    rows = 2**22 // length
    whole = meta(rows, length, dtype=dtype)
    plain = [contiguous(each, whole.numel(), dtype, card) for each in (op.forward, op.backward)]
    for shape in [(length,), (rows, 1), (1,)]:
        other = meta(*shape, dtype=dtype)
        forward = simulate(op.forward, dtype, [whole, other], [whole], card)
        backward = simulate(op.backward, dtype, [whole, whole, other], [whole, other], card)
        sums = simulate(stages["identity"], torch.float32, [meta(rows, length)], [other], card)
        assert seconds(forward) <= 1.25 * seconds(plain[0]), shape
        assert seconds(backward) <= 1.25 * (seconds(plain[1]) + sums.vector_seconds), shape
        for model in (forward, backward):
            assert model.bytes_moved <= 1.02 * model.least_bytes, shape


def test_only_what_is_read_once_from_a_large_launch_bypasses_l2(kernels):
    def bypassing(rows):
        whole = meta(rows, 1024)
        model = simulate(
            kernels["hypot"], torch.float32, [whole, meta(1024)], [whole], CHIPS["910B1"]
        )
        return [operand["bypasses_l2"] for operand in model.steps[0]["inputs"]]

    assert (bypassing(2**10), bypassing(2**15)) == ([False, False], [True, False])


def test_interleaved_coordinates_are_read_in_long_copies(kernels, chip):
    points = meta(10**6, 2)
    inputs = [points[..., 0], points[..., 1]]
    model = simulate(kernels["hypot"], torch.float32, inputs, [meta(10**6)], chip)
    assert model.bytes_moved / model.copies >= 8192
    assert model.bytes_read <= 2 * points.nbytes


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
