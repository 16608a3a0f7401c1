"""One of torch's ops as a value: by its row, an imported op's kernel, or its decomposition."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from npu_ops import _ops
from npu_ops._fuse.graph import ops, reductions, views
from npu_ops._fuse.graph.values import (
    Load,
    Number,
    Unfusable,
    Value,
    Window,
    attribute,
    literal,
    post_order,
)
from npu_ops._fuse.lowering import elementwise_ops, layout_ops
from npu_ops._fuse.symbolic_sizes import SYMBOLIC, Sizes, code, expression
from torch import fx
from torch._decomp import decomposition_table
from torch._dispatch.python import enable_python_dispatcher
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map, tree_unflatten

_FLOATS = (torch.float32, torch.float16, torch.bfloat16, torch.float64)
_COUNTS = (torch.int32, torch.int64)
_INTEGERS = (torch.uint8, torch.int8, torch.int16, *_COUNTS)
_EXACT = 2**24
# The number that each factory fills with, or the place of that among its arguments.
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

Read = Callable[[fx.Node], Any]


def name_of(node: fx.Node) -> str:
    ours = isinstance(node.target, torch._ops.OpOverload) and node.target.namespace in (
        "aten",
        "prims",
    )
    return str(node.target.overloadpacket.__name__) if ours else ""  # type: ignore[union-attr]


def is_fill(node: fx.Node) -> bool:
    return name_of(node) in _FILLS


def example(argument: Any) -> Any:
    return fx.node.map_arg(argument, lambda node: node.meta.get("val"))


def narrowed(number: float, dtype: torch.dtype, checked: bool) -> float:
    """As torch stores it. With `checked`, an overflow raises torch's error."""
    if checked:
        return float(torch.full((2,), number, dtype=dtype, device="cpu")[0])
    return float(torch.tensor(number, dtype=torch.float64, device="cpu").to(dtype))


