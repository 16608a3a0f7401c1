"""Turns each read of the program's state into a check that later calls must pass.

An object is *outside* if it existed before the call. Every outside object reaches the interpreter
through `Guards.read`, which gives it a variable in the script. Any other object was made by the
call, which may therefore change it.
"""

import contextlib
import enum
import keyword
import types
from collections.abc import Iterable, Iterator
from typing import Any, Protocol

from npu_ops._fuse.python_source import Script, Untraceable

MOST_CHECKS = 4000
ABSENT: Any = object()

# Such an object is its own variable, since a check has compared its identity.
_BY_IDENTITY = (
    type,
    types.ModuleType,
    types.BuiltinFunctionType,
    types.MethodDescriptorType,
    types.WrapperDescriptorType,
    property,
    enum.Enum,
)
_SINGLETONS = (type(None), bool, type(...), type(NotImplemented))
_IMMUTABLE_TYPE = 1 << 8


def find_in_classes(classes: Iterable[type], name: str) -> Any:
    """What the first of the classes that defines `name` stores under it. It runs no descriptor."""
    return next((vars(each)[name] for each in classes if name in vars(each)), ABSENT)


def attribute_source(owner: str, name: str) -> str:
    is_a_word = name.isascii() and name.isidentifier() and not keyword.iskeyword(name)
    return f"{owner}.{name}" if is_a_word else f"getattr({owner}, {name!r})"


def _same(a: Any, b: Any) -> bool:
    return type(a) is type(b) and repr(a) == repr(b)  # which tells 0.0 from -0.0, and 1 from 1.0


class Reader(Protocol):
    def is_constant(self, value: Any) -> bool:
        """Whether the value cannot change, and so is compared by value."""

    def stand_in(self, source: str, value: Any) -> Any:
        """What takes the place of a value that has checks of its own, or else ABSENT."""


class Guards:
    def __init__(self, script: Script, reader: Reader) -> None:
        self.script, self.constant = script, script.constant
        self.has_floats = False
        self._reader = reader
        self._variables: dict[int, tuple[str, Any, Any]] = {}
        self._results: dict[str, Any] = {}
        self._value_checks: set[str] = set()
        self._hashed: dict[str, None] = {}

    def variable(self, value: Any) -> str | None:
        """The script's name for an outside object, or None if the call made the object."""
        if id(value) in self._variables:
            return self._variables[id(value)][0]
        return self.constant(value) if issubclass(type(value), _BY_IDENTITY) else None

    def adopt(self, variable: str, value: Any, original: Any = ABSENT) -> None:
        """Names an outside object, or a stand-in for the outside object `original`."""
        self._variables[id(value)] = variable, value, value if original is ABSENT else original

    def original(self, value: Any) -> Any:
        return self._variables[id(value)][2] if id(value) in self._variables else value

    def require(self, condition: str) -> None:
        self.script.require(condition)
        if len(self.script.checks) > MOST_CHECKS:
            self.script.checks.clear()
            raise Untraceable(f"it needs more than {MOST_CHECKS} checks. Fuse its parts")

    def require_value(self, condition: str) -> None:
        """For a check on a number, a length or a string, which may differ at every call."""
        self.require(condition)
        self._value_checks.add(next(reversed(self.script.checks)))

    def read(self, source: str, value: Any) -> Any:
        """What the interpreter uses for `value`, which the code `source` gives at each call."""
        if source not in self._results:
            self._results[source] = self._first_read(source, value)
        return self._results[source]

    @contextlib.contextmanager
    def reading_afresh(self) -> Iterator[None]:
        """Inside the block, the reader also sees what has been read before."""
        before, self._results = self._results, {}
        try:
            yield
        finally:
            self._results = before

    def pin(self, value: Any) -> None:
        """Later calls must have this very object."""
        if (variable := self.variable(value)) not in (None, self.constant(value)):
            self.require(f"{variable} is {self.constant(value)}")

    def note_hashed(self, variable: str) -> None:
        """Objects that are distinct keys of a set or a dict must stay distinct."""
        for other in self._hashed if variable not in self._hashed else ():
            self.require(f"{variable} is not {other}")
        self._hashed[variable] = None

    def class_attribute(self, classes: tuple[type, ...], name: str) -> Any:
        """As `find_in_classes`, with checks that no class gains, loses or changes the attribute."""
        found = find_in_classes(classes, name)
        if type(found) in (types.FunctionType, property) and classes == classes[0].__mro__:
            return self.read(attribute_source(self.constant(classes[0]), name), found)
        for each in classes:
            is_fixed = each.__flags__ & _IMMUTABLE_TYPE
            if name in vars(each):
                source = f"{self.constant(each)}.__dict__[{name!r}]"
                if is_fixed and not self._reader.is_constant(found):
                    self.adopt(self.constant(found), found)
                return found if is_fixed else self.read(source, found)
            if not is_fixed:
                self.require(f"{name!r} not in {self.constant(each)}.__dict__")
        return ABSENT

    def same_path(self) -> Script:
        """The checks on types and flags alone.

        While they hold, a function that was refused would most likely be refused again. Leaving out
        numbers keeps a counter from causing a new trace at each call.
        """
        script = self.script.sibling()
        script.checks = {x: None for x in self.script.checks if x not in self._value_checks}
        return script

    def forget_objects(self) -> None:
        """Once the call has been traced, so that the checks keep none of its objects alive."""
        self._variables.clear()
        self._results.clear()
        del self._reader

    def _first_read(self, source: str, value: Any) -> Any:
        kind, constant = type(value), self.constant
        if (stand_in := self._reader.stand_in(source, value)) is not ABSENT:
            return stand_in
        if kind in _SINGLETONS:
            self.require(f"{source} is {constant(value)}")
        elif issubclass(kind, _BY_IDENTITY) or _is_made_once(value):
            self.require(f"{source} is {constant(value)}")
            self.adopt(constant(value), value)
        elif self._reader.is_constant(value):
            self._compare(source, value)
        elif known := self.variable(value):
            self.require(f"{source} is {known}")
        else:
            return self._read_object(source, value)
        return value

    def _compare(self, source: str, value: Any) -> None:
        kind, held = type(value), self.constant(value)
        self.has_floats |= "float" in kind.__name__
        if kind in (int, str) or (kind is float and abs(value) > 0):
            self.require_value(f"type(v := {source}) is {kind.__name__} and v == {held}")
        else:
            self.require_value(f"(v := {source}) is {held} or {self.constant(_same)}(v, {held})")

    def _read_object(self, source: str, value: Any) -> Any:
        kind, variable = type(value), f"v{len(self.script.checks)}"
        self.script.define(variable, source)
        self.require(f"type({variable}) is {self.constant(kind)}")
        # A tuple or a bound method cannot change, so the interpreter gets a copy of its own.
        if kind is tuple:
            self.require_value(f"len({variable}) == {len(value)}")
            return tuple(self.read(f"{variable}[{at}]", each) for at, each in enumerate(value))
        if kind is types.MethodType:
            function = self.read(f"{variable}.__func__", value.__func__)
            return types.MethodType(function, self.read(f"{variable}.__self__", value.__self__))
        if kind is slice:
            parts = ("start", "stop", "step")
            return slice(*(self.read(f"{variable}.{x}", getattr(value, x)) for x in parts))
        self.adopt(variable, value)
        return value


def _is_made_once(value: Any) -> bool:
    """A nested function or a lambda may be made anew for each call, so only its code is checked."""
    return (
        type(value) is types.FunctionType
        and "<" not in value.__qualname__ + value.__code__.co_name
        and not value.__closure__
    )
