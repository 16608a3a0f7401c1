"""What the installed wheels hold."""

import re
import subprocess
import sys
from importlib import metadata

import pytest

OPS = [entry.dist for entry in metadata.entry_points(group="npu_ops.ops")]
ALL = [*OPS, *map(metadata.distribution, ["npu-ops-runtime", "npu-ops-testing"])]


def each(distributions):
    return pytest.mark.parametrize("wheel", distributions, ids=lambda wheel: wheel.name)


def test_every_op_folder_is_installed(repository):
    assert {op.name for op in OPS} == {f"npu-{folder.name}" for folder in repository.glob("ops-*")}


@each(ALL)
def test_it_has_types_a_licence_a_readme_and_a_changelog(wheel, repository):
    assert {"py.typed", "LICENSE"} <= {file.name for file in wheel.files}
    assert wheel.metadata["Description"].startswith(f"# {wheel.name}")
    folder = {"npu-ops-runtime": "runtime", "npu-ops-testing": "testing-utils"}.get(
        wheel.name, wheel.name[4:]
    )
    assert f"## {wheel.version}" in (repository / folder / "CHANGELOG.md").read_text()


def this_minor_version():
    major, minor = map(int, metadata.version("npu-ops-runtime").split(".")[:2])
    return {f">={major}.{minor}", f"<{major}.{minor + 1}"}


@each(OPS)
def test_an_op_is_small_and_needs_only_a_runtime_with_its_abi(wheel):
    (requirement,) = wheel.requires
    assert set(requirement.removeprefix("npu-ops-runtime").split(",")) == this_minor_version()
    assert "Tag: py3-none-" in wheel.read_text("WHEEL")
    assert "kernel.h" in {file.name for file in wheel.files}
    assert sum(file.size or 0 for file in wheel.files) < 1_000_000


@each(OPS)
def test_an_op_exports_its_table_alone_and_knows_no_torch(wheel):
    (library,) = [file.locate() for file in wheel.files if file.suffix == ".so"]
    exported = subprocess.check_output(["nm", "-D", "--defined-only", "-j", library], text=True)
    assert exported.split() == ["npu_ops_table"]
    assert not re.search(rb"torch|c10|N2at|_ZN2at|PyInit", library.read_bytes())


def test_the_command_gives_the_runtimes_version():
    printed = subprocess.check_output(
        [sys.executable, "-m", "_npu_ops_cli", "--version"], text=True
    )
    assert printed == f"npu-ops {metadata.version('npu-ops-runtime')}\n"


def test_installing_changes_no_program_that_does_not_import_us(run_python):
    code = "import sys, torch; print(hasattr(torch, 'npu'), 'npu_ops' in sys.modules)"
    assert run_python(code, TORCH_DEVICE_BACKEND_AUTOLOAD=1).stdout == "False False\n"


def test_one_op_works_alone_and_the_others_fall_back(run_python):
    child = run_python("""
        import sys, npu_ops, npu_ops_hypot, torch
        x, y = torch.tensor([60.0]).npu(), torch.tensor([80.0]).npu()
        with npu_ops.trace(strict=True) as trace:
            print(torch.hypot(x, y).sqrt().item())
        print(trace.launches[0].kernel, *trace.fallbacks)
        print(*{name.partition(".")[0] for name in sys.modules if name.startswith("npu_ops_")})
    """)
    assert child.stdout.split() == ["10.0", "hypot", "aten::sqrt.out", "npu_ops_hypot"]
