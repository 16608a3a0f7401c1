"""A pytest plugin that skips what the op contract asks of torch_npu and CANN, and not of us.

A test that stops for something that the stand-in lacks, or leaves calls out, fails unless the file
that `--known-skips` names has a line for it.
"""

import re
from collections.abc import Generator
from pathlib import Path
from typing import Any, NoReturn

import pytest
import torch
from npu_ops_testing import cann
from npu_ops_testing.contract._compare import LEFT_TO_TORCH_NPU
from torch._subclasses.fake_tensor import is_fake
from torch.utils._pytree import tree_map_only

_NOT_MODELLED = re.compile(r"the stand-in lacks \w+|\w+ not in libopapi\.so")
# By part of a test's name.
_UNLIKE_THE_CPU = {
    "channels_last": "torch_npu has no such memory format",
    "wider_operand": "torch_npu turns float64 into float32",
    "allocates_only": "torch_npu's allocator pads its blocks",
    "gradients_beside_numbers": "torch_npu gives no gradient to a float64 CPU scalar",
}
_make_tensor = torch.testing.make_tensor
_assert_close = torch.testing.assert_close
_describe = torch.Tensor.__repr__


def _make_tensor_on_cpu(*shape: Any, device: Any, requires_grad: bool = False, **rest: Any) -> Any:
    """The stand-in has no random numbers, so OpInfo's inputs are drawn on the CPU."""
    drawn = _make_tensor(*shape, device="cpu", **rest)
    memory = torch.empty(0, dtype=drawn.dtype).set_(drawn.untyped_storage()).to(device)
    moved = memory.as_strided(drawn.shape, drawn.stride(), drawn.storage_offset())
    return moved.detach().requires_grad_(requires_grad)


def _assert_close_on_cpu(*compared: Any, **options: Any) -> None:
    _assert_close(*tree_map_only(torch.Tensor, torch.Tensor.cpu, compared), **options)


def _describe_on_cpu(tensor: torch.Tensor, **options: Any) -> str:
    """Printing needs operators that the stand-in lacks, and a failure there leaves torch.func off
    for as long as its traceback lives. A tensor without values stays where it is, because a copy
    would change the trace that it is part of."""
    has_values = not (tensor.is_meta or is_fake(tensor))
    return str(_describe(tensor.cpu() if has_values else tensor, **options))


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--known-skips", type=Path, help="a file with lines of `test_name: reason`")


def pytest_configure() -> None:
    if cann.active():
        torch.testing.make_tensor = _make_tensor_on_cpu
        torch.testing.assert_close = _assert_close_on_cpu
        torch.Tensor.__repr__ = _describe_on_cpu  # type: ignore[method-assign, assignment]


def pytest_runtest_setup(item: pytest.Item) -> None:
    for part, reason in _UNLIKE_THE_CPU.items():
        if part in item.name:
            pytest.skip(reason)
    parameters = item.callspec.params.values() if hasattr(item, "callspec") else []
    dtypes = (each for each in parameters if isinstance(each, torch.dtype))
    if any(dtype.is_complex or dtype == torch.float64 for dtype in dtypes):
        pytest.skip("float64 and complex numbers are left to torch_npu")


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_call(item: pytest.Function) -> Generator[None, object, object]:
    try:
        return (yield)
    except pytest.skip.Exception as skip:
        if skip.msg != LEFT_TO_TORCH_NPU:
            raise
        _skip_if_known(item, LEFT_TO_TORCH_NPU)
    except RuntimeError as error:
        if missing := _NOT_MODELLED.search(str(error)):
            _skip_if_known(item, missing[0])
        raise


def _skip_if_known(item: pytest.Function, reason: str) -> NoReturn:
    line, path = f"{item.originalname}: {reason}", item.config.getoption("known_skips")
    if path is None or line not in path.read_text().splitlines():
        pytest.fail(f"a skip that is not in {path or '--known-skips'}:\n{line}")
    pytest.skip(reason)
