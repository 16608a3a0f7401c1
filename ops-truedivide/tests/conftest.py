import npu_ops
import torch

# Importing torch_npu breaks the gradient of true_divide on the CPU, which the tests compare with.
if npu_ops.backend() == "ascend":
    _library = torch.library.Library("aten", "IMPL")
    _library.impl("true_divide.Tensor", torch.div, "AutogradCPU")
