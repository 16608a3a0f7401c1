import math

import numpy as np
import pytest
import torch
from npu_ops_testing.accuracy import assert_within_ulps, reference, ulp_errors


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_neighbours_are_one_ulp_apart(dtype):
    info = torch.finfo(dtype)
    values = torch.tensor([0, info.tiny / 2, info.tiny, 1, 3, info.max], dtype=dtype)
    above = torch.nextafter(values, torch.tensor(math.inf, dtype=dtype))
    assert ulp_errors(above, reference(np.positive, values, dtype=dtype)).tolist() == [1] * 6


@pytest.mark.parametrize(
    ("actual", "exact", "error"),
    [
        (math.nan, math.nan, 0),
        (math.inf, 1e300, 0),
        (1.0, 1 + 2**-25, 0.25),
        (-0.0, -1e-300, 0),
        (math.nan, 1.0, math.inf),
        (1.0, math.nan, math.inf),
        (0.0, -0.0, math.inf),
        (3.4028234e38, math.inf, math.inf),
        (-math.inf, math.inf, math.inf),
    ],
)
def test_special_values(actual, exact, error):
    assert ulp_errors(torch.tensor(actual), np.array(exact)) == pytest.approx(error)


def test_the_reference_converts_operands_to_the_compute_type():
    assert reference(np.add, torch.tensor(2**24 + 1), 0.1, dtype=torch.float16) == 2**24 + float(
        np.float32(0.1)
    )
    assert reference(np.positive, 0.1, dtype=torch.float64) == 0.1


def test_a_failure_names_the_worst_element():
    with pytest.raises(AssertionError, match=r"1 of 2 .* at \(1,\), is 2.0 for 2.5"):
        assert_within_ulps(torch.tensor([1.0, 2.0]), np.array([1, 2.5]), 3)
