"""The pipeline around test stages, on small whole numbers, so that every result is exact."""

import ctypes
import math
import random

import pytest
import torch
from npu_ops._checked import CHIPS
from npu_ops._model import DTYPES, simulate
from npu_ops._native import core

FORMATS = [torch.float32, torch.float16, torch.bfloat16]
READABLE = [getattr(torch, name) for name in DTYPES if name != "float64"]
CARD = CHIPS["910B1"]
UNTOUCHED = 77


def random_shape(rng):
    budget = rng.choice([50, 3000, 40_000, 300_000])
    shape = []
    for _ in range(rng.randint(1, 7)):
        size = rng.choice([1, 2, 3, 5, 8, 31, 64, 171, 1000, 4099, rng.randint(1, budget)])
        shape.append(size if math.prod(shape) * size <= budget else 1)
    return shape


def random_view(rng, shape, dtype):
    """A view with its axes in any order, gaps and an offset, and the storage around it."""
    order = list(range(len(shape)))[::-1]
    if rng.random() < 0.3:
        rng.shuffle(order)
    has_gaps = rng.random() < 0.4
    strides, span, elements = [0] * len(shape), 1, 1
    for axis in order:
        if has_gaps and span < 4 * elements:
            span = span * rng.choice([1, 1, 2, 3]) + rng.choice([0, 0, 1, 9, 20])
        strides[axis] = span
        span, elements = span * shape[axis], elements * shape[axis]
    offset = rng.randint(0, 9)
    storage = torch.full((offset + span + 9,), UNTOUCHED).to(dtype)
    return storage.as_strided(shape, strides, offset), storage


def shrunk(rng, shape, chance):
    return [1 if rng.random() < chance else size for size in shape]


def check_widest(stages, inputs, outputs, chip=CARD):
    shape = torch.broadcast_shapes(*(t.shape for t in inputs + outputs if torch.is_tensor(t)))
    a, b, c, d = (torch.as_tensor(0 if x is None else x).double().expand(shape) for x in inputs)
    expected = [a + b, a * c, b - d]
    model = simulate(stages["widest"], torch.float32, inputs, outputs, chip)
    for output, terms in zip(outputs, expected, strict=True):
        if output is not None:
            assert output.equal(terms.sum_to_size(output.shape).to(output.dtype))
    return model


def digits(*shape):
    return torch.randint(-3, 4, shape).float()


@pytest.mark.parametrize("seed", range(20))
def test_any_layout_dtype_and_sum(stages, seed):
    rng = random.Random(seed)
    torch.manual_seed(seed)
    for _ in range(40):
        shape = random_shape(rng)
        wanted = rng.randint(1, 7)
        summing = rng.choice([0, 0.4])
        views = [
            random_view(rng, shrunk(rng, shape, summing), rng.choice(FORMATS))
            if wanted >> index & 1
            else (None, None)
            for index in range(3)
        ]
        inputs = []
        for readers in (0b011, 0b101, 0b010, 0b100):
            dtype = rng.choice(READABLE if rng.random() < 0.3 else FORMATS)
            view, _ = random_view(rng, shrunk(rng, shape, rng.choice([0, 0.4])), dtype)
            view.copy_(torch.randint(-3 if dtype.is_signed else 0, 4, view.shape))
            operand = 2.0 if rng.random() < 0.1 else view.expand(shape)
            inputs.append(operand if wanted & readers else None)
        chip = rng.choice([*CHIPS.values(), CARD.with_cores(3)])
        check_widest(stages, inputs, [view for view, _ in views], chip)
        for view, storage in views:
            if view is not None:
                view.fill_(UNTOUCHED)
                assert storage.eq(UNTOUCHED).all()


def random_columns(rng, shape, dtype, count):
    """Views of `count` columns of one table in any order, and the storage around them."""
    width = count + rng.choice([0, 0, 1, 7, 30])
    table, storage = random_view(rng, [*shape, width], dtype)
    first = rng.randint(0, width - count)
    return [table[..., first + at] for at in rng.sample(range(count), count)], storage


@pytest.mark.parametrize("seed", range(8))
def test_columns_of_one_table(stages, seed):
    rng = random.Random(seed)
    torch.manual_seed(seed)
    for _ in range(25):
        shape = random_shape(rng)
        dtype = rng.choice(READABLE if rng.random() < 0.3 else FORMATS)
        inputs, _ = random_columns(rng, shape, dtype, 4)
        for column in inputs:
            column.copy_(torch.randint(-3 if dtype.is_signed else 0, 4, shape))
        outputs, storage = random_columns(rng, shape, rng.choice(FORMATS), 3)
        others = [digits(*shape), digits(*shrunk(rng, shape, 0.5)), inputs[0], inputs[-1]]
        inputs[rng.randrange(4)] = rng.choice(others)
        if rng.random() < 0.4:
            outputs[rng.randrange(3)] = torch.empty(shrunk(rng, shape, 0.3))
        check_widest(stages, inputs, outputs, rng.choice([*CHIPS.values(), CARD.with_cores(3)]))
        for column in outputs:
            column.fill_(UNTOUCHED)
        assert storage.eq(UNTOUCHED).all()


