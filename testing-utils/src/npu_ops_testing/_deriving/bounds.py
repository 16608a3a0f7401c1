"""Measures a formula's errors in float32, for the bounds and the domain that its tests state."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import npu_ops
import numpy as np
import torch
from npu_ops._for_testing import as_tuple
from npu_ops_testing.accuracy import Array, ulp_errors
from npu_ops_testing.contract import _inputs
from npu_ops_testing.contract._noise import noise

_EPS = torch.finfo(torch.float32).eps
_POINTS = 40_000
# A domain is narrowed until the errors are under the first of these that any domain can keep.
# A gradient may be four times as far off.
_TOLERABLE = (16, 1024)
_SMALLEST = (0, 2**-60, 2**-40, 2**-20, 2**-10, 2**-4, 2**-2)
_LARGEST = (2**60, 2**40, 2**20, 2**10, 64, 16, 8, 4, 2, 1)
_ORDINARY = ((2, 8), (1, 2), (0.25, 0.75))


class Domain(NamedTuple):
    """The same for every operand."""

    lowest: float
    highest: float
    smallest: float
    """In magnitude."""

    def text(self, x: str) -> str:
        ends = f"({x} >= {_power(self.lowest)}) & ({x} <= {_power(self.highest)})"
        return ends + f" & ({x}.abs() >= {_power(self.smallest)})" * bool(self.smallest)

    def __str__(self) -> str:
        ends = f"operands from {_power(self.lowest)} to {_power(self.highest)}"
        return ends + f", but not within {_power(self.smallest)} of 0" * bool(self.smallest)


class Bounds(NamedTuple):
    """The worst errors that were seen, in ULP."""

    values: float
    gradients: float | None
    domain: Domain | None
    cancels: bool
    ordinary: tuple[float, float]
    gradient_domain: Domain | None = None
    """If the gradients keep their bound over less than `domain`."""


class _Errors(NamedTuple):
    """For each point."""

    plain: Array
    cancelling: Array
    """Where the contract also allows for what moving the operands, or torch's rounding, does."""
    lowest: Array
    highest: Array
    smallest: Array

    def inside(self, domain: Domain | None) -> Array:
        if domain is None:
            return np.ones(self.plain.shape, dtype=bool)
        between = (self.lowest >= domain.lowest) & (self.highest <= domain.highest)
        return np.asarray(between & (self.smallest >= domain.smallest))

    def worst(self, domain: Domain | None, cancels: bool) -> float:
        return float((self.cancelling if cancels else self.plain)[self.inside(domain)].max())


