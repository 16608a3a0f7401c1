from npu_ops_distance import distance
from npu_ops_testing.contract import Elementwise, ElementwiseContract


def in_range(*points):
    """Elsewhere float32 overflows or underflows in between, in the reference too."""
    return sum((each.abs().log2().abs() > 40) & (each != 0) for each in points) == 0


class TestContract(ElementwiseContract):
    op = Elementwise(
        "distance", distance, None, 3, 4, gradient_ulps=6, attributes={"eps": 0.25}, domain=in_range
    )
