"""The Arm builds, under qemu-user, must give this machine's bits."""

import struct
import subprocess
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from npu_ops import _ops
from npu_ops._native import core
from npu_ops_testing.contract._inputs import (
    FLOATS,
    INTEGERS,
    any_bits,
    bits,
    broadcast_from,
    grid,
    scaled,
    seeded,
    shapes,
    specials,
    views,
)

OPS = _ops.import_installed()
DTYPES = FLOATS + INTEGERS  # in the order of NpuOpsDType
ROWS, COLUMNS = 7, 40_001
ARM = [
    "-DCMAKE_SYSTEM_NAME=Linux",
    "-DCMAKE_SYSTEM_PROCESSOR=aarch64",
    "-DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++",
]

pytestmark = pytest.mark.skipif(core.active_isa() == "baseline", reason="needs fused multiply-add")


def words(*numbers):
    return struct.pack(f"{len(numbers)}q", *numbers)


def encode(tensor, shape):
    memory = torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(tensor.untyped_storage())
    strides = tensor.expand(shape).stride()[::-1]
    head = words(DTYPES.index(tensor.dtype), *strides, tensor.storage_offset(), len(memory))
    return head + memory.cpu().numpy().tobytes()


@pytest.fixture(scope="session")
def assert_same_bits(tmp_path_factory, repository):
    def build(source, *options):
        folder = tmp_path_factory.mktemp("build")
        configure = ["cmake", "-GNinja", "-DCMAKE_BUILD_TYPE=Release", *options]
        subprocess.run([*configure, "-S", source, "-B", folder], check=True)
        subprocess.run(["ninja", "-C", folder], check=True)
        return folder

    here = Path(__file__).parent
    native = build(here) / "npu_ops"
    libc = subprocess.check_output(
        ["aarch64-linux-gnu-g++", "-print-file-name=libc.so.6"], text=True
    )
    emulated = [
        "qemu-aarch64",
        "-L",
        Path(libc.strip()).resolve().parents[1],
        build(here, *ARM) / "npu_ops",
    ]
    for_arm = {op: build(repository / op.package.replace("npu_ops_", "ops-"), *ARM) for op in OPS}

    def check(op, index, shape, inputs, outputs):
        """Compares all the memory of the outputs. One that is smaller than `shape` is summed."""
        dtype = outputs[0].dtype
        launch = words(DTYPES.index(dtype), len(shape), *shape[::-1])
        launch += b"".join(encode(each, shape) for each in [*inputs, *outputs])

        def run(*command):
            written = subprocess.check_output(list(map(str, command)), input=launch)
            return bits(torch.frombuffer(bytearray(written), dtype=dtype))

        installed = Path(core.__file__).parents[1] / op.package / "libkernels.so"
        expected = run(native, installed, index, core.active_isa())
        assert len(expected) >= sum(each.numel() for each in outputs)
        for isa in ("neon", "baseline"):
            actual = run(*emulated, for_arm[op] / "libkernels.so", index, isa)
            assert torch.equal(actual, expected), (op.kernels[index].name, isa)

    return check


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("op", OPS, ids=lambda op: op.name)
def test_every_kernel_gives_the_same_bits(assert_same_bits, op, dtype):
    torch.manual_seed(0)
    for index, kernel in enumerate(op.kernels):
        inputs = []
        for place in range(kernel.inputs):
            rows = 1 if 0 < place == kernel.inputs - 1 else ROWS
            values = scaled(torch.randint(-3, 3, [rows, COLUMNS]), dtype)
            values[:, :10_000] = any_bits(rows * 10_000, dtype).view(rows, -1)
            special = grid(specials(dtype), kernel.inputs)[place]
            values[:, -len(special) :] = special
            inputs.append(values)
        outputs = [torch.zeros(rows, COLUMNS, dtype=dtype) for rows in (ROWS, 1)]
        assert_same_bits(op, index, [ROWS, COLUMNS], inputs, outputs[: kernel.outputs])


@pytest.fixture(scope="session")
def division():
    return next(op for op in OPS if op.name == "true_divide")


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("columns", [2, 3, 4, 5])
def test_a_short_row_repeats(assert_same_bits, division, dtype, columns):
    x, row = torch.ones(37, columns), torch.arange(columns).to(dtype)
    assert_same_bits(division, 0, x.shape, [x, row], [torch.zeros_like(x)])


@seeded
@given(data=st.data(), index=st.sampled_from([0, 1]), dtype=st.sampled_from(FLOATS))
def test_any_shapes_strides_and_dtypes(assert_same_bits, division, data, index, dtype):
    torch.manual_seed(0)
    kernel, shape = division.kernels[index], data.draw(shapes().filter(lambda s: s and all(s)))
    dtypes = st.just(dtype) | st.sampled_from(DTYPES)
    inputs = [
        data.draw(views(data.draw(broadcast_from(shape)), data.draw(dtypes)))
        for _ in range(kernel.inputs)
    ]
    sizes = broadcast_from(shape) if index else st.just(shape)  # gradients are summed
    outputs = [
        data.draw(views(data.draw(sizes), dtype, writable=True)) for _ in range(kernel.outputs)
    ]
    assert_same_bits(division, index, shape, inputs, outputs)
