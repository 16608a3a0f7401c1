"""Symbolic sizes and floats. What is decided from their present values becomes a guard."""

import functools
from collections.abc import Iterable
from typing import Any, TypeAlias

import sympy
import torch
from npu_ops._fuse.python_source import Script
from torch.fx.experimental.symbolic_shapes import SYMPY_INTERP
from torch.utils._sympy.printers import PythonPrinter

Size: TypeAlias = Any  # a sympy expression
Shape = tuple[Size, ...]
SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
ZERO, ONE = sympy.Integer(0), sympy.Integer(1)


class _Printer(PythonPrinter):
    def _print_Float(self, expr: Any) -> str:
        return repr(float(expr))


def expression(number: Any) -> Size:
    return number.node.expr if isinstance(number, SYMBOLIC) else sympy.sympify(number)


@functools.lru_cache(maxsize=4096, typed=True)
def code(size: Size) -> str:
    return f"({_Printer().doprint(expression(size))})"


def new_script() -> Script:
    script = Script()
    script.namespace.update(SYMPY_INTERP)
    return script


class Sizes:
    """The present value of each symbol, and the script that gets the guards."""

    def __init__(self, script: Script, values: dict[str, Any]) -> None:
        self.script = script
        self.values = values

    def of(self, size: Size) -> Any:
        return self.evaluate(code(size))

    def evaluate(self, text: str) -> Any:
        return eval(text, self.script.namespace, self.values)

    def pin(self, size: Size) -> int:
        """The present value, which later calls must share."""
        value = int(self.of(size))
        self._holds(size, "==", value)
        return value

    def same(self, a: Size, b: Size) -> bool:
        return bool(a == b) or self._holds(a, "==", b)

    def same_shape(self, a: Shape, b: Shape) -> bool:
        alike = [self.of(each) for each in a] == [self.of(each) for each in b]
        return alike and all(map(self.same, a, b))

    def less(self, a: Size, b: Size) -> bool:
        return bool(a != b) and self._holds(a, "<", b)

    def smaller(self, a: Size, b: Size) -> Size:
        return b if self.less(b, a) else a

    def larger(self, a: Size, b: Size) -> Size:
        return b if self.less(a, b) else a

    def length(self, size: Any) -> Size:
        """The size, as a number if it is 0 or 1. A bare symbol is never either."""
        size = expression(size)
        return size if size.is_Atom or self.less(ONE, size) else sympy.Integer(self.pin(size))

    def shape(self, sizes: Iterable[Any]) -> Shape:
        return tuple(map(self.length, sizes))

    def _holds(self, a: Size, relation: str, b: Size) -> bool:
        test = f"{code(a)} {relation} {code(b)}"
        outcome = bool(self.evaluate(test))
        if expression(a).free_symbols or expression(b).free_symbols:
            self.script.require(test if outcome else f"not {test}")
        return outcome
