"""Inputs for the contract's tests. Everything random is seeded."""

import itertools
import math
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

import npu_ops
import pytest
import torch
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from npu_ops._for_testing import active_isa, available_isas

HALVES = [torch.float16, torch.bfloat16]
FLOATS = [torch.float32, *HALVES, torch.float64]
INTEGERS = [torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]
_BITS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}

_MOST_COMBINATIONS = 200_000

ordinary_range = ContextVar[tuple[float, float]]("ordinary_range", default=(2, 8))

each_float = pytest.mark.parametrize("dtype", FLOATS, ids=str)
each_isa = pytest.mark.parametrize("isa", available_isas(), indirect=True)
# Only the host moves data by instruction set.
each_hosts_isa = pytest.mark.parametrize(
    "isa",
    available_isas() if npu_ops.backend() == "host" else [active_isa()],
    indirect=True,
)
only_on_host = pytest.mark.skipif(npu_ops.backend() != "host", reason="needs the host backend")

seeded = settings(
    max_examples=int(os.environ.get("NPU_OPS_TEST_EXAMPLES", "120")),
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)


def bits(tensor: torch.Tensor) -> torch.Tensor:
    """A tensor's bit patterns on the CPU, with every NaN made the same."""
    tensor = tensor.detach().cpu()
    return tensor.view(_BITS[tensor.element_size()]).masked_fill(tensor.isnan(), -1)


def positive(shape: Sequence[int], dtype: torch.dtype = torch.float32) -> torch.Tensor:
    """Values on the npu from the op's ordinary range: by default, positive and away from 1."""
    if dtype == torch.bool:
        return (torch.rand(tuple(shape)) < 0.7).to("npu")
    low, high = ordinary_range.get()
    return (torch.rand(tuple(shape), dtype=torch.float64) * (high - low) + low).to(dtype).to("npu")


def ordinary_specials(dtype: torch.dtype) -> torch.Tensor:
    magnitudes = torch.tensor([0, 0.25, 1, 3, math.inf, math.nan], dtype=dtype)
    return torch.cat([magnitudes, -magnitudes])


def specials(dtype: torch.dtype) -> torch.Tensor:
    """Zeros, infinities and NaN, with the ends of the normal and subnormal ranges."""
    info = torch.finfo(dtype)
    ends = [info.tiny * info.eps, info.tiny * (1 - info.eps), info.tiny, info.max]
    ends += [1 - info.eps / 2, 1 + info.eps, math.sqrt(info.tiny), math.sqrt(info.max)]
    magnitudes = torch.tensor(ends, dtype=dtype)
    return torch.cat([ordinary_specials(dtype), magnitudes, -magnitudes])


def grid(values: torch.Tensor, count: int) -> list[torch.Tensor]:
    """Every combination of `count` values, as `count` flat tensors; a sample, if they are many."""
    if count > 2 and len(values) ** count > _MOST_COMBINATIONS:
        return list(values[torch.randint(len(values), [count, _MOST_COMBINATIONS])])
    return [axis.flatten() for axis in torch.meshgrid(*[values] * count, indexing="ij")]


def every_half(dtype: torch.dtype) -> torch.Tensor:
    return torch.arange(-(2**15), 2**15, dtype=torch.int16).view(dtype)


def any_bits(count: int, dtype: torch.dtype) -> torch.Tensor:
    """Uniform bit patterns, which cover the exponents evenly."""
    return torch.randint(0, 256, (count * dtype.itemsize,), dtype=torch.uint8).view(dtype)


def scaled(exponents: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """A random mantissa for each exponent; one in eight is negative."""
    mantissas = 1 + torch.rand(exponents.shape, dtype=torch.float64)
    signs = torch.where(torch.rand(exponents.shape) < 0.125, -1, 1)
    return (signs * mantissas * torch.exp2(exponents.double())).to(dtype)


def over_all_exponents(dtype: torch.dtype, arity: int, at_least: int) -> list[torch.Tensor]:
    """Operands with every combination of exponents, then as many again that are all near 1."""
    info = torch.finfo(dtype)
    lowest, highest = math.frexp(info.tiny * info.eps)[1] - 1, math.frexp(info.max)[1] - 1
    # float64 has four million pairs, so a seventh of its exponents stand for the rest.
    step = 7 if dtype == torch.float64 and arity > 1 else 1
    axes = grid(torch.arange(highest, lowest - 1, -step), arity)
    repeats = -(-at_least // (2 * len(axes[0])))
    wide = [axis.repeat(repeats) for axis in axes]
    return [scaled(torch.cat([axis, torch.randint_like(axis, -2, 2)]), dtype) for axis in wide]


@st.composite
def shapes(draw: st.DrawFn) -> list[int]:
    """Mostly short axes, and lengths on either side of a vector, a repeat and a tile."""
    size = st.integers(1, 5) | st.sampled_from(
        [0, 7, 16, 17, 33, 63, 64, 171, 300, 513, 2049, 5000]
    )
    shape = draw(st.lists(size, max_size=5))
    while math.prod(filter(None, shape)) > 100_000:
        shape[shape.index(max(shape))] //= 3
    return shape


@st.composite
def broadcast_from(draw: st.DrawFn, shape: Sequence[int]) -> list[int]:
    if draw(st.booleans()):
        return list(shape)
    kept = shape[draw(st.integers(0, len(shape))) :] if draw(st.booleans()) else shape
    return [size if draw(st.booleans()) else 1 for size in kept]


@st.composite
def views(
    draw: st.DrawFn, shape: Sequence[int], dtype: torch.dtype, writable: bool = False
) -> torch.Tensor:
    """An npu tensor with an offset, gaps, permuted axes and, unless writable, zero strides."""
    if draw(st.integers(0, 3)) == 0:
        return positive(shape, dtype)
    order = list(reversed(range(len(shape))))
    strides, reach, used = [0] * len(shape), 1, 1
    for axis in draw(st.just(order) | st.permutations(order)):
        if not writable and draw(st.integers(0, 7)) == 0:
            continue
        # Gaps multiply, so they stop once the memory is a few times the tensor's size.
        gaps = [reach, reach, reach + 1, 2 * reach, 3 * reach] if reach < 3 * used else [reach]
        strides[axis] = draw(st.sampled_from(gaps))
        used *= max(shape[axis], 1)
        reach = strides[axis] * max(shape[axis], 1)
    offset = draw(st.integers(0, 9))
    return positive([offset + reach + 16], dtype).as_strided(tuple(shape), strides, offset)


def subsets(count: int) -> list[tuple[bool, ...]]:
    """Every choice of at least one among `count`. Of many: one alone, all but one, or all."""
    choices = itertools.product([True, False], repeat=count)
    return [each for each in choices if any(each) and sum(each) in (1, count - 1, count)]


@contextmanager
def flushing_subnormals() -> Iterator[None]:
    """As some chips always do. It holds for this thread, which is where small launches run."""
    if not torch.set_flush_denormal(True):
        pytest.skip("this CPU cannot flush subnormals")
    try:
        yield
    finally:
        torch.set_flush_denormal(False)
