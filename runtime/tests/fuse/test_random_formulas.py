"""Seeded random formulas, dtypes and layouts, against eager in float64.

Each seed makes one function with two formulas. NPU_OPS_TEST_SEEDS=100:200 runs those seeds.
"""

import os
import random

import npu_ops
import npu_ops_hypot  # noqa: F401
import pytest
import torch
import torch.nn.functional as F

SEEDS = range(*map(int, os.environ.get("NPU_OPS_TEST_SEEDS", "0:4").split(":")))

STEPS = """
{a} + {b}; {a} - {b}; {a} * {b}; {a} / ({b}.abs() + 0.5); -{a}; 1 - {a}; {a} * s; {a} / (1 + s)
s - {a}; {a} ** 2; {a} ** 3; ({a}.abs() + 0.1) ** s; {a}.abs(); {a}.sign() * {b}; {a}.detach() * {b}
{a}.tanh(); {a}.sigmoid(); {a}.erf(); {a}.sin(); {a}.cos(); {a}.atan(); {a}.clamp(-3, 3).exp()
{a}.clamp(max=s).expm1(); {a}.abs().log1p(); ({a} * {a} + 1).log2(); ({a}.abs() + s).sqrt()
({a} * {a} + s).rsqrt(); torch.atan2({a}, {b}.abs() + 1); torch.hypot({a}, {b}.abs() + 1)
torch.maximum({a}, {b}); torch.fmin({a}, {b}); torch.lerp({a}, {a} * 2, s)
torch.logaddexp({a}, {b}); ({a} * {b}).square()
torch.where(mask, {a}, {b}); torch.where((x > s) | (y <= 0), {a}, 0.5); {a}.masked_fill(~mask, s)
torch.addcmul({a}, {a}, {b}, value=s); torch.copysign({a}, z); x.floor() * {a}; x.round() + {a}
F.gelu({a}); F.gelu({a}, approximate="tanh"); F.silu({a}); F.softplus({a}); F.mish({a}); F.elu({a})
F.relu(x) * {a}; F.leaky_relu({a}, s); F.logsigmoid({a}); {a}.float(); x.bfloat16() * {a}
{a} * {b}.sum(); {a} - {a}.mean(-1, keepdim=True); {a}.sum(0) + {b}.mean(); {a}.unsqueeze(0)[0]
swap({a} + x); halves({a} * x); columns({a} - x); ({a} + x).transpose(0, -1).transpose(-1, 0)
""".replace("\n", ";")
HELPERS = {
    "swap": lambda v: torch.cat([v[..., 1:], -v[..., :1]], -1),
    "halves": lambda v: torch.cat(
        [each * at for at, each in enumerate(v.chunk(2, -1), 2)][::-1], -1
    ),
    "columns": lambda v: v * (v[..., 0] - v[..., -1])[..., None],
}


def make_source(rng):
    choices, lines, results = [each.strip() for each in STEPS.split(";") if each.strip()], [], []
    for _ in range(2):
        names = ["x", "y", "z", *results]
        for _ in range(rng.randint(2, 4)):
            step = rng.choice(choices).format(a=names[-1], b=rng.choice(names))
            names.append(f"v{len(lines)}")
            lines.append(f"    {names[-1]} = noise({step})")
        results.append(names[-1])
    return "\n".join(["def formula(x, y, z, mask, s):", *lines, f"    return {', '.join(results)}"])


def define(source, noise=lambda value: value):
    namespace = {"torch": torch, "F": F, "noise": noise, "__name__": __name__, **HELPERS}
    exec(source, namespace)
    return namespace["formula"]


def make_tensor(rng, shape, dtype):
    """Its values, and the function that lays those out on a device."""
    order = rng.sample(range(len(shape)), len(shape)) if rng.random() < 0.3 else range(len(shape))
    gap = rng.choice([1, 1, 1, 2]) if shape else 1
    values = torch.randn([shape[axis] for axis in order] + [gap])
    values = values > 0 if dtype == torch.bool else values.to(dtype)
    back = [list(order).index(axis) for axis in range(len(shape))]
    return lambda *target: values.to(*target, copy=True)[..., 0].permute(back)


def run(function, makers, wanted, number, upstream, device, wide=False):
    tensors = [make(device, torch.float64) if wide else make(device) for make in makers[:3]]
    inputs = [each.requires_grad_() for each, want in zip(tensors, wanted, strict=True) if want]
    results = function(*tensors, makers[3](device), number)
    used = [(each, upstream(at, each)) for at, each in enumerate(results) if each.requires_grad]
    used = [(each, grad.to(each)) for each, grad in used if grad is not None]
    gradients = (
        torch.autograd.grad([x for x, _ in used], inputs, [g for _, g in used], allow_unused=True)
        if used
        else ()
    )
    return [each if each is None else each.detach().cpu() for each in (*results, *gradients)]


@pytest.mark.parametrize("seed", SEEDS)
def test_random_formulas(seed):
    rng = random.Random(seed)
    torch.manual_seed(seed)
    source, number = make_source(rng), rng.uniform(0.1, 2)
    full = [rng.choice([2, 3, 5, 8, 33]) for _ in range(rng.randint(1, 3))]
    parts = (
        [size if rng.random() < 0.7 else 1 for size in full[rng.randint(0, len(full) - 1) :]]
        for _ in range(3)
    )
    floats = [torch.float32] * 3 + [torch.float16, torch.bfloat16]
    main = rng.choice(floats + [torch.float64] * (npu_ops.backend() == "host"))
    dtypes = [main if rng.random() < 0.8 else torch.float32 for _ in range(3)] + [torch.bool]
    makers = [make_tensor(rng, *each) for each in zip([full, *parts], dtypes, strict=True)]
    wanted, unused = [rng.random() < 0.8 for _ in range(3)], rng.randrange(12)

    def upstream(index, result):
        values = torch.randn(result.shape, generator=torch.Generator().manual_seed(index))
        return None if index == unused else (values * 8).round() / 8  # the same in every dtype

    given = makers, wanted, number, upstream
    with npu_ops.trace(strict=True) as trace:
        ours = run(npu_ops.fuse(define(source)), *given, "npu")
    assert trace.launches, source
    eager, exact = run(define(source), *given, "cpu"), run(define(source), *given, "cpu", True)
    # How far the formula itself carries a few ULP of error in each step.
    unit = torch.finfo(torch.float32).eps
    shaken = define(source, lambda value: value * (1 + 4 * unit * torch.randn_like(value)))
    moved = [run(shaken, *given, "cpu", True) for _ in range(3)]
    for index, (actual, expected, truth) in enumerate(zip(ours, eager, exact, strict=True)):
        if expected is None:
            assert actual is None, source
            continue
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), source
        finite = expected.isfinite()

        def error(values, truth=truth, finite=finite):
            return (values.double() - truth).abs().where(finite, 0).max().item()

        few = max(8 * unit, torch.finfo(expected.dtype).eps) * error(torch.zeros_like(truth))
        allowed = 2 * error(expected) + few + max(error(each[index]) for each in moved) + 8 * unit
        assert error(actual) <= allowed, f"tensor {index} of\n{source}"
