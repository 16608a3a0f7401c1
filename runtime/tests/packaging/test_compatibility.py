import importlib
import os
import subprocess
import sys

import pytest


@pytest.fixture
def library(tmp_path, monkeypatch):
    """Where the package `old_op` looks for its library."""
    package = tmp_path / "old_op"
    package.mkdir()
    (package / "kernel.h").touch()
    (package / "__init__.py").write_text(
        "from npu_ops.authoring import define_op\ndefine_op(__name__, aten='neg')\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    yield package / "libkernels.so"
    sys.modules.pop("old_op", None)


@pytest.mark.parametrize("version", [2, 700])
def test_a_library_for_another_abi_says_to_rebuild(library, version):
    source = f'extern "C" const int* npu_ops_table() {{ static int abi = {version}; return &abi; }}'
    command = [os.environ.get("CXX", "c++"), "-shared", "-fPIC", "-xc++", "-", "-o", library]
    subprocess.run(command, input=source, text=True, check=True)
    with pytest.raises(ImportError, match=rf"old_op.*for ABI {version},.*loads ABI \d.*rebuild it"):
        importlib.import_module("old_op")


def test_a_damaged_library_says_to_reinstall(library):
    library.write_text("not a library")
    with pytest.raises(ImportError, match=r"old_op.*does not load.*Reinstall"):
        importlib.import_module("old_op")
