"""Makes one call on the npu and on the CPU, and demands that nothing tells them apart."""

import warnings
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import npu_ops
import pytest
import torch
from npu_ops._for_testing import active_isa, as_tuple, set_isa
from npu_ops_testing.contract._inputs import ordinary_range
from npu_ops_testing.contract._judge import assert_results
from npu_ops_testing.contract._op import Elementwise, find_op

LEFT_TO_TORCH_NPU = "some calls are left to torch_npu"


class _UnmadeCalls:
    """A pytest plugin. A test that left a call out goes on to its others, and ends as a skip."""

    count = 0

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self) -> Generator[None, None, None]:
        self.count = 0
        yield
        if self.count:
            pytest.skip(LEFT_TO_TORCH_NPU)


_unmade = _UnmadeCalls()


class Contract:
    op: Elementwise

    @pytest.fixture(autouse=True)
    def _prepare_inputs(self) -> Iterator[None]:
        torch.manual_seed(0)
        token = ordinary_range.set(
            self.op.ordinary if hasattr(self, "op") else ordinary_range.get()
        )
        yield
        ordinary_range.reset(token)

    @pytest.fixture(autouse=True)
    def _count_unmade_calls(self, pytestconfig: pytest.Config) -> None:
        if not pytestconfig.pluginmanager.is_registered(_unmade):
            pytestconfig.pluginmanager.register(_unmade)

    @pytest.fixture
    def isa(self, request: pytest.FixtureRequest) -> Iterator[str]:
        with using_isa(request.param):
            yield request.param


def assert_a_card_can_compile(kernel: str) -> None:
    from npu_ops_testing._card_language import find_faults  # loads clang

    faults = find_faults(find_op(kernel).kernels)
    assert not faults, "a card's compiler would refuse this source:\n" + "\n".join(faults)


@contextmanager
def using_isa(name: str) -> Iterator[None]:
    before = active_isa()
    set_isa(name)
    try:
        yield
    finally:
        set_isa(before)


def has_kernel(*dtypes: torch.dtype) -> bool:
    """Whether this backend serves a result's dtype, then its operands'. A card lacks float64."""
    if any(dtype.is_complex for dtype in dtypes) or not dtypes[0].is_floating_point:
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
            _unmade.count += 1  # the call is torch_npu's, which makes no such promise
            return expected
    with npu_ops.trace() as trace:
        actual, actual_warnings = _attempt(call, arguments)

    if isinstance(expected, Exception):
        assert type(actual) is type(expected), f"torch raises {expected!r}"
        assert op.description.custom or str(actual) == str(expected)
    else:
        if isinstance(actual, Exception):
            raise actual
        results = list(zip(as_tuple(actual), as_tuple(expected), strict=True))
        for result, torchs in results:
            assert result.device.type == "npu"
            assert _metadata(op, result) == _metadata(op, torchs)
            assert [result is ours for ours, _ in pairs] == [torchs is twin for _, twin in pairs]
        # Through torch.ops, a warning from C++ goes straight to stderr.
        assert actual_warnings == expected_warnings or op.description.custom
        _check_values(op, before[: op.arity], arguments, results, trace, falls_back)
        for (ours, twin), (ours_before, twin_before) in zip(pairs, versions, strict=True):
            assert (ours._version > ours_before) == (twin._version > twin_before)
        for result, torchs in results:
            torchs.copy_(result)

    for (ours, twin), size in zip(pairs, sizes, strict=True):
        # What lies in memory that a resize added is arbitrary.
        if ours.untyped_storage().nbytes() == size:
            assert torch.equal(_bytes_of(ours).cpu(), _bytes_of(twin)), "other memory changed"
    return actual


def _metadata(op: Elementwise, tensor: torch.Tensor) -> tuple[object, ...]:
    # A card's results have torch_npu's strides, and not the CPU's.
    strides = tensor.stride() if npu_ops.backend() != "ascend" else (0,) * tensor.dim()
    if op.description.custom:  # only torch's own ops define the strides that are never used
        pairs = zip(strides, tensor.shape, strict=True)
        strides = tuple(stride for stride, size in pairs if size > 1 and tensor.numel())
    return tensor.dtype, tensor.shape, strides, tensor.storage_offset()


def _check_values(
    op: Elementwise,
    operands: Sequence[Any],
    arguments: Sequence[Any],
    results: Sequence[tuple[torch.Tensor, torch.Tensor]],
    trace: npu_ops.Trace,
    falls_back: bool,
) -> None:
    dtype = op.result_type(operands)
    actual, expected = zip(*results, strict=True)
    on_device = [each.dtype for each in arguments[: op.arity] if getattr(each, "is_npu", False)]
    launches = [launch.kernel for launch in trace.launches]
    if falls_back or not has_kernel(dtype, *on_device):
        # A custom op's reference may call other ops of ours.
        assert op.kernel not in launches if op.description.custom else launches == []
        assert trace.fallbacks or op.description.custom
        on_cpu = [each.cpu() for each in actual]
        torch.testing.assert_close(on_cpu, list(expected), rtol=0, atol=0, equal_nan=True)
        return
    assert launches == ([op.kernel] if actual[0].numel() else [])
    assert trace.fallbacks == []
    assert_results(op, operands, actual, dtype)
