"""What the tests of functions.cpp share."""

import ctypes
import functools
import math
from math import inf, nan
from pathlib import Path

import torch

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
