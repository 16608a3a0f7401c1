"""A card's memory formats. The embedded device has one layout, so a format is only a label."""

import enum

from torch import Tensor
from torch.utils.weak import WeakTensorKeyDictionary

from ._checks import require_npu


class Format(enum.IntEnum):
    UNDEFINED = -1
    NCHW = 0
    NHWC = 1
    ND = 2
    NC1HWC0 = 3
    FRACTAL_Z = 4
    NC1HWC0_C04 = 12
    HWCN = 16
    NDHWC = 27
    FRACTAL_NZ = 29
    NCDHW = 30
    NDC1HWC0 = 32
    FRACTAL_Z_3D = 33
    NC = 35
    NCL = 47

    def __str__(self) -> str:
        return self.name


_labels = WeakTensorKeyDictionary()


def get_npu_format(tensor: Tensor) -> Format:
    """The format that this very tensor was cast to, or else the plain one for its rank."""
    require_npu("get_npu_format", tensor)
    plain = {4: Format.NCHW, 5: Format.NCDHW}.get(tensor.dim(), Format.ND)
    return Format(_labels.get(tensor, plain))


def npu_format_cast_(tensor: Tensor, acl_format: int | Tensor) -> Tensor:
    require_npu("npu_format_cast", tensor)
    like_another = isinstance(acl_format, Tensor)
    _labels[tensor] = get_npu_format(acl_format) if like_another else Format(acl_format)  # type: ignore[arg-type]
    return tensor


def npu_format_cast(tensor: Tensor, acl_format: int | Tensor) -> Tensor:
    return npu_format_cast_(tensor.clone(), acl_format)