@pytest.mark.parametrize("dtype", [torch.bool, torch.int8, torch.int16, torch.int32, torch.int64])
def test_columns_of_whole_numbers_are_written(stages, dtype):
    bits = [torch.randint(2, (5001,)).float() for _ in range(2)]
    table = torch.empty(5001, 3, dtype=dtype)
    check_widest(stages, [0.0, bits[0], bits[1], None], [table[:, 1], table[:, 0], None])


def test_columns_in_place_and_ones_that_overlap(stages):
    table = digits(7001, 3)
    expected = table[:, 0] + table[:, 1], table[:, 0] * table[:, 2], table[:, 1] - 1
    simulate(stages["widest"], torch.float32, [*table.unbind(1), 1.0], table.unbind(1), CARD)
    assert table.equal(torch.stack(expected, 1))
    line = digits(9004)
    shifted = [line[start : start + 9000 : 2] for start in range(4)]
    check_widest(stages, shifted, [torch.empty(4500) for _ in range(3)])


@pytest.mark.parametrize("kept", [(), (0,), (1, 17), tuple(range(18))])
def test_more_axes_than_the_program_has(stages, kept):
    shape = [2] * 18
    inputs = [digits(*shape), digits(*shape).permute(*range(17, -1, -1)), digits(*shape), None]
    first = torch.empty([2 if axis in kept else 1 for axis in range(18)])
    second = torch.empty([1 if axis in kept else 2 for axis in range(18)])
    assert len(check_widest(stages, inputs, [first, second, None]).steps) > 1


def test_overlapping_input_rows(stages):
    windows = digits(9000).unfold(0, 700, 3)
    check_widest(stages, [windows, 1.0, None, None], [torch.empty(windows.shape), None, None])


@pytest.mark.parametrize("dtype", FORMATS)
def test_in_place(stages, dtype):
    x = digits(301, 1001).to(dtype)[:, 1:-3]
    check_widest(stages, [x, digits(301, 1), None, None], [x, None, None])


@pytest.mark.parametrize("shapes", [((1500, 1), (1, 1700)), ((3, 1, 50_000), (1, 2, 50_000))])
def test_crossed_sums_need_no_workspace_of_the_outputs_size(stages, shapes):
    grad = digits(*torch.broadcast_shapes(*shapes))
    outputs = [*map(torch.empty, shapes), None]
    model = check_widest(stages, [grad, *(digits(*shape) for shape in shapes), None], outputs)
    assert model.workspace_bytes <= grad.nbytes / 8
    assert model.bytes_read <= 1.3 * model.least_bytes


def test_sums_of_different_lengths_share_a_pass(stages):
    inputs = [digits(70, 60, 600), digits(70, 60, 600), digits(70, 1, 600), None]
    outputs = [torch.empty(600), torch.empty(70, 1, 600), None]
    first, *_ = check_widest(stages, inputs, outputs, CARD.with_cores(2)).steps
    assert first["outputs"][0]["run"] > first["outputs"][1]["run"] > 1


@pytest.mark.parametrize("dtype", FORMATS[:2])
@pytest.mark.parametrize("length", [3, 8, 64, 65, 100, 171, 255, 257, 1000, 2049, 4096, 9001])
@pytest.mark.parametrize("period", [1, 3, 16])
def test_broadcasts_and_sums_within_rows(stages, dtype, length, period):
    rows = 1 + 200_000 // (length * period)
    whole, column, row = (
        digits(*shape).to(dtype)
        for shape in [(rows, length, period), (rows, 1, period), (length, period)]
    )
    outputs = [torch.empty(column.shape), torch.empty(row.shape), torch.empty_like(whole)]
    check_widest(stages, [whole, column, row, row], outputs, CARD.with_cores(2))
    check_widest(stages, [whole, column, None, None], [outputs[2], None, None], CARD.with_cores(2))


@pytest.mark.parametrize("dtype", [torch.bool, torch.int8, torch.int16, torch.int32, torch.int64])
@pytest.mark.parametrize("step", [1, 2])
def test_whole_numbers_become_integers(stages, dtype, step):
    x = digits(70, 301).to(dtype).float()
    result = torch.empty(70, 301 * step, dtype=dtype)[:, ::step]
    simulate(stages["identity"], torch.float32, [x], [result], CARD)
    assert result.equal(x.to(dtype))


