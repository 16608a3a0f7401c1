"""Guards on what a function reaches besides its tensors and floats.

Only code that ran counts. From its globals, its closures and the arguments, this follows every
attribute that the code names and every item that it might take.
"""

import collections.abc
import contextlib
import dis
import enum
import functools
import inspect
import itertools
import keyword
import sys
import types
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from npu_ops._fuse.python_source import Script, Untraceable
from torch._subclasses.fake_tensor import is_fake

MOST_GUARDS = 1000
_LIBRARIES = {*sys.stdlib_module_names, "torch", "torch_npu", "numpy", "sympy", "mpmath", "npu_ops"}
_BY_IDENTITY = (
    type(None),
    bool,
    enum.Enum,
    torch.dtype,
    torch.memory_format,
    types.BuiltinFunctionType,
)
_BY_VALUE = (
    int,
    float,
    complex,
    str,
    bytes,
    np.generic,
    torch.device,
    slice,
    range,
    set,
    frozenset,
)
_ABSENT = object()
_IMPURE = "it stores a tensor outside itself. Return that, or update one in place"

Ran = dict[types.CodeType, dict[str, Any]]
"""Code, with its globals."""


@contextlib.contextmanager
def recording(ran: Ran | None) -> Iterator[None]:
    """Notes the code that runs on this thread. None pauses that."""

    def note(frame: types.FrameType, *_: Any) -> None:
        ran[frame.f_code] = frame.f_globals  # type: ignore[index]

    before = sys.gettrace()
    sys.settrace(None if ran is None else note)
    try:
        yield
    finally:
        sys.settrace(before)


@contextlib.contextmanager
def keeping_fakes_out(owners: Sequence[Any]) -> Iterator[None]:
    """Takes back any fake tensor that the block stores in an attribute of these, and refuses."""
    objects = [each for each in owners if not isinstance(each, torch.Tensor | type)]
    tables = [getattr(each, name, {}) for each in objects for name in ("__dict__", "_buffers")]
    before = [(table, dict(table)) for table in tables]
    try:
        yield
    finally:
        stored = [(*pair, key) for pair in before for key, x in pair[0].items() if is_fake(x)]
        for table, old, key in stored:
            del table[key]
            table.update({key: old[key]} if key in old else {})
    if stored:
        raise Untraceable(_IMPURE)


def _is_library(module: Any) -> bool:
    return str(module).partition(".")[0] in _LIBRARIES


def _same(a: Any, b: Any) -> bool:
    return type(a) is type(b) and repr(a) == repr(b)  # which tells 0.0 from -0.0, and 1 from 1.0


