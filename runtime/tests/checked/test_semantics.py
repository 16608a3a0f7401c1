"""Where the card's instructions differ from a CPU's, the checker follows the card."""

from math import inf, nan

import pytest
import torch

ASCEND_950 = b"Ascend950PR_9599"


def run(run_program, name, values, chip=None, wrapped=False):
    output, fault = run_program(name, values, chip=chip, wrapped=wrapped)
    assert fault is None
    return output


@pytest.mark.parametrize(
    ("name", "expected"),
    [("maximum", [nan, nan, 0.0, 0.0, inf]), ("minimum", [nan, nan, -0.0, -0.0, 2.0])],
)
def test_extremes_propagate_nan_and_order_zeros(run_program, name, expected):
    values = torch.zeros(128)
    values[:5] = torch.tensor([nan, 1.0, 0.0, -0.0, 2.0])
    values[64:69] = torch.tensor([1.0, nan, -0.0, 0.0, inf])
    assert repr(run(run_program, name, values)[:5].tolist()) == repr(expected)


def test_not_equal_is_false_for_nan_except_on_the_950(run_program):
    values = torch.tensor([nan, 1.0, 2.0, 0.0]).repeat(32)
    assert run(run_program, "keeps_what_is_not_one", values).tolist() == [-1, -1, 2, 0] * 32
    assert run(run_program, "keeps_what_is_not_one", values, ASCEND_950)[0].isnan()


def test_garbage_that_is_not_selected_does_no_harm(run_program):
    values = torch.arange(128.0)
    assert run(run_program, "selects_round_garbage", values).equal(values)
    values[77] = nan
    assert "'uninitialised'" in run_program("selects_round_garbage", values)[1]


def test_select_mode_0_reuses_the_first_mask(run_program):
    output = run(run_program, "reuses_one_mask", None)
    assert output[output >= 0].tolist() == [0, 1, 2, 64, 65, 66]


def test_rows_are_padded_to_blocks_and_strides_are_gaps(run_program):
    output = run(run_program, "pads_rows", None)
    padding = [-1] * 5
    assert output[:24].tolist() == [-1, 0, 1, *padding, *range(8, 16), -1, 3, 4, *padding]


def test_get_value_reads_one_element(run_program):
    expected = torch.arange(128.0).view(2, 64)
    expected[:, :60] = 5
    assert run(run_program, "fills_with_the_sixth", None).equal(expected.flatten())


def test_repeat_forms_broadcast_and_fold_by_their_strides(run_program):
    x = torch.arange(128.0).view(8, 16)
    names = ("adds_a_column", "adds_a_row", "folds_each_row", "sums_the_rows")
    column, row, folded, summed = (run(run_program, name, None).view(8, 16) for name in names)
    assert column.equal(x + x[4, :8, None])
    assert row.equal(torch.cat([x[:, :13] - x[0, :13], x[:, 13:]], dim=1))
    assert folded.equal(torch.cat([x[:, :8] + x[:, 8:], x[:, 8:]], dim=1))
    assert summed.equal(torch.cat([x.sum(0, keepdim=True), x[1:]]))


def test_only_an_a2_sums_from_one_repeat_to_the_next(run_program):
    assert "'overlap'" in run_program("sums_the_rows", chip=ASCEND_950)[1]


def test_a_950_alone_writes_the_identity_for_a_masked_block(run_program):
    for chip, unused in (None, 7), (ASCEND_950, -torch.inf):
        results = run(run_program, "takes_the_largest_of_some_lanes", None, chip)
        assert results[:16].tolist() == [7, 10, *[unused] * 6, 71, 74, *[unused] * 6]


def test_a_mask_of_bits_picks_lanes_of_strided_blocks(run_program):
    expected = torch.arange(128.0).view(8, 16)
    expected[:, 1:8:2] *= -1
    assert run(run_program, "negates_odd_lanes_of_even_blocks", None).equal(expected.flatten())


def test_only_the_950_flushes_subnormals(run_program):
    values = torch.ones(128)
    values[:2], values[64:66] = torch.tensor([2.0**-126, 2.0**-140]), torch.tensor([4, 2.0**-30])
    assert run(run_program, "divides", values)[:2].tolist() == [2.0**-128, 2.0**-110]
    assert run(run_program, "divides", values, ASCEND_950)[:2].tolist() == [0, 0]


@pytest.mark.parametrize("chip", [None, ASCEND_950])
def test_the_wrappers_keep_subnormals_on_every_chip(run_program, chip):
    values = torch.ones(128)
    values[[0, 64, 8, 16, 24]] = torch.tensor([2.0**-126, 4, 2.0**-140, 2.0**-140, -100])
    expected = torch.stack([values[0] / 4, values[8].sqrt(), values[16].log(), values[24].exp()])
    output = run(run_program, "keeps_subnormals", values, chip, wrapped=True)
    torch.testing.assert_close(output[:32:8], expected, atol=0, rtol=1e-6)


def test_the_sqrt_that_keeps_subnormals_gives_zero_at_the_top_on_a_950(run_program):
    values = torch.ones(128)
    values[8:11] = torch.tensor([2.0**126, 3e38, inf])
    output = run(run_program, "keeps_subnormals", values, ASCEND_950, wrapped=True)
    assert output[8:11].tolist() == [2.0**63, 0, inf]


@pytest.mark.parametrize("chip", [None, ASCEND_950])
@pytest.mark.parametrize("count", [64, 2048, 2112, 4096])
def test_all_on_a_card_sees_just_its_lanes(run_program, chip, count):
    for lane in (0, 31, 32, count // 2, count - 1, count, count + 63):
        values = torch.zeros(128)
        values[:2] = torch.tensor([lane, count])
        assert run(run_program, "tests_all", values, chip, wrapped=True)[0] == (lane >= count)
