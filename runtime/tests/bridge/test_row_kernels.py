"""The host's loops for row kernels, over layouts that take each of their paths."""

import functools
import math
import os
import random
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import npu_ops
import pytest
import torch
from npu_ops import _kernels
from npu_ops._native import core
from npu_ops_testing.contract._compare import using_isa

EXAMPLES = int(os.environ.get("NPU_OPS_TEST_EXAMPLES", "60"))
SOURCE = Path(__file__).with_name("row_kernels.h")
AVX2 = ["-mavx2", "-mfma", "-mf16c"]
ISA_FLAGS = {"avx2": AVX2, "avx512": [*AVX2, *(f"-mavx512{x}" for x in ("f", "bw", "dq", "vl"))]}
BEST, SECOND = [*core.available_isas()[::-1], "baseline"][:2]
# Each build takes seconds, so each instruction set gets some of the result types.
BUILDS = [(BEST, "float32"), (BEST, "float64"), (SECOND, "bfloat16"), ("baseline", "float16")]
FLOATS = [torch.float32, torch.bfloat16, torch.float16, torch.float64]
INTEGERS = [torch.int8, torch.int16, torch.int32, torch.int64]


@pytest.fixture(scope="module")
def libraries(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rows")
    names = ("Everything", "Softmax", "CrossEntropy", "Spread")
    kernels = ", ".join(f'NPU_OPS_KERNEL("{name}", row_kernels::{name})' for name in names)
    text = f'#include "npu_ops/bindings.h"\n#include "{SOURCE}"\nNPU_OPS_EXPORT({kernels})\n'

    def build(isa, dtype):
        library = folder / f"{isa}_{dtype}.so"
        defined = [f"HOST_ISA={isa}", f"IS_{isa}", f"ONLY_TYPE=NPU_OPS_{dtype.upper()}"]
        flags = [*ISA_FLAGS.get(isa, []), *(f"-DNPU_OPS_{each}" for each in defined)]
        flags.append(f"-I{Path(npu_ops.__file__).with_name('include')}")
        command = [os.environ.get("CXX", "c++"), "-std=c++17", "-O1", "-shared", "-fPIC", *flags]
        subprocess.run([*command, "-xc++", "-", "-o", library], input=text, text=True, check=True)
        return {kernel.name: kernel for kernel in _kernels.load(library, "")}

    with ThreadPoolExecutor(2) as pool:
        return dict(zip(BUILDS, pool.map(lambda each: build(*each), BUILDS), strict=True))


@pytest.fixture(params=BUILDS, ids="-".join)
def launch(request, libraries):
    isa, dtype = request.param

    def run(name, shape, inputs, outputs, row_axes=1):
        kernel = libraries[request.param][name]
        with npu_ops.trace() as trace:
            refusal = _kernels.try_launch(
                kernel, run.dtype, shape, inputs, outputs, [2.0], row_axes
            )
        assert refusal is None
        assert len(trace.launches) == (0 not in shape)
        return [output.cpu() for output in outputs]

    run.dtype = getattr(torch, dtype)
    with using_isa(isa):
        yield run


def random_shape(rng):
    """A shape and its number of row axes: short rows, rows that fit the cache, or long ones."""
    length = rng.choice([3, 12, 40, 130, 700, 5000, 20_000, 150_000])
    rows = rng.choice([1, 3, 40, 300, 3000, 600_000 // length])
    rows = max(1, min(rows, 600_000 // length))

    def split(count):
        sizes = []
        for _ in range(rng.choice([0, 0, 1, 2])):
            sizes.append(rng.randint(1, max(1, round(count ** rng.uniform(0.1, 0.9)))))
            count //= sizes[-1]
        last = rng.randint(max(2, count // 2), max(2, count))
        sizes.append(last - last % 64 if last > 64 and rng.random() < 0.4 else last)
        return rng.sample(sizes, len(sizes))

    outer, row = split(rows) if rows > 1 else [], split(length)
    return [*outer, *row], len(row)


class Layouts:
    """Most tensors of one launch share an order of axes, as they do in a model."""

    def __init__(self, rng, shape, row_axes):
        self.rng, self.shape, self.outer = rng, shape, len(shape) - row_axes
        self.order = self._shuffled() if rng.random() < 0.4 else list(range(len(shape)))

    def _shuffled(self):
        return self.rng.sample(range(len(self.shape)), len(self.shape))

    def sizes(self, shrinks=0.0, per_row=False):
        return [
            1 if self.rng.random() < shrinks or (per_row and axis >= self.outer) else size
            for axis, size in enumerate(self.shape)
        ]

    def empty(self, sizes, dtype):
        """A view into memory that is full of 77, with gaps at times."""
        order = self._shuffled() if self.rng.random() < 0.15 else self.order
        gaps = self.rng.random() < 0.25
        strides, span = [0] * len(sizes), self.rng.choice([1, 1, 2]) if gaps else 1
        for axis in reversed(order):
            strides[axis] = span
            span = span * sizes[axis] + gaps * self.rng.choice([0, 0, 3])
        memory = torch.full([span + 2], 77, dtype=dtype).npu()
        return memory.as_strided(sizes, strides, int(gaps))

    def holding(self, values, dtype):
        return self.empty(values.shape, dtype).copy_(values.to(dtype))


def assert_untouched_around(output):
    memory = output.as_strided([output.untyped_storage().nbytes() // output.itemsize], [1], 0).cpu()
    memory.as_strided(output.shape, output.stride(), output.storage_offset()).fill_(77)
    assert torch.equal(memory, torch.full_like(memory, 77))


def everything(x, y, w, r, row):
    x, y, w, r = (each.double() for each in (x, y, w, r))
    h = x + y
    offset = h.amax(row, keepdim=True) - 2 * r
    weighted = (h - offset) * w
    last = h - offset + weighted.amax(row, keepdim=True)
    total, least = weighted.sum(row, keepdim=True), x.amin(row, keepdim=True)
    return h, last, last, w.expand_as(h), total, least, offset


def test_any_layout_is_exact_on_whole_numbers(launch):
    for seed in range(EXAMPLES):
        rng = random.Random(f"{seed} {launch.dtype}")
        torch.manual_seed(seed)
        shape, row_axes = random_shape(rng)
        layouts = Layouts(rng, shape, row_axes)

        def dtype(others, rng=rng):
            return rng.choice(others) if rng.random() < 0.3 else launch.dtype

        x = torch.randint(-3, 4, shape)
        x.view(-1)[torch.randint(x.numel(), [8])] = torch.tensor([9, -9]).repeat(4)
        y, w = (torch.randint(0, 2, layouts.sizes(shrinks)) for shrinks in (0.15, 0.5))
        r = torch.randint(-2, 3, layouts.sizes(0.2, per_row=True))
        inputs = [
            layouts.holding(values, dtype([*FLOATS, *INTEGERS, *flags]))
            for values, flags in ((x, []), (y, [torch.bool]), (w, [torch.uint8]), (r, []))
        ]
        if rng.random() < 0.2:
            y, r = inputs[1], inputs[3] = torch.tensor(1), torch.tensor(-2.0)
        outputs = [
            layouts.empty(shape, dtype([*FLOATS, *INTEGERS])),
            layouts.empty(shape, dtype([*FLOATS, *INTEGERS])),
            layouts.empty(layouts.sizes(0.5), dtype(FLOATS)),
            layouts.empty(shape, dtype([torch.bool, torch.uint8])),
            layouts.empty(layouts.sizes(per_row=True), dtype(FLOATS)),
            layouts.empty(layouts.sizes(per_row=True), dtype(INTEGERS)),
            layouts.empty(layouts.sizes(0.5, per_row=True), dtype(FLOATS)),
        ]
        if rng.random() < 0.3:
            outputs[0] = inputs[0]
        results = launch("Everything", shape, inputs, outputs, row_axes)
        expected = everything(x, y, w, r, list(range(-row_axes, 0)))
        for index, (ours, exact) in enumerate(zip(results, expected, strict=True)):
            rounded = exact.sum_to_size(ours.shape).to(ours.dtype)
            assert torch.equal(ours, rounded), (seed, index, shape, row_axes)
            assert_untouched_around(outputs[index])


def softmax_and_loss(launch, layouts, x, target, row_axes):
    """What the two kernels give in float64 outputs, so that no rounding to a half type hides it."""
    shape, per_row = x.shape, layouts.sizes(per_row=True)
    logits = layouts.holding(x, launch.dtype)
    inputs = [logits, torch.tensor(0.0), layouts.holding(target, torch.int64)]
    outputs = [layouts.empty(per_row, torch.float64) for _ in range(2)]
    return [
        *launch("Softmax", shape, [logits], [layouts.empty(shape, torch.float64)], row_axes),
        *launch("CrossEntropy", shape, inputs, outputs, row_axes),
    ]


def test_exponentials_and_positions_in_any_layout(launch):
    for seed in range(EXAMPLES):
        rng = random.Random(f"{seed} {launch.dtype}")
        torch.manual_seed(seed)
        shape, row_axes = random_shape(rng)
        layouts = Layouts(rng, shape, row_axes)
        length = math.prod(shape[-row_axes:])
        # A slope makes the maximum grow from tile to tile, far past the range of an exponential.
        slope = torch.linspace(-1, 1, length) * rng.choice([0, 0, 5, 400, -400])
        x = torch.randn(math.prod(shape) // length, length) + slope + rng.choice([0, -3000])
        x[rng.randrange(len(x)), : rng.randrange(length)] = -math.inf
        for special in (math.nan, math.inf, None) if len(x) > 3 else ():
            row = x[rng.randrange(len(x))]
            row[rng.randrange(length) if special else ...] = special or -math.inf
        x = x.to(launch.dtype).double()
        target = torch.randint(length, [len(x), 1])
        per_row = layouts.sizes(per_row=True)
        results = softmax_and_loss(launch, layouts, x.view(shape), target.view(per_row), row_axes)
        maximum = x.amax(1, keepdim=True)
        terms = (x - torch.where(maximum.isinf(), 0, maximum)).exp()
        # A lane adds up to 64 terms in the compute type.
        bound = 32 * torch.finfo(torch.promote_types(launch.dtype, torch.float32)).eps
        close = functools.partial(
            torch.testing.assert_close, rtol=bound, equal_nan=True, msg=f"{seed}: {{}}".format
        )
        softmax, logsumexp, picked = (each.reshape(len(x), -1) for each in results)
        finite = maximum[:, 0] != math.inf  # elsewhere, a term that overflows is NaN and not 0
        close(softmax[finite], (terms / terms.sum(1, keepdim=True))[finite], atol=bound / 100)
        close(logsumexp, x.logsumexp(1, keepdim=True), atol=bound)  # near 0, its two parts cancel
        close(picked, x.gather(1, target), atol=0)


@pytest.mark.parametrize("shape", [(300, 6), (40, 1000), (2, 400_000)], ids=str)
def test_deviations_survive_a_large_mean(launch, shape):
    x = 5000 + torch.randn(shape) + torch.linspace(-3, 3, shape[1])
    outputs = [torch.empty(each).npu() for each in ((shape[0], 1), (shape[0], 1), shape)]
    mean, squares, deviations = launch("Spread", shape, [x.npu()], outputs)
    variance, exact_mean = torch.var_mean(x.double(), 1, correction=0, keepdim=True)
    torch.testing.assert_close(mean.double(), exact_mean, rtol=3e-7, atol=0)
    torch.testing.assert_close(squares.double() / shape[1], variance, rtol=3e-6, atol=0)
    torch.testing.assert_close(deviations, x - mean, rtol=0, atol=2**-12)


def run_everything(launch, x, dtype=torch.float32):
    zero, one = torch.tensor(0.0), torch.tensor(1.0)
    shapes = [x.shape, x.shape, x.shape[-1:], x.shape, *[(*x.shape[:-1], 1)] * 2, ()]
    outputs = [torch.empty(shape, dtype=dtype, device="npu") for shape in shapes]
    return launch("Everything", x.shape, [x.npu(), zero, one, zero], outputs)


@pytest.mark.parametrize("shape", [(70, 5), (9, 200), (2, 300_000)], ids=str)
def test_nan_wins_wherever_it_lies(launch, shape):
    for place in {0, 1, min(70, shape[1] - 2), shape[1] // 2, shape[1] - 1}:
        x = torch.rand(shape)
        x[1, place] = math.nan
        _, last, _, _, _, least, _ = run_everything(launch, x)
        assert least.isnan().flatten().tolist() == [row == 1 for row in range(len(x))]
        assert last[1].isnan().all()


def test_millions_of_terms_add_up_accurately(launch):
    x = torch.full([3_000_000], -0.1)
    x[-1] = 0
    assert run_everything(launch, x)[4].item() == pytest.approx(x.double().sum().item(), rel=1e-6)


@pytest.mark.parametrize("shape", [(5000, 7), (700, 333), (3, 200_000), (1, 500_000)], ids=str)
@pytest.mark.parametrize("in_columns", [False, True])
def test_threads_do_not_change_the_bits(launch, shape, in_columns):
    x = torch.randn(shape[::-1]).T if in_columns else torch.randn(shape)
    threads, results = torch.get_num_threads(), []
    try:
        for count in (1, 3):
            torch.set_num_threads(count)
            softmax = launch("Softmax", shape, [x.npu()], [torch.empty_like(x, device="npu")])
            results.append([*run_everything(launch, x), *softmax])
    finally:
        torch.set_num_threads(threads)
    assert all(map(torch.equal, *results))


@pytest.mark.parametrize("launch", BUILDS[:1], indirect=True, ids="-".join)
@pytest.mark.parametrize("shape", [(2**15 + 1, 2**16), (1, 2**31 + 2**16)], ids=str)
def test_more_than_2_to_the_31_elements(launch, shape):
    x = torch.zeros(shape, dtype=torch.int8, device="npu")
    x[-1, -(2**15) :] = 2
    outputs = [torch.empty(shape[0], 1, device="npu") for _ in range(3)]
    mean, squares, _ = launch("Spread", shape, [x], outputs)
    assert mean.flatten().tolist() == [0] * (shape[0] - 1) + [pytest.approx(2**16 / shape[1])]
    assert squares[-1].item() == pytest.approx(2**17 - 2**32 / shape[1])


def test_no_rows_sum_to_zero(launch):
    assert run_everything(launch, torch.ones(0, 5))[2].tolist() == [0] * 5


def test_a_row_that_does_not_suit_the_kernel_is_refused(launch):
    x, column = torch.ones(2, 3).npu(), torch.ones(2, 1).npu()
    long = column.expand(2, 2**24 + 1)
    for message, shape, inputs, outputs, row_axes in [
        ("a row of 0 axes", x.shape, [x, x, column], [column, column], 0),
        ("a row of 3 axes", x.shape, [x, x, column], [column, column], 3),
        ("at least 2 elements", column.shape, [column] * 3, [column, column], 1),
        ("cannot hold each position", long.shape, [column] * 3, [column, column], 1),
        ("input 2 must have one element", x.shape, [x, x, x], [column, column], 1),
        ("output 1 must have one element", x.shape, [x, x, column], [column, x], 1),
    ]:
        with pytest.raises(RuntimeError, match=message):
            launch("CrossEntropy", shape, inputs, outputs, row_axes)
