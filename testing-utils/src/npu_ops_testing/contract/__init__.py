"""The tests that every op passes, on whichever backend is in use.

class TestRsqrt(ElementwiseContract):
    op = Elementwise("rsqrt", torch.rsqrt, exact=lambda x: 1 / np.sqrt(x), ulps=1.5)
"""

import pkgutil

import pytest

pytest.register_assert_rewrite(
    *(f"{__name__}.{module.name}" for module in pkgutil.iter_modules(__path__))
)

from npu_ops_testing.contract._attributes import AttributeContract  # noqa: E402
from npu_ops_testing.contract._autograd import AutogradContract  # noqa: E402
from npu_ops_testing.contract._calls import CallContract  # noqa: E402
from npu_ops_testing.contract._compare import launching  # noqa: E402
from npu_ops_testing.contract._custom import CustomContract  # noqa: E402
from npu_ops_testing.contract._fill import FillContract  # noqa: E402
from npu_ops_testing.contract._function import FunctionContract  # noqa: E402
from npu_ops_testing.contract._gradients import GradientContract  # noqa: E402
from npu_ops_testing.contract._op import Elementwise  # noqa: E402
from npu_ops_testing.contract._opinfo import OpInfoContract  # noqa: E402
from npu_ops_testing.contract._values import ValueContract  # noqa: E402

__all__ = ["Elementwise", "ElementwiseContract", "FillContract", "FunctionContract", "launching"]


class ElementwiseContract(
    CallContract,
    ValueContract,
    GradientContract,
    AutogradContract,
    OpInfoContract,
    CustomContract,
    AttributeContract,
):
    """Subclass it as `Test...`, and set `op`."""
