"""The judge of fused results refuses wrong ones."""

import pytest
import torch
from npu_ops_testing.tolerance import assert_as_close_as_eager


def judge(ours, function, x):
    assert_as_close_as_eager([ours], lambda x: [function(x)], [x], shakes=40)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("fault", [0, 1.25e-3, torch.inf, -torch.inf, torch.nan])
def test_one_small_wrong_element_is_refused_beside_large_ones(dtype, fault):
    x = torch.tensor([1e4, 5e-4, -1e4], dtype=dtype)
    ours = x * 2
    judge(ours, lambda x: x * 2, x)
    ours[1] = fault
    with pytest.raises(AssertionError, match="exact and allowed"):
        judge(ours, lambda x: x * 2, x)


def test_only_an_element_beside_a_jump_may_cross_it():
    x = torch.tensor([0.33333, 0.5], dtype=torch.bfloat16)
    judge(x.new_tensor([0, 1]), lambda x: (x * 3).floor(), x)
    with pytest.raises(AssertionError, match="exact and allowed"):
        judge(x.new_tensor([1, 2]), lambda x: (x * 3).floor(), x)


def test_a_result_beside_the_largest_number_may_overflow_with_its_own_sign():
    x = torch.tensor([32752], dtype=torch.float16)
    judge(x.new_tensor([torch.inf]), lambda x: x * 2, x)
    with pytest.raises(AssertionError, match="exact and allowed"):
        judge(x.new_tensor([-torch.inf]), lambda x: x * 2, x)
