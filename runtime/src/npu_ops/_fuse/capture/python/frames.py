"""The opcodes of Python 3.10 to 3.13. A function that reaches any other is not a formula.

A frame only moves values about. Whatever looks inside a value goes through the interpreter.
"""

import dis
import functools
import inspect
import sys
import types
from collections.abc import Callable, Generator
from typing import TYPE_CHECKING, Any, NamedTuple

from npu_ops._fuse.python_objects import split_call
from npu_ops._fuse.python_source import Untraceable

if TYPE_CHECKING:
    from npu_ops._fuse.capture.python.interpreter import Interpreter

_VERSION = sys.version_info[:2]
_NULL: Any = object()
"""CPython's empty slot: beside a callable on the stack, or in a variable that has no value."""

_OPERATORS_OF_3_10 = {
    **{"ADD": "+", "SUBTRACT": "-", "MULTIPLY": "*", "TRUE_DIVIDE": "/", "FLOOR_DIVIDE": "//"},
    **{"MODULO": "%", "POWER": "**", "MATRIX_MULTIPLY": "@", "LSHIFT": "<<", "RSHIFT": ">>"},
    **{"AND": "&", "OR": "|", "XOR": "^"},
}
_UNARY = {"UNARY_NEGATIVE": "neg", "UNARY_POSITIVE": "pos", "UNARY_INVERT": "invert"}
_ROTATIONS = {"ROT_TWO": 2, "ROT_THREE": 3, "ROT_FOUR": 4}
_CONVERSIONS = {1: str, 2: repr, 3: ascii}
_FUNCTION_PARTS = {8: "closure", 4: "annotations", 2: "kwdefaults", 1: "defaults"}
_WITHOUT_EFFECT = ("NOP", "RESUME", "PRECALL", "EXTENDED_ARG", "COPY_FREE_VARS", "GEN_START")
_HANDLES_ERRORS = ("PUSH_EXC_INFO", "SETUP_FINALLY", "SETUP_WITH")
_ADVICE = {
    "STORE_GLOBAL": "assigns a global. Return the value, or update a tensor in place",
    "WITH_EXCEPT_START": "raises an error inside a `with` block",
}


class _Listing(NamedTuple):
    instructions: list[dis.Instruction]
    lines: list[int]
    index_of_offset: dict[int, int]
    handlers: list[Any]


@functools.lru_cache(maxsize=1024)
def _listing(code: types.CodeType, _file: str) -> _Listing:
    bytecode = dis.Bytecode(code)
    instructions = list(bytecode)
    line_of = {at: line for start, end, line in code.co_lines() for at in range(start, end, 2)}
    return _Listing(
        instructions,
        [line_of.get(each.offset) or code.co_firstlineno for each in instructions],
        {each.offset: index for index, each in enumerate(instructions)},
        getattr(bytecode, "exception_entries", []),
    )


