"""The values of the instructions and helpers, on the host and under the checker."""

import ctypes
import math
import subprocess
from fractions import Fraction
from math import inf, nan
from pathlib import Path

import pytest
import torch
from npu_ops import _checked
from npu_ops._model import simulate
from npu_ops._native import core

SOURCE = Path(__file__).with_name("instructions.cpp")
FLOATS = [torch.float32, torch.float64]
INTEGER_OF = {torch.float32: torch.int32, torch.float64: torch.int64}
SPECIALS = [0.0, -0.0, 1.0, -1.0, -2.0, inf, -inf, nan, 1e30, -1e30, 1e-42, -1e-42]

ROUND = {
    "RINT": round,
    "FLOOR": math.floor,
    "CEIL": math.ceil,
    "TRUNC": math.trunc,
    "ROUND": lambda x: math.trunc(x + Fraction(1 if x > 0 else -1, 2)),
}


def host_runner(build, isa):
    library = ctypes.CDLL(build(SOURCE, isa=isa))

    def run(name, values):
        padded = torch.cat([values, values[:1].expand(-len(values) % 64)])
        results = torch.empty_like(padded)
        arguments = map(ctypes.c_void_p, (padded.data_ptr(), results.data_ptr(), len(padded)))
        library[f"{name}_{str(values.dtype).removeprefix('torch.')}"](*arguments)
        return results[: len(values)]

    return run


@pytest.fixture(scope="module", params=sorted({"baseline", core.active_isa()}))
def on_host(request, build):
    return host_runner(build, request.param)


@pytest.fixture(scope="module")
def on_checker(build):
    kernels = {kernel.name: kernel for kernel in core.load_kernels(build(SOURCE), "")}

    def run(name, values):
        results = torch.empty_like(values)
        simulate(kernels[name], torch.float32, [values], [results], _checked.CHIPS["910B1"])
        return results

    return run


def samples(dtype, count=100_000):
    """Of every size."""
    torch.manual_seed(0)
    signs = torch.randint(2, (count,)) * 2 - 1
    uniform = torch.rand(4, count, dtype=torch.float64)
    widest = 105 if dtype == torch.float32 else 750
    sizes = [
        torch.exp2(uniform[0] * 200 - 140),
        uniform[1] * 2,
        uniform[2] * 20,
        uniform[3] * widest,
    ]
    return torch.cat([torch.tensor(SPECIALS), *(signs * size for size in sizes)]).to(dtype)


@pytest.mark.parametrize("name", ["relu", "keep_some", "floor_as_int32"])
def test_the_host_and_the_checker_agree(build, on_checker, name):
    values, on_host = samples(torch.float32, 5000), host_runner(build, core.active_isa())
    torch.testing.assert_close(
        on_checker(name, values), on_host(name, values), rtol=0, atol=0, equal_nan=True
    )


@pytest.mark.parametrize("dtype", FLOATS)
def test_relu_and_logic_on_masks(on_host, dtype):
    x = samples(dtype, 1000)
    torch.testing.assert_close(on_host("relu", x), x.relu(), rtol=0, atol=0, equal_nan=True)
    assert on_host("keep_some", x).equal(x.where((x > 1) & (x < 2) | (x > 3), 0))


@pytest.mark.parametrize("dtype", FLOATS)
def test_all_sees_every_lane(on_host, on_checker, dtype):
    for run in [on_host, on_checker] if dtype == torch.float32 else [on_host]:
        assert run("halve_if_all_positive", torch.ones(61, dtype=dtype)).eq(0.5).all()
        for lane in range(1, 61):
            x = torch.ones(61, dtype=dtype)
            x[lane] = -1
            assert run("halve_if_all_positive", x)[lane] == -1


@pytest.mark.parametrize("mode", ROUND)
@pytest.mark.parametrize("dtype", FLOATS)
def test_casts_to_integers_round_and_saturate(on_host, on_checker, mode, dtype):
    limits = torch.iinfo(INTEGER_OF[dtype])
    edges = [limits.min, limits.max, 2**23 - 0.5, 0.5 - 2**-25, 0.5 - 2**-54]
    x = torch.cat(
        [samples(dtype, 100), torch.arange(-10, 10) / 2, torch.tensor(edges, dtype=dtype)]
    )
    expected = [
        0 if math.isnan(each) else ROUND[mode](Fraction(max(limits.min, min(limits.max, each))))
        for each in x.tolist()
    ]
    for run in [on_host, on_checker] if dtype == torch.float32 else [on_host]:
        assert run(f"to_integer_{mode}", x).view(INTEGER_OF[dtype]).tolist() == expected


@pytest.mark.parametrize("mode", ROUND)
@pytest.mark.parametrize("dtype", FLOATS)
def test_casts_from_integers_round(on_host, on_checker, mode, dtype):
    torch.manual_seed(0)
    limits, digits = torch.iinfo(INTEGER_OF[dtype]), 24 if dtype == torch.float32 else 53
    x = torch.randint(limits.min, limits.max, (1000,)) >> torch.randint(12, (1000,))
    edges = [
        0,
        1,
        -1,
        limits.min,
        limits.max,
        2**digits + 1,
        -(2**digits) - 3,
        2 ** (digits + 1) - 1,
    ]
    x = torch.cat([x, torch.tensor(edges)]).to(INTEGER_OF[dtype])
    steps = [2 ** max(0, each.bit_length() - digits) for each in x.tolist()]
    expected = [
        ROUND[mode](Fraction(each, step)) * step
        for each, step in zip(x.tolist(), steps, strict=True)
    ]
    for run in [on_host, on_checker] if dtype == torch.float32 else [on_host]:
        assert run(f"from_integer_{mode}", x.view(dtype)).tolist() == expected


@pytest.mark.parametrize("dtype", FLOATS)
def test_int32_serves_either_float(on_host, dtype):
    x = samples(dtype, 100)
    assert on_host("floor_as_int32", x).equal(x.nan_to_num(0).floor().clamp(-(2**31), 2**31 - 1))


@pytest.mark.parametrize("isa", [None, "baseline"], ids=["checked", "host"])
def test_coarse_instructions_are_refused_with_the_reason(build, tmp_path, capfd, isa):
    source = tmp_path / "coarse.cpp"
    source.write_text(
        '#include "npu_ops/kernel.h"\n'
        "using namespace AscendC;\n"
        "void F(LocalTensor<float> x) { Rsqrt(x, x, 64); Reciprocal(x, x, 64); }\n"
    )
    with pytest.raises(subprocess.CalledProcessError):
        build(source, isa=isa)
    errors = capfd.readouterr().err
    assert "failed: Rsqrt is too coarse on a card" in errors
    assert "failed: Reciprocal is too coarse on a card" in errors
