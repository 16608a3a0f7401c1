"""The cost model against what Huawei measured on cards. See docs/reference/cost-model.md."""

import csv
import ctypes
from pathlib import Path

import pytest
import torch
from npu_ops._checked import CHIPS
from npu_ops._model import simulate, stock_seconds
from npu_ops._native import core

HERE = Path(__file__).parent
ONE_CORE = CHIPS["910B1"].with_cores(1)


def price(program, chip, *given):
    arguments = (ctypes.c_int64 * len(given))(*given)
    address = ctypes.cast(program, ctypes.c_void_p).value
    return core.price_program(address, ctypes.addressof(arguments), chip)


@pytest.fixture(scope="module")
def samples(build):
    return ctypes.CDLL(build(HERE / "samples.cpp"))


def errors_on_stock_kernels(predict, name, parity):
    """The file has Huawei's microseconds. The model was fitted to the odd cases."""
    with (HERE / "stock_times.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if int(row["case"]) % 2 == parity]
    errors = []
    for row in rows:
        x = torch.empty(int(row["elements"]), dtype=getattr(torch, row["dtype"]), device="meta")
        seconds = predict(x, 1 if row["kernel"] == "sigmoid" else 2, CHIPS[name])
        errors.append(abs(seconds * 1e6 / float(row[name]) - 1))
    return torch.tensor(errors)


@pytest.mark.parametrize("name", ["910B2", "950"])
def test_stock_kernels_that_the_fit_did_not_see(kernels, name):
    def ours(x, inputs, chip):
        kernel = kernels["sqrt" if inputs == 1 else "true_divide"]
        result, *operands = (torch.empty_like(x) for _ in range(1 + inputs))
        return simulate(kernel, x.dtype, operands, [result], chip).seconds

    def at_the_limit(x, inputs, chip):
        return stock_seconds(inputs * x.nbytes, x.nbytes, chip)

    assert errors_on_stock_kernels(ours, name, 0).le(0.15).float().mean() >= 0.9
    assert errors_on_stock_kernels(at_the_limit, name, 0).median() <= 0.15


@pytest.mark.parametrize(
    ("name", "piece", "microseconds"),
    [
        ("910B1", 4096, 15.885),
        ("910B1", 16384, 12.845),
        ("910B1", 16256, 6.954),
        ("950", 4096, 15.465),
        ("950", 21760, 11.121),
    ],
)
def test_vector_times_of_the_add_sample(samples, name, piece, microseconds):
    cycles = max(price(samples.add, CHIPS[name], piece, False)["core_cycles"])
    assert cycles / CHIPS[name].hertz * 1e6 == pytest.approx(microseconds, rel=0.05)


@pytest.mark.parametrize(
    ("name", "bypasses_l2", "microseconds"),
    [
        ("910B1", False, 264.02),
        ("910B1", True, 187.68),
        ("950", False, 247.665),
        ("950", True, 182.04),
    ],
)
def test_whole_times_of_the_add_sample(samples, name, bypasses_l2, microseconds):
    cycles = price(samples.add, CHIPS[name], 16384, bypasses_l2)["copy_cycles"]
    assert cycles / CHIPS[name].hertz * 1e6 == pytest.approx(microseconds, rel=0.1)


@pytest.mark.parametrize("name", ["910B1", "950"])
@pytest.mark.parametrize(
    ("shape", "microseconds"),
    [
        ((12288, 1, 64), {"910B1": 548.161, "950": 881.13}),
        ((12288, 64, 64), {"910B1": 220.772, "950": 205.99}),
        ((12288, 64, 1024), {"910B1": 202.657, "950": 185.66}),
        ((12287, 64, 1024), {"910B1": 259.047, "950": 189.16}),
    ],
)
def test_bandwidths_of_the_data_copy_sample(samples, name, shape, microseconds):
    cost = price(samples.read_matrix, CHIPS[name], *shape)
    assert cost["bytes_read"] == 12288 * shape[0] * 2
    modelled = cost["copy_cycles"] / CHIPS[name].hertz * 1e6
    assert microseconds[name] / modelled == pytest.approx(1, rel=0.1)


@pytest.mark.parametrize(
    ("operands", "measured"),
    [
        ((0, 0x4000, 0x10000, 1, 8), 4167),
        ((0, 0x10000, 0x14100, 1, 8), 4167),
        ((0, 0x10100, 0x4000, 1, 8), 2389),
        ((0, 0x10100, 0x4020, 1, 8), 3751),
        ((0, 0x10100, 0x10100, 1, 8), 2390),
        ((0, 0x10100, 0x10100, 0, 1), 3584),
        ((0, 0x10100, 0x10100, 0, 8), 2389),
    ],
)
def test_slowdowns_of_the_bank_conflict_sample(samples, operands, measured):
    free = price(samples.add_at, ONE_CORE, 0, 0x10100, 0x20000, 1, 8)["vector_cycles"]
    cycles = price(samples.add_at, ONE_CORE, *operands)["vector_cycles"]
    assert cycles / free == pytest.approx(measured / 2390, rel=0.1)


@pytest.mark.parametrize(
    ("index", "count", "cycles"),
    [
        pytest.param(0, 6400, 22 + 100, id="Muls"),
        pytest.param(0, 6399, 22 + 100 + 16, id="Muls with a tail"),
        pytest.param(1, 6400, 22 + 200, id="Exp"),
        pytest.param(2, 6400, 22 + 400, id="Div with a conflict"),
        pytest.param(3, 6400, 22 + 200, id="FusedMulAdd on three addresses"),
        pytest.param(4, 6400, 22 + 100, id="FusedMulAdd on two"),
        pytest.param(5, 6400, 3 * 22 + 1 + 100, id="Select"),
    ],
)
def test_single_instructions(samples, index, count, cycles):
    assert price(samples.one, ONE_CORE, index, count)["vector_cycles"] == cycles


@pytest.mark.parametrize("count", [64, 2048, 2112])
def test_all_costs_what_a_card_runs_for_it(build, stages, count):
    x = torch.empty(count, device="meta")
    model = simulate(stages["branches"], torch.float32, [x], [x], ONE_CORE)
    on_a_card = price(
        ctypes.CDLL(build(HERE / "wrapped.cpp", "-D__NPU_ARCH__=2201")).only_all, ONE_CORE, count
    )
    assert model.instructions["All"] == (1, on_a_card["vector_cycles"])


def test_either_path_is_priced_without_values_as_it_is_with_them(stages):
    def cycles(x, **options):
        model = simulate(
            stages["branches"], torch.float32, [x], [torch.empty_like(x)], ONE_CORE, **options
        )
        return model.vector_cycles

    ones = torch.ones(100_000)
    short, careful = cycles(ones), cycles(-ones)
    assert short < careful
    assert cycles(ones.to("meta")) == short
    assert cycles(ones.to("meta"), ordinary_data=False) == careful


@pytest.mark.parametrize(
    ("soc_name", "expected"),
    [
        ("Ascend910B2C", ("910B2", 2201)),
        ("Ascend910B4-1", ("910B4-1", 2201)),
        ("Ascend910_9382", ("910B2", 2201)),
        ("Ascend950DT_9596", ("950", 3510)),
        ("Ascend910B", None),  # a first-generation 910
        ("Ascend310P3", None),
    ],
)
def test_chips_are_found_by_the_name_that_cann_gives(soc_name, expected):
    chip = core.find_chip(soc_name)
    assert (chip and (chip.name, chip.architecture)) == expected