class Lowering:
    """`compute` is the kernels' dtype. With `varying`, another trace may differ in its floats."""

    def __init__(self, sizes: Sizes, compute: torch.dtype, varying: bool = False) -> None:
        self.sizes = sizes
        self.compute = compute
        self.varying = varying
        self.of_gradients = False
        self.splits_reductions = True
        """Whether an op such as a norm may become its sums and steps, in more than one launch."""
        self._decomposed = False
        self._expansions: dict[str, Any] = {}

    def lower(self, node: fx.Node, read: Read) -> Any:
        """The node's value or list of values, given those of its arguments. Raises Unfusable."""
        name, result = name_of(node), node.meta.get("val")
        if node.target is operator.getitem:
            return read(node.args[0])[node.args[1]]  # type: ignore[arg-type]
        if not name:
            raise Unfusable(f"it needs {getattr(node.target, '__name__', node.target)}")
        if name in _FILLS:
            return self._fill(node, name, read)
        for tensor in tree_leaves([result, example(node.args)]):
            if isinstance(tensor, torch.Tensor):
                self._check(tensor)
        if name in ("_to_copy", "convert_element_type", "copy"):
            return self._cast(node, node.args[name == "copy"], read)
        if name in layout_ops.VIEWS or name in layout_ops.COPIES:
            return self._move(node, name, read)
        if any(each.device.type != "npu" for each in tree_leaves(result) if torch.is_tensor(each)):
            raise Unfusable("its result is not on the npu")
        if name in ("sum", "mean"):
            return self._sum(node, name, read)
        if row := self._row(node, name):
            return self._elementwise(node, name, row, read)
        return self._decompose(node, read)

    def _check(self, tensor: torch.Tensor) -> None:
        is_number = tensor.is_cpu and tensor.dim() == 0
        if tensor.layout != torch.strided or not (is_number or tensor.device.type == "npu"):
            raise Unfusable("a tensor is not a dense one on the npu")
        narrow = tensor.dtype == torch.float64 != self.compute and not is_number
        if narrow or tensor.dtype not in (*_FLOATS, *_INTEGERS, torch.bool):
            raise Unfusable(f"the kernels here have no {tensor.dtype}")

    def _operand(self, argument: Any, read: Read) -> Any:
        if isinstance(argument, fx.Node):
            argument = read(argument)
        if isinstance(argument, SYMBOLIC):
            number = expression(argument)
            if number.free_symbols:
                return attribute(code(number))
            argument = (
                float(number)
                if number.is_Float
                else int(bool(number) if number.is_Boolean else number)
            )
        if isinstance(argument, complex):
            raise Unfusable("a number is complex")
        if isinstance(argument, float) and self.varying:
            return self._unshared(argument)
        return literal(argument) if isinstance(argument, int | float) else argument

    def _unshared(self, number: float) -> Number:
        return Number(number, self.sizes.script.constant(number))

    def _rounded(
        self, value: Value, source: Any, dtype: torch.dtype, checked: bool = False
    ) -> Value:
        """`source` is the tensor or number that the value stands for."""
        if dtype == torch.bool:
            return views.elementwise(self.sizes, ops.as_mask, [value])
        if dtype not in _FLOATS or (dtype == self.compute and not checked):
            return value
        if isinstance(value, Number) and value.value is not None:
            number = narrowed(value.value, dtype, checked)
            if dtype == self.compute:
                return value
            return self._unshared(number) if value.code else literal(number)
        if isinstance(value, Number):
            name = self.sizes.script.constant
            return attribute(f"{name(narrowed)}({value.code}, {name(dtype)}, {checked})")
        fits = source.dtype in (torch.bool, dtype) or (
            source.is_floating_point() and torch.promote_types(source.dtype, dtype) == dtype
        )
        if fits or dtype == self.compute:
            return value
        return views.elementwise(
            self.sizes, functools.partial(ops.step, ops.ROUNDINGS[dtype]), [value]
        )

    def _fill(self, node: fx.Node, name: str, read: Read) -> Value:
        result, place = node.meta["val"], _FILLS[name]
        self._check(result)
        source: Any = place if isinstance(place, float) else node.args[place]
        value = literal(source) if isinstance(place, float) else self._operand(source, read)
        if result.dtype in _INTEGERS:
            self._require_exact(result, [value])
        return self._rounded(value, example(source), result.dtype, name in _REFUSE_OVERFLOW)

    def _require_exact(self, tensor: torch.Tensor, values: Sequence[Value]) -> None:
        """Small whole numbers in the formula, and those from bools, are exact as floats."""

        def is_exact(value: Value) -> bool:
            if isinstance(value, Number):
                return (
                    value.value is not None and value.value % 1 == 0 and abs(value.value) < _EXACT
                )
            if isinstance(value, Load):
                return value.buffer.dtype == torch.bool
            return True

        choices = post_order(values, lambda value: () if ops.is_mask(value) else value.operands)
        if tensor.dtype not in _COUNTS or not all(map(is_exact, choices)):
            raise Unfusable("it needs exact integer arithmetic")

    def _cast(self, node: fx.Node, argument: Any, read: Read) -> Value:
        source, result, value = example(argument), node.meta["val"], self._operand(argument, read)
        if not torch.is_tensor(source):
            raise Unfusable("it copies a number")
        if result.is_cpu and not isinstance(value, Number):
            raise Unfusable("its result is not on the npu")
        if not source.is_cpu and source.device != result.device:
            raise Unfusable("it copies between devices")
        if result.dtype in _INTEGERS:
            if source.is_floating_point():
                raise Unfusable("it needs exact integer arithmetic")
            self._require_exact(result, [value])
        # A decomposition's own casts do not round, nor one that would keep a sum from going last.
        shape = self.sizes.shape(result.shape)
        writes = reductions.writes(self.sizes, value, shape, Window.whole(shape))
        is_sum = self.of_gradients and any(each.sums for each in writes)
        if result.is_floating_point() and (self._decomposed or is_sum):
            return value  # type: ignore[no-any-return]
        return self._rounded(value, source, result.dtype)

    def _move(self, node: fx.Node, name: str, read: Read) -> Any:
        def shapes(tensors: Any) -> Any:
            if isinstance(tensors, torch.Tensor):
                return self.sizes.shape(tensors.shape)
            return [shapes(each) for each in tensors]

        given, result = example(node.args), node.meta["val"]
        last = [each for each in given if any(map(torch.is_tensor, tree_leaves(each)))][-1]
        if name in layout_ops.COPIES and result.dtype in _INTEGERS:
            raise Unfusable("it needs exact integer arithmetic")
        if isinstance(given[-1], torch.dtype):
            raise Unfusable("it takes one dtype's bits for another's")
        row = layout_ops.VIEWS.get(name) or layout_ops.COPIES[name]
        arguments, keywords = fx.node.map_arg((node.args, node.kwargs), read)
        return row(self.sizes, shapes(last), shapes(result), *arguments, **keywords)

    def _sum(self, node: fx.Node, name: str, read: Read) -> Value:
        source, result = example(node.args[0]), node.meta["val"]
        if not result.is_floating_point():
            raise Unfusable("it needs exact integer arithmetic")
        if self._decomposed and not self.splits_reductions:
            raise Unfusable("it is one kernel already")
        shape = self.sizes.shape(source.shape)
        dims: Any = node.args[1] if len(node.args) > 1 else None
        axes = {dim % len(shape) - len(shape) for dim in dims or range(len(shape)) if shape}
        terms = read(node.args[0])  # type: ignore[arg-type]
        if not self._decomposed:
            terms = self._rounded(terms, source, result.dtype)
        value = reductions.total(
            self.sizes, terms, shape, axes, self.compute, result.device, self.of_gradients
        )
        if name == "mean":
            count = attribute(code(math.prod(shape[axis] for axis in axes)))
            value = views.elementwise(self.sizes, elementwise_ops.div, [value, count])
        kept = tuple(
            expression(1) if axis in axes else size for axis, size in enumerate(shape, -len(shape))
        )
        return views.reshape(self.sizes, value, kept, self.sizes.shape(result.shape))

    def _row(self, node: fx.Node, name: str) -> elementwise_ops.Row | None:
        result: Any = node.meta.get("val")
        if (
            not torch.is_tensor(result)
            or "decimals" in node.kwargs
            or node.kwargs.get("rounding_mode") == "floor"
        ):
            return None
        if result.dtype == torch.bool and name in elementwise_ops.ON_BOOLS and not node.kwargs:
            return elementwise_ops.ON_BOOLS[name]
        counts_flags = result.dtype == torch.bool and name in ("sub", "rsub", "neg", "add")
        if counts_flags or (result.dtype in _INTEGERS and name != "where"):
            raise Unfusable("it needs exact integer arithmetic")
        for table in (
            elementwise_ops.ARITHMETIC,
            elementwise_ops.CHOICES,
            elementwise_ops.COMPARISONS,
            elementwise_ops.LOGIC,
        ):
            if name in table:
                return table[name]
        return _imported_row(name)

    def _elementwise(self, node: fx.Node, name: str, row: elementwise_ops.Row, read: Read) -> Value:
        given = [*node.args, *node.kwargs.values()]
        operands, result = [self._operand(each, read) for each in given], node.meta["val"]
        if result.dtype in _INTEGERS:
            self._require_exact(result, operands[1:])
        if name in elementwise_ops.CHOICES or name in elementwise_ops.COMPARISONS:
            sources = example(given)
            dtype = result.dtype if name in elementwise_ops.CHOICES else torch.result_type(*sources)
            if dtype in _INTEGERS and name in elementwise_ops.COMPARISONS:
                # Rounding keeps any integer on its side of a small one.
                self._require_exact(sources[0], operands[1:])
                if any(torch.is_tensor(each) and each.dtype not in _COUNTS for each in sources):
                    raise Unfusable("it needs exact integer arithmetic")
            operands = [
                self._rounded(each, source, dtype, name in _REFUSE_OVERFLOW)
                if isinstance(each, Value) and dtype != torch.bool
                else each
                for each, source in zip(operands, sources, strict=True)
            ]
        count = len(node.args)

        def call(*values: Any) -> Value:
            return row(*values[:count], **dict(zip(node.kwargs, values[count:], strict=True)))

        return views.elementwise(self.sizes, call, operands)

    def _decompose(self, node: fx.Node, read: Read) -> Any:
        leaves = tree_leaves((node.args, node.kwargs))
        key = repr([node.target, *map(_describe, example(leaves))])
        if key not in self._expansions:
            self._expansions[key] = _trace_decomposition(node)
        graph = self._expansions[key]
        if isinstance(graph, str):
            raise Unfusable(graph)
        inputs = (read(each) for each in leaves if isinstance(each, fx.Node))
        known: dict[fx.Node, Any] = {}
        outer, self._decomposed = self._decomposed, True
        try:
            for inner in graph.nodes:
                if inner.op == "output":
                    return fx.node.map_arg(inner.args[0], known.__getitem__)
                if inner.op == "placeholder":
                    known[inner] = next(inputs)
                elif isinstance(inner.meta.get("val"), SYMBOLIC):
                    known[inner] = inner.meta["val"]
                elif inner.op == "get_attr":
                    known[inner] = constant_of(inner)
                elif inner.target is node.target and not _is_simpler(inner, node):
                    raise Unfusable("it is not elementwise")
                else:
                    known[inner] = self.lower(inner, known.__getitem__)
        except Unfusable:
            raise Unfusable("no kernel has such a step") from None
        finally:
            self._decomposed = outer


