"""Traces a function for the calls that its package will serve, and collects their kernels."""

import dataclasses
import inspect
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from npu_ops._for_testing import packaged
from npu_ops_testing import _example_calls as calls
from npu_ops_testing._deriving.guesses import SMALL, Layout, Shape
from npu_ops_testing._example_calls import Call, Spec

_FLOATS = (torch.bfloat16, torch.float32, torch.float16)
_WITHOUT_GRADIENTS = ("mask", "target", "table", "advantage", "frozen")
_OFTEN_FLOAT32 = (*_WITHOUT_GRADIENTS, "parameter", "state", "square")
_MOST_LOOPS = 60
"""Past so many pairs of a kernel and a result type, no less likely call is added. A pair takes
about two seconds of a build."""
_MOST_TESTED_ELEMENTS = 2**18


class Kernel(NamedTuple):
    name: str
    source: str
    result_types: set[torch.dtype]


class Coverage:
    def __init__(self, function: Callable[..., Any], name: str) -> None:
        self._function, self._name = function, name
        self._plans: dict[str, Any] = {}
        self.kernels: dict[str, Kernel] = {}
        """By the digest of each one's text."""
        self.kinds: list[Any] = []
        """For the package's record."""
        self.tested: dict[str, tuple[int, int]] = {}
        """Calls for the tests to run, with their launches."""
        self.partly_fused: list[str] = []
        """Those of them in which some ops stay torch's."""
        self.traced_only: list[str] = []
        """Calls that the tests cannot run, mostly for their size."""
        self.listed: list[Call] = []
        """One call for each layout and example, to tell the user."""
        self.gradients: dict[tuple[str, ...], None] = {}
        self.wheels: set[str] = set()
        self.notes: list[str] = []

    @property
    def loops(self) -> int:
        return sum(len(each.result_types) for each in self.kernels.values())

    def check_whole(self, call: Call) -> None:
        """Raises ValueError unless the call fuses whole."""
        if unfused := self.plan(call).unfused:
            raise ValueError(unfused[0])

    def plan(self, call: Call) -> Any:
        """Raises ValueError if the call would launch no kernel."""
        if (written := calls.text(call)) not in self._plans:
            args, kwargs = calls.arguments(self._function, call, calls.on_meta(call))
            with torch.enable_grad():
                self._plans[written] = packaged.plan(self._function, self._name, args, kwargs)
        return self._plans[written]

    def add_example(self, call: Call) -> None:
        """Raises ValueError unless it fuses whole, just as it is written."""
        parameters = inspect.signature(self._function).parameters
        try:
            if unknown := [name for name in call if name not in parameters]:
                raise ValueError(f"there is no argument `{unknown[0]}`")
            self.check_whole(call)
        except ValueError as error:
            raise ValueError(f"{error} (for {calls.text(call)})") from None
        call = {name: call[name] for name in parameters if name in call}
        runnable = (each for each in _smaller(call) if self._has_the_kernels_of(each, call))
        for each in (*itertools.islice(runnable, 1), call):
            for typed in _in_each_dtype(each):
                for wanting in _with_usual_gradients(typed):
                    self._add(wanting, is_tested=True)
        self.listed.append(call)

    def add_guesses(self, layouts: Sequence[Layout]) -> None:
        """The likelier calls come first, in case the package has no room for all."""
        for layout in layouts:
            if self._add_guess(layout.call(), tests_all=layout is layouts[0]):
                self.listed.append(layout.call())
        served = [each for each in layouts if each.call() in self.listed]
        for resize, trains in _OTHER_SIZES:
            for layout in served:
                self._add_guess(layout.call(resize(SMALL[layout.rank])), trains=trains)

    def _add_guess(self, call: Call, *, tests_all: bool = False, trains: bool = True) -> bool:
        """Whether the call is served. An op that cannot be fused at these dtypes or sizes, such as
        the sum of an integer mask, stays torch's as it would under `fuse`."""
        if self.loops >= _MOST_LOOPS and not tests_all:
            note = "Some less likely calls were left out, to keep the build short."
            self.notes += [note] * (note not in self.notes)
            return False
        before, served = (self.loops, len(self.kinds)), 0
        for typed in _in_each_dtype(call):
            for each in _with_usual_gradients(typed) if trains else [typed]:
                served += self._add(each, tests_all)
                # Tracing is slow, so it stops if the likeliest forms of the call need nothing new.
                if served == 1 + trains and before == (self.loops, len(self.kinds)):
                    return True
        return served > 0

    def _add(self, call: Call, is_tested: bool) -> bool:
        try:
            plan = self.plan(call)
        except ValueError:
            return False
        before = self.loops
        for order in plan.orders:
            kernel = self.kernels.setdefault(order.digest, Kernel(order.name, order.source, set()))
            kernel.result_types.add(order.loop[1])
        self.wheels.update(plan.wheels)
        self.kinds += [plan.kind] * (plan.kind not in self.kinds)
        if plan.launches[1]:
            self.gradients[tuple({name: 0 for name, x in calls.specs(call) if x.grad})] = None
        if is_tested or self.loops > before:
            if self._can_be_run(call):
                self.tested[calls.text(call)] = plan.launches
                self.partly_fused += [calls.text(call)] * bool(plan.unfused)
            elif self.loops > before:
                self.traced_only.append(calls.text(call))
        return True

    def _can_be_run(self, call: Call) -> bool:
        is_small = calls.elements(call) <= _MOST_TESTED_ELEMENTS
        return is_small and any(calls.finite_inputs(self._function, call))

    def _has_the_kernels_of(self, small: Call, large: Call) -> bool:
        try:
            return self._can_be_run(small) and self.plan(small).orders == self.plan(large).orders
        except ValueError:
            return False


