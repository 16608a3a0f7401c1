"""`checked` and `host` give the same bits. Run as a script, this saves the current backend's."""

import os
import random
import subprocess
import sys

import npu_ops
import pytest
import torch
from npu_ops import _ops
from npu_ops._native import core

FORMATS = [torch.float32, torch.float16, torch.bfloat16]
INTEGERS = [torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]
CASES = 120


def draw(rng, shape, dtype):
    """An npu view of any bit patterns, or of ordinary numbers, in a random layout."""
    order = rng.sample(range(len(shape)), len(shape)) if rng.random() < 0.3 else range(len(shape))
    cuts = [rng.choice([(0, 1), (0, 1), (1, 1), (0, 2), (3, 2)]) for _ in shape]
    sizes = [start + shape[axis] * step for axis, (start, step) in zip(order, cuts, strict=True)]
    if dtype == torch.bool or rng.random() < 0.3:
        whole = (torch.rand(sizes) * 4).floor_() if dtype in INTEGERS else torch.randn(sizes)
    else:
        whole = torch.randint(256, (*sizes, dtype.itemsize), dtype=torch.uint8).view(dtype)[..., 0]
    view = whole.to(dtype).npu()[tuple(slice(start, None, step) for start, step in cuts)]
    return view.permute([list(order).index(axis) for axis in range(len(shape))])


def results(op):
    rng = random.Random(op.name)
    torch.manual_seed(0)
    for _ in range(CASES):
        shape = [rng.choice([1, 2, 3, 7, 20]) for _ in range(rng.randint(0, 2))]
        shape.insert(rng.randint(0, len(shape)), rng.choice([1, 5, 64, 171, 1001]))
        dtypes = [rng.choice(FORMATS), *(rng.choice(FORMATS * 3 + INTEGERS) for _ in range(2))]
        operands = [
            draw(rng, [1 if rng.random() < 0.2 else size for size in shape], dtype)
            for dtype in dtypes[: op.arity]
        ]
        if op.arity > 1 and rng.random() < 0.15:
            operands[1] = torch.tensor(rng.uniform(-9, 9))
        rng.shuffle(operands)
        with npu_ops.trace() as record:
            result = op.aten(*operands)
        assert [launch.kernel for launch in record.launches] == [op.name]
        result = result.cpu()
        yield result.masked_fill(result.isnan(), torch.nan).contiguous()


def all_results():
    return {op.name: list(results(op)) for op in _ops.import_installed()}


@pytest.mark.parametrize("isa", dict.fromkeys(["baseline", core.active_isa()]))
def test_forward_results_match_host_bit_for_bit(tmp_path, isa):
    environment = os.environ | {"NPU_OPS_BACKEND": "host", "NPU_OPS_ISA": isa}
    subprocess.run([sys.executable, __file__, tmp_path / "host.pt"], env=environment, check=True)
    active = core.active_isa()
    core.set_isa(isa)
    try:
        checked = all_results()
    finally:
        core.set_isa(active)
    for name, expected in torch.load(tmp_path / "host.pt").items():
        for case, (ours, theirs) in enumerate(zip(checked[name], expected, strict=True)):
            assert ours.view(torch.uint8).equal(theirs.view(torch.uint8)), (name, case)


@pytest.mark.parametrize("dtype", FORMATS)
@pytest.mark.parametrize("rounding", ["nearest", "mixed"])
@pytest.mark.parametrize("name", ["hypot", "true_divide", "xlogy"])
def test_short_and_careful_paths_give_the_same_bits(kernels, set_rounding, name, dtype, rounding):
    set_rounding(rounding)
    torch.manual_seed(0)
    spread = 4 if dtype == torch.float16 else 20
    ordinary = torch.exp2((torch.rand(3, 2**14) * 2 - 1) * spread).to(dtype)
    ordinary[0] *= torch.randint(-1, 2, (2**14,))
    awkward = ordinary.clone()
    awkward[:, ::64] = torch.nan

    def run(values):
        grad, *operands = (each.npu().requires_grad_() for each in values)
        with npu_ops.trace() as record:
            result = getattr(torch, name)(*operands)
            found = torch.stack([result, *torch.autograd.grad(result, operands, grad)])
        assert [launch.kernel for launch in record.launches] == [name, f"{name}_backward"]
        cycles = sum(launch.vector_cycles for launch in record.launches)
        return found.detach().cpu().view(3, -1, 64)[..., 1:].contiguous().view(torch.uint8), cycles

    (short, few), (careful, many) = run(ordinary), run(awkward)
    assert short.equal(careful)
    assert few < many or (name == "true_divide" and dtype != torch.bfloat16)


@pytest.mark.parametrize("size", [1, 3, 4097, 200_001])
@pytest.mark.parametrize(
    "dtype", [*FORMATS, *INTEGERS, torch.float64, torch.complex64, torch.complex128]
)
def test_fill_writes_every_width(kernels, dtype, size):
    x = torch.empty(size, dtype=dtype, device="npu")
    with npu_ops.trace() as record:
        ones = torch.ones_like(x)
    assert [launch.bytes_written for launch in record.launches] == [x.nbytes]
    assert ones.cpu().equal(torch.ones(size, dtype=dtype))


def test_float64_arithmetic_falls_back(kernels):
    x = torch.tensor([4.0], dtype=torch.float64).npu()
    with npu_ops.trace() as record:
        assert x.sqrt().item() == 2
    assert not record.launches
    assert any("sqrt" in name for name in record.fallbacks)


if __name__ == "__main__":
    torch.save(all_results(), sys.argv[1])
