"""One of torch's elementwise ops as the sources of an op's package, for `new_op`.

A fused function's kernels serve one kind of call. An op's serve all, so whatever a trace took from
its call's shapes, dtypes or floats is refused here.
"""

import ast
import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from npu_ops._fuse.capture.tracing import Invocation, isolated
from npu_ops._fuse.codegen import kernel_cache, kernel_source, rendering
from npu_ops._fuse.functions import variant
from npu_ops._fuse.graph import ops
from npu_ops._fuse.graph.buffers import Buffer
from npu_ops._fuse.graph.frames import reductions_in
from npu_ops._fuse.graph.launches import KernelText, TooLarge
from npu_ops._fuse.graph.values import (
    Load,
    Merged,
    Number,
    Pieces,
    Value,
    literal,
    load,
    post_order,
)
from npu_ops._fuse.lowering import conversions, fx_nodes
from npu_ops._fuse.python_source import LOCK, Untraceable
from npu_ops._fuse.symbolic_sizes import SYMBOLIC, code, expression
from npu_ops._native import core
from torch import fx

_SIGNS = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/"}
_NOT_ELEMENTWISE = "it is not elementwise: it sums, slices, joins or reshapes"


class Sources(NamedTuple):
    header: str
    """The text of kernel.h."""
    gradients: list[str]
    """With a backward kernel: for each operand, the body of a function in torch ops."""


def sources(
    name: str,
    function: Callable[..., Any],
    operands: Sequence[str],
    attributes: Mapping[str, float],
    *,
    backward: bool,
) -> Sources:
    """`function` takes the operands and then the attributes. Raises ValueError with the reason."""

    def traced(shape: tuple[int, ...], dtype: torch.dtype) -> _Traced:
        tensors = [
            torch.empty(shape, dtype=dtype, device="npu", requires_grad=backward) for _ in operands
        ]
        values = [*tensors, *map(float, attributes.values())]
        return _Traced(name, Invocation(function, values, (), [*operands, *attributes]), backward)

    if not core.has_device():
        raise ValueError("there is no npu device to trace on. Unset NPU_OPS_BACKEND")
    try:
        with LOCK, torch.enable_grad(), isolated():
            first = traced((2, 3), torch.float32)
            header = first.header()
            wide = torch.float64 if kernel_cache.ON_HOST else torch.float32
            if traced((7, 5, 130), wide).header() != header:
                raise Untraceable("it depends on its operands' shape or dtype")
            return Sources(header, first.formulas() if backward else [])
    except Untraceable as error:
        raise ValueError(str(error)) from None
    except TooLarge:
        raise ValueError("it does not fit one kernel each way") from None


