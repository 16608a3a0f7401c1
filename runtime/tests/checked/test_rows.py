"""Row kernels on the card's pipeline: their values in any layout, and what they move."""

import math
import os
import random
from pathlib import Path

import pytest
import torch
from npu_ops._checked import CHIPS
from npu_ops._model import simulate
from npu_ops._native import core

EXAMPLES = int(os.environ.get("NPU_OPS_TEST_EXAMPLES", "100"))
FLOATS = [torch.float32, torch.float32, torch.bfloat16, torch.float16]
WHOLE = [*FLOATS, torch.int8, torch.int16, torch.int32, torch.int64]
A2, A5 = CHIPS["910B2"], CHIPS["950"]


@pytest.fixture(scope="module")
def run(build):
    library = build(Path(__file__).with_name("row_kernels.cpp"))
    kernels = {kernel.name: kernel for kernel in core.load_kernels(library, "")}

    def launch(name, inputs, outputs, chip=A2, row_axes=1, attribute=2.0):
        return simulate(
            kernels[name], torch.float32, inputs, outputs, chip, attributes=[attribute],
            row_axes=row_axes,
        )  # fmt: skip

    return launch


class Case:
    """A random shape and chip. Few cores make small launches take the paths of large ones."""

    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        torch.manual_seed(seed)
        self.chip = rng.choice([A2, A5]).with_cores(rng.choice([1, 2, 3, 7, 48]))
        length = rng.choice([4, 9, 20, 64, 100, 600, 3000, 12_000, 30_000, 250_000])
        rows = min(rng.choice([1, 2, 9, 70, 900, 20_000]), 250_000 // length)
        row = self._factors(length)
        self.shape = [*(self._factors(rows) if rows > 1 else []), *row]
        self.row_axes, self.row = len(row), list(range(-len(row), 0))
        self._order = self._any_order(0.4, range(len(self.shape)))

    def _factors(self, count):
        sizes = []
        for _ in range(self.rng.choice([0, 0, 0, 1, 1, 2, 3])):
            sizes.append(max(1, int(count ** self.rng.uniform(0.1, 0.7))))
            count //= sizes[-1]
        last = self.rng.randint(max(2, count // 2), max(2, count))
        unit = self.rng.choice([1, 1, 8, 64])
        return [*sizes, last // unit * unit or last][:: self.rng.choice([1, -1])]

    def _any_order(self, chance, usual):
        return self.rng.sample(usual, len(usual)) if self.rng.random() < chance else usual

    def sizes(self, shrinking=0.0, per_row=False):
        outer = len(self.shape) - self.row_axes * per_row
        return [
            size if axis < outer and self.rng.random() >= shrinking else 1
            for axis, size in enumerate(self.shape)
        ]

    def tensor(self, sizes, dtypes):
        strides, span = [0] * len(sizes), 1 + (self.rng.random() < 0.05)
        gap = self.rng.choice([0, 0, 0, 5])
        for axis in self._any_order(0.07, self._order)[::-1]:
            strides[axis], span = span, span * sizes[axis] + gap
        return torch.empty(span + gap, dtype=self.rng.choice(dtypes)).as_strided(
            sizes, strides, gap
        )

    def holding(self, values, dtypes):
        return self.tensor(values.shape, dtypes).copy_(values)


def test_whole_numbers_are_exact_in_any_layout(run):
    seen = set()
    for seed in range(EXAMPLES):
        case = Case(seed)
        x = torch.randint(-3, 4, case.shape).double()
        x.view(-1)[torch.randint(x.numel(), [6])] = torch.tensor([9.0, -9.0] * 3).double()
        y, w = (torch.randint(2, case.sizes(chance)).double() for chance in (0.2, 0.5))
        r = torch.randint(-2, 3, case.sizes(0.2, per_row=True)).double()
        inputs = [case.holding(x, WHOLE), case.holding(y, [*WHOLE, torch.bool])]
        inputs += [case.holding(w, [*FLOATS, torch.uint8]), case.holding(r, WHOLE)]
        if case.rng.random() < 0.2:
            inputs[1], inputs[3] = 1.0, -2.0
            y, r = torch.tensor(1.0), torch.tensor(-2.0)
        per_row = case.sizes(per_row=True)
        outputs = [
            inputs[0] if case.rng.random() < 0.2 else case.tensor(case.shape, WHOLE),
            case.tensor(case.shape, WHOLE),
            case.tensor(case.sizes(0.5), FLOATS),
            case.tensor(case.shape, [torch.float32, torch.bool, torch.uint8]),
            case.tensor(per_row, FLOATS),
            case.tensor(per_row, WHOLE),
            case.tensor(case.sizes(0.4, per_row=True), FLOATS),
        ]
        model = run("everything", inputs, outputs, case.chip, case.row_axes)

        level = (x + y).amax(case.row, keepdim=True) - 2 * r
        d = x + y - level
        raised = d + (d * w).amax(case.row, keepdim=True)
        expected = [x + y, raised, raised, w.expand_as(x), (d * w).sum(case.row, keepdim=True)]
        expected += [x.amin(case.row, keepdim=True), level]
        for index, (got, exact) in enumerate(zip(outputs, expected, strict=True)):
            assert got.equal(exact.sum_to_size(got.shape).to(got.dtype)), (seed, index)
        for step in model.steps:
            if "pieces" in step:
                seen |= {(step["across"], step["pieces"] > 1, step["parts"] > 1)}
    assert len(seen) >= 5


def test_a_stage_overwrites_only_inputs_that_it_is_done_with(run):
    for seed in range(EXAMPLES // 4):
        case = Case(seed)
        x = torch.randint(-50, 50, case.shape).float()
        result = case.tensor(case.shape, [torch.float32, torch.int16])
        run("chain", [case.holding(x, WHOLE)], [result], case.chip, case.row_axes)
        assert result.float().equal(x - x.amax(case.row, keepdim=True)), seed


def test_padding_that_a_stage_overwrites_is_not_taken_for_data(run):
    half = torch.empty(3, 1)
    run("half_sum", [torch.ones(3, 10)], [half])
    assert half.flatten().tolist() == [5, 5, 5]


def test_a_weight_may_be_broadcast_along_any_axes(run):
    for seed in range(EXAMPLES):
        case = Case(3000 + seed)
        x = case.holding(torch.randn(case.shape), FLOATS)
        weight = case.holding(torch.randn(case.sizes(0.6)), FLOATS)
        result = case.tensor(case.shape, [torch.float32])
        run("rms_norm", [x, weight], [result], case.chip, case.row_axes)
        exact = x * (2 * x.double().square().sum(case.row, keepdim=True)).rsqrt() * weight
        assert result.double().allclose(exact, 2e-6, 0), seed


@pytest.mark.parametrize("chip", [A2, A5])
@pytest.mark.parametrize("length", [8, 1000, 50021])
def test_a_softmax_keeps_its_subnormal_results(run, chip, length):
    x = torch.full((2, length), -89.0)
    x[:, 0] = 0
    result = torch.empty_like(x)
    run("softmax", [x], [result], chip)
    torch.testing.assert_close(result, x.softmax(-1), rtol=1e-5, atol=0)


def test_exponentials_and_positions_in_any_layout(run):
    for seed in range(EXAMPLES):
        case = Case(1000 + seed)
        length = math.prod(case.shape[-case.row_axes :])
        x = torch.randn(math.prod(case.shape) // length, length) - case.rng.choice([0, 2000])
        x += torch.linspace(0, case.rng.choice([0, 9, 700, -700]), length)
        x[-1, : case.rng.randrange(length)] = -math.inf
        if len(x) > 4:
            x[0], x[3] = -math.inf, torch.finfo().min
            x[1, case.rng.randrange(length)], x[2, case.rng.randrange(length)] = math.nan, math.inf
        logits = case.holding(x.view(case.shape), FLOATS)
        x = logits.double().reshape(x.shape)
        per_row = case.sizes(per_row=True)
        target = torch.randint(length, [len(x), 1])
        softmax, logsumexp, picked = (
            case.tensor(sizes, [torch.float32]) for sizes in (case.shape, per_row, per_row)
        )
        run("softmax", [logits], [softmax], case.chip, case.row_axes)
        inputs = [logits, 0.0, case.holding(target.view(per_row), [torch.int64, torch.int32])]
        run("cross_entropy", inputs, [logsumexp, picked], case.chip, case.row_axes)

        bounded = x.amax(1) != math.inf
        for got, exact, atol in (
            (softmax.reshape(x.shape)[bounded], x.softmax(1)[bounded], 1e-8),
            (logsumexp.flatten(), x.logsumexp(1), 1e-6),
            (picked.reshape(-1, 1), x.gather(1, target), 0),
        ):
            assert got.double().allclose(exact, 2e-6, atol, equal_nan=True), seed


def test_deviations_survive_a_large_mean_in_any_layout(run):
    for seed in range(EXAMPLES):
        case = Case(2000 + seed)
        x = torch.randn(case.shape) + case.rng.choice([0, 3000])
        x += torch.linspace(0, case.rng.choice([0, 5]), case.shape[-1])
        per_row = case.sizes(per_row=True)
        results = [case.tensor(sizes, [torch.float32]) for sizes in (per_row, per_row, case.shape)]
        run("spread", [case.holding(x, [torch.float32])], results, case.chip, case.row_axes)
        mean = x.double().mean(case.row, keepdim=True)
        squares = (x - mean).square().sum(case.row, keepdim=True)
        last_place = 2**-22 * x.abs().max().item()
        assert results[0].double().allclose(mean, 0, 2 * last_place), seed
        assert results[1].double().allclose(squares, 2e-6 + last_place / 2, 1e-5), seed
        assert results[2].double().allclose(x - mean, 0, 2 * last_place), seed


@pytest.mark.parametrize("chip", [A2, A5], ids=lambda chip: chip.name)
@pytest.mark.parametrize("shape", [(300, 3), (40, 70), (5, 1001), (2, 100_003)], ids=str)
@pytest.mark.parametrize("as_columns", [False, True])
def test_nan_wins_and_padding_takes_no_part(run, chip, shape, as_columns):
    for place in (0, shape[1] // 2, -1):
        x = -5 - torch.rand(shape[::-1]).T if as_columns else -5 - torch.rand(shape)
        x[1, place] = math.nan
        total, largest = torch.empty(2, shape[0], 1)
        run("total", [x], [total, largest], chip)
        torch.testing.assert_close(largest, x.amax(1, keepdim=True), rtol=0, atol=0, equal_nan=True)
        torch.testing.assert_close(total, x.sum(1, keepdim=True), equal_nan=True)


@pytest.mark.parametrize("cores", [1, 48])
@pytest.mark.parametrize("columns", [1, 24])
def test_millions_of_terms_add_up_accurately(run, cores, columns):
    x = torch.full([6_000_000 // columns, columns], 0.1).T
    total, largest = torch.empty(2, columns, 1)
    run("total", [x], [total, largest], A2.with_cores(cores))
    torch.testing.assert_close(total.double(), x.double().sum(1, keepdim=True), rtol=1e-6, atol=0)


@pytest.mark.parametrize("dtype", [torch.int8, torch.uint8])
def test_bytes_are_rounded_once_and_saturate(run, dtype):
    ties = torch.arange(-300, 300) + 0.5
    extremes = torch.tensor([0, 1e-40, 7e4, 3e38, math.inf])
    x = torch.cat([ties, ties.nextafter(ties + 1), ties.nextafter(ties - 1), extremes, -extremes])
    result = torch.empty(len(x), dtype=dtype)
    run("copy", [x], [result])
    assert result.equal(x.round().clamp(torch.iinfo(dtype).min, torch.iinfo(dtype).max).to(dtype))


def meta(*shape, dtype=torch.bfloat16):
    return torch.empty(shape, dtype=dtype, device="meta")


@pytest.mark.parametrize(("name", "longest"), [("910B2", 8192), ("950", 16384)])
@pytest.mark.parametrize("length", [128, 1023, 4096, None])
def test_a_row_that_fits_is_read_once(run, name, longest, length):
    chip, length = CHIPS[name], length or longest
    x, weight = meta(2**24 // length, length), meta(length)
    model = run("rms_norm", [x, weight], [torch.empty_like(x)], chip)
    assert len(model.steps) == 1
    assert model.bytes_read <= x.nbytes + chip.cores * weight.nbytes
    assert model.bytes_written == x.nbytes


def test_a_long_row_is_read_once_for_a_loss_and_twice_for_softmax(run):
    x, loss = meta(768, 151_936), meta(768, 1, dtype=torch.float32)
    inputs = [x, 0.0, meta(768, 1, dtype=torch.int64)]
    model = run("cross_entropy", inputs, [loss, torch.empty_like(loss)])
    assert len(model.steps) == 1
    assert model.bytes_read < 1.001 * x.nbytes
    assert run("softmax", [x], [torch.empty_like(x)]).bytes_read == 2 * x.nbytes


@pytest.mark.parametrize(
    "x", [meta(1, 2**31 + 5), meta(3, 2**23), meta(2**16, 1024).T], ids=lambda x: str(x.shape)
)
def test_a_few_long_rows_take_every_core(run, x):
    model = run("total", [x], [meta(len(x), 1), meta(len(x), 1)])
    assert model.bytes_read < 1.01 * x.nbytes
    assert max(model.core_bytes) < 1.05 * x.nbytes / A2.cores


def test_rows_that_do_not_suit_the_kernel_are_refused(run):
    x, column = torch.ones(2, 3), torch.ones(2, 1)
    for outputs, row_axes in ([x, column], 1), ([column, column], 0), ([column, None], 1):
        with pytest.raises(ValueError, match="no rows of total"):
            run("total", [x], outputs, row_axes=row_axes)
