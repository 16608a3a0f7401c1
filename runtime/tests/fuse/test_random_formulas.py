"""Seeded random formulas, dtypes and layouts, each element against eager's and the exact result.

Most seeds run in the interpreter, and a few as real kernels. NPU_OPS_TEST_SEEDS=100:200 runs those
seeds both ways.
"""

import os
import random

import npu_ops
import npu_ops_hypot  # noqa: F401
import pytest
import torch
import torch.nn.functional as F
from npu_ops_testing import tolerance


def seeds(usual):
    return range(*map(int, os.environ.get("NPU_OPS_TEST_SEEDS", usual).split(":")))


SMOOTH = """
{a} + {b}; {a} - {b}; {a} * {b}; {a} / ({b}.abs() + 0.5); -{a}; 1 - {a}; {a} * s; {a} / (1 + s)
s - {a}; {a} ** 2; {a} ** 3; ({a}.abs() + 0.1) ** s; {a}.detach() * {b}; {a}.tanh(); {a}.sigmoid()
{a}.erf(); {a}.sin(); {a}.cos(); {a}.atan(); {a}.abs().log1p(); ({a} * {a} + 1).log2()
({a}.abs() + s).sqrt(); ({a} * {a} + s).rsqrt(); torch.atan2({a}, {b}.abs() + 1)
torch.hypot({a}, {b}.abs() + 1); torch.lerp({a}, {a} * 2, s); torch.logaddexp({a}, {b})
({a} * {b}).square(); torch.addcmul({a}, {a}, {b}, value=s); F.gelu({a}); F.silu({a})
F.gelu({a}, approximate="tanh"); F.softplus({a}); F.mish({a}); F.elu({a}); F.logsigmoid({a})
{a}.float(); {a}.bfloat16() * {b}; {a}.half().float()
"""
JUMPS = """
{a}.abs(); {a}.sign() * {b}; {a}.clamp(-3, 3).exp(); {a}.clamp(max=s).expm1(); F.relu({a}) * {b}
torch.maximum({a}, {b}); torch.fmin({a}, {b}); torch.where(mask, {a}, {b}); F.leaky_relu({a}, s)
torch.where(({a} > s) | (y <= 0), {a}, 0.5); {a}.masked_fill(~mask, s); torch.copysign({a}, z)
{a}.floor() * {b}; {a}.round() + {b}; ({a} * 4).detach().to(torch.int8) * {b}; {a}.nan_to_num()
{a} * (mask.sum() - 1); {a}.detach() % 0.75 + {b}; {a} + ({b} > 0).sum(-1, keepdim=True)
"""
VIEWS = """
{a}.unsqueeze(0)[0]; swap({a} + x); halves({a} * x); columns({a} - x); update({a} + x, s)
({a} + x).transpose(0, -1).transpose(-1, 0); flat({a} + x, {b} * x); overwrite({a} + x, {b} * x)
"""
REDUCTIONS = """
{a} * {b}.sum(); {a} - {a}.mean(-1, keepdim=True); {a}.sum(0, keepdim=True) + {b}.mean()
{a} - {a}.amax({d}, keepdim=True); {a}.amin() * {b}; ({a} + x).max({d}, keepdim=True).values
({a} + x).argmin({d}, keepdim=True) * {b}; {a}.softmax({d}); ({a} + x).log_softmax({d})
{a}.logsumexp({d}, keepdim=True) + {b}; ({a} + x).var({d}, keepdim=True) * {b}
F.layer_norm({a} + x, x.shape[-1:]); F.rms_norm({a} + x, x.shape[-1:], eps=1e-3)
F.normalize({a} + x, dim={d}); torch.where(({a} > 1).any({d}, keepdim=True), {a}, {b})
pick(({a} + x).log_softmax(-1), labels); loss({a} + x, labels, "none") * {b}
loss({a} + x, labels, "mean") + {b}
"""
# The sizes of the leading axes, and of the last. A seed gives the same formula at each.
SIZES = {
    "small": ([2, 3, 5, 8, 33], [3, 5, 8, 33, 130]),
    "long_rows": ([2, 2, 2, 3, 5], [1000, 4099, 9001, 24576, 50021]),
    "many_rows": ([2, 7, 49, 67, 193], [2, 4, 17, 40, 64]),
}


def update(v, s):
    v[..., 1:].mul_(s)
    v[..., 0] += 1
    return v


def overwrite(v, other):
    v[..., ::2] = other[..., ::2]
    return v


