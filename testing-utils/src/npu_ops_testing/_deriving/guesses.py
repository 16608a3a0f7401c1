"""Guesses how a function is called, from its arguments' names and from what runs without error."""

import heapq
import inspect
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from npu_ops_testing import _example_calls as calls
from npu_ops_testing._example_calls import Call, Spec
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

Shape = tuple[int, ...]

# A guess gives each tensor's shape in terms of a main shape. These main shapes have sizes that all
# differ, so that a wrong guess fails to broadcast.
SMALL = {3: (4, 6, 288), 2: (6, 288), 4: (4, 5, 6, 288), 1: (288,)}
# Each of these raises IndexError for a main shape with too few axes.
_SHAPES: dict[str, Callable[[Shape], Shape]] = {
    "same": lambda main: main,
    "last": lambda main: (main[-1],),
    "rows": lambda main: (*main[:-2], main[-2]),
    "column": lambda main: (*main[:-2], main[-2], 1),
    "table": lambda main: (main[-2], main[-1]),
    "table for each batch": lambda main: (main[-4], main[-2], main[-1]),
    "table for one batch": lambda main: (1, main[-2], main[-1]),
    "table before heads": lambda main: (main[-3], 1, main[-1]),
    "table without heads": lambda main: (main[-3], main[-1]),
    "half table": lambda main: (main[-2], main[-1] // 2),
    "half table before heads": lambda main: (main[-3], 1, main[-1] // 2),
    "half table without heads": lambda main: (main[-3], main[-1] // 2),
    "batch": lambda main: (main[:-1][0],),
    "batch and last": lambda main: (main[:-1][0], main[-1]),
    "channels": lambda main: (main[1],),
    "rows of channels": lambda main: (main[:-1][0], *main[2:]),
    "fewer heads": lambda main: (main[-4], 2, main[-2], main[-1]),
    "fewer heads last": lambda main: (*main[:-3], main[-3], 2, main[-1]),
    "scalar": lambda main: (),
}
_MOST_TRIES, _MOST_TRACES = 1500, 4


class _Tensor:
    def __init__(self, shape: str, dtype: torch.dtype | None = None) -> None:
        self.shape, self.dtype = shape, dtype

    def spec(self, main: Shape) -> Spec:
        return Spec(self.dtype, _SHAPES[self.shape](main))


_USUAL_TENSORS = {
    "mask": [
        _Tensor(x, y) for y in (torch.bool, None, torch.int64) for x in ("same", "rows", "column")
    ],
    "label": [_Tensor("rows", torch.int64)],
    "target": [_Tensor("rows", torch.int64), _Tensor("same")],
    "table": [_Tensor(each) for each in _SHAPES if "table" in each],
    "advantage": [_Tensor("same"), _Tensor("column"), _Tensor("batch")],
    "parameter": [_Tensor("last")],
    "key": [_Tensor("same"), _Tensor("fewer heads"), _Tensor("fewer heads last")],
}
_ANY_TENSOR = [
    *(_Tensor(each) for each in ("same", "last", "rows")),
    *(_Tensor(x, y) for x in ("rows", "same") for y in (torch.int64, torch.bool)),
    *(_Tensor(each) for each in list(_SHAPES)[3:]),
    *(_Tensor(each, torch.int64) for each in ("column", "rows of channels", "batch")),
]
_NUMBERS = {
    r"eps|epsilon": 1e-6,
    r"lr|learning_rate|wd|weight_decay": 0.01,
    r"beta_?\d|b\d|decay|rho": 0.9,
    r"temp|temperature|tau|(soft_?)?cap|margin|delta|clip\w*|(label_)?smoothing|\w*coeff?": 0.25,
    r"dim|axis": -1,
    r"ignore_index": -100,
    r"step|(num|n)_\w+|groups": 2,
}


class _Choices(NamedTuple):
    """The values that an argument may have, with the likeliest first."""

    usual: list[Any]
    others: list[Any]


class Layout(NamedTuple):
    """A way to call the function, at any sizes."""

    rank: int
    values: dict[str, Any]

    def call(self, main: Shape = ()) -> Call:
        shape = main or SMALL[self.rank]
        made: Call = tree_map_only(_Tensor, lambda each: each.spec(shape), self.values)
        return {name: value for name, value in made.items() if value is not inspect.Parameter.empty}


class Recording(TorchDispatchMode):
    """The ops that run, with their scalar arguments, and the size of the largest result."""

    def __init__(self) -> None:
        super().__init__()
        self.ops: list[str] = []
        self.largest = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        results = func(*args, **(kwargs or {}))
        self.ops.append(repr((func, tree_map_only(torch.Tensor, torch.numel, (args, kwargs)))))
        sizes = (each.numel() for each in tree_leaves(results) if torch.is_tensor(each))
        self.largest = max([self.largest, *sizes])
        return results


def layouts(function: Callable[..., Any], check: Callable[[Call], object]) -> list[Layout]:
    """The likeliest comes first. Raises ValueError if there is none.

    `check` raises ValueError for a call that does not fuse whole.
    """
    search = _Search(function, check)
    found = [each for each in map(search.best, SMALL) if each]
    if not found:
        raise ValueError(search.failure())
    found.sort(key=lambda each: each[0])
    chosen = [layout for (is_unusual, _), layout in found if not is_unusual] or [found[0][1]]
    every = [*chosen, *(other for each in chosen[:2] for other in search.neighbours(each))]
    return list({calls.text(each.call()): each for each in every}.values())


class _Search:
    def __init__(self, function: Callable[..., Any], check: Callable[[Call], object]) -> None:
        self._function, self._check = function, check
        parameters = inspect.signature(function).parameters
        self._choices = {name: _choices(each) for name, each in parameters.items()}
        self._unfused: list[str] = []
        self._errors: list[str] = []

    def failure(self) -> str:
        if self._unfused:
            return self._unfused[0]
        if not self._errors:
            return "it takes no tensor"
        return (
            f"it fails on every call that was tried, such as {self._errors[0]}. Give it a call "
            "with --example"
        )

    def best(self, rank: int) -> tuple[tuple[bool, int], Layout] | None:
        """The first layout that works, after whether it is unusual and how far down it came."""
        options = [[*each.usual, *each.others] for each in self._choices.values()]
        usual = [len(each.usual) for each in self._choices.values()]
        traces, last_resort = 0, None
        for places in _by_rising_sum(list(map(len, options)), usual):
            values = (own[at] for own, at in zip(options, places, strict=True))
            layout = Layout(rank, dict(zip(self._choices, values, strict=True)))
            if (growth := self._growth(layout)) is None:
                continue
            if growth >= min(SMALL[4]):  # a wrong guess may broadcast to a far larger shape
                last_resort = last_resort or layout
            elif self._fuses(layout):
                return (any(map(int.__ge__, places, usual)), sum(places)), layout
            elif (traces := traces + 1) == _MOST_TRACES:
                break
        return (
            ((True, _MOST_TRIES), last_resort) if last_resort and self._fuses(last_resort) else None
        )

    def neighbours(self, layout: Layout) -> Iterator[Layout]:
        """Those that work with another usual value, for one argument or for all of its kind."""
        for name, choices in self._choices.items():
            for value in choices.usual:
                alike = [x for x, own in self._choices.items() if value in own.usual]
                is_shared = isinstance(value, _Tensor) and calls.role(name)
                groups = [alike] * bool(is_shared) + [[name]] * (calls.role(name) != "table")
                for group in groups if value is not layout.values[name] else ():
                    other = Layout(layout.rank, layout.values | dict.fromkeys(group, value))
                    if (growth := self._growth(other)) is not None and growth < min(SMALL[4]):
                        yield other

    def _growth(self, layout: Layout) -> float | None:
        """How much larger than any argument a tensor in the function gets. None if it fails."""
        try:
            call = layout.call()
        except IndexError:
            return None
        shapes = [spec.shape for _, spec in calls.specs(call)]
        if SMALL[layout.rank] not in shapes or max(map(len, shapes)) > layout.rank:
            return None
        tensors = [torch.ones(spec.shape, dtype=spec.dtype) for _, spec in calls.specs(call)]
        try:
            with Recording() as recording:
                calls.run(self._function, call, tensors)
        except Exception as error:  # it runs the user's function
            said = str(error).partition("\n")[0]
            self._errors.append(f"{calls.text(call)} ({type(error).__name__}: {said})")
            return None
        return float(recording.largest / calls.elements(call))

    def _fuses(self, layout: Layout) -> bool:
        try:
            self._check(layout.call())
        except ValueError as error:
            self._unfused.append(f"{error} (for {calls.text(layout.call())})")
            return False
        return True


def _by_rising_sum(counts: Sequence[int], usual: Sequence[int]) -> Iterator[tuple[int, ...]]:
    """Tuples of places below `counts`. Those with fewer places beyond `usual` come first."""
    start = (0,) * len(counts)
    waiting, seen = [(0, 0, start)], {start}
    for _ in range(_MOST_TRIES):
        if not waiting:
            return
        yield (places := heapq.heappop(waiting)[-1])
        for at, count in enumerate(counts):
            following = (*places[:at], places[at] + 1, *places[at + 1 :])
            if following[at] < count and following not in seen:
                seen.add(following)
                unusual = sum(map(int.__ge__, following, usual))
                heapq.heappush(waiting, (unusual, sum(following), following))


def _choices(parameter: inspect.Parameter) -> _Choices:
    """`Parameter.empty` as a value leaves the argument out."""
    name, default, left_out = parameter.name, parameter.default, parameter.empty
    declared = set(re.findall(r"\w+", str(parameter.annotation)))
    tensors = _USUAL_TENSORS.get(calls.role(name), _ANY_TENSOR[:1])
    numbers = [x for pattern, x in _NUMBERS.items() if re.fullmatch(pattern, name.lower())]
    if parameter.kind == parameter.VAR_KEYWORD:
        return _Choices([left_out], [])
    if parameter.kind == parameter.VAR_POSITIONAL:
        return _Choices([(tensors[0],) * 2], [(tensors[0],) * count for count in (1, 3, 4)])
    if default is not left_out:
        is_optional_tensor = default is None and ("Tensor" in declared or calls.role(name))
        more = tensors if is_optional_tensor else [not default] * isinstance(default, bool)
        return _Choices([left_out, *more], [])
    if declared & {"list", "List", "Sequence", "tuple", "Tuple"}:
        item = tensors[0] if "Tensor" in declared else 0.9 if "float" in declared else -1
        return _Choices([[item] * 2], [[item]])
    if "Tensor" in declared:
        return _Choices(tensors, _ANY_TENSOR)
    if "bool" in declared:
        return _Choices([False, True], [])
    if "float" in declared:
        return _Choices([float(numbers[0]) if numbers else 0.25], [])
    if "int" in declared:
        return _Choices([int(numbers[0]) if numbers else 2], [1, -1])
    if numbers:
        return _Choices(numbers[:1], _ANY_TENSOR)
    may_be_number = name in ("alpha", "beta", "gamma", "scale", "momentum")
    return _Choices([*tensors, *[0.25] * may_be_number], [0.25, *_ANY_TENSOR, 2, -1])
