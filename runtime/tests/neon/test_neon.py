"""The Arm builds, under qemu-user, must give this machine's bits."""

import subprocess
from pathlib import Path

import pytest
import torch
from npu_ops import _ops
from npu_ops._native import core
from npu_ops_testing.contract._inputs import FLOATS, any_bits, bits, grid, scaled, specials

OPS = _ops.import_installed()
ROWS, COLUMNS = 7, 40_001
ARM = [
    "-DCMAKE_SYSTEM_NAME=Linux",
    "-DCMAKE_SYSTEM_PROCESSOR=aarch64",
    "-DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++",
]

pytestmark = pytest.mark.skipif(core.active_isa() == "baseline", reason="needs fused multiply-add")


@pytest.fixture(scope="session")
def run_kernel(tmp_path_factory, repository):
    def build(source, *options):
        folder = tmp_path_factory.mktemp("build")
        subprocess.run(
            [
                "cmake",
                "-GNinja",
                "-DCMAKE_BUILD_TYPE=Release",
                *options,
                "-S",
                source,
                "-B",
                folder,
            ],
            check=True,
        )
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

    def run(op, index, isa, dtype, inputs):
        if isa == "native":
            package = Path(core.__file__).parents[1] / op.package
            command = [native, package / "libkernels.so", index, core.active_isa()]
        else:
            command = [*emulated, for_arm[op] / "libkernels.so", index, isa]
        command += [FLOATS.index(dtype), ROWS, COLUMNS]
        given = b"".join(each.view(torch.uint8).numpy().tobytes() for each in inputs)
        written = subprocess.check_output(list(map(str, command)), input=given)
        return bits(torch.frombuffer(bytearray(written), dtype=dtype))

    return run


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("op", OPS, ids=lambda op: op.name)
def test_every_kernel_gives_the_same_bits(run_kernel, op, dtype):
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
        expected = run_kernel(op, index, "native", dtype, inputs)
        assert len(expected) >= ROWS * COLUMNS
        for isa in ("neon", "baseline"):
            assert torch.equal(run_kernel(op, index, isa, dtype, inputs), expected), (
                kernel.name,
                isa,
            )
