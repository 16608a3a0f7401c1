"""Runs the manual's examples, and follows its links. test_tutorial.py builds its op packages."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]
README = ROOT / "README.md"
PAGES = [README, *sorted(ROOT.glob("*/README.md")), *sorted(ROOT.glob("docs/**/*.md"))]
PAGES = [page for page in PAGES if not page.parent.name.startswith(".")]

# A block that follows a file's name is that file's text.
EXAMPLE = re.compile(r"(?<!`:\n\n)^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
BLOCK = re.compile(r"^```.*?^```", re.DOTALL | re.MULTILINE)


def each(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: str(page.relative_to(ROOT)))


def file_in(page, name):
    return re.search(
        rf"`{name}`:\n\n```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE
    )[1]


def transcript(page):
    """Each command, with the lines that it is shown to print."""
    block = re.search(r"^```console\n\$ (.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)[1]
    return [part.splitlines() for part in block.split("\n$ ")]


def replay(command, *shown, cwd):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    done = subprocess.run(
        command,
        shell=True,
        cwd=cwd,
        env=os.environ | {"PATH": path},
        capture_output=True,
        text=True,
    )
    printed = done.stdout + done.stderr
    assert done.returncode == 0, printed
    assert [line for line in shown if line not in printed] == [], printed
    return printed


def anchors(page):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


@pytest.fixture(autouse=True)
def one_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("NPU_OPS_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "manual"))


@each([page for page in PAGES if EXAMPLE.search(page.read_text())])
def test_its_examples_run(page, run_python, tmp_path):
    child = run_python("\n".join(EXAMPLE.findall(page.read_text())), cwd=tmp_path)
    assert child.returncode == 0, child.stderr
    assert "runs unfused" not in child.stderr


@each(PAGES)
def test_its_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", BLOCK.sub("", page.read_text())):
        path, _, anchor = link.partition("#")
        target = page.parent / (path or page.name)
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_pages_that_sources_name_exist():
    sources = [path for kind in ("csrc", "include", "src") for path in ROOT.glob(f"*/{kind}/**/*")]
    texts = (
        path.read_text()
        for path in [*PAGES, *sources]
        if path.suffix in (".md", ".py", ".h", ".cpp", ".in")
    )
    named = {name for text in texts for name in re.findall(r"(?<!/)docs/[\w/-]+\.md", text)}
    assert named
    assert [name for name in named if not (ROOT / name).exists()] == []


def test_the_sessions_that_it_names_exist():
    listed = subprocess.check_output([sys.executable, "-m", "nox", "-l"], cwd=ROOT, text=True)
    named = {name for page in PAGES for name in re.findall(r"nox -s ([\w-]+)", page.read_text())}
    of_new_ops = {"test-rsqrt", "test-entr"}
    assert named - of_new_ops <= set(re.findall(r"(?m)^[*-] ([\w-]+)", listed))


def test_the_readme_profiles_fuses_checks_and_ships(tmp_path):
    before, after, check, ship = transcript(README)
    fused = file_in(README, "train.py")
    (tmp_path / "train.py").write_text(re.sub(r"(?m)^.*# the one line\n", "", fused))
    replay(*before, cwd=tmp_path)
    (tmp_path / "train.py").write_text(fused)
    replay(*after, cwd=tmp_path)
    assert re.search(
        "kernels on the checked backend: .*Block_backward", replay(*check, cwd=tmp_path)
    )
    replay(*ship, cwd=tmp_path)
    sources = (tmp_path / "ops-rmsnorm/csrc").rglob("*.h")
    assert any("Reduce<kSum" in each.read_text() for each in sources)


def test_new_op_prints_what_its_guide_shows(tmp_path):
    page = ROOT / "docs/guides/writing-an-op.md"
    (tmp_path / "layers.py").write_text(file_in(page, "layers.py"))
    for command in transcript(page):
        replay(*command, cwd=tmp_path)


def test_the_model_predicts_what_its_page_shows(tmp_path):
    (explain,) = transcript(ROOT / "docs/reference/cost-model.md")
    replay(*explain, cwd=tmp_path)


def test_a_project_can_add_to_the_stand_in(tmp_path):
    conftest = file_in(ROOT / "docs/guides/testing-without-a-card.md", "conftest.py")
    (tmp_path / "added.py").write_text(conftest + "print(torch_npu.npu_mish(torch.zeros(1).npu()))")
    replay("npu-ops run python added.py", "tensor([0.], device='npu:0')", cwd=tmp_path)


def test_the_demo_names_the_backend_and_every_kernel_and_gives_both_times(run_python):
    child = run_python((ROOT / "docs/examples/demo.py").read_text())
    assert child.returncode == 0, child.stderr
    assert child.stdout.startswith("backend: host")
    ops = {"hypot", "sqrt", "true_divide", "xlogy", "score"}
    assert {"ones_like", *ops, *(f"{op}_backward" for op in ops)} <= set(child.stdout.split())
    assert re.search(r"fused [\d.]+ ms, eager torch [\d.]+ ms", child.stdout)
    assert child.stdout.count("ops one by one") == 2