def _large(main: Shape) -> Shape:
    """Past 2^24 elements, where float32 no longer counts exactly."""
    return (*(8, 32, 4096)[4 - len(main) :], main[-1] * 16)


# Each comes with whether gradients are wanted at that size.
_OTHER_SIZES: list[tuple[Callable[[Shape], Shape], bool]] = [
    (lambda main: (*main[:-1], 96), True),  # short rows
    (_large, True),
    (lambda main: (1, *main[1:]) if main[1:] else main, True),  # a batch of one
    (lambda main: (*main[:-2], *[1] * bool(main[1:]), main[-1]), False),  # decoding a token
    (lambda main: (*[1] * bool(main[2:]), *main[1:-2], *[1] * bool(main[1:]), main[-1]), False),
]


def _smaller(call: Call) -> Iterator[Call]:
    """Calls that a test could run in the place of a large one. Equal sizes stay equal."""
    if calls.elements(call) <= _MOST_TESTED_ELEMENTS:
        return
    shapes = [spec.shape for _, spec in calls.specs(call)]
    sizes = sorted({size for shape in shapes for size in shape if size > 4})
    rows = {shape[-1] for shape in shapes if shape}
    short = {size: min(size, 4 + at) for at, size in enumerate(sizes)}
    longest = max(shapes, key=lambda shape: torch.Size(shape).numel())[-1]
    for new in (
        {size: short[size] for size in sizes if size not in rows},
        {size: short[size] for size in sizes if size != longest},
        short | {longest: min(longest, SMALL[1][0])},
    ):
        yield calls.changed(call, lambda _, x, new=new: _resized(x, new))  # type: ignore[misc]


def _resized(spec: Spec, sizes: dict[int, int]) -> Spec:
    return dataclasses.replace(spec, shape=tuple(sizes.get(each, each) for each in spec.shape))


def _in_each_dtype(call: Call) -> list[Call]:
    """In mixed precision, weights, tables and an optimizer's state often stay in float32."""

    def typed(dtype: torch.dtype, wide: Sequence[str]) -> Call:
        def change(name: str, spec: Spec) -> Spec:
            own = torch.float32 if calls.role(name) in wide else dtype
            return dataclasses.replace(spec, dtype=spec.dtype or own)

        return calls.changed(call, change)

    every = (typed(dtype, wide) for wide in ((), _OFTEN_FLOAT32) for dtype in _FLOATS)
    return list({calls.text(each): each for each in every}.values())


def _with_usual_gradients(call: Call) -> Iterator[Call]:
    """A call that names its gradients gets those and none."""
    floats = list({name: 0 for name, spec in calls.specs(call) if spec.is_float})
    trained = [name for name in floats if calls.role(name) not in _WITHOUT_GRADIENTS]
    weights = [name for name in trained if calls.role(name) == "parameter"]
    frozen_weights = [name for name in trained if name not in weights]
    usual = [[], trained, frozen_weights, weights, trained[:1], trained[1:], floats]
    if any(spec.grad for _, spec in calls.specs(call)):
        yield call
        usual = [[]]
    for wanted in dict.fromkeys(map(tuple, usual)):
        yield _wanting(call, wanted)


def _wanting(call: Call, wanted: Sequence[str]) -> Call:
    return calls.changed(
        call, lambda name, spec: dataclasses.replace(spec, grad=spec.is_float and name in wanted)
    )
