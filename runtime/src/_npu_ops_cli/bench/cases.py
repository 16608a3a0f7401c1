"""The cases of the benchmark, and the target of each on the host backend."""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import npu_ops
import torch
from npu_ops._ops import Op

from _npu_ops_cli.bench.contenders import (
    ARRAYS,
    COMPILED,
    EAGER,
    FUSED,
    LIMIT,
    UNCOMPILED,
    Work,
    declared,
)

BEST_PEER = (EAGER, COMPILED, ARRAYS)
_LEVEL = 0.95
_AT_LIMIT = 0.9  # for a case that memory or the cache bounds
_TARGETS = {
    "stream": _AT_LIMIT,
    "cache": _LEVEL,
    "allocate": _AT_LIMIT,
    "train": 1.5,
    "layout": _LEVEL,
}


@dataclass(frozen=True)
class Case:
    group: str
    op: Op
    label: str
    make: Callable[[], Work]
    against: Sequence[str]
    """The ratio is the time of the fastest of these, over ours."""
    target: float | None
    also: Sequence[str] = ()
    smaller: Callable[[], Work] | None = None
    """If set, the ratio is ten times our time for this work, over ours."""


def _values(*shape: int, dtype: torch.dtype = torch.float32) -> torch.Tensor:
    return torch.empty(shape).uniform_(1, 9).to(dtype)


def _flat(
    op: Op,
    count: int,
    dtype: torch.dtype = torch.float32,
    *,
    grad: bool = False,
    into: bool = False,
    train: bool = False,
    compiled: bool = False,
) -> Callable[[], Work]:
    def make() -> Work:
        operands = [
            _values(count, dtype=dtype).requires_grad_(grad or train) for _ in range(op.arity)
        ]
        return Work(op, operands, into=into, train=train, compiled=compiled)

    return make


def _layouts(op: Op) -> dict[str, Callable[[], Sequence[torch.Tensor]]]:
    """Each gives two operands with 2^20 results; a unary op takes the first."""
    square = functools.partial(_values, 1024, 1024)

    def images() -> torch.Tensor:
        return _values(16, 64, 32, 32).contiguous(memory_format=torch.channels_last)

    def integers(dtype: torch.dtype) -> Sequence[torch.Tensor]:
        return square(dtype=dtype), square(dtype=dtype if op.promotes_integers else torch.float32)

    broadcasts = {
        "scalar operand": lambda: (square(), _values()),
        "row broadcast": lambda: (square(), _values(1024)),
        "column broadcast": lambda: (square(), _values(1024, 1)),
    }
    whole = {"int32": lambda: integers(torch.int32), "int64": lambda: integers(torch.int64)}
    doubles = {"float64": lambda: (square(dtype=torch.float64), square(dtype=torch.float64))}
    return {
        **(broadcasts if op.arity == 2 else {}),
        "one transposed": lambda: (square().t(), square()),
        "channels_last": lambda: (images(), images()),
        "p[..., 0], p[..., 1]": lambda: _values(1024, 1024, 2).unbind(-1),
        **(whole if op.promotes_integers or op.arity == 2 or op.description.forward.fills else {}),
        **(doubles if npu_ops.backend() == "host" else {}),
    }


def _work(op: Op, operands: Callable[[], Sequence[torch.Tensor]]) -> Callable[[], Work]:
    return lambda: Work(op, operands()[: op.arity])


def plan(group: str, op: Op) -> Iterator[Case]:
    case = functools.partial(Case, group, op)
    target = {**_TARGETS, **declared(op, "TARGETS", {})}.get(group)
    trains = op.description.backward is not None
    if group == "stream":
        yield case("2^25, existing output", _flat(op, 2**25, into=True), [LIMIT], target, [EAGER])
    elif group == "cache":
        yield case("2^20, float32", _flat(op, 2**20), [LIMIT], _AT_LIMIT, BEST_PEER)
        for dtype in (torch.float16, torch.bfloat16):
            name = str(dtype).removeprefix("torch.")
            yield case(f"2^20, {name}", _flat(op, 2**20, dtype), BEST_PEER, target)
    elif group == "allocate":
        yield case("2^25, allocating", _flat(op, 2**25), [LIMIT], target, [EAGER])
    elif group == "broadcast" and (shapes := declared(op, "BROADCAST")):

        def make() -> Work:
            return Work(op, [_values(*shape).requires_grad_() for shape in shapes], train=True)

        yield case("large broadcast, both ways", make, BEST_PEER, target)
    elif group == "train" and trains:
        work = _flat(op, 2**22, train=True)
        if op.description.custom:  # fusing is the point of one
            yield case(
                "2^22, forward and backward",
                work,
                [EAGER],
                declared(op, "TARGETS", {}).get(group, 2),
            )
            yield case("2^22, the same, compiled", work, [COMPILED], _LEVEL)
            yield case("2^22, the same, generated", work, [FUSED], None)
        else:
            yield case("2^22, forward and backward", work, [EAGER], target)
    elif group == "compile" and target and npu_ops.backend() == "host":
        work = _flat(op, 2**20, train=True, compiled=True)
        yield case("2^20, compiled, both ways", work, [UNCOMPILED], target)
    elif group == "layout" and op.arity <= 2:
        for name, operands in _layouts(op).items():
            in_float32 = name not in ("int32", "int64", "float64")
            yield case(name, _work(op, operands), [EAGER], target if in_float32 else _LEVEL)
    elif group == "call":
        yield case("8 elements", _flat(op, 8), [EAGER], 1 / 1.25)
        yield case("8 elements, requires_grad", _flat(op, 8, grad=True), [EAGER], 1 / 2)
    elif group == "scale":
        large, small = (_flat(op, times * 2**24, into=True) for times in (10, 1))
        yield case("10 x 2^24", large, [], 10 / 11, smaller=small)
    elif group == "sizes":
        for power in range(8, 27, 2):
            yield case(f"2^{power}", _flat(op, 2**power), [EAGER], None, [ARRAYS])
