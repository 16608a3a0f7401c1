"""Makes one call on the npu and on the CPU, and demands that nothing tells them apart."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import npu_ops
import pytest
import torch
from npu_ops._native import core
from npu_ops_testing.accuracy import Array, assert_within_ulps, reference
from npu_ops_testing.contract._inputs import HALVES


@dataclass(frozen=True)
class Elementwise:
    """What the contract needs to know about an op."""

    kernel: str
    """The forward kernel's name. The backward one adds `_backward`."""
    function: Callable[..., torch.Tensor]
    """torch's op."""
    exact: Callable[..., Array]
    """The op on NumPy arrays."""
    ulps: float
    """The error bound in float32 and float64. Half types get 0.51."""
    arity: int = 1
    takes_integers: bool = True
    takes_numbers: bool = False
    opinfos: Sequence[str] = ()
    """torch's OpInfo entries for it, by full name. By default, the kernel's name."""
    saves_every_operand: bool = False
    """Whether backward reads operands that torch's does not, so that none may be overwritten."""
    foreach: str | None = None
    """The name of its `torch._foreach_` function, if it has one."""

    def in_place(self, first: torch.Tensor, *rest: Any) -> Any:
        return getattr(first, self.function.__name__ + "_")(*rest)

    def into(self, *arguments: Any) -> torch.Tensor:
        return self.function(*arguments[:-1], out=arguments[-1])

    def bound(self, dtype: torch.dtype) -> float:
        return 0.51 if dtype in HALVES else self.ulps

    def result_type(self, operands: Sequence[Any]) -> torch.dtype:
        promoted: torch.dtype = torch.result_type(operands[0], operands[-1])
        promotes = self.takes_integers and not (promoted.is_floating_point or promoted.is_complex)
        return torch.get_default_dtype() if promotes else promoted


class Contract:
    op: Elementwise

    @pytest.fixture(autouse=True)
    def _seed(self) -> None:
        torch.manual_seed(0)

    @pytest.fixture
    def isa(self, request: pytest.FixtureRequest) -> Iterator[str]:
        with using_isa(request.param):
            yield request.param


@contextmanager
def using_isa(name: str) -> Iterator[None]:
    before = core.active_isa()
    core.set_isa(name)
    try:
        yield
    finally:
        core.set_isa(before)


def has_kernel(*dtypes: torch.dtype) -> bool:
    """Whether this backend must serve these dtypes itself. An Atlas A2 has no float64."""
    if any(dtype.is_complex for dtype in dtypes):
        return False
    return npu_ops.backend() == "host" or torch.float64 not in dtypes


def skip_without_kernel(dtype: torch.dtype) -> None:
    if not has_kernel(dtype):
        pytest.skip(f"{dtype} is a fallback on this backend")


@contextmanager
def launching(*kernels: str) -> Iterator[None]:
    """Fail unless the block launches exactly these kernels, in order, and nothing falls back."""
    with npu_ops.trace(strict=True) as trace:
        yield
    assert [launch.kernel for launch in trace.launches] == list(kernels)
    assert trace.fallbacks == []


def _bytes_of(tensor: torch.Tensor) -> torch.Tensor:
    return torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(tensor.untyped_storage())


def twins_on_cpu(arguments: Sequence[Any]) -> list[Any]:
    """Copies with the same strides, offsets, lazy flags and sharing of memory."""
    storages: dict[int, Any] = {}
    twins: dict[int, torch.Tensor] = {}
    for tensor in arguments:
        if not isinstance(tensor, torch.Tensor) or id(tensor) in twins:
            continue
        key = tensor.untyped_storage()._cdata
        if key not in storages:
            storages[key] = _bytes_of(tensor).to("cpu", copy=True).untyped_storage()
        twin = torch.empty(0, dtype=tensor.dtype)
        twin.set_(storages[key], tensor.storage_offset(), tensor.shape, tensor.stride())
        torch._C._set_neg(twin, tensor.is_neg())
        torch._C._set_conj(twin, tensor.is_conj())
        twins[id(tensor)] = twin
    return [twins.get(id(argument), argument) for argument in arguments]


