"""Which bridge to torch is loaded, and building one. A script plays the compiler, which is slow."""

import os
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata

import pytest
import torch
from npu_ops import _native

# The installed torch, under the name of a release that the wheel has no bridge for.
PROGRAM = """
import torch
torch.__version__ = type(torch.__version__)(torch.__version__.rpartition(".")[0] + ".99+other")
import npu_ops, npu_ops_sqrt
with npu_ops.trace(strict=True):
    print(torch.tensor([9.0]).npu().sqrt().item(), npu_ops._native.core.__file__)
"""
COMPILER = """
import pathlib, shutil, sys, time
output = pathlib.Path(sys.argv[sys.argv.index("-o") + 1])
if "-c" in sys.argv:
    unit = pathlib.Path(sys.argv[sys.argv.index("-c") + 1])
    assert all((unit.parent / name).exists() for name in unit.read_text().split('"')[1::2])
    print(unit.stem, file=open({log!r}, "a"))
    time.sleep(1)
else:
    shutil.copy({built!r}[output.stem], output)
"""


def test_a_missing_one_is_built_once_for_all_ranks(run_python, tmp_path):
    built = {name: _native.load(name).__file__ for name in ("_core", "_device")}
    compiler, log = tmp_path / "compiler.py", tmp_path / "log"
    compiler.write_text(COMPILER.format(log=str(log), built=built))
    variables = {"CXX": f"{sys.executable} {compiler}", "NPU_OPS_CACHE_DIR": tmp_path}
    with ThreadPoolExecutor() as pool:
        ranks = list(pool.map(lambda _: run_python(PROGRAM, **variables), range(2)))
    assert all(rank.stdout.startswith(f"3.0 {tmp_path}/bridge-torch") for rank in ranks), ranks
    assert any("building the bridge to torch" in rank.stderr for rank in ranks)
    assert sorted(log.read_text().split()) == ["_core", "_device"]


@pytest.mark.parametrize(
    ("variables", "advice"),
    [
        ({"CXX": "no-such-compiler"}, "needs g++ 11 or later"),
        ({"CXX": "false"}, "needs g++ 11 or later"),
        ({"NPU_OPS_CACHE_DIR": os.devnull}, "Set NPU_OPS_CACHE_DIR"),
    ],
    ids=["no compiler", "a failing compiler", "no cache"],
)
def test_one_that_cannot_be_built_says_what_to_run(variables, advice, tmp_path, monkeypatch):
    for name, value in {"NPU_OPS_CACHE_DIR": str(tmp_path), **variables}.items():
        monkeypatch.setenv(name, value)
    release = torch.__version__.partition("+")[0]
    monkeypatch.setattr(torch, "__version__", "2.13.99")
    with pytest.raises(ImportError, match=r"no bridge to torch 2\.13\.99.*") as caught:
        _native.load.__wrapped__("_core")
    assert advice in str(caught.value)
    assert f"`pip install torch=={release}`" in str(caught.value)
    assert not list(tmp_path.glob("bridge-*"))


@pytest.mark.parametrize("version", ["2.7.0", "2.15.0a0+git1", "3.0.0+cpu"])
def test_a_torch_outside_the_declared_range_names_the_range(version, monkeypatch):
    monkeypatch.setattr(torch, "__version__", version)
    with pytest.raises(ImportError, match=f"does not support torch {re.escape(version)}") as caught:
        _native.load.__wrapped__("_core")
    (declared,) = (each for each in metadata.requires("npu-ops-runtime") if "torch" in each)
    assert all(bound in str(caught.value) for bound in declared.removeprefix("torch").split(","))
