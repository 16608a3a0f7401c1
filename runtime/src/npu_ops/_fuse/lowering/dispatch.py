"""Lowers one of torch's ops: by its rule, by an imported op's kernel, or by its decomposition."""

import contextlib
import copy
import math
import operator
from collections.abc import Callable, Collection
from typing import Any

import torch
from npu_ops._fuse.graph import ops, views
from npu_ops._fuse.graph.buffers import Ramp
from npu_ops._fuse.graph.frames import reductions_in
from npu_ops._fuse.graph.values import Number, Unfusable, Value, attribute, literal
from npu_ops._fuse.lowering import (
    conversions,
    elementwise_ops,
    layout_ops,
    narrow_values,
    reduction_ops,
)
from npu_ops._fuse.lowering.conversions import FLOATS, INTEGERS, Conversions, Inexact
from npu_ops._fuse.lowering.decompositions import (
    NO_STEP,
    OF_TORCH_NPU,
    Decompositions,
    describe_arguments,
)
from npu_ops._fuse.lowering.fx_nodes import CASTS, example, has_effect, name_of
from npu_ops._fuse.symbolic_sizes import SYMBOLIC, Size, Sizes
from torch import fx
from torch.utils._pytree import tree_leaves

# The number that each factory fills with, or the place of that number among its arguments.
_FILLS = {
    "zeros": 0.0,
    "ones": 1.0,
    "zero": 0.0,
    "empty": 0.0,
    "scalar_tensor": 0,
    "full": 1,
    "fill": 1,
}
_FILLS |= {f"{name}_like": _FILLS[name] for name in ("zeros", "ones", "full", "empty")}
_FILLS |= {"new_zeros": 0.0, "new_ones": 1.0, "new_full": 2, "new_empty": 0.0}
_REFUSE_OVERFLOW = ("masked_fill", "clamp", "clamp_min", "clamp_max", "fill", "full", "full_like")
_NEVER_CANCEL = ("binary_cross_entropy_with_logits", "log_sigmoid_forward", "elu", "softplus")
_AMONG_NUMBERS = {"add": "+", "sub": "-", "mul": "*"}

Read = Callable[[fx.Node], Any]


def is_fill(node: fx.Node) -> bool:
    return name_of(node) in _FILLS


def constant_of(node: fx.Node) -> Number:
    """A tensor that the function made from one number."""
    tensor = operator.attrgetter(str(node.target))(node.graph.owning_module)
    if type(tensor) is not torch.Tensor or tensor.numel() != 1 or tensor.dtype not in FLOATS:
        raise Unfusable("it needs a table")
    return literal(tensor.item())


