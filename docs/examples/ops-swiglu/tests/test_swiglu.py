from npu_ops_swiglu import swiglu
from npu_ops_testing.contract import Elementwise, ElementwiseContract


def in_range(gate, value):
    """Elsewhere float32 overflows or underflows in between, in the reference too."""
    return (gate > -40) & (gate.abs().log2().abs() < 40) & (value.abs().log2().abs() < 40)


class TestContract(ElementwiseContract):
    op = Elementwise(
        "swiglu", swiglu, None, ulps=4, arity=2, gradient_ulps=16, domain=in_range, cancels=True
    )
