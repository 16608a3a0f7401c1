"""Reads from a function's bytecode which globals and methods it calls."""

import dis
import functools
import inspect
import itertools
import sys
import types
from collections.abc import Iterator
from typing import Any

Path = tuple[str, ...]
"""A global's name and any attributes after it, as in `F.cross_entropy`."""

_ATTRIBUTES = ("LOAD_ATTR", "LOAD_METHOD")
_COMPREHENSIONS = ("<listcomp>", "<dictcomp>", "<setcomp>", "<genexpr>")


def place(function: Any) -> str:
    """The file and line of a function, or of a module's `forward`."""
    code = getattr(inspect.unwrap(getattr(function, "forward", function)), "__code__", None)
    return f"{code.co_filename}:{code.co_firstlineno}" if code else "it"


@functools.lru_cache(maxsize=1024)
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
            if second.opname in _ATTRIBUTES
            and code.co_varnames[0]
            in (first.argval if type(first.argval) is tuple else [first.argval])
        }
    )


def called_globals(code: types.CodeType) -> set[Path]:
    """The globals, and attributes of globals, that the code does nothing with but call.

    There are none if the code could tell that its globals are a stand-in: if it assigns one, asks
    for them all, or makes a function that would take them elsewhere.
    """
    called: set[Path] = set()
    others: set[Path] = set()
    for each in _with_nested(code):
        instructions = [x for x in dis.get_instructions(each) if x.opname != "EXTENDED_ARG"]
        assigns = any(x.opname in ("STORE_GLOBAL", "DELETE_GLOBAL") for x in instructions)
        may_escape = each is not code and each.co_name not in _COMPREHENSIONS
        if assigns or may_escape or {"globals", "eval", "exec"} & {*each.co_names}:
            return set()
        for index, first in enumerate(instructions):
            if first.opname == "LOAD_GLOBAL":
                later = instructions[index + 1 :]
                loads = [first, *itertools.takewhile(lambda x: x.opname in _ATTRIBUTES, later)]
                path = tuple(x.argval for x in loads)
                (called if _is_callee(loads, later[len(loads) - 1 :]) else others).add(path)
    return {x for x in called if not any(x[: len(y)] == y or y[: len(x)] == x for y in others)}


def _with_nested(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for each in code.co_consts:
        if isinstance(each, types.CodeType):
            yield from _with_nested(each)


def _is_callee(loads: list[dis.Instruction], later: list[dis.Instruction]) -> bool:
    """Whether a call takes the value that `loads` give, as the function to call.

    It follows the depth of the stack from that value, along one path through the arguments.
    """
    # The callee may have an empty slot beside it, which 3.13 pushes afterwards.
    if later[0].opname == "PUSH_NULL" and sys.version_info >= (3, 13):
        loads, later = [*loads, later[0]], later[1:]
    start = depth = sum(dis.stack_effect(each.opcode, each.arg) for each in loads)
    resume = 0
    for each in later:
        if each.offset < resume:
            continue
        jumps = each.opname in ("JUMP_FORWARD", "FOR_ITER")  # which skips a comprehension's loop
        resume = each.argval if jumps else resume
        depth += dis.stack_effect(each.opcode, each.arg, jump=jumps)
        tested_an_argument = "JUMP" in each.opname and depth == start
        if depth <= start and not tested_an_argument and each.opname not in ("PRECALL", "NOP"):
            return depth == 1 and each.opname.startswith("CALL") and "INTRINSIC" not in each.opname
    return False