class _Traced:
    def __init__(self, name: str, call: Invocation, backward: bool) -> None:
        self._name, self._backward = name, backward
        made = variant.trace(name, call)
        self._trace, self._inputs = made.traced, made.traced.inputs
        arguments = list(self._inputs.arguments.values())
        self._attributes = call.names[len(arguments) :]
        self._places = {f"a{at}": each for at, each in enumerate(call.names)}
        self._defined = dict(
            each.split(" = ", 1)
            for each in self._inputs.script.checks
            if not each.startswith("if ")
        )
        returned = [each and (each.source, each.view is None) for each in self._trace.returned]
        if not returned or returned != [(at, True) for at in range(len(returned))]:
            raise Untraceable("each of its results must be a new tensor")
        self._refuse_guards()
        self._reader = made.lowered(varying=False).reader
        for node, reason in self._reader.reasons.items():
            raise Untraceable(f"{getattr(node.target, '__name__', node)} is not fused, as {reason}")
        nodes = {role: node for node, role in self._inputs.roles.items()}
        self._operands = [nodes[each] for each in arguments]
        self._upstream = [
            nodes.get(at)
            for at, each in enumerate(self._trace.results)
            if each.meta["val"].is_floating_point()
        ]

    def header(self) -> str:
        operands = [load(self._reader.buffer(each)) for each in self._operands]
        stages = {"Forward": self._stage(self._trace.results, operands)}
        if self._backward:
            if not self._trace.gradients:
                raise Untraceable("it has no gradient")
            upstream = [
                load(self._reader.buffer(each) if each else Buffer(name="unused"))
                for each in self._upstream
            ]
            stages["Backward"] = self._stage(self._trace.gradients, [*upstream, *operands])
        return "#pragma once\n\n" + kernel_source.header(stages, f"{self._name}_op")

    def _refuse_guards(self) -> None:
        symbols = self._inputs.sizes.values
        for check in self._inputs.script.checks:
            if not check.startswith("if ") or "isinstance(" in check:
                continue
            named = [each for each in re.findall(r"\w+", check) if each in symbols]
            if any(isinstance(symbols[each], float) for each in named):
                raise Untraceable("its steps depend on the value of a scalar argument")
            if named and any(int(each) > 2 for each in re.findall(r"\b\d+\b", check)):
                raise Untraceable("it depends on its operands' shape")

    def _stage(self, nodes: Sequence[fx.Node | None], inputs: list[Load]) -> KernelText:
        shape = self._operands[0].meta["val"].shape
        sizes, outputs = self._inputs.sizes, list[Value]()
        for node in nodes:
            value = self._reader.value(node) if node else literal(0)
            alike = not node or sizes.same_shape(*map(sizes.shape, (node.meta["val"].shape, shape)))
            if not alike or isinstance(value, Pieces | Merged) or reductions_in(value):
                raise Untraceable(_NOT_ELEMENTWISE)
            outputs.append(ops.as_tensor(value))
        kernel = kernel_source.op_kernel(outputs, inputs, len(self._attributes), self._attribute)
        if len(kernel.inputs) > len(inputs):
            raise Untraceable(_NOT_ELEMENTWISE)
        return kernel

    def _attribute(self, number: Number) -> str:
        return self._in_cpp(ast.parse(str(number.code), mode="eval").body)

    def _in_cpp(self, node: ast.expr) -> str:
        """Arithmetic among floats, which a fused function does in Python before the launch."""
        constants = self._inputs.script.namespace
        match node:
            case ast.Name(id=name) if name in self._places:
                return f"tile.attribute[{self._attributes.index(self._places[name])}]"
            case ast.Name(id=name) if name in self._defined:
                return self._in_cpp(ast.parse(self._defined[name], mode="eval").body)
            case ast.Name(id=name) if isinstance(constants.get(name), int | float):
                return self._in_cpp(ast.Constant(constants[name]))
            case ast.Name(id=name) if name in self._inputs.sizes.values:
                raise Untraceable("it depends on its operands' shape")
            case ast.Constant(value=int() | float() as number):
                return rendering.literal(float(number), torch.float64)
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                return f"(-{self._in_cpp(operand)})"
            case ast.BinOp(left=left, op=op, right=right) if type(op) in _SIGNS:
                return f"({self._in_cpp(left)} {_SIGNS[type(op)]} {self._in_cpp(right)})"
            case ast.BinOp(left=left, op=ast.Pow(), right=right) if self._in_cpp(right) == "T(2.0)":
                return self._in_cpp(ast.BinOp(left, ast.Mult(), left))
            case ast.Call(func=ast.Name(id=name), args=[number, ast.Name(id=dtype), _]) if (
                constants.get(name) is conversions.narrowed
                and constants[dtype] == self._reader.lowering.convert.compute
            ):
                return self._in_cpp(number)
        raise Untraceable("a kernel can only add, subtract, multiply, divide and square scalars")

    def _in_python(self, text: str) -> str:
        """With the function's own names for its floats."""

        def spelled(word: re.Match[str]) -> str:
            if word[0] in self._defined:
                return self._in_python(self._defined[word[0]])
            return self._places.get(word[0], word[0])

        return re.sub(r"\w+", spelled, text)

    def formulas(self) -> list[str]:
        """torch's derivative as it was traced, with `aten` for `torch.ops.aten`."""
        return list(map(self._formula, self._places.values(), self._trace.gradients))

    def _formula(self, operand: str, gradient: fx.Node | None) -> str:
        names = {x: f"grad{at or ''}" for at, x in enumerate(self._upstream) if x}
        names |= dict(zip(self._operands, self._places.values(), strict=False))

        def spelled(value: Any) -> str:
            if isinstance(value, fx.Node) and isinstance(value.meta["val"], torch.SymFloat):
                return self._in_python(code(expression(value.meta["val"]))[1:-1])
            if isinstance(value, fx.Node) and value in names:
                return names[value]
            if isinstance(value, float) and not math.isfinite(value):
                return f'float("{value}")'
            if value is None or isinstance(value, int | float | str | torch.dtype | torch.device):
                usual = {
                    torch.float32: "grad.dtype",
                    self._operands[0].meta["val"].device: "grad.device",
                }
                return usual.get(value) or repr(value).replace("'", '"')
            if isinstance(value, list) and len(value) in (0, self._operands[0].meta["val"].dim()):
                return f"{operand}.shape" if value else "[]"
            raise Untraceable("its derivative has an argument that cannot be written")

        def tensors(node: fx.Node) -> list[fx.Node]:
            return [x for x in node.all_input_nodes if not isinstance(x.meta.get("val"), SYMBOLIC)]

        lines: list[str] = []
        for node in post_order([gradient] if gradient else [], tensors):
            op = fx_nodes.name_of(node)
            if op in ("detach", "alias"):  # a saved result, which higher orders see through
                names[node] = spelled(node.args[0])
            elif node not in names:
                if not op:
                    raise Untraceable("its derivative is not all torch's ops")
                given = [*map(spelled, node.args)] + [
                    f"{key}={spelled(value)}"
                    for key, value in node.kwargs.items()
                    if key not in ("layout", "pin_memory", "memory_format")
                ]
                names[node] = f"{op.strip('_')}_{len(lines) + 1}"
                kind = ": torch.Tensor" * (node is gradient)
                lines.append(f"{names[node]}{kind} = aten.{op}({', '.join(given)})")
        lines.append(f"return {names[gradient] if gradient else 'torch.zeros_like(grad)'}")
        return "".join(f"    {line}\n" for line in lines)