class Measurement:
    """Runs `function` fused beside itself in float64. It takes operands and then `floats`."""

    def __init__(self, function: Callable[..., Any], arity: int, floats: Sequence[float]) -> None:
        self._function, self._arity, self._floats = function, arity, floats
        self._fused = npu_ops.fuse(function)

    def bounds(self, backward: bool) -> Bounds:
        """Over the widest domain. Raises ValueError if there is none."""
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)
            values = self._errors(self._points(), None)
            gradients = self._gradient_errors() if backward else {}
            ordinary = list(filter(self._is_ordinary, _ORDINARY))
        domains = [
            Domain(-below, above, smallest)
            for below, above, smallest in itertools.product((*_LARGEST, 0), _LARGEST, _SMALLEST)
            if below <= above
        ]
        widest_first = sorted([None, *domains], key=lambda each: -_width(each))
        for limit, domain, cancels in itertools.product(_TOLERABLE, widest_first, (False, True)):
            seen = [values, gradients[domain is not None]] if backward else [values]
            worst = [each.worst(domain, cancels) for each in seen]
            within = [x for x in ordinary if domain is None or x[1] <= domain.highest]
            if worst[0] <= limit and worst[-1] <= 4 * limit and (within or not ordinary):
                gradient = worst[1] if backward else None
                return Bounds(worst[0], gradient, domain, cancels, [*within, _ORDINARY[0]][0])
        raise ValueError(
            f"in float32 it is over {_TOLERABLE[-1]} ULP off even for operands from 0.25 to 1, so "
            "no test could bound its error. Write it so that its terms do not cancel"
        )

    def torch_can_judge(self, bounds: Bounds) -> bool:
        """Whether tests could hold a backward kernel to torch's gradients in every dtype."""
        points = torch.linspace(*bounds.ordinary, 100, dtype=torch.float64)
        operands, grad = [points.roll(at) for at in range(self._arity)], torch.ones_like(points)
        try:
            self._function(*(each.half() for each in operands), *self._floats)
        except RuntimeError:
            return False
        if npu_ops.backend() != "host":  # no other backend has float64 kernels
            return True
        pairs = zip(self._run(operands, grad, fused=True), self._run(operands, grad), strict=True)
        return all(torch.allclose(ours, torchs, rtol=1e-12, atol=0) for ours, torchs in pairs)

    def _points(self) -> list[torch.Tensor]:
        count = self._arity
        # A domain's worst errors are mostly in its corners.
        ends = torch.tensor([*_LARGEST, *(1.1 * max(x, 2**-149) for x in _SMALLEST)])
        corners = ends[torch.randint(len(ends), [count, _POINTS])]
        parts = [
            (corners * torch.empty_like(corners).uniform_(0.91, 1)).copysign(
                torch.randn_like(corners)
            ),
            torch.stack(_inputs.grid(_inputs.specials(torch.float32), count))[:, :_POINTS],
            _signed(torch.randint(-149, 127, [count, _POINTS])),
            *(_signed(torch.randint(-x, x, [count, _POINTS // 2])) for x in (2, 6, 20, 60)),
            *(torch.rand(count, _POINTS // 4) * x for x in (1, 8)),
        ]
        return list(torch.cat(parts, 1))

    def _gradient_errors(self) -> dict[bool, _Errors]:
        """By whether there is a domain, with which the contract keeps upstream gradients mild."""
        specials = _inputs.grid(_inputs.ordinary_specials(torch.float32), self._arity + 1)
        edges = torch.stack(specials)[:, :_POINTS]
        points = torch.stack(self._points())[:, ::2]
        points = points[:, (points.isfinite() & (points.abs() > 1e-38)).all(0)]
        operands = list(torch.cat([edges[1:], points], 1))
        grad = torch.cat([edges[0], _signed(torch.randint(-120, 120, points.shape[1:]))])
        mild = grad.abs().clamp(2**-40, 2**40).copysign(grad)
        return {False: self._errors(operands, grad), True: self._errors(operands, mild)}

    def _run(
        self, operands: Sequence[torch.Tensor], grad: torch.Tensor | None, fused: bool = False
    ) -> list[torch.Tensor]:
        """The results, or with `grad` the gradients."""
        to: dict[str, Any] = {"device": "npu"} if fused else {"dtype": torch.float64}
        leaves = [each.detach().to(**to).requires_grad_(grad is not None) for each in operands]
        if fused:  # with its floats as an op's kernel gets them
            results = as_tuple(self._fused(*leaves, *(float(np.float32(x)) for x in self._floats)))
        else:
            results = as_tuple(self._function(*leaves, *self._floats))
        if grad is not None:
            floats = [each for each in results if each.requires_grad]
            upstream = [grad.roll(at).to(**to) for at in range(len(floats))]
            results = torch.autograd.grad(floats, leaves, upstream, materialize_grads=True)
        return [each.detach().cpu().double() for each in results]

    def _errors(self, operands: list[torch.Tensor], grad: torch.Tensor | None) -> _Errors:
        def exactly(values: Sequence[torch.Tensor] = operands) -> Array:
            return torch.stack(self._run(values, grad)).numpy()

        def each_moved() -> Iterator[list[torch.Tensor]]:
            for at, each in enumerate(operands):
                yield [*operands[:at], each.double() * (1 + _EPS), *operands[at + 1 :]]

        actual, exact = torch.stack(self._run(operands, grad, fused=True)), exactly()
        with np.errstate(all="ignore"):
            plain = ulp_errors(actual.float(), exact)
            off = np.abs(actual.numpy() - exact)
            moves = sum(np.nan_to_num(abs(exactly(x) - exact), posinf=0) for x in each_moved())
            cancelling = np.fmin(plain, np.where(moves > 0, 1 / (1 / plain + moves / off), np.inf))
            if grad is not None:  # the contract excuses a formula of torch's that loses much
                lost = np.array(noise(lambda: list(exactly()), _EPS))
                cancelling[(off < 2 * lost) & (lost > _TOLERABLE[0] * _EPS * abs(exact))] = 0
        points = torch.stack(operands).double().numpy()
        ends = points.min(0), points.max(0), np.abs(points).min(0)
        return _Errors(plain.max(0), cancelling.max(0), *ends)

    def _is_ordinary(self, span: tuple[float, float]) -> bool:
        operands = list(torch.empty(self._arity, 1000).uniform_(*span))
        return all((each.abs() < 100).all() for each in self._run(operands, None))


def _signed(exponents: torch.Tensor) -> torch.Tensor:
    sizes = _inputs.scaled(exponents, torch.float32)
    return sizes.copysign(torch.randn(sizes.shape))


def _power(number: float) -> str:
    if number == 0 or 0.1 < abs(number) < 99:
        return f"{number:g}"
    power = f"2**{round(math.log2(abs(number)))}"
    return power if number > 0 else f"-({power})"


def _width(domain: Domain | None) -> float:
    """The sizes that are nearest to 1 count for most, on either side of 0."""
    if domain is None:
        return math.inf

    def weight(size: float) -> float:
        return math.log2(2 + abs(math.log2(size))) if size else 0

    return (weight(-domain.lowest) + weight(domain.highest)) * weight(domain.smallest or 2**-149)
