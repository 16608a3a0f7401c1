"""The methods of lists, tuples, dicts and sets.

A container that the call made may be changed. One from outside may only be read: by a check on the
one item that is wanted, or else by a copy, with checks on all of its items.
"""

import itertools
import types
from collections import OrderedDict
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from npu_ops._fuse.capture.python.guards import ABSENT

if TYPE_CHECKING:
    from npu_ops._fuse.capture.python.interpreter import Interpreter

_MAPPINGS: list[Any] = [{}, OrderedDict()]
_VIEWS = {type(getattr(x, name)()) for x in _MAPPINGS for name in ("keys", "values", "items")}
_SEQUENCES: list[Any] = [[], (), "", "é", b"", range(0), {}.keys(), {}.values(), {}.items()]
_ITERATORS: set[type] = {
    *(type(make(each)) for each in _SEQUENCES + _MAPPINGS for make in (iter, reversed)),
    *(type(iter(set())), types.GeneratorType, zip, enumerate),
    *(itertools.chain, itertools.product, itertools.zip_longest, itertools.pairwise),
    *(itertools.islice, itertools.repeat),
}

# These move items about, and never look inside one.
_REARRANGING = {
    *("__iter__", "__reversed__", "__len__", "__getitem__", "keys", "values", "items", "get"),
    *("__add__", "__radd__", "__mul__", "__rmul__", "copy"),
}
_CHANGING = {
    *("append", "insert", "pop", "popitem", "clear", "reverse", "setdefault", "add", "discard"),
    *("__setitem__", "__delitem__", "extend", "update", "__iadd__"),
}
# These compare items, which must therefore be data.
_COMPARING = {
    *("__eq__", "__ne__", "__lt__", "__le__", "__gt__", "__ge__", "index", "count", "numel"),
    *("__and__", "__or__", "__sub__", "union", "intersection", "difference"),
    *("issubset", "issuperset", "isdisjoint"),
}
_TAKE_A_KEY = {
    *("__getitem__", "__setitem__", "__delitem__", "__contains__", "get", "pop", "setdefault"),
    *("add", "discard", "insert", "__mul__", "__rmul__"),
}


def is_iterator(value: Any) -> bool:
    return type(value) in _ITERATORS


def is_collection(kind: type) -> bool:
    """Whether the type's items are all that there is to one of its objects."""
    is_native_tuple = issubclass(kind, tuple) and kind.__module__.partition(".")[0] == "torch"
    return kind in (list, tuple, set, frozenset, *_VIEWS) or is_native_tuple or _is_named(kind)


def _is_named(kind: type) -> bool:
    return kind.__bases__ == (tuple,) and "_fields" in vars(kind)


def like(collection: Any, items: list[Any]) -> Any:
    kind = type(collection)
    if kind in _VIEWS:
        return items if "values" in kind.__name__ else dict.fromkeys(items).keys()
    return tuple(items) if _is_named(kind) else kind(items)


def has_rules(kind: type) -> bool:
    return kind in (dict, OrderedDict) or is_collection(kind)


def pairs(python: "Interpreter", source: Any) -> Iterator[tuple[Any, Any]]:
    """The keys and values that `dict(source)` would take."""
    if (keys := python.special(source, "keys")) is not ABSENT:
        for key in python.iterate(python.call(keys, ())):
            yield python.key(key), python.item(source, key)
    else:
        for key, value in map(python.iterate, python.iterate(source)):
            yield python.key(key), value


