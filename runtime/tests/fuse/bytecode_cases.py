"""Compares the fuser's interpreter with the Python that runs this program. It needs no torch.

Its argument is the folder of the package npu_ops.
"""

import collections
import contextlib
import dataclasses
import enum
import functools
import itertools
import math
import operator
import sys
import types

for name, folder in ("npu_ops", sys.argv[1]), ("npu_ops._fuse", f"{sys.argv[1]}/_fuse"):
    sys.modules[name] = types.ModuleType(name)  # in place of their __init__, which imports torch
    sys.modules[name].__path__ = [folder]

from npu_ops._fuse.capture.python.interpreter import Interpreter  # noqa: E402
from npu_ops._fuse.models.call_sites import called_globals  # noqa: E402
from npu_ops._fuse.python_source import MISS, Script, Untraceable  # noqa: E402

Point = collections.namedtuple("Point", "x y")
STATE = types.SimpleNamespace(n=3, items=[1, 2, 3], table={"a": 1}, log=[], point=Point(1, 2))
COUNT = 0


class Mode(enum.Enum):
    FAST = 1
    EXACT = 2


class Base:
    def value(self, extra=0):
        return STATE.n + extra

    @classmethod
    def make(cls):
        return cls()


class Derived(Base):
    def value(self, extra=1):
        return super().value(extra=extra) * (lambda: self.twice)()

    @property
    def twice(self):
        return super().value() * 2

    def __getattr__(self, name):
        if name == "virtual":
            return STATE.n
        raise AttributeError(name)

    def __radd__(self, other):
        return other + STATE.n


@dataclasses.dataclass(frozen=True)
class Frozen:
    a: int
    b: int = 2


def arithmetic():
    a, b = STATE.n, 2
    a += 1
    b, a = a**2 // 3 % 5, -a
    return a, +b, ~b, a << 2 | 1, a / 8, not a, 1 < b <= 9, a and b, a or b, a if b else None


def containers():
    first, *middle, last = [*STATE.items, *range(STATE.n)]
    table = {**STATE.table, "b": first, str(last): 2}
    table["b"] += 5
    del table["a"]
    middle[1:2] = (7, 8)
    middle += [last]
    return table, middle[::-1], middle[1:], {first, *middle}, 7 in middle, {"x": first, "y": last}


def comprehensions():
    n = STATE.n
    nested = [[n * i + j for j in range(i)] for i in STATE.items if i != 2]
    late = [f() for f in [lambda: n for n in range(2)]]  # noqa: B023
    return nested, late, n, {i: n for i in STATE.items}, {i % 2 for i in STATE.items}


def loops():
    total = 0
    for index, (a, b) in enumerate(zip(STATE.items, reversed(STATE.items), strict=True)):
        if index == 1:
            continue
        while a < STATE.n:
            a += 1
        total += a * b
        if total > 100:
            break
    else:
        total = -total
    return total


def generators():
    def inner(count):
        yield from range(count)
        return count

    def outer():
        yield (yield from inner(STATE.n))

    return list(outer()), any(x > 1 for x in outer()), next(iter(outer())), sum(outer())


def closures():
    count = STATE.n

    def bump(by=1, *more, scale=2, **named):
        nonlocal count
        count += by * scale + len(more) + len(named)

    bump()
    bump(2, 3, scale=4, other=1)
    bump(*[1], **{"scale": 3})
    functools.partial(bump, scale=5)(1)
    return count


def strings():
    n = STATE.n
    return f"{n}, {n!r:>4} {n / 7:.2f}", "%d" % n, "-".join(str(i) for i in STATE.items)  # noqa: UP031


def classes():
    made = Derived.make()
    made.own = 4
    point = Point(*STATE.point)._replace
    return (
        (made.value(), made.virtual, hasattr(made, "absent"), 1 + made, made.own, callable(point)),
        (isinstance(made, Base | int), type(made).__name__, Frozen(STATE.n).a, STATE.point.y),
        (Mode.FAST is Mode.EXACT, Mode.FAST == Mode.FAST, Mode.EXACT.value, made != made),
    )


def errors():
    seen = []
    for key in "a", "missing":
        try:
            try:
                seen.append(STATE.table[key])
            except IndexError:
                seen.append("wrong")
            finally:
                seen.append(STATE.n)
        except (TypeError, KeyError) as error:
            seen.append(isinstance(error, KeyError))
    with contextlib.nullcontext(STATE.n) as value, contextlib.nullcontext():
        assert value
        return seen, value


def library():
    from math import sqrt

    items = [*STATE.items, STATE.n]
    return (
        (sqrt(STATE.n), math.prod(items), sorted(items, key=lambda x: -x), max(items), min(1, 2)),
        (functools.reduce(operator.mul, items), list(map(abs, filter(None, items)))),
        (list(itertools.chain(items, "ab")), dict(zip("ab", items, strict=False)), sum([0.1] * 10)),
    )


def assigning_a_global():
    global COUNT
    COUNT += 1


def assigning_an_attribute():
    STATE.n += 1


def catching_the_refusal():
    try:
        STATE.log.append(1)
    except BaseException:
        return 0


def extending():
    log = STATE.log
    log += [1]


def defining_a_class():
    class Local:
        pass


def matching():
    match STATE.items:
        case [first, *_]:
            return first


FORMULAS = [arithmetic, containers, comprehensions, loops, generators, closures, strings, classes]
FORMULAS += [errors, library]
OTHERS = [assigning_a_global, assigning_an_attribute, catching_the_refusal, extending]
OTHERS += [defining_a_class, matching, lambda: print("never"), lambda: STATE.table.pop("a")]
OTHERS += [lambda: list(map(STATE.log.append, [1])), lambda: max([1], key=STATE.log.append)]
OTHERS += [lambda: vars(STATE).update(n=0), lambda: (lambda: 0).__globals__.clear()]


def interpret(function):
    python = Interpreter(Script())
    result = python.call(python.read(python.guards.constant(function), function), ())
    return result, python.guards.script.function([], ["return None"])


for function in FORMULAS:
    result, check = interpret(function)
    assert result == function(), (function, result, function())
    assert check() is None, function
    STATE.n += 1
    assert check() is MISS, function
    STATE.n -= 1

before = repr((STATE, COUNT))
for function in OTHERS:
    try:
        interpret(function)
    except Untraceable as error:
        said = str(error)
    else:
        said = "it was taken for a formula"
    assert said.startswith(f"{__file__}:"), (function, said)
    assert repr((STATE, COUNT)) == before, function


def calling(x, flag):
    classes(x if flag else Base, [loops(each) for each in x], key=strings())
    functools.reduce(*x, **flag)
    closures(closures)
    return errors.attribute, errors(), math.pi * math.sqrt(operator), operator.neg(x), library[0](x)


expected = {("classes",), ("loops",), ("strings",), ("functools", "reduce"), ("math", "sqrt")}
assert called_globals(calling.__code__) == expected, called_globals(calling.__code__)
assert not called_globals(assigning_a_global.__code__)
