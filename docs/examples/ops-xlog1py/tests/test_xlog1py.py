import npu_ops_xlog1py  # noqa: F401
import numpy as np
import torch
from npu_ops_testing.contract import Elementwise, ElementwiseContract


def exact(x, y):
    return np.where((x == 0) & ~np.isnan(y), 0, x * np.log1p(y))


class TestContract(ElementwiseContract):
    op = Elementwise("xlog1py", torch.special.xlog1py, exact, ulps=6, arity=2, takes_numbers=True)
