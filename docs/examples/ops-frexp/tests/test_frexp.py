import npu_ops_frexp  # noqa: F401
import numpy as np
import torch
from npu_ops_testing.contract import Elementwise, ElementwiseContract


class TestContract(ElementwiseContract):
    op = Elementwise("frexp", torch.frexp, np.frexp, ulps=0, takes_integers=False)
