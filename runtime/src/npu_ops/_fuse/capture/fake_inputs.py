"""The fake tensors and symbols that a function is traced on, and the checks that bind them."""

import itertools
from dataclasses import dataclass
from typing import Any

import sympy
import torch
from npu_ops._backend import backend
from npu_ops._fuse.capture import recording
from npu_ops._fuse.capture.traced_floats import TracedFloat, hint
from npu_ops._fuse.python_source import Script, Untraceable, as_tuple
from npu_ops._fuse.symbolic_sizes import Sizes, code, expression, new_script
from torch import fx
from torch._dynamo.source import ConstantSource
from torch._subclasses import FakeTensorMode
from torch.fx.experimental import proxy_tensor
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv
from torch.utils._pytree import tree_map_only


@dataclass(eq=False)
class Argument:
    """A tensor that the function was given, or reached. `variable` names it in the script."""

    variable: str
    name: str
    real: torch.Tensor
    """Only while it is traced."""
    fake: torch.Tensor
    is_reached: bool


class _TorchNpuLayouts(FakeTensorMode):
    """Gives each result the strides that torch_npu would, where torch follows the CPU's.

    torch_npu's own kernels allocate from sizes alone, except those that are asked to keep a layout.
    """

    _depth = 0

    def dispatch(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self._depth += 1
        try:
            results = super().dispatch(func, types, args, kwargs)
            if self._depth > 1 or not _allocates_from_sizes(func):
                return results
            with self:
                return tree_map_only(torch.Tensor, _contiguous_on_npu, results)
        finally:
            self._depth -= 1


def _allocates_from_sizes(op: Any) -> bool:
    schema = op._schema
    if op.namespace != "aten" or op.is_view or schema.is_mutable:
        return False
    # torch_npu leaves hypot to the CPU, though our wheel gives it a kernel.
    if schema.name == "aten::hypot" or "strided" in schema.name or "view" in schema.name:
        return False
    keeps_layout = any(each.name == "memory_format" for each in schema.arguments)
    return not keeps_layout and torch._C._dispatch_has_kernel_for_dispatch_key(
        op.name(), "PrivateUse1"
    )


def _contiguous_on_npu(tensor: torch.Tensor) -> torch.Tensor:
    return tensor if tensor.is_cpu else tensor.new_empty(tensor.shape)


class Inputs:
    """Each becomes a placeholder of the graph being traced, at the moment that it turns up."""

    def __init__(self, meta_is_npu: bool) -> None:
        self.meta_is_npu = meta_is_npu
        self.script = new_script()
        self.sizes = Sizes(self.script, {})
        self.arguments: dict[int, Argument] = {}
        """By the id of the real tensor."""
        self.roles: dict[fx.Node, Argument | int | None] = {}
        """For each placeholder: its argument, the result whose upstream gradient it is, or None."""
        self.varying = False
        """Whether the graph holds floats in which another trace may differ."""
        self._shapes = ShapeEnv(allow_scalar_outputs=False, allow_dynamic_output_shape_ops=False)
        mode = _TorchNpuLayouts if backend() == "ascend" else FakeTensorMode
        self.mode = mode(shape_env=self._shapes)
        # A name for each number from the signature, and for a dense stride what it must equal.
        self._numbers: list[tuple[str, str | None]] = []
        self._count = itertools.count()

    def introduce(self, value: Any, role: Argument | int | None) -> None:
        self.roles[recording.add_input(value)] = role

    def new_float(self, text: str, value: float) -> TracedFloat:
        source = ConstantSource(f"float{next(self._count)}")
        symbol = self._shapes.create_unspecified_symbol(hint(value), source, DimDynamic.DYNAMIC)
        number: Any = self._shapes.create_symfloatnode(symbol, hint=hint(value), source=source)
        self.sizes.values[str(symbol)] = value
        self.script.define(str(symbol), text)
        if " ** " in text:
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
            options: dict[str, Any] = {"dtype": real.dtype, "device": self._device(real)}
            if real.is_contiguous():
                fake = torch.empty(sizes, **options)
            else:
                fake = torch.empty_strided(sizes, self._strides(real, sizes), **options)
            fake.requires_grad_(real.requires_grad)
        variable = f"r{len(self.arguments)}" if place is None else f"a{place}"
        argument = self.arguments[id(real)] = Argument(variable, name, real, fake, place is None)
        self.introduce(fake, argument)
        return argument

    def bind_sizes(self, source: str, script: Script) -> None:
        """`source` is code for the signature's numbers of the tensors since the last time."""
        if self._numbers:
            script.define(as_tuple(name for name, _ in self._numbers), source)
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

    def _device(self, real: torch.Tensor) -> torch.device:
        return torch.device("npu", 0) if real.is_meta and self.meta_is_npu else real.device

    def _new_size(self, value: int) -> Any:
        if value < 2:  # it is in the signature's key
            self._numbers.append(("_", None))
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
