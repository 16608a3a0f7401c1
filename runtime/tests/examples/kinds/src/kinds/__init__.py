"""Several ops from one library, which saves building each."""

from unittest import mock

import torch
from npu_ops import authoring

_kernels = authoring._load(__name__)


def _define(define, name, **options):
    own = [each for each in _kernels if each.name in (name, f"{name}_backward")]
    with mock.patch.object(authoring, "_load", return_value=own):
        define(__name__, **options)


def _leak(grad, x, slope):
    return torch.where(x > 0, grad, grad * slope)


def _widest(a, b, c, d, e, f, g, h, scale, times, *, negate):
    return a * b * scale, a > h, c * d * e * times, -(f * g * h) if negate else f * g * h


_define(authoring.define_op, "leaky_relu", aten="leaky_relu", gradients=[_leak])
_define(authoring.define_op, "logit", aten="logit", promotes_integers=True)
_define(authoring.define_op, "gt", aten="gt")
_define(authoring.define_op, "nextafter", aten="nextafter", rounds_operands=True)
_define(
    authoring.define_custom_op,
    "softsign",
    schema="kinds::softsign(Tensor x) -> Tensor",
    reference=lambda x: x / (1 + x.abs()),
)
_define(
    authoring.define_custom_op,
    "widest",
    schema="kinds::widest(Tensor a, Tensor b, Tensor c, Tensor d, Tensor e, Tensor f, Tensor g, "
    "Tensor h, float scale, int times=3, *, bool negate=False) -> (Tensor, Tensor, Tensor, Tensor)",
    reference=_widest,
)
