import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("*/README.md")), *sorted(ROOT.glob("docs/**/*.md"))]
PAGES = [page for page in PAGES if not page.parent.name.startswith(".")]

# A block that follows a file's name is that file's text; test_tutorial.py builds those.
EXAMPLE = re.compile(r"(?<!`:\n\n)^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)


def each(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: str(page.relative_to(ROOT)))


@each([page for page in PAGES if EXAMPLE.search(page.read_text())])
def test_its_examples_run(page, run_python, tmp_path):
    child = run_python("\n".join(EXAMPLE.findall(page.read_text())), cwd=tmp_path)
    assert child.returncode == 0, child.stderr


@each(PAGES)
def test_its_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_demo_names_the_backend_and_every_kernel(run_python):
    child = run_python((ROOT / "docs/examples/demo.py").read_text())
    assert child.stdout.startswith("backend: host"), child.stderr
    ops = {"hypot", "sqrt", "true_divide", "xlogy"}
    assert {"ones_like", *ops, *(f"{op}_backward" for op in ops)} <= set(child.stdout.split())