def loss(v, labels, reduction):
    rows, targets = v.reshape(-1, v.shape[-1]), labels.reshape(-1)
    found = F.cross_entropy(rows, targets, ignore_index=1, reduction=reduction)
    return found.view(labels.shape)[..., None] if found.dim() else found[None]


HELPERS = {
    "swap": lambda v: torch.cat([v[..., 1:], -v[..., :1]], -1),
    "halves": lambda v: torch.cat([x * at for at, x in enumerate(v.chunk(2, -1), 2)][::-1], -1),
    "columns": lambda v: v * (v[..., 0] - v[..., -1])[..., None],
    "flat": lambda v, other: (v.flatten() * other.flatten().sigmoid()).view(v.shape),
    "pick": lambda v, labels: v.gather(-1, labels[..., None]),
    **{each.__name__: each for each in (update, overwrite, loss)},
}


def make_source(rng):
    tables = [
        [x.strip() for x in each.replace("\n", ";").split(";") if x.strip()]
        for each in (SMOOTH, JUMPS, VIEWS, REDUCTIONS)
    ]
    lines, results = [], []
    for _ in range(2):
        names = ["x", "y", "z", *results]
        for _ in range(rng.randint(2, 4)):
            (table,) = rng.choices(tables, weights=[4, 2, 1, 3])
            step = rng.choice(table).format(
                a=names[-1], b=rng.choice(names), d=rng.choice([-1, -1, 0])
            )
            names.append(f"v{len(lines)}")
            lines.append(f"    {names[-1]} = {step}")
        results.append(names[-1])
    results += [each for each in names[-2:-1] if rng.random() < 0.3]
    head = "def formula(x, y, z, mask, labels, s):"
    return "\n".join([head, *lines, f"    return {', '.join(results)}"])


def make_tensor(rng, shape, dtype):
    order = rng.sample(range(len(shape)), len(shape)) if rng.random() < 0.3 else range(len(shape))
    gap = rng.choice([1, 1, 1, 2])
    values = torch.randn([shape[axis] for axis in order] + [gap])
    values = values > 0 if dtype == torch.bool else values.to(dtype)
    return values[..., 0].permute([list(order).index(axis) for axis in range(len(shape))])


def check(seed, leading, last):
    rng = random.Random(seed)
    torch.manual_seed(seed)
    source, number = make_source(rng), rng.uniform(0.1, 2)
    namespace = {"torch": torch, "F": F, "__name__": __name__, **HELPERS}
    exec(source, namespace)
    full = [rng.choice(leading) for _ in range(rng.randint(0, 2))]
    full.append(rng.choice(last))
    parts = (
        [size if rng.random() < 0.7 else 1 for size in full[rng.randint(0, len(full) - 1) :]]
        for _ in range(3)
    )
    floats = [torch.float32, torch.float32, torch.float16, torch.bfloat16, torch.bfloat16]
    main = rng.choice(floats + [torch.float64] * (npu_ops.backend() == "host"))
    dtypes = [main if rng.random() < 0.8 else torch.float32 for _ in range(3)] + [torch.bool]
    tensors = [make_tensor(rng, *each) for each in zip([full, *parts], dtypes, strict=True)]
    for each in tensors[:3]:
        each.requires_grad_(rng.random() < 0.8)
    tensors.append(torch.randint(full[-1], full[:-1]))
    unused, upstream = rng.randrange(12), {}

    def both_passes(function, *tensors):
        results = function(*tensors, number)
        used = {at: each for at, each in enumerate(results) if each.requires_grad and at != unused}
        for at in used.keys() - upstream.keys():
            upstream[at] = torch.randn(used[at].shape).to(used[at].dtype)
        grads = [upstream[at].to(each.device) for at, each in used.items()]
        inputs = [each for each in tensors if each.requires_grad]
        gradients = grads and torch.autograd.grad(
            [*used.values()], inputs, grads, allow_unused=True
        )
        return [*results, *gradients]

    formula = namespace["formula"]
    with npu_ops.trace(strict=True) as trace:
        ours = both_passes(npu_ops.fuse(formula), *(tolerance.copy_of(x, "npu") for x in tensors))
    tolerance.assert_as_close_as_eager(
        ours, lambda *xs: both_passes(formula, *xs), tensors, context=source, shakes=40
    )
    return trace


@pytest.mark.parametrize("sizes", SIZES)
@pytest.mark.parametrize("seed", seeds("0:4"))
def test_as_kernels(seed, sizes):
    assert check(seed, *SIZES[sizes]).launches


@pytest.mark.parametrize("seed", seeds("0:100"))
def test_in_the_interpreter(seed, interpreted, host_only):
    check(seed, *SIZES["small"])
    assert interpreted
