"""`torch_npu.npu` is `torch.npu`. This adds its submodules, and makes the device an Atlas A2."""

import sys
from typing import Any

import torch
from npu_ops._for_testing import embedded_devices
from npu_ops_testing.stand_ins import add_module, lacking

_CHIP = "Ascend910B3"
_SOC_VERSION = 222  # torch_npu's number for that chip

npu: Any = torch.get_device_module("npu")

embedded_devices().name = _CHIP
npu.native_device = "npu"
torch.distributed.Backend.default_device_backend_map["npu"] = "hccl"

sys.modules["torch_npu.npu"] = npu
for _part in ("amp", "memory", "random", "streams"):
    sys.modules[f"torch_npu.npu.{_part}"] = getattr(npu, _part)
    getattr(npu, _part).__getattr__ = lacking(f"torch_npu.npu.{_part}")
npu.amp.__path__ = []
npu.__getattr__ = lacking("torch_npu.npu")

_amp = {name: getattr(npu.amp, name) for name in ("autocast", "custom_bwd", "custom_fwd")}
for _name, _members in {
    "amp.autocast_mode": _amp,
    "amp.grad_scaler": {"GradScaler": npu.amp.GradScaler},
    "utils": {"get_soc_version": lambda: _SOC_VERSION},
}.items():
    sys.modules[f"torch.npu.{_name}"] = add_module(f"torch_npu.npu.{_name}", **_members)
