"""The native functions and methods that a formula may call. Any other stops the trace."""

import abc
import collections
import enum
import functools
import itertools
import math
import operator
import sys
import types
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from npu_ops._fuse.capture.python import containers
from npu_ops._fuse.capture.python.guards import ABSENT, find_in_classes

if TYPE_CHECKING:
    from npu_ops._fuse.capture.python.interpreter import Interpreter

Rule = Callable[..., Any]
"""It takes the interpreter, and then the call's own arguments."""

_RULES: dict[int, Rule] = {}
_SIGNS = {
    **{"add": "+", "sub": "-", "mul": "*", "truediv": "/", "floordiv": "//", "mod": "%"},
    **{"pow": "**", "matmul": "@", "and_": "&", "or_": "|", "xor": "^", "iadd": "+="},
    **{"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="},
}


class Identity(int):
    """What `id()` gives. It may serve as a key, but not as a number, which no check could hold."""

    owner: Any


def rule_for(function: Any) -> Rule | None:
    return _RULES.get(id(function))


def _rule(*functions: Any) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        _RULES.update(dict.fromkeys(map(id, functions), rule))
        return rule

    return register


def _family(*functions: Any) -> Callable[[Rule], Rule]:
    """As `_rule`, for a rule whose first argument is the function that it stands for."""

    def register(rule: Rule) -> Rule:
        _RULES.update({id(each): functools.partial(rule, each) for each in functions})
        return rule

    return register