@pytest.mark.parametrize("temporaries", [0, 1, 16])
def test_attributes_arrive_and_decide_the_temporaries(stages, temporaries):
    x, result = digits(300_000), torch.empty(300_000)
    chip = CARD.with_cores(2)
    model = simulate(
        stages["affine"], torch.float32, [x], [result], chip, attributes=[2, 5, temporaries]
    )
    assert result.equal(2 * x + 5)
    (step,) = model.steps
    assert step["work_bytes"] // (4 * step["tile"]) - temporaries in range(1 + temporaries // 4)


@pytest.mark.parametrize(("name", "plans_again"), [("scales", False), ("scales_or_branches", True)])
def test_a_changing_attribute_plans_again_only_if_it_is_branched_on(stages, name, plans_again):
    count = ctypes.CDLL(core.ascend.library_of(stages[name]).decode()).count_stages_run
    x, result, runs = digits(100), torch.empty(100), []
    for factor in (2, 3, 5):
        before = count()
        simulate(stages[name], torch.float32, [x], [result], CARD, attributes=[factor])
        runs.append(count() - before)
        assert result.equal(factor * x)
    assert runs[0] > 1
    assert runs[1:] == [runs[0] if plans_again else 1] * 2


def test_too_many_temporaries_are_refused(stages):
    x, result = digits(100), torch.zeros(100)
    with pytest.raises(ValueError, match="affine holds more than 16 temporaries"):
        simulate(stages["affine"], torch.float32, [x], [result], CARD, attributes=[2, 5, 17])
    assert not result.any()


def test_sums_that_cannot_share_a_pass(stages):
    # No tile holds both sets of summed axes, and each output is too large to have partial sums.
    shape = [2] * 14
    grad, other = digits(*shape), digits(*shape).permute(*range(13, -1, -1))
    outputs = [
        torch.empty([1 if axis == summed else 2 for axis in range(14)]) for summed in (0, 3, 6)
    ]
    model = check_widest(stages, [grad, other, 2.0, 1.0], outputs)
    assert sum(not step["only_sums"] for step in model.steps) == 3
    assert model.workspace_bytes == 0


@pytest.mark.parametrize("shape", [(10**7, 1), (10**6, 3), (3000, 4096)])
@pytest.mark.parametrize("cores", [1, 48])
def test_long_sums_lose_no_accuracy(stages, shape, cores):
    # Equal terms are the worst case: their rounding errors all have one sign.
    term, sums = torch.tensor(0.1), torch.empty(shape[1])
    simulate(
        stages["identity"], torch.float32, [term.expand(shape)], [sums], CARD.with_cores(cores)
    )
    assert (sums.double() / (term.double() * shape[0]) - 1).abs().max() < 4 * 2**-24


@pytest.mark.parametrize(
    ("terms", "total"),
    [([math.inf], math.inf), ([math.inf, -math.inf], math.nan), ([3e38, 3e38], math.inf)],
)
def test_long_sums_keep_infinities(stages, terms, total):
    x, sums = torch.ones(100, 4096), torch.empty(4096)
    x[50 : 50 + len(terms), 7] = torch.tensor(terms)
    simulate(stages["identity"], torch.float32, [x], [sums], CARD.with_cores(1))
    assert repr(sums[6:9].tolist()) == repr([100.0, total, 100.0])


@pytest.mark.parametrize("dtype", [each for each in READABLE if not each.is_floating_point])
def test_integers_are_rounded_once(stages, dtype):
    # Around every tie between two floats, where a second rounding would show.
    ties = [(odd << shift) for shift in range(40) for odd in (1 << 24, 2**24 + 1, 2**24 + 3)]
    near = [sign * tie + step for tie in ties for step in (-1, 0, 1) for sign in (1, -1)]
    edges = [sign * 2**bit + step for bit in range(64) for step in (-1, 0, 1) for sign in (1, -1)]
    rng = random.Random(0)
    drawn = [rng.getrandbits(bits) * sign for bits in range(65) for sign in [1, -1] * 200]
    wrapped = [(value + 2**63) % 2**64 - 2**63 for value in near + edges + drawn]
    x, result = torch.tensor(wrapped).to(dtype), torch.empty(len(wrapped))
    simulate(stages["identity"], torch.float32, [x], [result], CARD)
    assert result.equal(x.float())


@pytest.mark.parametrize("dtype", FORMATS[1:])
def test_every_half_value_survives(stages, dtype):
    x = torch.arange(-(2**15), 2**15).short().view(dtype)
    result = torch.empty_like(x)
    simulate(stages["identity"], dtype, [x], [result], CARD)
    assert (result.view(torch.int16).eq(x.view(torch.int16)) | result.isnan() & x.isnan()).all()
