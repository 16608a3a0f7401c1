"""Reads from a function's bytecode which globals and methods it calls."""

import dis
import inspect
import itertools
import types
from collections.abc import Iterator
from typing import Any

_COMPREHENSIONS = ("<listcomp>", "<dictcomp>", "<setcomp>", "<genexpr>")
_LEAVE_THE_CALLEE = ("PUSH_NULL", "PRECALL", "KW_NAMES", "EXTENDED_ARG", "NOP")


def place(function: Any) -> str:
    """The file and line of a function, or of a module's `forward`."""
    code = getattr(inspect.unwrap(getattr(function, "forward", function)), "__code__", None)
    return f"{code.co_filename}:{code.co_firstlineno}" if code else "it"


def own_methods(method: Any) -> list[str]:
    """The attributes that a method reads from `self`."""
    code = getattr(method, "__code__", None)
    if code is None or not code.co_argcount:
        return []
    pairs = itertools.pairwise(x for x in dis.get_instructions(code) if x.opname != "EXTENDED_ARG")
    return sorted(
        {
            second.argval
            for first, second in pairs
            if second.opname in ("LOAD_ATTR", "LOAD_METHOD")
            and code.co_varnames[0]
            in (first.argval if type(first.argval) is tuple else [first.argval])
        }
    )


def called_globals(code: types.CodeType) -> set[str]:
    """The globals that the code does nothing with but call.

    There are none if the code could tell that its globals are a stand-in: if it assigns one, asks
    for them all, or makes a function that would take them elsewhere.
    """
    called, others = set(), set()
    for each in _with_nested(code):
        instructions = list(dis.get_instructions(each))
        assigns = any(x.opname in ("STORE_GLOBAL", "DELETE_GLOBAL") for x in instructions)
        may_escape = each is not code and each.co_name not in _COMPREHENSIONS
        if assigns or may_escape or {"globals", "eval", "exec"} & {*each.co_names}:
            return set()
        for index, instruction in enumerate(instructions):
            if instruction.opname == "LOAD_GLOBAL":
                (called if _is_callee(instructions, index) else others).add(instruction.argval)
    return called - others


def _with_nested(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for each in code.co_consts:
        if isinstance(each, types.CodeType):
            yield from _with_nested(each)


def _is_callee(instructions: list[dis.Instruction], start: int) -> bool:
    """Whether a call takes the value that this instruction loads, as the function to call.

    It follows the depth of the stack from that value, along one path through the arguments.
    """
    depth, resume = 0, 0
    for index, each in enumerate(instructions[start:]):
        if each.offset < resume:
            continue
        if index == 1 and each.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            return False
        if each.opname == "JUMP_FORWARD":
            resume = each.argval
        # An inlined comprehension's loop is skipped.
        skips = each.opname == "FOR_ITER"
        resume = each.argval if skips else resume
        depth += dis.stack_effect(each.opcode, each.arg, jump=skips)
        if index and depth <= 1 and each.opname not in _LEAVE_THE_CALLEE:
            return depth == 1 and each.opname.startswith("CALL") and "INTRINSIC" not in each.opname
    return False
