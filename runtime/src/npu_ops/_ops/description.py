"""An op as the runtime knows it: described once, by role, and checked before it is registered."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch

_NUMBERS: dict[str, type] = {"float": float, "number": float, "int": int, "bool": bool}
_STORABLE = (torch.bool, torch.int8, torch.int16, torch.int32, torch.int64)

ResultTypes = Sequence[torch.dtype | None]
"""For each result its fixed dtype, or None if it has the dtype that the operands promote to."""


def type_of(argument: Any) -> str:
    """The type of an argument of a schema, whether or not it may be None."""
    return str(argument.real_type).removeprefix("Optional[").removesuffix("]")


def is_optional(argument: Any) -> bool:
    return isinstance(argument.type, torch.OptionalType)


def is_number(argument: Any) -> bool:
    return type_of(argument) in _NUMBERS


@dataclass(frozen=True)
class Attribute:
    """A scalar argument, which kernels read from `tile.attribute`."""

    name: str
    kind: type
    optional: bool
    sample: float
    """An ordinary value, for calls that the runtime makes up."""

    @classmethod
    def of(cls, argument: Any) -> "Attribute":
        kind, default = _NUMBERS[type_of(argument)], argument.default_value
        usual = {float: 0.25, int: 1, bool: False}[kind]
        return cls(
            argument.name, kind, is_optional(argument), usual if default is None else default
        )

    def restore(self, value: float) -> float | None:
        """The argument that the bridge passes as `value`, where NaN stands for None."""
        return None if self.optional and value != value else self.kind(value)


@dataclass(frozen=True)
class Form:
    """One overload, with the position of each argument in its role. Any `out` come last."""

    schema: Any
    operands: Sequence[int]
    attributes: Sequence[int]
    """-1 where this overload lacks one."""
    options: Sequence[int]
    """The kernel serves only their defaults."""
    node_name: str = ""

    @property
    def overload(self) -> Any:
        namespace, name = self.schema.name.split("::")
        packet = getattr(getattr(torch.ops, namespace), name)
        return getattr(packet, self.schema.overload_name or "default")

    def bind(
        self, operands: Sequence[Any], attributes: Sequence[Any]
    ) -> tuple[list[Any], dict[str, Any]]:
        """The positional and keyword arguments of a call, but for `out`."""
        given = dict(zip([*self.operands, *self.attributes], [*operands, *attributes], strict=True))
        values = [
            (argument, given.get(position, argument.default_value))
            for position, argument in enumerate(self.schema.arguments)
            if not argument.is_out
        ]
        return (
            [value for argument, value in values if not argument.kwarg_only],
            {argument.name: value for argument, value in values if argument.kwarg_only},
        )

    def call(self, operands: Sequence[Any], attributes: Sequence[Any]) -> tuple[torch.Tensor, ...]:
        positional, keywords = self.bind(operands, attributes)
        return as_tuple(self.overload(*positional, **keywords))


@dataclass(frozen=True, kw_only=True)
class Interface:
    """How an op is called, whatever its kernels are."""

    name: str
    """With its namespace."""
    forms: Sequence[Form]
    principal: Form
    """The form that takes only tensors as operands, and changes none."""
    attributes: Sequence[Attribute] = ()
    results: ResultTypes = (None,)
    custom: bool = False
    keeps_strides: bool = False
    rehearses: bool = False
    """Whether torch has more rules for its arguments than the usual promotion."""

    @property
    def arity(self) -> int:
        return len(self.principal.operands)

    @property
    def float_results(self) -> int:
        return list(self.results).count(None)

    def sample(self, *operands: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return self.principal.call(operands, [each.sample for each in self.attributes])


@dataclass(frozen=True, kw_only=True)
class Description(Interface):
    """An interface with the kernels that serve it. Raises ValueError if they do not fit it."""

    forward: Any
    backward: Any = None
    promotes_integers: bool = False
    rounds_operands: bool = False
    saves_result: bool = False
    recovers: bool = False
    """Whether the result is saved in place of an operand that needs no gradient."""
    reference: Callable[..., Any] | None = None
    """A custom op, as its author wrote it in torch ops."""

    def __post_init__(self) -> None:
        if not self.forward.fills:
            self._demand(self.forward, self.arity, len(self.results), [len(self.attributes)])
        if self.backward is None:
            return
        if self.forward.fills or self.float_results == 0:
            raise ValueError(f"{self.name} has no floating-point result, so it has no gradients")
        saved = len(self.results) if self.saves_result else self.arity
        inputs = self.float_results + saved
        counts = [len(self.attributes) + 1] if self.recovers else range(len(self.attributes) + 1)
        self._demand(self.backward, inputs, self.arity, counts)

    def _demand(self, kernel: Any, inputs: int, outputs: int, attributes: Sequence[int]) -> None:
        if (kernel.inputs, kernel.outputs) != (inputs, outputs) or (
            kernel.attributes not in attributes
        ):
            raise ValueError(
                f"for {self.principal.schema}, the kernel {kernel.name} must have {inputs} inputs, "
                f"{outputs} outputs and {attributes[-1]} attributes, but it has {kernel.inputs}, "
                f"{kernel.outputs} and {kernel.attributes}. Set its kInputs, kOutputs and "
                "kAttributes"
            )


def as_tuple(results: Any) -> tuple[torch.Tensor, ...]:
    return tuple(results) if isinstance(results, tuple | list) else (results,)


@contextmanager
def isolated() -> Iterator[None]:
    """Keep trial calls apart from the modes, hooks, autocast and grad state of the importer."""
    with (
        torch._C.DisableTorchFunction(),
        torch.inference_mode(False),
        torch._C._DisableTorchDispatch(),
        torch._C._DisableAutocast(),
        torch.autograd.graph.saved_tensors_hooks(lambda _: None, torch.as_tensor),
    ):
        yield


def probe_operands(arity: int, dtype: torch.dtype) -> list[torch.Tensor]:
    values = torch.tensor([[0.7, 2.2, 1.1], [3.4, 0.6, 1.8]], dtype=dtype, device="cpu")
    return [values.roll(index) + index / 8 for index in range(arity)]


def find_result_types(name: str, arity: int, run: Callable[..., Any]) -> ResultTypes:
    """Try `run` on the CPU. Raises ValueError unless it is elementwise, with storable results."""
    operands = probe_operands(arity, torch.float64)
    wide, narrow = as_tuple(run(*operands)), as_tuple(run(*(each.float() for each in operands)))
    # An element's result must depend neither on its place nor on the others.
    moved = as_tuple(run(*(each.flatten()[[5, 0, 4]][None] for each in operands)))
    types: list[torch.dtype | None] = []
    for result, in_float32, part in zip(wide, narrow, moved, strict=True):
        if not (
            isinstance(result, torch.Tensor)
            and result.shape == operands[0].shape
            and part.shape == (1, 3)
            and torch.allclose(result.flatten()[[5, 0, 4]], part[0], equal_nan=True)
        ):
            raise ValueError(f"{name} is not an elementwise op")
        if (result.dtype, in_float32.dtype) == (torch.float64, torch.float32):
            types.append(None)
        elif result.dtype == in_float32.dtype and result.dtype in _STORABLE:
            types.append(result.dtype)
        else:
            raise ValueError(
                f"{name} gives {in_float32.dtype} for float32 and {result.dtype} for float64, but "
                "a result must have the operands' dtype, or be bool or a signed integer"
            )
    return types
