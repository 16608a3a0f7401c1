"""Python's rules for attributes, calls and operators, with a check for all that they read.

Code that is written in Python is interpreted, whoever wrote it. Native code runs only where a rule
says that it is safe, and only on *data*: constants, and containers of them that the call owns. So
no code of the user's ever runs natively here, and nothing outside the call is changed.
"""

import contextlib
import enum
import functools
import importlib.util
import inspect
import operator
import sys
import threading
import types
from collections import OrderedDict, namedtuple
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, NoReturn, TypeVar

from npu_ops._fuse.capture.python import containers, safe_builtins
from npu_ops._fuse.capture.python.frames import Frame
from npu_ops._fuse.capture.python.guards import ABSENT, Guards, attribute_source, find_in_classes
from npu_ops._fuse.python_objects import LIBRARIES, package_of, summary_of
from npu_ops._fuse.python_source import RefusedLine, Script, Untraceable

MOST_INSTRUCTIONS = 200_000
MOST_DEPTH = 60

Error = TypeVar("Error", bound=BaseException)

_ARITHMETIC = {
    **{"+": "add", "-": "sub", "*": "mul", "/": "truediv", "//": "floordiv", "%": "mod"},
    **{"**": "pow", "@": "matmul", "<<": "lshift", ">>": "rshift", "&": "and", "|": "or"},
    "^": "xor",
}
# For each sign, its method and the method that Python tries on the right operand.
OPERATORS = {
    **{sign: (f"__{name}__", f"__r{name}__") for sign, name in _ARITHMETIC.items()},
    **{f"{sign}=": (f"__i{name}__", f"__r{name}__") for sign, name in _ARITHMETIC.items()},
    **{"==": ("__eq__", "__eq__"), "<": ("__lt__", "__gt__"), "<=": ("__le__", "__ge__")},
    **{"!=": ("__ne__", "__ne__"), ">": ("__gt__", "__lt__"), ">=": ("__ge__", "__le__")},
}
_CONSTANTS = (
    *(type(None), type(...), type(NotImplemented), types.UnionType),
    *(bool, int, float, complex, str, bytes, range),
)
_NATIVE_METHODS = (types.MethodDescriptorType, types.WrapperDescriptorType)
_FIELDS = (
    types.MemberDescriptorType,
    types.GetSetDescriptorType,
    type(namedtuple("Pair", "first").first),  # type: ignore[attr-defined]
)
# The native types whose attributes are looked up in the usual way.
_USUAL_LOOKUP = (
    *(object, type, types.ModuleType, types.SimpleNamespace, types.MethodType, threading.local),
    *(dict, list, tuple, set, frozenset, slice, functools.partial, BaseException, *_CONSTANTS),
    *(ContextVar, property, types.BuiltinFunctionType),
)


class Rule:
    """A callable value that the interpreter made, and runs natively."""

    __slots__ = ("run",)

    def __init__(self, run: Callable[..., Any]) -> None:
        self.run = run


