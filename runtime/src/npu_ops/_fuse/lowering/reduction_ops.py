"""The rules for ops that reduce or index along an axis, by their names in aten or prims.

torch decomposes the norms, and the standard deviation, into these. A rule takes a `_Call`, and then
all the arguments that the op's schema declares, with each tensor still as its node.
"""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch
from npu_ops._fuse.graph import ops, views
from npu_ops._fuse.graph.ops import add, div, equal, exp, mul, step, sub, where
from npu_ops._fuse.graph.reductions import Rows
from npu_ops._fuse.graph.value_types import LARGEST_COUNT, Kind
from npu_ops._fuse.graph.values import (
    DEVIATIONS,
    EXPONENTIALS,
    MAXIMUM,
    MEAN,
    MINIMUM,
    SHIFT,
    SUM,
    Combiner,
    Load,
    Pieces,
    Unfusable,
    Value,
    attribute,
    literal,
)
from npu_ops._fuse.graph.windows import numbered
from npu_ops._fuse.lowering import conversions
from npu_ops._fuse.lowering.conversions import INTEGERS, Inexact
from npu_ops._fuse.lowering.decompositions import NO_STEP
from npu_ops._fuse.lowering.fx_nodes import arguments_of, example, is_view, name_of
from npu_ops._fuse.symbolic_sizes import Shape, code, expression
from torch import fx
from torch.utils._pytree import tree_leaves

if TYPE_CHECKING:
    from npu_ops._fuse.lowering.dispatch import Lowering, Read

_LONG_ROW = 1024
_NONE, _MEAN = 0, 1  # of torch's codes for a loss's reduction


def lower(lowering: "Lowering", node: fx.Node, read: "Read") -> Any:
    return RULES[name_of(node)](_Call(lowering, node, read), *arguments_of(node))


class _Call:
    def __init__(self, lowering: "Lowering", node: fx.Node, read: "Read") -> None:
        self.lowering, self.node, self.sizes = lowering, node, lowering.sizes
        self.results = tree_leaves(node.meta["val"])
        self._read = read

    def value(self, argument: Any) -> Any:
        return self.lowering.operand(argument, self._read, self.results[0].dtype)

    def converted(self, argument: fx.Node) -> Value:
        """The tensor in the dtype of the result."""
        return self.lowering.cast(self.value(argument), example(argument), self.results[0].dtype)

    def shape(self, argument: fx.Node) -> Shape:
        return self.sizes.shape(example(argument).shape)

    def rows(self, argument: fx.Node, dims: Any) -> Rows:
        """With no dims, a row is the whole tensor."""
        shape, result = self.shape(argument), self.results[0]
        dims = [dims] if isinstance(dims, int) else dims or range(len(shape))
        axes = {dim % len(shape) - len(shape) for dim in dims if shape}
        counts = result.dtype in INTEGERS
        return Rows(self.sizes, shape, axes, result.device, self.lowering.is_gradient, counts)

    def each(self, rule: Callable[..., Value], *operands: Any) -> Value:
        return views.elementwise(self.sizes, rule, operands)

    def positions(self, rows: Rows) -> Value:
        return rows.positions(self.lowering.ramp(rows.length, rows.device))

    def result(self, rows: Rows, value: Value, index: int = 0) -> Value:
        """One value for each row, in the shape and dtype of that result."""
        result = self.results[index]
        value = views.reshape(self.sizes, value, rows.kept_shape, self.sizes.shape(result.shape))
        is_float = result.is_floating_point()
        return value if is_float else self.lowering.convert.converted(value, result.dtype)


def _sum(call: _Call, x: fx.Node, *options: Any) -> Value:
    rows = call.rows(x, _dims(options))
    return call.result(rows, rows.reduce(SUM, call.converted(x)))


def _dims(options: tuple[Any, ...]) -> Any:
    """An overload that reduces the whole tensor has a dtype or nothing in the place of its dims."""
    return options[0] if options and not isinstance(options[0], torch.dtype) else None


def _mean(call: _Call, x: fx.Node, *options: Any) -> Value:
    rows = call.rows(x, _dims(options))
    total = rows.reduce(SUM, call.converted(x))
    return call.result(rows, call.each(div, total, attribute(code(rows.length))))


def _variance_and_mean(call: _Call, x: fx.Node, dims: Any, correction: Any, *_: Any) -> list[Value]:
    rows, value = call.rows(x, dims), call.value(x)
    taken = call.lowering.convert.code_of(call.value(1 if correction is None else correction))
    freedom = attribute(f"max(0, {code(rows.length)} - {taken})")
    variance = call.each(div, rows.reduce(DEVIATIONS, value), freedom)
    return [call.result(rows, each) for each in (variance, rows.reduce(MEAN, value))]