def _attempt(call: Callable[..., Any], arguments: Sequence[Any]) -> tuple[Any, list[str]]:
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            outcome = call(*arguments)
        except (RuntimeError, TypeError, IndexError, ValueError) as error:
            outcome = error
    # Warnings that torch gives once a process cannot be seen twice.
    texts = [str(warning.message).partition(" (Triggered")[0] for warning in caught]
    return outcome, [text for text in texts if "resized" in text]


def compare_with_cpu(
    op: Elementwise, call: Callable[..., Any], *arguments: Any, falls_back: bool = False
) -> Any:
    """`call(*arguments)`, whose first arguments are the op's operands; gives the result or error.

    Metadata, warnings, exceptions and untouched memory must be the CPU's. Values must be within
    the op's bound of the exact result, and must come from its kernel.
    """
    before, twins = twins_on_cpu(arguments), twins_on_cpu(arguments)
    pairs = [pair for pair in zip(arguments, twins, strict=True) if torch.is_tensor(pair[0])]
    sizes = [ours.untyped_storage().nbytes() for ours, _ in pairs]
    versions = [(ours._version, twin._version) for ours, twin in pairs]
    expected, expected_warnings = _attempt(call, twins)
    if npu_ops.backend() == "ascend":
        dtypes = [ours.dtype for ours, _ in pairs if ours.device.type == "npu"]
        if falls_back or not has_kernel(op.result_type(before[: op.arity]), *dtypes):
            return expected  # the call is torch_npu's, which makes no such promise
    with npu_ops.trace() as trace:
        actual, actual_warnings = _attempt(call, arguments)

    if isinstance(expected, Exception):
        assert type(actual) is type(expected), f"torch raises {expected!r}"
        assert str(actual) == str(expected)
    else:
        if isinstance(actual, Exception):
            raise actual
        assert actual.device.type == "npu"
        assert _metadata(actual) == _metadata(expected)
        assert [actual is ours for ours, _ in pairs] == [expected is twin for _, twin in pairs]
        assert actual_warnings == expected_warnings
        _check_values(op, before[: op.arity], arguments, actual, expected, trace, falls_back)
        for (ours, twin), (ours_before, twin_before) in zip(pairs, versions, strict=True):
            assert (ours._version > ours_before) == (twin._version > twin_before)
        expected.copy_(actual)

    for (ours, twin), size in zip(pairs, sizes, strict=True):
        # What lies in memory that a resize added is arbitrary.
        if ours.untyped_storage().nbytes() == size:
            assert torch.equal(_bytes_of(ours).cpu(), _bytes_of(twin)), "other memory changed"
    return actual


def _metadata(tensor: torch.Tensor) -> tuple[object, ...]:
    return tensor.dtype, tensor.shape, tensor.stride(), tensor.storage_offset()


def _check_values(
    op: Elementwise,
    operands: Sequence[Any],
    arguments: Sequence[Any],
    actual: torch.Tensor,
    expected: torch.Tensor,
    trace: npu_ops.Trace,
    falls_back: bool,
) -> None:
    dtype = op.result_type(operands)
    on_device = [each.dtype for each in arguments[: op.arity] if getattr(each, "is_npu", False)]
    launches = [launch.kernel for launch in trace.launches]
    if falls_back or not has_kernel(dtype, *on_device):
        assert launches == []
        assert trace.fallbacks
        torch.testing.assert_close(actual.cpu(), expected, rtol=0, atol=0, equal_nan=True)
        return
    assert launches == ([op.kernel] if actual.numel() else [])
    assert trace.fallbacks == []
    values = actual.cpu().real if actual.is_complex() else actual
    exact = reference(op.exact, *operands, dtype=dtype)
    if values.dtype == dtype:
        assert_within_ulps(values, exact, op.bound(dtype))
    else:
        # A cast to `out` can round again, and cannot restore what the result's dtype has lost.
        rounded = torch.tensor(exact.astype(float)).to(dtype).to(values.dtype)
        eps = max(torch.finfo(each).eps for each in (dtype, values.dtype))
        torch.testing.assert_close(
            values.cpu(), rounded.expand_as(values), rtol=4 * eps, atol=0, equal_nan=True
        )