def call_method(
    python: "Interpreter", method: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    name, base, (owner, *rest) = method.__name__, method.__objclass__, args
    is_keyed = base in (dict, OrderedDict, set, frozenset) or "keys" in base.__name__
    if name == "__contains__" and not is_keyed:
        return any(
            each is rest[0] or python.truth(python.binary("==", each, rest[0]))
            for each in python.iterate(owner)
        )
    if name in _TAKE_A_KEY and rest:
        rest[0] = python.key(rest[0]) if is_keyed else python.data(rest[0])
    if name in _COMPARING:
        if name.startswith("__") and not any(map(has_rules, type(rest[0]).__mro__)):
            return NotImplemented
        return getattr(python.data(owner), name)(*python.data(rest))
    if name in _CHANGING:
        return _change(python, method, owner, rest, kwargs)
    if kwargs or name not in (*_REARRANGING, "__contains__"):
        python.refuse_call(method)
    if name in ("__add__", "__radd__"):
        family = tuple if issubclass(base, tuple) else list
        if family not in type(rest[0]).__mro__:
            return NotImplemented
        rest[0] = _own_copy(python, family, rest[0])
    if python.guards.variable(owner):
        return _read(python, method, owner, rest)
    return python.natively(method, owner, *rest)


def _change(
    python: "Interpreter", method: Any, owner: Any, rest: list[Any], kwargs: Mapping[str, Any]
) -> Any:
    name = method.__name__
    is_update = name == "__setitem__" and python.is_updated_in_place(rest[1])
    if is_update and python.guards.variable(owner):
        reader = dict.get if isinstance(owner, dict) else list.__getitem__
        if python.call(reader, [owner, rest[0]]) is rest[1]:
            return None
    python.require_own(owner, f"changes a {type(owner).__name__}")
    if name == "update" and isinstance(owner, dict):
        rest = [list(pairs(python, each)) for each in rest]
    elif name == "update":
        rest = [[python.key(x) for x in python.iterate(each)] for each in rest]
    elif name in ("extend", "__iadd__"):
        rest = [list(python.iterate(each)) for each in rest]
    elif name == "__setitem__" and type(rest[0]) is slice:
        rest[1] = list(python.iterate(rest[1]))
    return python.natively(method, owner, *rest, **kwargs)


def _read(python: "Interpreter", method: Any, owner: Any, rest: list[Any]) -> Any:
    """A method of a container from outside."""
    name, base, guards = method.__name__, method.__objclass__, python.guards

    def source(own_name: str, *arguments: str) -> str:
        """Code that calls the base's method, which a subclass may have replaced."""
        listed = ", ".join([str(guards.variable(owner)), *arguments])
        return f"{guards.constant(getattr(base, own_name))}({listed})"

    if name == "__len__":
        guards.require_value(f"{source(name)} == {method(owner)}")
        return method(owner)
    is_mapping = issubclass(base, dict)
    if name == "__contains__" or (is_mapping and name in ("get", "__getitem__")):
        key, actual = _key_source(python, rest[0])
        is_there = base.__contains__(owner, actual)
        is_plain = type(owner) in (dict, OrderedDict)
        if name != "__getitem__" or not is_there or not is_plain:
            guards.require(f"{source('__contains__', key)} is {is_there}")
        if name == "__contains__":
            return is_there
        if is_there:
            item = f"{guards.variable(owner)}[{key}]" if is_plain else source("get", key)
            return python.read(item, base.get(owner, actual))
        if name == "get":
            return rest[1] if rest[1:] else None
        if (missing := python.special(owner, "__missing__")) is ABSENT:
            raise python.expected(KeyError(rest[0]))
        return python.call(missing, rest)
    if name == "__getitem__" and type(rest[0]) is int and -len(owner) <= rest[0] < len(owner):
        return python.read(source(name, str(rest[0])), method(owner, rest[0]))
    if is_mapping and name in ("keys", "__iter__", "__reversed__"):
        return method(base.fromkeys(map(python.key, _items(python, base.__iter__, owner))))
    return python.natively(method, _own_copy(python, base, owner), *rest)


def _items(python: "Interpreter", method: Any, owner: Any) -> tuple[Any, ...]:
    source = f"tuple({python.guards.constant(method)}({python.guards.variable(owner)}))"
    return python.read(source, tuple(method(owner)))  # type: ignore[no-any-return]


def _own_copy(python: "Interpreter", base: Any, owner: Any) -> Any:
    if not python.guards.variable(owner):
        return owner
    if base in _VIEWS:
        python.refuse("reads a view of a dict. Pass the dict in its place")
    items = _items(python, base.__iter__, owner)
    if issubclass(base, dict):
        return base(zip(map(python.key, items), _items(python, base.values, owner), strict=True))
    return base(map(python.key, items) if base in (set, frozenset) else items)


def _key_source(python: "Interpreter", key: Any) -> tuple[str, Any]:
    """Code for the key at each call, and the key as the outside container knows it."""
    if type(key) is tuple:
        parts = [_key_source(python, each) for each in key]
        return f"({''.join(f'{x}, ' for x, _ in parts)})", tuple(x for _, x in parts)
    if variable := python.guards.variable(key):
        return variable, python.guards.original(key)
    return repr(key) if type(key) is str else python.guards.constant(python.constant(key)), key
