"""What the tests of functions.cpp share."""

import ctypes
import functools
import math
import re
from math import inf, nan
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

import pytest
import torch
from npu_ops._checked import CHIPS
from npu_ops._model import simulate
from npu_ops._native import core
from npu_ops_testing._card_language import find_faults

SOURCE = Path(__file__).with_name("functions.cpp")
SPECIALS = [0, 0.5, 1, 1.5, 2, 2.5, 3, 1e-42, 2**23 - 0.5, 2**24 - 1, 2**31, 3.4e38, inf, nan]
# Among the floats that are nearest to a multiple of pi / 2.
NEAR_AXES = [4.712389, 252.89821, 52516.434, 2.1999385e10, 7.729179e28]


@functools.cache
def on_host(build, isa, *options):
    library = ctypes.CDLL(build(SOURCE, "-O1", *options, isa=isa))

    def run(name, x, y):
        padded = [torch.cat([each, each.new_ones(-len(x) % 64)]) for each in (x, y, x)]
        function = library[f"{name}_{'float' if x.dtype == torch.float32 else 'double'}"]
        function(*map(ctypes.c_void_p, [*(each.data_ptr() for each in padded), len(padded[0])]))
        return padded[-1][: len(x)]

    return run


@functools.lru_cache(2)
def samples(name, dtype, count=20_000):
    """Special values in every pair, then runs of ever wider range, which take different paths."""
    torch.manual_seed(0)
    special = torch.tensor(SPECIALS + NEAR_AXES, dtype=torch.float64)
    special = torch.cat([special, -special])
    ends = (-150, 128) if dtype == torch.float32 else (-1075, 1024)

    def uniform(low, high):
        return torch.empty(count, dtype=torch.float64).uniform_(low, high)

    def draw():
        runs = [uniform(0, top) for top in (2, 11, -ends[0] * math.log(2), 1e5)]
        runs += [uniform(-30, 30).exp2(), uniform(*ends).exp2()]
        return torch.cat([run * uniform(-1, 1).sign() for run in runs])

    pairs = [torch.cartesian_prod(special, special).T, torch.stack([draw(), draw()])]
    if name == "Pow":  # results of every size, which few of those pairs have
        for x in (uniform(0.5, 2), uniform(0.999, 1.001), uniform(*ends).exp2()):
            y = uniform(*ends) / x.log2()
            pairs += [torch.stack([x, y]), torch.stack([-x, y.round()])]
    return torch.cat(pairs, 1).to(dtype).unbind()


def assert_same_bits(actual, expected):
    assert actual.isnan().equal(expected.isnan())
    assert actual.nan_to_num().view(torch.int32).equal(expected.nan_to_num().view(torch.int32))


class Row(NamedTuple):
    on_host: float
    at_worst: float
    temporaries: int
    masks: int


def read_table(heading, make_row=Row):
    """By function, the last four columns of the manual's table under that heading."""
    text = (Path(__file__).parents[3] / "docs/reference/instructions.md").read_text()
    section = text.partition(f"## {heading}\n")[2].partition("\n## ")[0]
    pattern = r"^\| (`[^|]*)(?:\|[^|]*)?\| ([\d.]+) \| ([\d.]+) \| (\d) \| (\d) \|$"
    return {
        name: make_row(*map(float, figures))
        for names, *figures in re.findall(pattern, section, re.MULTILINE)
        for name in re.findall(r"`([A-Z]\w*)", names)
    }


class Checker:
    """Runs the functions of `table` under the checker, each with the room that its row states."""

    def __init__(self, build, table, *options):
        self.kernels = {each.name: each for each in core.load_kernels(build(SOURCE, *options), "")}
        self._table = table

    def __call__(self, name, x, y, shared=0, chip="910B2", **room):
        results, row = torch.empty_like(x), self._table[name]._replace(**room)
        attributes = [shared, row.temporaries, row.masks]
        self.last_model = simulate(
            self.kernels[name], torch.float32, [x, y], [results], CHIPS[chip], attributes=attributes
        )
        return results

    def assert_needs_its_room(self, name):
        x = torch.ones(1)
        self(name, x, x)
        for kind in ("temporaries", "masks"):
            if count := getattr(self._table[name], kind):
                with pytest.raises((ValueError, RuntimeError), match=r"holds more|Temporary or a"):
                    self(name, x, x, **{kind: count - 1})


def assert_a_card_can_compile(calls):
    """Each call is to a function of npu_ops, and may name `tile`, `x` and `mask`."""
    source = f"""#include "npu_ops/functions.h"
    struct Every : npu_ops::Elementwise {{
      __aicore__ static void Compute(const npu_ops::Tile<float>& tile) {{
        const npu_ops::Temporary<float> x(tile);
        const npu_ops::Mask mask(tile);
        {" ".join(f"npu_ops::{call};" for call in calls)}
      }}
    }};"""
    assert find_faults([SimpleNamespace(source=source, fills=False, type_name="Every")]) == []