class Reached:
    def __init__(self, script: Script, ran: Ran) -> None:
        self.tensors: dict[int, list[str]] = collections.defaultdict(list)
        """By a tensor's id, the expressions that give it."""
        self.has_floats = False
        self.names: set[str] = {"__wrapped__"}
        self.strings: set[str] = set()
        self.builtins: set[str] = set()
        self._script, self._ran = script, ran
        self._seen: dict[int, tuple[str, Any]] = {}
        self._keys: dict[str, set[Any] | None] = {}
        self._count = 0
        self._globals: dict[tuple[int, str], dict[str, Any]] = {}
        for code, namespace in ran.items():
            module = str(namespace.get("__name__"))
            if not _is_library(module):
                self._scan(code, namespace)
            elif module.startswith("torch.nn.modules") and code.co_name != "__getattr__":
                self.names.update(code.co_names)

    @property
    def is_dynamic(self) -> bool:
        """Whether the code may read attributes that it does not name."""
        return (
            bool({"getattr", "hasattr", "vars", "AttributeError"} & self.builtins)
            or "__dict__" in self.names
        )

    def guard(self, roots: dict[str, Any]) -> None:
        for path, value in roots.items():
            self._visit(path, value, "")
        for (_, name), namespace in self._globals.items():
            self._visit(f"{self._script.constant(namespace)}[{name!r}]", namespace[name], name)

    def _scan(self, code: types.CodeType, namespace: dict[str, Any]) -> None:
        self.names.update(code.co_names)
        self.strings.update(each for each in code.co_consts if isinstance(each, str))
        found = [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]
        for name in self.strings & namespace.keys() if "globals" in code.co_names else ():
            self._globals[id(namespace), name] = namespace
        for this, key, use in itertools.zip_longest(found, found[1:], found[2:]):
            if this.opname == "IMPORT_NAME":
                near = f"{namespace.get('__package__')}.{this.argval}".rstrip(".")
                for name in {this.argval, near} & sys.modules.keys():
                    self._globals[id(sys.modules), name] = sys.modules
            if not this.opname.startswith("LOAD_") or this.opname == "LOAD_CONST":
                continue
            if this.opname == "LOAD_GLOBAL" and this.argval in namespace:
                self._globals[id(namespace), this.argval] = namespace
            elif this.opname == "LOAD_GLOBAL":
                self.builtins.add(this.argval)
            # A mapping that is only ever indexed by constants may change elsewhere.
            indexed = use and key.opname == "LOAD_CONST" and use.opname == "BINARY_SUBSCR"
            for name in this.argval if isinstance(this.argval, tuple) else [this.argval]:
                keys = self._keys.get(name, set())
                self._keys[name] = keys | {key.argval} if indexed and keys is not None else None

    def _visit(self, path: str, value: Any, name: str) -> None:
        self._count += 1
        if self._count > MOST_GUARDS:
            raise Untraceable(
                f"it reaches more than {MOST_GUARDS} values. Pass what it needs as arguments"
            )
        require, constant = self._script.require, self._script.constant
        if isinstance(value, torch.Tensor):
            if is_fake(value):
                raise Untraceable(_IMPURE)
            self.tensors[id(value)].append(path)
            require(f"isinstance({path}, {constant(torch.Tensor)})")
            if self.is_dynamic:
                require(f"list(vars({path})) == {constant(list(vars(value)))}")
            for own in sorted((self.names | self.strings) & vars(value).keys()):
                self._visit(f"vars({path})[{constant(own)}]", vars(value)[own], own)
        elif isinstance(value, _BY_IDENTITY):
            require(f"{path} is {constant(value)}")
        elif isinstance(value, _BY_VALUE):
            self.has_floats |= isinstance(value, float | np.floating)
            held = constant(value.copy() if isinstance(value, set) else value)
            require(f"(v := {path}) is {held} or {constant(_same)}(v, {held})")
        elif isinstance(value, np.ndarray):
            self.has_floats = True
            require(f"{path}.tobytes() == {constant(value.tobytes())}")
        elif isinstance(value, collections.abc.Mapping) and (keys := self._keys.get(name)):
            for key in keys:
                if key in value:
                    self._visit(f"{path}[{constant(key)}]", value[key], "")
                else:
                    require(f"{constant(key)} not in {path}")
        elif id(value) in self._seen and not isinstance(value, tuple):
            require(f"{path} is {self._seen[id(value)][0]}")
        else:
            self._seen[id(value)] = path, value
            for suffix, inner, label in self._inside(path, value):
                self._visit(path + suffix, inner, label)

    def _inside(self, path: str, value: Any) -> Iterator[tuple[str, Any, str]]:
        require, constant = self._script.require, self._script.constant
        if isinstance(value, types.FunctionType):
            yield from self._inside_function(path, value)
            return
        if isinstance(value, types.ModuleType | type):
            require(f"{path} is {constant(value)}")
            if _is_library(value.__module__ if isinstance(value, type) else value.__name__):
                return
        else:
            require(f"type({path}) is {constant(type(value))}")
        if isinstance(value, types.MethodType):
            yield from ((f".{name}", getattr(value, name), "") for name in ("__func__", "__self__"))
            return
        if isinstance(value, functools._lru_cache_wrapper) and value.cache_info().currsize:
            # As in `get_config().scale`, whose body does not run again.
            yield from [] if inspect.signature(value).parameters else [("()", value(), "")]
        if isinstance(value, functools.partial):
            yield from (
                (f".{name}", getattr(value, name), "") for name in ("func", "args", "keywords")
            )
        if isinstance(value, collections.abc.Mapping):
            require(f"list({path}) == {constant(list(value))}")
            yield from ((f"[{constant(key)}]", inner, "") for key, inner in value.items())
        elif isinstance(value, collections.abc.Sequence):
            require(f"len({path}) == {len(value)}")
            yield from ((f"[{index}]", inner, "") for index, inner in enumerate(value))
        yield from self._attributes(path, value)

    def _inside_function(
        self, path: str, function: types.FunctionType
    ) -> Iterator[tuple[str, Any, str]]:
        code = function.__code__
        self._script.require(f"{path}.__code__ is {self._script.constant(code)}")
        if code not in self._ran:
            return
        ours = not _is_library(function.__globals__.get("__name__"))
        for index, (name, cell) in enumerate(
            zip(code.co_freevars, function.__closure__ or (), strict=True)
        ):
            with contextlib.suppress(ValueError):  # for a cell that is empty
                # A library's decorator matters only for the function that it wraps.
                if ours or isinstance(cell.cell_contents, types.FunctionType):
                    yield f".__closure__[{index}].cell_contents", cell.cell_contents, name
        for name in ("__defaults__", "__kwdefaults__"):
            if ours and getattr(function, name):
                yield f".{name}", getattr(function, name), ""
        yield from (
            (f".{name}", vars(function)[name], name)
            for name in sorted(self.names & vars(function).keys())
        )

    def _attributes(self, path: str, value: Any) -> Iterator[tuple[str, Any, str]]:
        names, is_module = set(self.names), isinstance(value, torch.nn.Module)
        registered = [*value._parameters, *value._buffers, *value._modules] if is_module else []
        if self.is_dynamic:
            names |= self.strings | {*registered}
            names |= {name for name in getattr(value, "__dict__", ()) if name[0] != "_"}
        if is_module and not hasattr(value, "__iter__"):
            names -= {"_modules", "_parameters", "_buffers"}
        probed = self.strings if self.is_dynamic else set()
        probed = names if "AttributeError" in self.builtins else probed
        for name in sorted(names):
            special = name.startswith("__") and name != "__wrapped__"
            if special or not name.isidentifier() or keyword.iskeyword(name):
                continue
            stored = inspect.getattr_static(value, name, _ABSENT)
            if stored is _ABSENT:  # a thread-local or a proxy keeps its own table
                stored = getattr(value, "__dict__", {}).get(name, _ABSENT)
            if name in registered or (self._matters(stored) and hasattr(value, name)):
                yield f".{name}", getattr(value, name), name
            elif name in probed and not hasattr(value, name):
                self._script.require(f"not hasattr({path}, {name!r})")

    def _matters(self, stored: Any) -> bool:
        """Data does, and a method that ran. What a property reads is among the names."""
        if isinstance(stored, staticmethod | classmethod):
            stored = stored.__func__
        if isinstance(stored, types.FunctionType):
            return stored.__code__ in self._ran
        computed = hasattr(type(stored), "__get__") and not inspect.ismemberdescriptor(stored)
        return stored is not _ABSENT and (not computed or hasattr(stored, "__wrapped__"))