class Lowering:
    """`gradient_nodes` are those that autograd made. `varying` is as for `Conversions`.

    A package's kernels must not depend on which ops happen to be imported. So with `avoids_wheels`,
    an imported op's kernel is a step only where torch's decomposition cannot serve.
    """

    def __init__(
        self,
        sizes: Sizes,
        compute: torch.dtype,
        varying: bool,
        gradient_nodes: Collection[fx.Node],
        avoids_wheels: bool,
    ) -> None:
        self._avoids_wheels = avoids_wheels
        self.convert = Conversions(sizes, compute, varying)
        self.jumped: set[fx.Node] = set()
        """The narrow nodes that have been operands of a step that can jump."""
        self._gradient_nodes = gradient_nodes
        self._decompositions = Decompositions()
        self._ramps: dict[tuple[Size, torch.device], Ramp] = {}
        self._outer: dict[fx.Node, fx.Node] = {}
        self._within: list[fx.Node] = []
        """The op that is being lowered, after those whose decompositions it is a part of."""

    @property
    def sizes(self) -> Sizes:
        return self.convert.sizes

    @property
    def is_gradient(self) -> bool:
        return self.made_by_autograd(self._within[0])

    def made_by_autograd(self, node: fx.Node) -> bool:
        return node in self._gradient_nodes

    def with_sizes(self, sizes: Sizes) -> "Lowering":
        other = copy.copy(self)
        other.convert = copy.copy(self.convert)
        other.convert.sizes = sizes
        return other

    def ramp(self, length: Size, device: torch.device) -> Ramp:
        made = Ramp(
            name="index", shape=(length,), strides=(1,), dtype=self.convert.compute, device=device
        )
        return self._ramps.setdefault((length, device), made)

    def lower(self, node: fx.Node, read: Read) -> Any:
        """The node's value or list of values, given those of its arguments. Raises Unfusable."""
        self._within.append(node)
        try:
            value = self._lower(node, read)
        finally:
            self._within.pop()
        if narrow_values.can_jump(node):
            self.jumped.update(
                narrow_values.origins(node.all_input_nodes, self.convert.compute, self._outer)
            )
        return value

    def _lower(self, node: fx.Node, read: Read) -> Any:
        name, result = name_of(node), node.meta.get("val")
        if node.target is operator.getitem:
            return read(node.args[0])[node.args[1]]  # type: ignore[arg-type]
        if not name and str(node.target) not in OF_TORCH_NPU:
            raise Unfusable(f"it needs {getattr(node.target, '__name__', node.target)}")
        if has_effect(node):
            raise Unfusable(NO_STEP)
        if name in _FILLS:
            return self._fill(node, name, read)
        for tensor in tree_leaves([result, example((node.args, node.kwargs))]):
            if isinstance(tensor, torch.Tensor):
                self._check(tensor)
        if name in CASTS:
            return self._cast(node, node.args[name == "copy"], read)
        if name in layout_ops.VIEWS or name in layout_ops.COPIES:
            return self._move(node, name, read)
        if any(each.device.type != "npu" for each in tree_leaves(result) if torch.is_tensor(each)):
            raise Unfusable("its result is not on the npu")
        if name in reduction_ops.RULES:
            return reduction_ops.lower(self, node, read)
        if rule := elementwise_ops.rule_for(node, self._coarse_half()):
            if self._avoids_wheels and elementwise_ops.comes_from_a_wheel(name):
                with contextlib.suppress(Unfusable):
                    return self._decompose(node, read)
            return self._elementwise(node, name, rule, read)
        return self._decompose(node, read)

    def _coarse_half(self) -> torch.dtype | None:
        """The half dtype that eager rounds the present op's result to, unless a jump reads that.

        Inside a decomposition eager computes in float32, and later steps may cancel.
        """
        written, *inner = self._within
        result = tree_leaves(written.meta.get("val"))[0]
        is_half = torch.is_tensor(result) and result.dtype in (torch.float16, torch.bfloat16)
        may_cancel = bool(inner) and name_of(written) not in _NEVER_CANCEL
        return result.dtype if is_half and not may_cancel and written not in self.jumped else None

    def _check(self, tensor: torch.Tensor) -> None:
        is_number = tensor.is_cpu and tensor.dim() == 0
        if tensor.layout != torch.strided or not (is_number or tensor.device.type == "npu"):
            raise Unfusable("a tensor is not a dense one on the npu")
        narrow = tensor.dtype == torch.float64 != self.convert.compute and not is_number
        if narrow or tensor.dtype not in (*FLOATS, *INTEGERS, torch.bool):
            raise Unfusable(f"the kernels here have no {tensor.dtype}")

    def operand(self, argument: Any, read: Read, dtype: torch.dtype | None = None) -> Any:
        """An argument as a value, if it is a tensor or a number. The op computes in `dtype`."""
        found = read(argument) if isinstance(argument, fx.Node) else argument
        return self.convert.operand(found, among_integers=dtype in INTEGERS)

    def _fill(self, node: fx.Node, name: str, read: Read) -> Value:
        result, place = node.meta["val"], _FILLS[name]
        self._check(result)
        if isinstance(place, float):
            return self.convert.converted(literal(place), result.dtype)
        source = node.args[place]
        value = self.operand(source, read, result.dtype)
        value = self.convert.promoted(
            value, example(source), result.dtype, name in _REFUSE_OVERFLOW
        )
        return self.convert.converted(value, result.dtype) if result.dtype in INTEGERS else value

    def _cast(self, node: fx.Node, argument: Any, read: Read) -> Value:
        source, result, value = example(argument), node.meta["val"], self.operand(argument, read)
        if not torch.is_tensor(source):
            raise Unfusable("it copies a number")
        if result.is_cpu and not isinstance(value, Number):
            raise Unfusable("its result is not on the npu")
        if not source.is_cpu and source.device != result.device:
            raise Unfusable("it copies between devices")
        # A decomposition's own casts do not round, nor one that keeps a sum from being stored last.
        if result.is_floating_point() and (len(self._within) > 1 or _is_summed_gradient(value)):
            return value  # type: ignore[no-any-return]
        return self.cast(value, source, result.dtype)

    def cast(self, value: Value, source: torch.Tensor, dtype: torch.dtype) -> Value:
        if dtype not in INTEGERS:
            return self.convert.promoted(value, source, dtype)
        if source.is_floating_point():
            return self.convert.truncated(value, dtype)
        return self.convert.converted(value, dtype)

    def _move(self, node: fx.Node, name: str, read: Read) -> Any:
        def shapes(tensors: Any) -> Any:
            if isinstance(tensors, torch.Tensor):
                return self.sizes.shape(tensors.shape)
            return [shapes(each) for each in tensors]

        def argument(each: fx.Node) -> Any:
            source = example(each)
            is_cast = (
                torch.is_tensor(source) and torch.is_tensor(result) and source.dtype != result.dtype
            )
            return self.cast(read(each), source, result.dtype) if is_cast else read(each)

        given, result = example(node.args), node.meta["val"]
        last = [each for each in given if any(map(torch.is_tensor, tree_leaves(each)))][-1]
        if isinstance(given[-1], torch.dtype):
            raise Unfusable("it takes one dtype's bits for another's")
        rule = layout_ops.VIEWS.get(name) or layout_ops.COPIES[name]
        arguments, keywords = fx.node.map_arg((node.args, node.kwargs), argument)
        value = rule(self.sizes, shapes(last), shapes(result), *arguments, **keywords)
        joins_integers = name in layout_ops.COPIES and result.dtype in INTEGERS
        return self.convert.converted(value, result.dtype) if joins_integers else value

    def _elementwise(
        self, node: fx.Node, name: str, rule: Callable[..., Value], read: Read
    ) -> Value:
        given, result = [*node.args, *node.kwargs.values()], node.meta["val"]
        sources = example(given)
        compares = name in elementwise_ops.COMPARISONS
        dtype = torch.result_type(*sources) if compares else result.dtype
        operands = [self.operand(each, read, dtype) for each in given]
        if name in elementwise_ops.SEE_ROUNDING or dtype in INTEGERS:
            checked = name in _REFUSE_OVERFLOW
            operands = [
                self.convert.promoted(each, source, dtype, checked)
                if isinstance(each, Value)
                else each
                for each, source in zip(operands, sources, strict=True)
            ]
        numbers = [each for each in operands if isinstance(each, Number)]
        is_among_numbers = len(numbers) == len(operands) == 2 and dtype in FLOATS
        if is_among_numbers and name in _AMONG_NUMBERS and any(x.value is None for x in numbers):
            return attribute(f"({_AMONG_NUMBERS[name].join(map(self.convert.code_of, numbers))})")
        is_by_number = name == "div" and len(operands) == 2 and numbers == operands[1:]
        if is_by_number and self._coarse_half() and (inverse := self.convert.inverse(numbers[0])):
            rule, operands = ops.mul, [operands[0], inverse]
        count = len(node.args)

        def call(*values: Any) -> Value:
            if compares and dtype in INTEGERS and not conversions.compare_exactly(*values):
                raise Inexact
            found = rule(*values[:count], **dict(zip(node.kwargs, values[count:], strict=True)))
            has_sign = dtype in INTEGERS and name in ("mul", "neg", "pow")
            return conversions.without_negative_zero(found) if has_sign else found

        value = views.elementwise(self.sizes, call, operands)
        return value if result.is_floating_point() else self.convert.converted(value, result.dtype)

    def _decompose(self, node: fx.Node, read: Read) -> Any:
        graph = self._decompositions.of(node)
        given = (
            each for each in tree_leaves((node.args, node.kwargs)) if isinstance(each, fx.Node)
        )
        known: dict[fx.Node, Any] = {}
        for inner in graph.find_nodes(op="placeholder"):
            self._outer[inner] = outer = next(given)
            known[inner] = read(outer)
        if name_of(node) == "binary_cross_entropy":
            # Eager refuses a target outside 0 to 1. A kernel cannot raise, so it gives NaN.
            target = graph.find_nodes(op="placeholder")[1]
            known[target] = views.elementwise(self.sizes, _probability_or_nan, [known[target]])
        try:
            for inner in graph.nodes:
                if inner.op == "output":
                    return fx.node.map_arg(inner.args[0], known.__getitem__)
                if isinstance(inner.meta.get("val"), SYMBOLIC):
                    known[inner] = inner.meta["val"]
                elif inner.op == "get_attr":
                    known[inner] = constant_of(inner)
                elif inner.target is node.target and describe_arguments(
                    inner
                ) == describe_arguments(node):
                    raise Unfusable(NO_STEP)  # it may call itself only on other dtypes or options
                elif inner.op != "placeholder":
                    known[inner] = self.lower(inner, known.__getitem__)
        except Inexact:
            raise
        except Unfusable:  # its reason would speak of an op that the user did not call
            raise Unfusable(NO_STEP) from None


def _is_summed_gradient(value: Value) -> bool:
    return any(
        each.is_gradient and each.axes == part.axes
        for part in views.innermost(value)
        for each in reductions_in(part)
    )


def _probability_or_nan(x: Value) -> Value:
    return ops.where(ops.both(ops.step(ops.GE, x, 0), ops.step(ops.LE, x, 1)), x, math.nan)
