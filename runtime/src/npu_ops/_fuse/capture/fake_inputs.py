"""The fake tensors and symbols that a function is traced on, and the checks that bind them."""

import itertools
from dataclasses import dataclass
from typing import Any

import sympy
import torch
from npu_ops._fuse.capture import guards
from npu_ops._fuse.capture.traced_floats import TracedFloat, hint
from npu_ops._fuse.python_source import Untraceable, as_tuple
from npu_ops._fuse.symbolic_sizes import Sizes, code, expression, new_script
from torch import fx
from torch._dynamo.source import ConstantSource
from torch._subclasses import FakeTensorMode
from torch.fx.experimental import proxy_tensor
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv


@dataclass(eq=False)
class Argument:
    """A tensor that the function was given, or reached. `variable` names it in the script."""

    variable: str
    name: str
    real: torch.Tensor
    """Only while it is traced."""
    fake: torch.Tensor
    is_reached: bool


class Inputs:
    """Each becomes a placeholder of the graph being traced, at the moment that it turns up."""

    def __init__(self, pins_sizes: bool) -> None:
        self._pins_sizes = pins_sizes
        self.script = new_script()
        self.sizes = Sizes(self.script, {})
        self.arguments: dict[int, Argument] = {}
        """By the id of the real tensor."""
        self.roles: dict[fx.Node, Argument | int | None] = {}
        """For each placeholder: its argument, the result whose upstream gradient it is, or None."""
        self.varying = False
        """Whether the graph holds floats in which another trace may differ."""
        self._shapes = ShapeEnv(allow_scalar_outputs=False, allow_dynamic_output_shape_ops=False)
        self.mode = FakeTensorMode(shape_env=self._shapes)
        # A name for each number from the signature, and for a dense stride what it must equal.
        self._numbers: list[tuple[str, str | None]] = []
        self._count = itertools.count()

    def introduce(self, value: Any, role: Argument | int | None) -> None:
        tracer: Any = proxy_tensor.get_proxy_mode().tracer  # type: ignore[union-attr]
        proxy = tracer.create_proxy("placeholder", f"input{next(self._count)}", (), {})
        with torch._C.DisableTorchFunction():
            proxy_tensor.track_tensor_tree(value, proxy, constant=None, tracer=tracer)
        self.roles[proxy.node] = role

    def new_float(self, text: str, value: float) -> TracedFloat:
        with guards.recording(None):
            source = ConstantSource(f"float{next(self._count)}")
            symbol = self._shapes.create_unspecified_symbol(hint(value), source, DimDynamic.DYNAMIC)
            number: Any = self._shapes.create_symfloatnode(symbol, hint=hint(value), source=source)
            self.sizes.values[str(symbol)] = value
            self.script.define(str(symbol), text)
            if "**" in text:
                self.script.require(f"isinstance({symbol}, float)")
            self.introduce(number, None)
            return TracedFloat(self, number, str(symbol))

    def tensor(self, real: torch.Tensor, place: int | None, name: str) -> Argument:
        """`place` is among the call's values. Without, it was reached."""
        with proxy_tensor.disable_proxy_modes_tracing(), torch._C.DisableTorchFunction():
            if id(real) in self.arguments:
                self._numbers += [("_", None)] * (real.dim() * (2 - real.is_contiguous()))
                return self.arguments[id(real)]
            sizes = [self._new_size(size) for size in real.shape]
            options: dict[str, Any] = {"dtype": real.dtype, "device": real.device}
            if real.is_contiguous():
                fake = torch.empty(sizes, **options)
            else:
                fake = torch.empty_strided(sizes, self._strides(real, sizes), **options)
            fake.requires_grad_(real.requires_grad)
            fake._is_param = isinstance(real, torch.nn.Parameter)
        variable = f"r{len(self.arguments)}" if place is None else f"a{place}"
        argument = self.arguments[id(real)] = Argument(variable, name, real, fake, place is None)
        self.introduce(fake, argument)
        return argument

    def bind_sizes(self, source: str) -> None:
        """`source` is code for the signature's numbers of the tensors since the last time."""
        if self._numbers:
            self.script.define(as_tuple(name for name, _ in self._numbers), source)
        for name, expected in self._numbers:
            if expected:
                self.script.require(f"{name} == {expected}")
        self._numbers = []

    def pinned_floats(self) -> list[Any]:
        equations = (each.expr for each in self._shapes.guards if isinstance(each.expr, sympy.Eq))
        return [
            symbol for each in equations for symbol in each.free_symbols if not symbol.is_integer
        ]

    def add_torchs_guards(self) -> None:
        """Decompositions make some, so this comes after the graph has been read."""
        for guard in self._shapes.guards:
            self.script.require(code(guard.expr))
            if not self.sizes.of(guard.expr):
                raise Untraceable("torch cannot follow a float that is not finite")
        for symbol in self.pinned_floats():  # to the sign of a zero
            self.script.require(f"{symbol}.hex() == {float(self.sizes.of(symbol)).hex()!r}")

    def _new_size(self, value: int) -> Any:
        if value < 2:  # it is in the signature's key
            self._numbers.append(("_", None))
            return value
        if self._pins_sizes:
            self._numbers.append((f"z{next(self._count)}", str(value)))
            return value
        source = ConstantSource(f"size{next(self._count)}")
        symbol = self._shapes.create_symbol(value, source, DimDynamic.DYNAMIC)
        self.sizes.values[str(symbol)] = value
        self._numbers.append((str(symbol), None))
        return self._shapes.create_symintnode(symbol, hint=value, source=source)

    def _strides(self, real: torch.Tensor, sizes: list[Any]) -> list[Any]:
        """In terms of the sizes wherever the tensor is dense, which spares torch many guards."""
        strides: dict[int, Any] = {}
        numbers: dict[int, tuple[str, str | None]] = {}
        dense, dense_size = 1, 1
        for axis in sorted(range(real.dim()), key=real.stride):
            stride = real.stride(axis)
            if stride in (0, dense):
                strides[axis] = stride and dense_size
                numbers[axis] = f"z{next(self._count)}", code(expression(strides[axis]))
            else:
                strides[axis] = self._new_size(stride)
                numbers[axis] = self._numbers.pop()
            if stride and real.size(axis) > 1:
                dense, dense_size = stride * real.size(axis), strides[axis] * sizes[axis]
        self._numbers += [numbers[axis] for axis in range(real.dim())]
        return [strides[axis] for axis in range(real.dim())]
