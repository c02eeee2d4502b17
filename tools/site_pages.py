"""A MkDocs hook. The manual's links are written for a clone, so what they reach joins the site."""

import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files, InclusionLevel
from mkdocs.structure.pages import Page

ROOT = Path(__file__).parent.parent
ROOT_PAGES = ["README.md", "CHANGELOG.md", "CONTRIBUTING.md"]
LINK = re.compile(r"(?<=\]\()[\w./-]+(?=[#)])")


def _place(path: Path) -> str:
    """Where a file of the clone stands in the site."""
    name = path.resolve().relative_to(ROOT).as_posix().removeprefix("docs/")
    if name == "README.md":
        return "index.md"
    return f"{name}.md" if path.suffix in (".py", ".sh") else name


def on_files(files: Files, config: MkDocsConfig) -> None:
    pages = [*(ROOT / name for name in ROOT_PAGES), *(ROOT / "docs").glob("*.md")]
    linked = {page.parent / link for page in pages for link in LINK.findall(page.read_text())}
    for path in [*pages, *sorted(linked)]:
        if path.is_file() and not files.get_file_from_path(_place(path)):
            content, inclusion = path.read_text(), InclusionLevel.NOT_IN_NAV
            if path.suffix in (".py", ".sh"):
                content = f"# {path.name}\n\n````{path.suffix[1:]}\n{content}````\n"
            files.append(File.generated(config, _place(path), content=content, inclusion=inclusion))


def on_page_markdown(markdown: str, page: Page, **_: object) -> str:
    if "/" in page.file.src_uri:  # A listing.
        return markdown
    folder = ROOT if page.file.src_uri in ["index.md", *ROOT_PAGES] else ROOT / "docs"
    return LINK.sub(lambda link: _place(folder / link[0]), markdown)