def constant_of(node: fx.Node) -> Number:
    """A tensor that the function made from one number."""
    tensor = operator.attrgetter(str(node.target))(node.graph.owning_module)
    if type(tensor) is not torch.Tensor or tensor.numel() != 1 or tensor.dtype not in _FLOATS:
        raise Unfusable("it needs a table")
    return literal(tensor.item())


def _describe(value: Any) -> Any:
    return (
        (value.dtype, value.device, value.shape) if torch.is_tensor(value) else (type(value), value)
    )


def _is_simpler(inner: fx.Node, outer: fx.Node) -> bool:
    """A decomposition may call its own op on other dtypes, or without an option."""
    before, after = (
        tree_map(_describe, example((each.args, each.kwargs))) for each in (outer, inner)
    )
    return repr(before) != repr(after)


def _trace_decomposition(node: fx.Node) -> fx.Graph | str:
    """The graph, or why there is none."""
    target: Any = node.target
    if name_of(node) == "hypot":
        return "it needs `import npu_ops_hypot`"
    if target not in decomposition_table or torch.Tag.nondeterministic_seeded in target.tags:
        return "no kernel has such a step"
    leaves, structure = tree_flatten((node.args, node.kwargs))
    inputs = [example(each) for each in leaves if isinstance(each, fx.Node)]

    def decomposed(*given: Any) -> Any:
        remaining = iter(given)
        filled = [next(remaining) if isinstance(each, fx.Node) else each for each in leaves]
        arguments, keywords = tree_unflatten(filled, structure)
        results = decomposition_table[target](*arguments, **keywords)
        return list(results) if isinstance(results, tuple) else results

    try:
        with torch._guards.detect_fake_mode(inputs), enable_python_dispatcher(), torch.no_grad():  # type: ignore[union-attr]
            module = make_fx(decomposed)(*(x.detach() if torch.is_tensor(x) else x for x in inputs))
    except Exception as error:
        return f"torch cannot decompose it: {type(error).__name__}"
    module.graph.eliminate_dead_code()
    return module.graph


def _imported_row(name: str) -> elementwise_ops.Row | None:
    for op in _ops.imported():
        description = op.description
        kernel = description.forward
        plain = not (kernel.attributes or description.rounds_operands)
        simple = all(not form.options for form in description.forms) and not kernel.fills
        if (
            description.name == f"aten::{name}"
            and description.results == [None]
            and plain
            and simple
        ):
            call = ops.function(f"RunAsStep<::{kernel.type_name}>", 6, 3, kernel.inputs)
            return functools.partial(ops.step, call._replace(name=name, header=kernel.source))
    return None
