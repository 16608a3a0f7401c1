"""Our declarations of CANN's functions against the headers in the torch_npu wheel."""

import os
import re
import shlex
import subprocess
from pathlib import Path

import npu_ops
import pytest
import torch_npu

CSRC = Path(__file__).parents[2] / "csrc"


def test_they_match():
    headers = min(Path(torch_npu.__file__).with_name("include").rglob("acl/acl.h")).parents[1]
    if not any(b"aclrtBinaryLoadFromData" in each.read_bytes() for each in headers.glob("acl/*.h")):
        pytest.skip("this torch_npu's headers lack the calls that load a kernel")
    command = [*shlex.split(os.environ.get("CXX", "c++")), "-std=c++20", "-fsyntax-only"]
    source = Path(__file__).with_name("declarations.cpp")
    subprocess.run([*command, "-I", CSRC, "-isystem", headers, source], check=True)


def test_the_runtime_links_neither_cann_nor_torch_npu():
    libraries = list(Path(npu_ops.__file__).parent.glob("*.so"))
    assert libraries
    for library in libraries:
        dynamic = subprocess.check_output(["readelf", "-d", library], text=True)
        needed = " ".join(line for line in dynamic.splitlines() if "(NEEDED)" in line)
        assert "libc.so" in needed
        assert not re.search("ascend|acl|torch_npu", needed)