def _index_of(call: _Call, rows: Rows, x: Value, extreme: Value) -> Value:
    """The first place that holds the extreme, which is NaN if any element is."""
    if any(each.type.kind == Kind.NEAREST for each in views.innermost(x)):
        raise Inexact

    def place(x: Value, extreme: Value, position: Value) -> Value:
        return where(ops.either(equal(x, extreme), ops.is_nan(x)), position, LARGEST_COUNT)

    return rows.reduce(MINIMUM, call.each(place, x, extreme, call.positions(rows)))


def _extreme(combiner: Combiner, call: _Call, x: fx.Node, *options: Any) -> Any:
    """`amax`, `argmax`, or `max`, which gives both if it has a dim."""
    rows, value = call.rows(x, _dims(options)), call.value(x)
    found = [rows.reduce(combiner, value)]
    wants_only_index = name_of(call.node).startswith("arg")
    if wants_only_index or len(call.results) > 1:
        found = [*found, _index_of(call, rows, value, found[0])][wants_only_index:]
    results = [call.result(rows, each, index) for index, each in enumerate(found)]
    return results if len(results) > 1 else results[0]


def _truth(combiner: Combiner, call: _Call, x: fx.Node, dims: Any = None, *_: Any) -> Value:
    rows, flags = call.rows(x, dims), call.each(ops.as_mask, call.value(x))
    rows = rows._replace(axes=()) if dims == [] else rows
    return call.result(rows, rows.reduce(combiner, flags))


def _shift_and_sum(rows: Rows, x: Value) -> tuple[Value, Value]:
    return rows.reduce(SHIFT, x), rows.reduce(EXPONENTIALS, x)


def _logsumexp(call: _Call, x: fx.Node, dims: Any, *_: Any) -> Value:
    rows = call.rows(x, dims)
    shift, total = _shift_and_sum(rows, call.value(x))
    return call.result(rows, call.each(lambda a, b: add(step(ops.LN, a), b), total, shift))


def _nan_if_infinite(x: Value) -> Value:
    """An infinite element makes all of torch's row NaN."""
    return add(x, sub(x, x))


def _softmax(call: _Call, x: fx.Node, dim: int, *_: Any) -> Value:
    def softmax(x: Value, shift: Value, total: Value) -> Value:
        return mul(exp(sub(x, shift)), div(1, _nan_if_infinite(total)))

    value = call.value(x)
    return call.each(softmax, value, *_shift_and_sum(call.rows(x, dim), value))


def _log_softmax(call: _Call, x: fx.Node, dim: int, *_: Any) -> Value:
    def log_softmax(x: Value, shift: Value, total: Value) -> Value:
        return sub(sub(x, shift), step(ops.LN, _nan_if_infinite(total)))

    value = call.value(x)
    return call.each(log_softmax, value, *_shift_and_sum(call.rows(x, dim), value))


def _softmax_backward(call: _Call, grad: fx.Node, result: fx.Node, dim: int, *_: Any) -> Value:
    g, y = call.value(grad), call.value(result)
    total = call.rows(grad, dim).reduce(SUM, call.each(mul, g, y))
    return call.each(lambda g, y, total: mul(y, sub(g, total)), g, y, total)


def _log_softmax_backward(call: _Call, grad: fx.Node, result: fx.Node, dim: int, *_: Any) -> Value:
    g, y = call.value(grad), call.value(result)
    total = call.rows(grad, dim).reduce(SUM, g)
    return call.each(lambda g, y, total: sub(g, mul(exp(y), total)), g, y, total)


def _one_index_for_each_row(call: _Call, x: fx.Node, dim: int, index: fx.Node) -> Rows:
    rows = call.rows(x, dim)
    if not call.sizes.same_shape(call.shape(index), rows.kept_shape):
        raise Unfusable("its index does not have one element for each row")
    return rows


def _index(call: _Call, index: fx.Node) -> Value:
    value: Value = call.value(index)
    if isinstance(value, Pieces) or any(isinstance(each, Pieces) for each in value.operands):
        raise Unfusable("its index was joined from parts")
    return value


def _pick(call: _Call, rows: Rows, x: fx.Node, index: Value) -> Value:
    """A kernel reads the whole row to pick from it, which pays only if it needs the row anyway."""
    value, whole = call.value(x), x
    while len(whole.users) == 1 and is_view(whole):
        whole = whole.all_input_nodes[0]
    is_only_loaded = all(isinstance(each, Load) for each in views.innermost(value))
    readers = [each for each in whole.users if not call.lowering.made_by_autograd(each)]
    if is_only_loaded and len(readers) == 1 and call.sizes.less(expression(_LONG_ROW), rows.length):
        raise Unfusable("it needs only one element of each long row")
    return rows.pick(value, index, call.positions(rows))


