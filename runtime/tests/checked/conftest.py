import ctypes
import functools
import os
import subprocess
from pathlib import Path

import npu_ops
import pytest
import torch
from npu_ops import _checked, _ops
from npu_ops._native import core

HERE = Path(__file__).parent
PACKAGE = Path(core.__file__).parent
AVX2 = ["-mavx2", "-mfma", "-mf16c"]
ISA_FLAGS = {"avx2": AVX2, "avx512": [*AVX2, "-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl"]}


class Allocation(ctypes.Structure):
    _fields_ = (("address", ctypes.c_uint64), ("bytes", ctypes.c_uint64))


class Run(ctypes.Structure):
    """NpuOpsRun, of npu_ops/simulator.h."""

    _fields_ = (
        ("kernel", ctypes.c_char_p),
        ("arguments", ctypes.c_void_p),
        ("argument_bytes", ctypes.c_uint64),
        ("blocks", ctypes.c_uint64),
        ("allocations", ctypes.POINTER(Allocation)),
        ("allocation_count", ctypes.c_uint64),
        ("host_offset", ctypes.c_int64),
        ("outputs", ctypes.c_uint64),
        ("chip", ctypes.c_char_p),
    )


@pytest.fixture(scope="session", autouse=True)
def _require_checked():
    if npu_ops.backend() != "checked":
        pytest.fail("these tests need NPU_OPS_BACKEND=checked", pytrace=False)


@pytest.fixture(scope="session")
def build(tmp_path_factory):
    """Compile a file for the checker, or for the host with `isa`, and give the library's path."""

    @functools.cache
    def compile_library(source, *options, isa=None):
        library = tmp_path_factory.mktemp("built") / "library.so"
        include = PACKAGE / "include"
        flags = ["-std=c++17", "-shared", "-fPIC", f"-I{include}", f"-I{include}/npu_ops/checked"]
        if isa:
            flags += [f"-DNPU_OPS_HOST_ISA={isa}", f"-DNPU_OPS_IS_{isa}", *ISA_FLAGS.get(isa, [])]
            flags += ["-ffp-contract=off", "-Wno-psabi"]
        inputs = [source.name, PACKAGE / "libnpu_ops.so", f"-Wl,-rpath,{PACKAGE}"]
        compiler = os.environ.get("CXX", "c++")
        subprocess.run(
            [compiler, *flags, *options, *inputs, "-o", library], check=True, cwd=source.parent
        )
        return str(library)

    return compile_library


@pytest.fixture(scope="session")
def run_program(build):
    """Run a program on 128 floats. Gives its output, and its fault or None."""

    def run(name, values=None, blocks=1, chip=None, wrapped=False):
        architecture = core.find_chip(chip or "Ascend910B3").architecture
        built = (
            build(HERE / "wrapped.cpp", f"-D__NPU_ARCH__={architecture}")
            if wrapped
            else build(HERE / "programs.cpp")
        )
        library = ctypes.CDLL(built)
        source = torch.arange(128.0) if values is None else values
        target = torch.zeros(128)
        addresses = (ctypes.c_uint64 * 2)(source.data_ptr(), target.data_ptr())
        allocations = (Allocation * 2)((target.data_ptr(), 512), (source.data_ptr(), 512))
        launch = Run(
            name.encode(), ctypes.addressof(addresses), 16, blocks, allocations, 2, 0, 1, chip
        )
        program = library[name]
        program.restype = ctypes.c_char_p
        fault = program(ctypes.byref(launch))
        return target, fault and fault.decode()

    return run


@pytest.fixture(scope="session")
def stages(build):
    """The kernels of stages.cpp, by name."""
    return {kernel.name: kernel for kernel in core.load_kernels(build(HERE / "stages.cpp"), "")}


@pytest.fixture(scope="session")
def kernels():
    """The installed ops' kernels, by name."""
    return {kernel.name: kernel for op in _ops.import_installed() for kernel in op.kernels}


@pytest.fixture(params=["910B1", "910B3", "950"])
def chip(request):
    return _checked.CHIPS[request.param]


@pytest.fixture
def set_rounding():
    with pytest.MonkeyPatch.context() as patch:

        def choose(name, chip=None):
            if chip:
                patch.setenv("NPU_OPS_CHECKED_CHIP", chip)
            patch.setenv("NPU_OPS_CHECKED_ROUNDING", name)
            _checked.configure()

        yield choose
    _checked.configure()
