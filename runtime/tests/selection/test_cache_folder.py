"""The cache's folder and the compiler's name, however the user has set them up."""

import os
import stat

import npu_ops
import pytest
import torch
from npu_ops import _cache, _compiler
from npu_ops._fuse.codegen import kernel_cache


@pytest.fixture
def group_umask():
    before = os.umask(0o002)
    yield
    os.umask(before)


@pytest.fixture
def cold(monkeypatch, tmp_path):
    monkeypatch.setattr(kernel_cache, "_loaded", {})
    monkeypatch.setenv("NPU_OPS_CACHE_DIR", str(tmp_path))


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def fused_values():
    return npu_ops.fuse(lambda x: x * 3 + 1)(torch.ones(2, device="npu")).tolist()


@pytest.mark.usefixtures("group_umask")
def test_the_default_folder_is_private_and_a_named_one_follows_the_umask(monkeypatch, tmp_path):
    monkeypatch.delenv("NPU_OPS_CACHE_DIR", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))
    folder = _cache.publish("entry", b"code").parent
    assert (mode(folder), mode(folder.parent)) == (0o700, 0o700)
    folder.chmod(0o775)
    assert (_cache.read("entry"), mode(folder)) == (b"code", 0o700)
    monkeypatch.setenv("NPU_OPS_CACHE_DIR", str(tmp_path / "shared"))
    assert mode(_cache.publish("entry", b"code").parent) & 0o777 == 0o775


@pytest.mark.usefixtures("cold")
def test_a_blank_compiler_and_a_folder_that_is_not_utf8(monkeypatch, tmp_path):
    folder = tmp_path / os.fsdecode(b"caf\xe9")
    monkeypatch.setenv("NPU_OPS_CACHE_DIR", str(folder))
    monkeypatch.setenv("CXX", " ")
    with npu_ops.trace(strict=True):
        assert fused_values() == [4, 4]
    assert list(folder.glob("fused_*.bin"))


@pytest.mark.usefixtures("cold")
def test_a_full_disk_costs_only_time(monkeypatch):
    def fill(path, *_, **__):
        with open("/dev/full", "wb", buffering=0) as full:  # noqa: PTH123
            full.write(b"0")

    monkeypatch.setattr("pathlib.Path.write_text", fill)
    monkeypatch.setattr("pathlib.Path.write_bytes", fill)
    with pytest.warns(RuntimeWarning, match="No space left"):
        assert fused_values() == [4, 4]


@pytest.mark.parametrize(
    ("setting", "message"),
    [('"g++', "cannot be read"), ("''", "no compiler"), ("/dev/null", "no compiler")],
)
def test_a_compiler_that_cannot_be_run_is_named(monkeypatch, setting, message):
    monkeypatch.setenv("CXX", setting)
    with pytest.raises(_compiler.CompilerError, match=message):
        _compiler.run("--version")