def _gather(call: _Call, x: fx.Node, dim: int, index: fx.Node, *_: Any) -> Value:
    if not call.results[0].is_floating_point():
        raise Inexact
    return _pick(call, _one_index_for_each_row(call, x, dim, index), x, _index(call, index))


def _scatter(
    call: _Call, base: fx.Node, dim: int, index: fx.Node, source: Any, *more: Any
) -> Value:
    """Only as the gradient of a pick, whose index forward has checked."""
    rows = _one_index_for_each_row(call, base, dim, index)
    fits = isinstance(source, fx.Node) and call.sizes.same_shape(
        call.shape(source), rows.kept_shape
    )
    if more or not fits or not call.lowering.is_gradient:
        raise Unfusable(NO_STEP)
    adds = name_of(call.node) == "scatter_add"

    def scatter(base: Value, position: Value, index: Value, source: Value) -> Value:
        return where(equal(position, index), add(base, source) if adds else source, base)

    return call.each(
        scatter, call.value(base), call.positions(rows), _index(call, index), call.value(source)
    )


def _classes(
    call: _Call, x: fx.Node, target: fx.Node, weight: fx.Node | None, ignored: Any
) -> tuple[Rows, Value, Value, Value]:
    """A loss's rows of classes, and each row's target, whether it counts, and its weight."""
    rows = call.rows(x, min(1, example(x).dim() - 1))
    index = views.reshape(call.sizes, _index(call, target), call.shape(target), rows.kept_shape)
    number = call.lowering.convert.operand(example(ignored), among_integers=True)
    if not all(conversions.compare_exactly(each, number) for each in views.innermost(index)):
        raise Inexact
    counts = call.each(lambda index: ops.negation(equal(index, number)), index)
    if weight is None:
        return rows, index, counts, literal(1)
    weights = views.arrange(call.sizes, call.value(weight), dict.fromkeys(rows.axes, -1))
    return rows, index, counts, rows.pick(weights, index, call.positions(rows))


def _nll_loss(
    call: _Call, x: fx.Node, target: fx.Node, weight: fx.Node | None, reduction: int, ignored: Any
) -> list[Value]:
    rows, index, counts, scale = _classes(call, x, target, weight, ignored)
    picked = _pick(call, rows, x, index)
    losses = call.each(
        lambda x, counts, scale: where(counts, mul(mul(x, scale), -1), 0), picked, counts, scale
    )
    if reduction == _NONE and example(target).dim():
        return [call.result(rows, losses), literal(0)]
    batch = rows._replace(shape=rows.kept_shape, axes=[axis for axis, _ in numbered(rows.shape)])
    total, weights = (batch.reduce(SUM, x) for x in (losses, call.each(where, counts, scale, 0)))
    return [call.each(div, total, weights) if reduction == _MEAN else total, weights]


def _nll_loss_backward(
    call: _Call,
    grad: fx.Node,
    x: fx.Node,
    target: fx.Node,
    weight: fx.Node | None,
    reduction: int,
    ignored: Any,
    total_weight: fx.Node,
) -> Value:
    rows, index, counts, scale = _classes(call, x, target, weight, ignored)
    g = views.reshape(call.sizes, call.value(grad), call.shape(grad), rows.kept_shape)
    g = call.each(div, g, call.value(total_weight)) if reduction == _MEAN else g

    def gradient(position: Value, index: Value, counts: Value, g: Value, scale: Value) -> Value:
        return where(equal(position, index), where(counts, mul(mul(g, scale), -1), 0), 0)

    return call.each(gradient, call.positions(rows), index, counts, g, scale)


RULES: dict[str, Callable[..., Any]] = {
    "sum": _sum,
    "mean": _mean,
    "var": lambda *arguments: _variance_and_mean(*arguments)[0],
    "var_mean": _variance_and_mean,
    **dict.fromkeys(("amax", "max", "argmax"), functools.partial(_extreme, MAXIMUM)),
    **dict.fromkeys(("amin", "min", "argmin"), functools.partial(_extreme, MINIMUM)),
    "any": functools.partial(_truth, MAXIMUM),
    "all": functools.partial(_truth, MINIMUM),
    "logsumexp": _logsumexp,
    "_softmax": _softmax,
    "_log_softmax": _log_softmax,
    "_softmax_backward_data": _softmax_backward,
    "_log_softmax_backward_data": _log_softmax_backward,
    "gather": _gather,
    **dict.fromkeys(("scatter", "scatter_add"), _scatter),
    **dict.fromkeys(("nll_loss_forward", "nll_loss2d_forward"), _nll_loss),
    **dict.fromkeys(("nll_loss_backward", "nll_loss2d_backward"), _nll_loss_backward),
}