def call_method(
    python: "Interpreter", method: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    """A native method, whose object is the first argument."""
    base, owner = method.__objclass__, args[0]
    if method.__name__ == "__getattribute__" and base in (object, dict, types.ModuleType):
        return python.stored_attribute(*args)
    if containers.has_rules(base):
        return containers.call_method(python, method, args, kwargs)
    if python.is_constant(owner) or (isinstance(owner, enum.Enum) and base in (int, str)):
        is_comparison = method.__name__ in ("__eq__", "__ne__")
        rest = [
            x if is_comparison and isinstance(x, enum.Enum) else _listed(python, x)
            for x in args[1:]
        ]
        if not isinstance(owner, type):
            return python.natively(method, owner, *rest, **python.data(dict(kwargs)))
    return python.refuse_call(method)


def _listed(python: "Interpreter", value: Any, leaf: Callable[[Any], Any] | None = None) -> Any:
    """As data, with an iterator's items in a list."""
    is_iterator = containers.is_iterator(value)
    return python.data(list(python.iterate(value)) if is_iterator else value, leaf)


# Numbers and strings

_MATH = [each for each in vars(math).values() if callable(each) and not isinstance(each, type)]


@_family(*_MATH, int, float, complex, str, repr, ascii, format, round, divmod, range, ord, chr)
@_family(operator.index, sys.getfilesystemencoding)
def _on_constants(function: Any, python: "Interpreter", /, *args: Any, **kwargs: Any) -> Any:
    return function(*(_listed(python, each) for each in args), **python.data(kwargs))


@_family(*(getattr(operator, name) for name in _SIGNS))
def _operator(function: Any, python: "Interpreter", a: Any, b: Any) -> Any:
    return python.binary(_SIGNS[function.__name__], a, b)


@_rule(pow)
def _power(python: "Interpreter", base: Any, exponent: Any) -> Any:
    return python.binary("**", base, exponent)


@_family(abs, operator.neg)
def _unary(function: Any, python: "Interpreter", value: Any) -> Any:
    return python.unary(function.__name__, value)


@_rule(bool, operator.truth)
def _truth(python: "Interpreter", value: Any = False) -> bool:
    return python.truth(value)


@_family(sum, math.prod)
def _total(function: Any, python: "Interpreter", items: Any, start: Any = ABSENT) -> Any:
    values = [int(function is math.prod) if start is ABSENT else start, *python.iterate(items)]
    is_compensated = function is sum and sys.version_info >= (3, 12)
    if is_compensated and {python.type_of(each) for each in values} in ({float}, {int, float}):
        return sum(python.data(values[1:]), python.constant(values[0]))
    return functools.reduce(
        lambda a, b: python.binary("+" if function is sum else "*", a, b), values
    )


@_family(min, max, sorted)
def _ordering(function: Any, python: "Interpreter", /, *args: Any, **kwargs: Any) -> Any:
    key = kwargs.pop("key", None)

    def rank(value: Any) -> Any:
        return python.data(value if key is None else python.call(key, [value]), python.number)

    items = python.iterate(args[0]) if len(args) == 1 else args
    return function(items, key=rank, **python.data(kwargs))


# Containers and iterators


@_family(list, tuple, enumerate, itertools.islice, itertools.pairwise)
def _of_one_iterable(function: Any, python: "Interpreter", /, *args: Any, **kwargs: Any) -> Any:
    return function(*map(python.iterate, args[:1]), *python.data(args[1:]), **python.data(kwargs))


@_family(zip, itertools.chain, itertools.product, itertools.zip_longest)
def _of_iterables(function: Any, python: "Interpreter", /, *args: Any, **kwargs: Any) -> Any:
    return function(*map(python.iterate, args), **python.data(kwargs))


@_family(set, frozenset)
def _set(function: Any, python: "Interpreter", items: Any = ()) -> Any:
    return function(map(python.key, python.iterate(items)))


@_family(dict, collections.OrderedDict)
def _dict(function: Any, python: "Interpreter", source: Any = (), /, **kwargs: Any) -> Any:
    return function(containers.pairs(python, source), **kwargs)


@_family(slice, functools.partial, types.SimpleNamespace)
def _holder(function: Any, python: "Interpreter", /, *args: Any, **kwargs: Any) -> Any:
    # Natively, a namespace would copy from a dict that it is given, and a partial from a partial.
    if args and (function is types.SimpleNamespace or isinstance(args[0], functools.partial)):
        python.refuse_call(function)
    return function(*args, **kwargs)


@_rule(itertools.repeat)
def _repeat(python: "Interpreter", value: Any, times: Any) -> Any:
    return itertools.repeat(value, python.constant(times))


@_rule(tuple.__new__)
def _named_tuple(python: "Interpreter", kind: Any, items: Any) -> Any:
    return tuple.__new__(kind, python.iterate(items))


@_family(len, reversed, operator.getitem)
def _by_method(function: Any, python: "Interpreter", owner: Any, *args: Any) -> Any:
    if function is reversed and python.special(owner, "__reversed__") is ABSENT:
        count = python.constant(python.call(len, [owner]))
        return (python.item(owner, index) for index in reversed(range(count)))
    return python.call_special(owner, f"__{function.__name__}__", *args)


@_rule(iter)
def _iter(python: "Interpreter", value: Any) -> Any:
    return python.iterate(value)


@_rule(next)
def _next(python: "Interpreter", iterator: Any, *default: Any) -> Any:
    if not containers.is_iterator(iterator):
        python.refuse("advances an iterator. Pass its next value as an argument")
    return python.natively(next, python.iterate(iterator), *default)


@_family(any, all)
def _any_or_all(function: Any, python: "Interpreter", items: Any) -> Any:
    return function(map(python.truth, python.iterate(items)))


@_rule(map)
def _map(python: "Interpreter", function: Any, *iterables: Any) -> Iterator[Any]:
    rows = zip(*map(python.iterate, iterables), strict=False)
    return (python.call(function, row) for row in rows)


@_rule(filter)
def _filter(python: "Interpreter", function: Any, items: Any) -> Iterator[Any]:
    test = bool if function is None else function
    return (each for each in python.iterate(items) if python.truth(python.call(test, [each])))


@_rule(functools.reduce)
def _reduce(python: "Interpreter", function: Any, items: Any, *first: Any) -> Any:
    return functools.reduce(
        lambda *pair: python.call(function, pair), python.iterate(items), *first
    )


# Objects and types


@_rule(getattr)
def _getattr(python: "Interpreter", owner: Any, name: Any, default: Any = ABSENT) -> Any:
    try:
        return python.attribute(owner, python.constant(name))
    except AttributeError as error:
        if default is ABSENT or not python.may_catch(error):
            raise
        return default


@_rule(hasattr)
def _hasattr(python: "Interpreter", owner: Any, name: Any) -> bool:
    missing = object()
    return _getattr(python, owner, name, missing) is not missing


@_rule(setattr)
def _setattr(python: "Interpreter", owner: Any, name: Any, value: Any) -> None:
    python.set_attribute(owner, python.constant(name), value)


@_family(object.__setattr__, types.SimpleNamespace.__setattr__)
def _store(function: Any, python: "Interpreter", owner: Any, name: Any, value: Any) -> None:
    python.require_own(owner, f"assigns the attribute `{name}`")
    found = python.guards.class_attribute(type(owner).__mro__, python.constant(name))
    if type(found) is property:
        python.call(python.attribute(found, "fset"), [owner, value])
    elif type(found) is types.MemberDescriptorType or not hasattr(type(found), "__set__"):
        function(owner, name, value)
    else:
        python.refuse_call(type(found))


@_rule(object.__init__)
def _nothing(python: "Interpreter", owner: Any) -> None:
    return None


@_rule(object.__eq__)
def _equal(python: "Interpreter", a: Any, b: Any) -> Any:
    return NotImplemented  # so the interpreter tries the other operand, and then identity


@_rule(object.__ne__)
def _unequal(python: "Interpreter", a: Any, b: Any) -> Any:
    equal = python.call_special(a, "__eq__", b)
    return equal if equal is NotImplemented else not python.truth(equal)


@_rule(vars)
def _vars(python: "Interpreter", owner: Any) -> Any:
    return python.attribute(owner, "__dict__")


@_rule(globals)
def _globals(python: "Interpreter") -> Any:
    namespace = python.frames[-1].function.__globals__
    python.guards.adopt(python.guards.constant(namespace), namespace)
    return namespace


@_rule(callable)
def _callable(python: "Interpreter", value: Any) -> bool:
    return callable(value)


@_rule(type)
def _type(python: "Interpreter", value: Any) -> type:
    return python.type_of(value)


@_rule(id)
def _id(python: "Interpreter", value: Any) -> Identity:
    identity = Identity(id(python.guards.original(value)))
    identity.owner = value
    if variable := python.guards.variable(value):
        python.guards.adopt(f"id({variable})", identity)
    return identity


def _each_class(classes: Any) -> Iterable[Any]:
    if type(classes) is types.UnionType:
        classes = classes.__args__
    return (
        [x for each in classes for x in _each_class(each)] if type(classes) is tuple else [classes]
    )


def is_subclass(python: "Interpreter", kind: type, parent: Any) -> bool:
    for name in "__instancecheck__", "__subclasscheck__":
        check = find_in_classes(type(parent).__mro__, name)
        if check is not vars(type)[name] and check is not vars(abc.ABCMeta)[name]:
            python.refuse(f"tests for a `{type(parent).__name__}`. Test for a plain class")
    return issubclass(kind, parent)


@_rule(isinstance)
def _isinstance(python: "Interpreter", value: Any, classes: Any) -> bool:
    return any(python.is_instance(value, each) for each in _each_class(classes))


@_rule(issubclass)
def _issubclass(python: "Interpreter", kind: Any, classes: Any) -> bool:
    return any(is_subclass(python, kind, each) for each in _each_class(classes))


@_rule(super)
def _super(python: "Interpreter", *args: Any) -> Any:
    if not args:
        frame = python.frames[-1]
        first = frame.variables[name := frame.code.co_varnames[0]]
        owner = first.cell_contents if name in frame.code.co_cellvars else first
        args = python.cell_contents(frame.variables["__class__"]), owner
    return super(*args)


@_rule(ContextVar.get)
def _context(python: "Interpreter", owner: Any, *default: Any) -> Any:
    given = python.data(default)
    source = f"{python.guards.variable(owner)}.get(*{python.guards.constant(given)})"
    return python.read(source, owner.get(*given))
