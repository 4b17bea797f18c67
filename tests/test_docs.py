"""The docs' links lead somewhere, and so do the pages that the source names."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = sorted(
    page
    for pattern in ("*.md", "docs/*.md", "sweeps/*.md", "examples/*.md", "outputs/README.md")
    for page in ROOT.glob(pattern)
)
SOURCE_FOLDERS = ("ablate", "benchmarks", "conf", "examples", "hydra_plugins", "sweeps", "tests")


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL | re.MULTILINE)


def anchors(page):
    """Return the anchors that GitHub gives to the page's headings."""
    headings = re.findall(r"^#+ (.+)$", prose(page), flags=re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def relative_links(page):
    without_code = re.sub(r"`[^`\n]*`", "", prose(page))
    return [link for link in re.findall(r"\]\(([^)]+)\)", without_code) if "://" not in link]


def resolves(link, *, source, folder):
    path, _, anchor = link.partition("#")
    target = folder / path if path else source
    return target.exists() and (not anchor or anchor in anchors(target))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_relative_link_and_anchor_exists(page):
    broken = [link for link in relative_links(page) if not resolves(link, source=page, folder=page.parent)]
    assert broken == []


def test_every_page_that_the_source_names_exists():
    mentions = []
    for folder in SOURCE_FOLDERS:
        for source in [*(ROOT / folder).rglob("*.py"), *(ROOT / folder).rglob("*.yaml")]:
            text = source.read_text(encoding="utf-8")
            links = re.findall(r"(?<![\w/])(?:docs|sweeps)/[\w-]+\.md(?:#[\w-]+)?", text)
            mentions.extend((source, link) for link in links)
    assert mentions
    assert [(source, link) for source, link in mentions if not resolves(link, source=source, folder=ROOT)] == []


@pytest.mark.parametrize(("folder", "index"), [("docs", "README.md"), ("sweeps", "sweeps/README.md")])
def test_the_index_links_to_every_page(folder, index):
    index_page = ROOT / index
    linked = {(index_page.parent / link.partition("#")[0]).resolve() for link in relative_links(index_page)}
    pages = {page.resolve() for page in (ROOT / folder).glob("*.md") if page != index_page}
    assert pages - linked == set()
