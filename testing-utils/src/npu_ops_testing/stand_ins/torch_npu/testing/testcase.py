"""The base class of Huawei's op tests. Unlike theirs, its comparisons let no element differ."""

# ruff: noqa: PT009
import random
import unittest
from typing import Any

import numpy as np
import torch
from npu_ops_testing.stand_ins import lacking

__getattr__ = lacking(__name__)


def run_tests() -> None:
    unittest.main()


def _as_array(values: Any) -> Any:
    if not isinstance(values, torch.Tensor):
        return np.asarray(values)
    values = values.detach().cpu()
    return (values.float() if values.dtype == torch.bfloat16 else values).numpy()


def _are_lists_of_tensors(a: Any, b: Any) -> bool:
    return all(
        isinstance(each, list | tuple)
        and any(isinstance(item, torch.Tensor | np.ndarray) for item in each)
        for each in (a, b)
    )


class TestCase(unittest.TestCase):
    precision = 1e-5

    def setUp(self) -> None:
        random.seed(0)
        np.random.seed(0)
        torch.manual_seed(0)

    def assertRtolEqual(
        self, x: Any, y: Any, prec: float = 1e-4, prec16: float = 1e-3, message: str | None = None
    ) -> None:
        """Every element must be within the tolerance, as an absolute or as a relative one."""
        if _are_lists_of_tensors(x, y):
            self.assertEqual(len(x), len(y), message)
            for pair in zip(x, y, strict=True):
                self.assertRtolEqual(*pair, prec, prec16, message)
            return
        if isinstance(x, torch.Tensor) and isinstance(y, torch.Tensor):
            self.assertEqual(x.dtype, y.dtype, message)
        narrow = getattr(x, "dtype", None) is torch.bfloat16
        a, b = _as_array(x), _as_array(y)
        if (a.shape, a.dtype) != (b.shape, b.dtype):
            self.fail(
                message or f"{a.dtype} of shape {a.shape} is not {b.dtype} of shape {b.shape}"
            )
        differs = (a != b) & ~((a != a) & (b != b))
        wide = np.result_type(a, np.float64)
        x, y = a[differs].astype(wide), b[differs].astype(wide)
        tolerance = prec16 if narrow or a.dtype == np.float16 else prec
        scale = np.maximum(1, np.minimum(np.abs(x), np.abs(y)))
        wrong = ~(np.abs(x - y) <= tolerance * scale) | np.isinf(x) | np.isinf(y)
        if wrong.any():
            first = f"{x[wrong][0]} and {y[wrong][0]}"
            self.fail(message or f"{wrong.sum()} of {a.size} elements differ: {first}")

    def assertEqual(self, first: Any, second: Any, msg: Any = None, prec: Any = None) -> None:
        """Tensors and arrays are compared by value, on any device, within `prec`."""
        if isinstance(msg, int | float):  # Huawei's takes the tolerance third
            msg, prec = None, msg
        if _are_lists_of_tensors(first, second):
            super().assertEqual(len(first), len(second), msg)
            for a, b in zip(first, second, strict=True):
                self.assertEqual(a, b, msg, prec)
        elif any(isinstance(each, torch.Tensor | np.ndarray | float) for each in (first, second)):
            a, b = _as_array(first), _as_array(second)
            super().assertEqual(a.shape, b.shape, msg)
            tolerance = self.precision if prec is None else prec
            np.testing.assert_allclose(a, b, rtol=0, atol=tolerance, err_msg=msg or "")
        else:
            super().assertEqual(first, second, msg)
