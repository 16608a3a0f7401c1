"""Where the card's instructions differ from a CPU's, the checker follows the card."""

from math import inf, nan

import pytest
import torch


def run(run_program, name, values):
    output, fault = run_program(name, values)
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


def test_not_equal_is_false_for_nan(run_program):
    values = torch.tensor([nan, 1.0, 2.0, 0.0]).repeat(32)
    assert run(run_program, "keeps_what_is_not_one", values).tolist() == [-1, -1, 2, 0] * 32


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