class Interpreter:
    """Runs one call. A subclass adds rules for more kinds of value."""

    def __init__(self, script: Script) -> None:
        self.guards = Guards(script, self)
        self.read = self.guards.read
        self.frames: list[Frame] = []
        self._instructions = 0
        self._expected: list[BaseException] = []

    def close(self) -> None:
        """Lets go of the call's objects. An error's traceback would hold them in a cycle."""
        self._expected.clear()
        self.guards.forget_objects()

    # What a subclass may extend

    def is_constant(self, value: Any) -> bool:
        """Whether the value cannot change, and native code answers every question about it."""
        return type(value) in _CONSTANTS or type(value) is type

    def is_number(self, value: Any) -> bool:
        """Whether arithmetic may take the value as it is."""
        return self.is_constant(value)

    def pinned(self, value: Any) -> Any:
        """The constant that the value stands for in this call, or else the value itself."""
        return value

    def type_of(self, value: Any) -> type:
        """The type that the value would have if the function ran as it is written."""
        return int if type(value) is safe_builtins.Identity else type(value)

    def is_instance(self, value: Any, kind: type) -> bool:
        return safe_builtins.is_subclass(self, self.type_of(value), kind)

    def is_updated_in_place(self, value: Any) -> bool:
        """Whether `owner.name += ...` stores back the very object that it read."""
        return False

    def stand_in(self, source: str, value: Any) -> Any:
        """What takes the place of an outside value that has checks of its own, or else ABSENT."""
        return ABSENT

    # Refusing

    def refuse(self, what: str) -> NoReturn:
        """`what` continues a sentence whose subject is the user's line."""
        raise RefusedLine(f"{self.place()} {what}")

    def refuse_call(self, function: Any) -> NoReturn:
        self.refuse(
            f"calls `{describe(function)}`, which may read or change Python's state. Call it "
            "outside, and pass its result as an argument"
        )

    def place(self) -> str:
        """The innermost line that is running, outside the standard library and torch if any is."""
        own = [x for x in self.frames if package_of(x.function) not in LIBRARIES] or self.frames
        return f"{own[-1].code.co_filename}:{own[-1].line}" if own else "it"

    def require_own(self, value: Any, what: str) -> None:
        if self.guards.variable(value):
            self.refuse(
                f"{what}, which outlives the call. Do that outside, or update a tensor in place"
            )

    def count_instruction(self) -> None:
        self._instructions += 1
        if self._instructions > MOST_INSTRUCTIONS:
            self.refuse(f"is reached after {MOST_INSTRUCTIONS} steps of Python. Fuse its parts")

    @contextlib.contextmanager
    def running(self, frame: Frame) -> Iterator[None]:
        if len(self.frames) >= MOST_DEPTH:
            self.refuse(f"is more than {MOST_DEPTH} calls deep. Fuse its parts")
        self.frames.append(frame)
        try:
            yield
        except Untraceable:
            raise
        except Exception as error:
            if self.may_catch(error) and len(self.frames) > 1:
                raise
            raise RefusedLine(f"{self.place()} {self.explain(error)}") from error
        finally:
            self.frames.pop()

    def explain(self, error: Exception) -> str:
        return f"cannot be traced ({summary_of(error)})"

    def expected(self, error: Error) -> Error:
        """Marks an error that the function would meet too if it ran as it is written."""
        self._expected.append(error)
        return error

    def may_catch(self, error: BaseException) -> bool:
        """Any other error may come from tracing itself, so the function must not handle it."""
        return any(error is each for each in self._expected)

    # Data

    def data(self, value: Any, leaf: Callable[[Any], Any] | None = None) -> Any:
        """A copy that native code may look into. `leaf` vets what is not a container."""
        kind = self.type_of(value)
        if kind is slice:
            return slice(*self.data((value.start, value.stop, value.step), leaf))
        if kind in (dict, OrderedDict):
            return kind(self.data(list(containers.pairs(self, value)), leaf))
        if containers.is_collection(kind):
            items = [self.data(each, leaf) for each in self.iterate(value)]
            return containers.like(value, items)
        return (leaf or self.constant)(value)

    def constant(self, value: Any) -> Any:
        if not self.is_constant(value := self.pinned(value)):
            self.refuse(
                f"computes with a `{self.type_of(value).__name__}`, which has no rule here. Pass "
                "a number or a tensor in its place"
            )
        return value

    def number(self, value: Any) -> Any:
        return value if self.is_number(value) else self.constant(value)

    def key(self, value: Any) -> Any:
        """The value, once it is known that hashing and comparing it run no code of the user's."""
        if type(value) is tuple:
            return tuple(map(self.key, value))
        if self.is_constant(value := self.pinned(value)) or isinstance(value, enum.Enum):
            return value
        if type(value) is safe_builtins.Identity:
            self.key(value.owner)
        elif not self.hashes_by_identity(value):
            self.constant(value)
        elif variable := self.guards.variable(value):
            self.guards.note_hashed(variable)
        return value

    def hashes_by_identity(self, value: Any) -> bool:
        names = "__hash__", "__eq__"
        return all(find_in_classes(type(value).__mro__, x) is vars(object)[x] for x in names)

    def natively(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except (LookupError, StopIteration) as error:
            raise self.expected(error) from None

    # Variables

    def cell_contents(self, cell: types.CellType) -> Any:
        variable = self.guards.variable(cell)
        value = cell.cell_contents
        return self.read(f"{variable}.cell_contents", value) if variable else value

    def global_value(self, function: Any, name: str) -> Any:
        for namespace in function.__globals__, function.__builtins__:
            if type(namespace) is not dict:
                self.refuse("has globals that are not a plain dict")
            if name in namespace:
                return self.read(f"{self.guards.constant(namespace)}[{name!r}]", namespace[name])
            self.guards.require(f"{name!r} not in {self.guards.constant(namespace)}")
        raise NameError(name)

    def imported(self, function: types.FunctionType, name: str, level: int, whole: bool) -> Any:
        package = self.global_value(function, "__package__") if level else None
        name = importlib.util.resolve_name("." * level + name, package)
        modules = self.guards.constant(sys.modules)
        self.guards.require(f"({name!r} in {modules}) is {name in sys.modules}")
        if name not in sys.modules:
            self.refuse(f"imports `{name}` for the first time. Import it outside")
        name = name if whole else name.partition(".")[0]
        return self.read(f"{modules}[{name!r}]", sys.modules[name])

    # Attributes

    def attribute(self, owner: Any, name: str) -> Any:
        if type(owner) is super:
            return self._inherited(owner, name)
        lookup = find_in_classes(type(owner).__mro__, "__getattribute__")
        try:
            if type(lookup) is types.FunctionType:
                return self.call_special(owner, "__getattribute__", name)
            if lookup.__objclass__ not in _USUAL_LOOKUP and not self.is_constant(owner):
                self.refuse(f"reads `{name}` of a `{type(owner).__name__}`. Pass it as an argument")
            return self.stored_attribute(owner, name)
        except AttributeError as error:
            if not self.may_catch(error):
                raise
            if isinstance(owner, types.ModuleType) and "__getattr__" in vars(owner):
                return self.call(self.stored_attribute(owner, "__getattr__"), [name])
            if (fallback := self.special(owner, "__getattr__")) is ABSENT:
                raise
        return self.call(fallback, [name])

    def stored_attribute(self, owner: Any, name: str) -> Any:
        """As `object.__getattribute__` finds it."""
        classes, variable = type(owner).__mro__, self.guards.variable(owner)
        if name == "__class__":
            return self.type_of(owner)
        found = find_in_classes(classes, name)
        if type(found) in _FIELDS:
            return self._field(owner, name, found)
        if not inspect.isdatadescriptor(found):
            if isinstance(owner, type):
                if (own := self.guards.class_attribute(owner.__mro__, name)) is not ABSENT:
                    return self._bound(own, ABSENT, owner)
            elif (table := _instance_table(owner)) is not None:
                if name in table and variable:
                    return self.read(self._source(owner, name), table[name])
                if name in table:
                    return table[name]
                if variable:
                    self.guards.require(f"{name!r} not in {self._source(owner, '__dict__')}")
        if (found := self.guards.class_attribute(classes, name)) is ABSENT:
            raise self.expected(AttributeError(name))
        return self._bound(found, owner, type(owner))

    def _source(self, owner: Any, name: str) -> str:
        """Code that reads an outside object's attribute, and runs no `__getattribute__` of its."""
        variable = str(self.guards.variable(owner))
        if type(find_in_classes(type(owner).__mro__, "__getattribute__")) is types.FunctionType:
            return f"object.__getattribute__({variable}, {name!r})"
        return attribute_source(variable, name)

    def _field(self, owner: Any, name: str, field: Any) -> Any:
        value = field.__get__(owner, type(owner))
        if self.guards.variable(owner):
            return self.read(self._source(owner, name), value)
        # The other fields of a function or a generator lead to objects that no check has seen.
        if isinstance(owner, types.FunctionType | types.GeneratorType | BaseException):
            return self.data(value)
        return value

    def _inherited(self, parent: Any, name: str) -> Any:
        owner, kind = parent.__self__, parent.__self_class__
        later = kind.__mro__[kind.__mro__.index(parent.__thisclass__) + 1 :]
        if (found := self.guards.class_attribute(later, name)) is ABSENT:
            raise self.expected(AttributeError(name))
        return self._bound(found, ABSENT if owner is kind else owner, kind)

    def _bound(self, found: Any, owner: Any, kind: type) -> Any:
        """What a class's attribute gives for `owner`, or for the class itself if that is ABSENT."""
        if type(found) in (staticmethod, classmethod):
            function = self.read(f"{self.guards.variable(found)}.__func__", found.__func__)
            return function if type(found) is staticmethod else types.MethodType(function, kind)
        if type(found) in (types.FunctionType, *_NATIVE_METHODS):
            if owner is None:  # which a method cannot be bound to
                return functools.partial(found, owner)
            return found if owner is ABSENT else types.MethodType(found, owner)
        if type(found) is property:
            return found if owner is ABSENT else self.call(self.attribute(found, "fget"), [owner])
        if find_in_classes(type(found).__mro__, "__get__") is ABSENT:
            return found
        return self.call_special(found, "__get__", None if owner is ABSENT else owner, kind)

    def special(self, owner: Any, name: str) -> Any:
        """A method that Python looks for in the type alone, or ABSENT."""
        found = self.guards.class_attribute(type(owner).__mro__, name)
        return found if found is ABSENT else self._bound(found, owner, type(owner))

    def call_special(self, owner: Any, name: str, *args: Any) -> Any:
        if (method := self.special(owner, name)) is ABSENT:
            raise TypeError(f"a {self.type_of(owner).__name__} has no {name}")
        return self.call(method, args)

    def set_attribute(self, owner: Any, name: str, value: Any) -> None:
        if not self.guards.variable(owner):
            self.call_special(owner, "__setattr__", name, value)
        elif not self._stores_back(owner, name, value):
            self.require_own(owner, f"assigns the attribute `{name}`")

    def _stores_back(self, owner: Any, name: str, value: Any) -> bool:
        classes = type(owner).__mro__
        if not self.is_updated_in_place(value) or not self.has_usual_setattr(type(owner)):
            return False
        if type(self.guards.class_attribute(classes, name)) not in (object, *_FIELDS):
            return False
        return self.call(getattr, [owner, name, None]) is value

    def has_usual_setattr(self, kind: type) -> bool:
        return type(find_in_classes(kind.__mro__, "__setattr__")) is types.WrapperDescriptorType

    # Operators

    def item(self, owner: Any, key: Any) -> Any:
        return self.call_special(owner, "__getitem__", key)

    def identical(self, a: Any, b: Any) -> bool:
        first, second = self.guards.variable(a), self.guards.variable(b)
        if first and second and first != second:
            self.guards.require(f"{first} is not {second}")
        elif a is not b and self.type_of(a) is self.type_of(b) in (int, float, str, tuple):
            self.refuse("compares values with `is`. Use `==`")
        return a is b

    def truth(self, value: Any) -> bool:
        if self.is_number(value):
            return bool(value)
        for name in "__bool__", "__len__":
            if (method := self.special(value, name)) is not ABSENT:
                return bool(self.number(self.call(method, ())))
        return True

    def unary(self, name: str, value: Any) -> Any:
        if self.is_number(value):
            return getattr(operator, name)(value)
        return self.call_special(value, f"__{name}__")

    def binary(self, sign: str, a: Any, b: Any) -> Any:
        name, mirrored = OPERATORS[sign]
        if type(a) in (str, bytes) and sign in ("%", "%="):
            return a % self.data(b)
        if self.is_number(a) and self.is_number(b):
            return getattr(operator, name)(a, b)
        attempts = [(a, name, b), (b, mirrored, a)]
        if type(a) is not type(b) and type(a) in type(b).__mro__ and not name.startswith("__i"):
            attempts.reverse()
        if name.startswith("__i"):
            attempts.insert(1, (a, OPERATORS[sign[:-1]][0], b))
        for owner, method_name, other in attempts:
            if self.is_number(owner) or (method := self.special(owner, method_name)) is ABSENT:
                continue
            if (result := self.call(method, [other])) is not NotImplemented:
                return result
        if sign not in ("==", "!="):
            raise TypeError(f"no {sign} for {type(a).__name__} and {type(b).__name__}")
        return self.identical(a, b) == (sign == "==")

    def iterate(self, value: Any) -> Iterator[Any]:
        """An iterator that native code may advance."""
        if not containers.is_iterator(value):
            value = self.call_special(value, "__iter__")
        self.require_own(value, "advances an iterator")
        if not containers.is_iterator(value):
            self.refuse(f"iterates over a `{type(value).__name__}`. Pass a list in its place")
        return value  # type: ignore[no-any-return]

    # Calls

    def call(
        self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        kwargs, kind = kwargs or {}, type(function)
        if kind is Rule:
            return function.run(*args, **kwargs)
        if kind is types.MethodType:
            return self.call(function.__func__, [function.__self__, *args], kwargs)
        if kind is functools.partial:
            inner, first, named = (
                self.attribute(function, x) for x in ("func", "args", "keywords")
            )
            return self.call(inner, [*first, *args], {**self.call(dict, [named]), **kwargs})
        if rule := safe_builtins.rule_for(function):
            return rule(self, *args, **kwargs)
        if kind is types.FunctionType:
            return Frame(self, function, self._variables(function, args, kwargs)).start()
        if kind in _NATIVE_METHODS and args:
            return safe_builtins.call_method(self, function, args, kwargs)
        method = find_in_classes(kind.__mro__, "__call__")
        if method is vars(type)["__call__"]:
            return self._construct(function, args, kwargs)
        if type(method) is not types.FunctionType:
            self.refuse_call(function)
        return self.call(self.special(function, "__call__"), args, kwargs)

    def _construct(self, kind: type, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if issubclass(kind, BaseException) and kind.__module__ == "builtins":
            return kind(*self.data(tuple(args)))
        if hasattr(kind, "__del__"):
            self.refuse_call(kind)
        new = self.attribute(kind, "__new__")
        if new is object.__new__:
            made: Any = object.__new__(kind)
        elif type(new) is types.FunctionType:
            made = self.call(new, [kind, *args], kwargs)
        else:
            self.refuse_call(kind)
        initial = self.guards.class_attribute(kind.__mro__, "__init__")
        if kind in type(made).__mro__ and initial is not object.__init__:
            self.call(initial, [made, *args], kwargs)
        return made

    def _variables(
        self, function: types.FunctionType, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> dict[str, Any]:
        """The frame's first variables: the arguments, by name, and the closure's cells."""
        code, guards = function.__code__, self.guards
        cells = function.__closure__ or ()
        if variable := guards.variable(function):
            guards.require(f"{variable}.__code__ is {guards.constant(code)}")
            if variable != guards.constant(function):
                guards.require(f"{variable}.__globals__ is {guards.constant(function.__globals__)}")
            for index, cell in enumerate(cells):
                guards.adopt(f"{variable}.__closure__[{index}]", cell)
        count, named_count = code.co_argcount, code.co_argcount + code.co_kwonlyargcount
        names, extras = code.co_varnames[:named_count], list(code.co_varnames[named_count:])
        variables, left = dict(zip(names[:count], args, strict=False)), dict(kwargs)
        for name in names[code.co_posonlyargcount :]:
            if name in left and name in variables:
                raise TypeError(f"{code.co_name} got `{name}` twice")
            if name in left:
                variables[name] = left.pop(name)
        for index, name in enumerate(names):
            if name not in variables:
                place = (
                    ("__defaults__", index - count) if index < count else ("__kwdefaults__", name)
                )
                value = getattr(function, place[0])[place[1]]
                source = f"{variable}.{place[0]}[{place[1]!r}]"
                variables[name] = self.read(source, value) if variable else value
        if code.co_flags & inspect.CO_VARARGS:
            variables[extras.pop(0)] = tuple(args[count:])
        elif len(args) > count:
            raise TypeError(f"{code.co_name} got too many arguments")
        if code.co_flags & inspect.CO_VARKEYWORDS:
            variables[extras.pop(0)] = left
        elif left:
            raise TypeError(f"{code.co_name} got the unknown keywords {list(left)}")
        return variables | dict(zip(code.co_freevars, cells, strict=True))


def describe(function: Any) -> str:
    named = (type, types.BuiltinFunctionType, types.FunctionType, *_NATIVE_METHODS)
    name = (function if issubclass(type(function), named) else type(function)).__qualname__
    return (
        str(name)
        .removeprefix("_VariableFunctionsClass.")
        .replace("_lru_cache_wrapper", "lru_cache")
    )


def _instance_table(owner: Any) -> dict[str, Any] | None:
    lookup = threading.local if isinstance(owner, threading.local) else object
    try:
        return lookup.__getattribute__(owner, "__dict__")  # type: ignore[no-any-return]
    except AttributeError:
        return None
