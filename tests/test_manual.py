"""The manual's code blocks run as they stand, and its links and reference are current."""

import re
import runpy

import pytest

from tests.support import ROOT, script

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text())], ids=lambda page: page.name
)
@pytest.mark.slow
def test_the_code_on_a_page_runs_from_top_to_bottom(page, tmp_path):
    assert "[WARNING]" not in script("\n".join(BLOCK.findall(page.read_text())), tmp_path).stderr


@pytest.mark.slow
def test_the_first_loops_on_replay_run_without_compiling_too(tmp_path):
    pages = [(ROOT / "docs" / name).read_text() for name in ("replay.md", "migrating.md")]
    loops = [BLOCK.search(page)[1] for page in pages]
    assert all("@ms.jit\n" in loop for loop in loops)
    script("\n".join(loops).replace("@ms.jit\n", ""), tmp_path)


def test_the_api_reference_is_the_docstrings():
    page = runpy.run_path(str(ROOT / "docs" / "make_api.py"))["page"]()
    assert (ROOT / "docs" / "api.md").read_text() == page, "Run python docs/make_api.py"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\(([\w./-]+)(?:#([\w-]+))?\)", page.read_text()):
        assert (page.parent / target).exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", (page.parent / target).read_text(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", line.lower()).replace(" ", "-") for line in headings
            ]