class Frame:
    """One call of a Python function. `variables` has its arguments and its closure's cells."""

    def __init__(
        self, interpreter: "Interpreter", function: types.FunctionType, variables: dict[str, Any]
    ) -> None:
        self.function, self.code, self.variables = function, function.__code__, variables
        self._python = interpreter
        self._listing = _listing(self.code, self.code.co_filename)
        self._stack: list[Any] = []
        self._current = self._next = 0
        self._keywords: tuple[str, ...] = ()
        self._blocks: list[tuple[int, int]] = []  # 3.10 has these in place of a table of handlers
        self._stop: str | None = None
        if _VERSION == (3, 10):
            for name in self.code.co_cellvars:
                self._make_cell(name)

    @property
    def line(self) -> int:
        return self._listing.lines[self._current]

    def start(self) -> Any:
        """The function's result, which is a generator if the function yields."""
        code = self.code
        is_async = code.co_flags & (inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR)
        shadows = set(code.co_freevars) & {*code.co_varnames, *code.co_cellvars}
        if is_async or shadows or _VERSION > (3, 13):
            self._python.refuse(f"calls `{code.co_name}`, whose bytecode has no rule here")
        if not code.co_flags & inspect.CO_GENERATOR:
            return self._resume()
        # Python would run such a generator's clean-up whenever it is dropped.
        if any(each.opname in _HANDLES_ERRORS for each in self._listing.instructions):
            self._python.refuse(f"calls `{code.co_name}`, a generator with `try` or `with`")
        return self._generate()

    def _generate(self) -> Generator[Any, None, Any]:
        while True:
            value = self._resume()
            if self._stop == "return":
                return value
            yield value
            self._stack.append(None)

    def _resume(self) -> Any:
        self._stop = None
        with self._python.running(self):
            while self._stop is None:
                self._current, self._next = self._next, self._next + 1
                self._python.count_instruction()
                try:
                    self._execute(self._listing.instructions[self._current])
                except Untraceable:
                    raise
                except Exception as error:
                    if not self._python.may_catch(error) or not self._enter_handler(error):
                        raise
        return self._stack.pop()

    def _execute(self, instruction: dis.Instruction) -> None:
        name = instruction.opname
        family, _, operation = name.partition("_")
        if method := getattr(self, f"_op_{name.lower()}", None):
            method(instruction)
        elif name.startswith("POP_JUMP_"):
            self._pop_and_jump(instruction)
        elif name in _UNARY:
            self._push(self._python.unary(_UNARY[name], self._pop()))
        elif name in _ROTATIONS:
            self._rotate(_ROTATIONS[name])
        elif family in ("BINARY", "INPLACE") and operation in _OPERATORS_OF_3_10:
            sign = _OPERATORS_OF_3_10[operation] + "=" * (family == "INPLACE")
            self._push(self._python.binary(sign, *self._take(2)))
        elif name not in _WITHOUT_EFFECT:
            self._python.refuse(_ADVICE.get(name, f"uses the opcode {name}. Move that outside"))

    def _push(self, *values: Any) -> None:
        self._stack += values

    def _pop(self) -> Any:
        return self._stack.pop()

    def _take(self, count: int) -> list[Any]:
        start = len(self._stack) - count
        taken, self._stack[start:] = self._stack[start:], []
        return taken

    # The stack

    def _rotate(self, count: int) -> None:
        self._stack.insert(len(self._stack) - count, self._pop())

    def _op_rot_n(self, op: Any) -> None:
        self._rotate(op.arg)

    def _op_pop_top(self, _: Any) -> None:
        self._pop()

    def _op_push_null(self, _: Any) -> None:
        self._push(_NULL)

    def _op_dup_top(self, _: Any) -> None:
        self._push(self._stack[-1])

    def _op_dup_top_two(self, _: Any) -> None:
        self._push(*self._stack[-2:])

    def _op_copy(self, op: Any) -> None:
        self._push(self._stack[-op.arg])

    def _op_swap(self, op: Any) -> None:
        self._stack[-1], self._stack[-op.arg] = self._stack[-op.arg], self._stack[-1]

    # Variables

    def _op_load_const(self, op: Any) -> None:
        self._push(op.argval)

    def _load(self, name: str) -> None:
        if self.variables.get(name, _NULL) is _NULL:
            raise UnboundLocalError(name)
        self._push(self.variables[name])

    def _op_load_fast(self, op: Any) -> None:
        self._load(op.argval)

    _op_load_fast_check = _op_load_closure = _op_load_fast

    def _op_load_fast_and_clear(self, op: Any) -> None:
        self._push(self.variables.pop(op.argval, _NULL))

    def _op_store_fast(self, op: Any) -> None:
        self.variables[op.argval] = self._pop()

    def _op_delete_fast(self, op: Any) -> None:
        self._load(op.argval)
        self._pop()
        del self.variables[op.argval]

    def _op_load_fast_load_fast(self, op: Any) -> None:
        for name in op.argval:
            self._load(name)

    def _op_store_fast_load_fast(self, op: Any) -> None:
        self.variables[op.argval[0]] = self._pop()
        self._load(op.argval[1])

    def _op_store_fast_store_fast(self, op: Any) -> None:
        for name in op.argval:
            self.variables[name] = self._pop()

    def _make_cell(self, name: str) -> None:
        value = self.variables.get(name, _NULL)
        self.variables[name] = types.CellType() if value is _NULL else types.CellType(value)

    def _op_make_cell(self, op: Any) -> None:
        self._make_cell(op.argval)

    def _op_load_deref(self, op: Any) -> None:
        self._push(self._python.cell_contents(self.variables[op.argval]))

    def _op_store_deref(self, op: Any) -> None:
        cell = self.variables[op.argval]
        self._python.require_own(cell, f"assigns `{op.argval}`")
        cell.cell_contents = self._pop()

    def _op_load_global(self, op: Any) -> None:
        value = self._python.global_value(self.function, op.argval)
        if _VERSION >= (3, 11) and op.arg & 1:
            self._push(*((value, _NULL) if _VERSION >= (3, 13) else (_NULL, value)))
        else:
            self._push(value)

    def _op_import_name(self, op: Any) -> None:
        level, names = self._take(2)
        self._push(self._python.imported(self.function, op.argval, level, bool(names)))

    def _op_import_from(self, op: Any) -> None:
        self._push(self._python.attribute(self._stack[-1], op.argval))

    # Attributes, items and operators

    def _op_load_attr(self, op: Any) -> None:
        self._push(self._python.attribute(self._pop(), op.argval))
        if _VERSION >= (3, 12) and op.arg & 1:
            self._push(_NULL)

    def _op_load_method(self, op: Any) -> None:
        self._push(self._python.attribute(self._pop(), op.argval), _NULL)

    def _op_load_super_attr(self, op: Any) -> None:
        function, *arguments = self._take(3)
        parent = self._python.call(function, arguments if op.arg & 2 else ())
        self._push(self._python.attribute(parent, op.argval), *[_NULL] * (op.arg & 1))

    def _op_store_attr(self, op: Any) -> None:
        value, owner = self._take(2)
        self._python.set_attribute(owner, op.argval, value)

    def _op_binary_subscr(self, _: Any) -> None:
        self._push(self._python.item(*self._take(2)))

    def _op_binary_slice(self, _: Any) -> None:
        owner, start, stop = self._take(3)
        self._push(self._python.item(owner, slice(start, stop)))

    def _op_store_subscr(self, _: Any) -> None:
        value, owner, key = self._take(3)
        self._python.call_special(owner, "__setitem__", key, value)

    def _op_store_slice(self, _: Any) -> None:
        value, owner, start, stop = self._take(4)
        self._python.call_special(owner, "__setitem__", slice(start, stop), value)

    def _op_delete_subscr(self, _: Any) -> None:
        owner, key = self._take(2)
        self._python.call_special(owner, "__delitem__", key)

    def _op_binary_op(self, op: Any) -> None:
        self._push(self._python.binary(op.argrepr, *self._take(2)))

    def _op_compare_op(self, op: Any) -> None:
        result = self._python.binary(op.argval, *self._take(2))
        self._push(self._python.truth(result) if _VERSION >= (3, 13) and op.arg & 16 else result)

    def _op_is_op(self, op: Any) -> None:
        self._push(self._python.identical(*self._take(2)) != bool(op.arg))

    def _op_contains_op(self, op: Any) -> None:
        member, container = self._take(2)
        found = self._python.call_special(container, "__contains__", member)
        self._push(self._python.truth(found) != bool(op.arg))

    def _op_unary_not(self, _: Any) -> None:
        self._push(not self._python.truth(self._pop()))

    def _op_to_bool(self, _: Any) -> None:
        self._push(self._python.truth(self._pop()))

    def _op_call_intrinsic_1(self, op: Any) -> None:
        if op.argrepr == "INTRINSIC_LIST_TO_TUPLE":
            self._op_list_to_tuple(op)
        elif op.argrepr == "INTRINSIC_UNARY_POSITIVE":
            self._push(self._python.unary("pos", self._pop()))
        else:
            self._python.refuse(f"uses the opcode {op.argrepr}. Move that outside")

    # Containers and strings

    def _op_build_tuple(self, op: Any) -> None:
        self._push(tuple(self._take(op.arg)))

    def _op_build_list(self, op: Any) -> None:
        self._push(self._take(op.arg))

    def _op_build_set(self, op: Any) -> None:
        self._push(self._python.call(set, [self._take(op.arg)]))

    def _op_build_map(self, op: Any) -> None:
        items = self._take(2 * op.arg)
        self._push(dict(zip(map(self._python.key, items[::2]), items[1::2], strict=True)))

    def _op_build_const_key_map(self, op: Any) -> None:
        *values, keys = self._take(op.arg + 1)
        self._push(dict(zip(keys, values, strict=True)))

    def _op_build_slice(self, op: Any) -> None:
        self._push(slice(*self._take(op.arg)))

    def _op_build_string(self, op: Any) -> None:
        self._push("".join(self._take(op.arg)))

    def _op_list_to_tuple(self, _: Any) -> None:
        self._push(tuple(self._pop()))

    def _add_to(self, method: Callable[..., Any], depth: int, count: int = 1) -> None:
        values = self._take(count)
        self._python.call(method, [self._stack[-depth], *values])

    def _op_list_append(self, op: Any) -> None:
        self._add_to(list.append, op.arg)

    def _op_list_extend(self, op: Any) -> None:
        self._add_to(list.extend, op.arg)

    def _op_set_add(self, op: Any) -> None:
        self._add_to(set.add, op.arg)

    def _op_set_update(self, op: Any) -> None:
        self._add_to(set.update, op.arg)

    def _op_map_add(self, op: Any) -> None:
        self._add_to(dict.__setitem__, op.arg, 2)

    def _op_dict_update(self, op: Any) -> None:
        self._add_to(dict.update, op.arg)

    def _op_dict_merge(self, op: Any) -> None:
        more = self._python.call(dict, [self._pop()])
        if not more.keys().isdisjoint(self._stack[-op.arg]):
            raise TypeError("a keyword is given twice")
        self._stack[-op.arg].update(more)

    def _op_unpack_sequence(self, op: Any) -> None:
        values = list(self._python.iterate(self._pop()))
        if len(values) != op.arg:
            raise ValueError(f"{len(values)} values to unpack, and not {op.arg}")
        self._push(*reversed(values))

    def _op_unpack_ex(self, op: Any) -> None:
        values = list(self._python.iterate(self._pop()))
        start, end = op.arg & 0xFF, len(values) - (op.arg >> 8)
        if end < start:
            raise ValueError("too few values to unpack")
        self._push(*reversed([*values[:start], values[start:end], *values[end:]]))

    def _op_format_value(self, op: Any) -> None:
        specification = self._pop() if op.arg & 4 else ""
        if op.arg & 3:
            self._push(self._python.call(_CONVERSIONS[op.arg & 3], [self._pop()]))
        self._push(self._python.call(format, [self._pop(), specification]))

    def _op_convert_value(self, op: Any) -> None:
        self._push(self._python.call(_CONVERSIONS[op.arg], [self._pop()]))

    def _op_format_simple(self, _: Any) -> None:
        self._push(self._python.call(format, self._take(1)))

    def _op_format_with_spec(self, _: Any) -> None:
        self._push(self._python.call(format, self._take(2)))

    # Jumps and loops

    def _jump(self, op: Any) -> None:
        self._next = self._listing.index_of_offset[op.argval]

    _op_jump_forward = _op_jump_backward = _op_jump_absolute = _jump
    _op_jump_backward_no_interrupt = _jump

    def _pop_and_jump(self, op: Any) -> None:
        value, condition = self._pop(), op.opname.partition("_IF_")[2]
        outcome = value is None if "NONE" in condition else self._python.truth(value)
        if outcome == (condition in ("TRUE", "NONE")):
            self._jump(op)

    def _op_jump_if_true_or_pop(self, op: Any) -> None:
        if self._python.truth(self._stack[-1]) == ("TRUE" in op.opname):
            self._jump(op)
        else:
            self._pop()

    _op_jump_if_false_or_pop = _op_jump_if_true_or_pop

    def _op_get_iter(self, _: Any) -> None:
        self._push(self._python.iterate(self._pop()))

    _op_get_yield_from_iter = _op_get_iter

    def _advance(self) -> bool:
        """Pushes the next value of the iterator on top, or else what the iterator returned."""
        try:
            self._push(next(self._stack[-1]))
        except StopIteration as end:
            self._push(end.value)
            return False
        return True

    def _op_for_iter(self, op: Any) -> None:
        if not self._advance():
            self._take(2 if _VERSION < (3, 12) else 0)
            self._jump(op)

    def _op_end_for(self, _: Any) -> None:
        self._take(2 if _VERSION == (3, 12) else 1)

    def _op_return_value(self, _: Any) -> None:
        self._stop = "return"

    def _op_return_const(self, op: Any) -> None:
        self._push(op.argval)
        self._stop = "return"

    def _op_return_generator(self, _: Any) -> None:
        self._push(None)

    def _op_yield_value(self, _: Any) -> None:
        self._stop = "yield"

    def _op_yield_from(self, op: Any) -> None:
        self._pop()
        if self._advance():
            self._stop, self._next = "yield", self._current
        else:
            self._op_end_send(op)

    def _op_send(self, op: Any) -> None:
        self._pop()
        if not self._advance():
            if _VERSION == (3, 11):
                self._op_end_send(op)
            self._jump(op)

    def _op_end_send(self, _: Any) -> None:
        del self._stack[-2]

    # Calls and functions

    def _call(self, slots: int, keywords: tuple[str, ...] = ()) -> None:
        function, *values = (each for each in self._take(slots) if each is not _NULL)
        self._push(self._python.call(function, *split_call(values, keywords)))

    def _op_kw_names(self, op: Any) -> None:
        self._keywords = self.code.co_consts[op.arg]

    def _op_call(self, op: Any) -> None:
        keywords, self._keywords = self._keywords, ()
        self._call(op.arg + 2, keywords)

    _op_call_method = _op_call

    def _op_call_kw(self, op: Any) -> None:
        self._call(op.arg + 2, self._pop())

    def _op_call_function(self, op: Any) -> None:
        self._call(op.arg + 1)

    def _op_call_function_kw(self, op: Any) -> None:
        self._call(op.arg + 1, self._pop())

    def _op_call_function_ex(self, op: Any) -> None:
        named = self._python.call(dict, [self._pop()]) if op.arg & 1 else {}
        values = list(self._python.iterate(self._pop()))
        (function,) = (x for x in self._take(1 + (_VERSION >= (3, 11))) if x is not _NULL)
        self._push(self._python.call(function, values, named))

    def _op_make_function(self, op: Any) -> None:
        if _VERSION == (3, 10):
            self._pop()  # its qualified name
        code = self._pop()
        parts = {name: self._pop() for bit, name in _FUNCTION_PARTS.items() if (op.arg or 0) & bit}
        # 3.13 gives the closure afterwards, but a function cannot be made without one.
        parts.setdefault("closure", tuple(types.CellType() for _ in code.co_freevars))
        self._push(self._function(code, parts))

    def _op_set_function_attribute(self, op: Any) -> None:
        value, old = self._take(2)
        parts = {name: getattr(old, f"__{name}__") for name in _FUNCTION_PARTS.values()}
        self._push(self._function(old.__code__, parts | {_FUNCTION_PARTS[op.arg]: value}))

    def _function(self, code: types.CodeType, parts: dict[str, Any]) -> types.FunctionType:
        namespace = self.function.__globals__
        made = types.FunctionType(code, namespace, None, parts.get("defaults"), parts["closure"])
        made.__kwdefaults__ = parts.get("kwdefaults")
        return made

    # `with`, `try` and `raise`

    def _op_before_with(self, _: Any) -> None:
        manager = self._pop()
        self._push(self._python.special(manager, "__exit__"))
        self._push(self._python.call_special(manager, "__enter__"))

    def _op_setup_with(self, op: Any) -> None:
        self._op_before_with(op)
        self._blocks.append((op.argval, len(self._stack) - 1))

    def _op_setup_finally(self, op: Any) -> None:
        self._blocks.append((op.argval, len(self._stack)))

    def _op_pop_block(self, _: Any) -> None:
        self._blocks.pop()

    def _enter_handler(self, error: Exception) -> bool:
        offset = self._listing.instructions[self._current].offset
        entry = next((x for x in self._listing.handlers if x.start <= offset < x.end), None)
        if self._blocks:
            target, depth = self._blocks.pop()
            self._stack[depth:] = [None, None, None, None, error, type(error)]
        elif entry:
            target = entry.target
            self._stack[entry.depth :] = [*[offset] * entry.lasti, error]
        else:
            return False
        self._next = self._listing.index_of_offset[target]
        return True

    def _op_push_exc_info(self, _: Any) -> None:
        self._stack.insert(-1, None)

    def _op_pop_except(self, _: Any) -> None:
        self._take(3 if _VERSION == (3, 10) else 1)

    def _op_check_exc_match(self, _: Any) -> None:
        kinds = self._pop()
        self._push(self._python.call(isinstance, [self._stack[-1], kinds]))

    def _op_jump_if_not_exc_match(self, op: Any) -> None:
        if not self._python.call(issubclass, self._take(2)):
            self._jump(op)

    def _op_load_assertion_error(self, _: Any) -> None:
        self._push(AssertionError)

    def _op_reraise(self, _: Any) -> None:
        raise self._stack[-2 if _VERSION == (3, 10) else -1]

    def _op_raise_varargs(self, op: Any) -> None:
        if not op.arg:
            self._python.refuse("raises an error again")
        error = self._take(op.arg)[0]
        error = self._python.call(error, ()) if isinstance(error, type) else error
        self._python.require_own(error, "raises an error that it did not make")
        raise self._python.expected(error)
