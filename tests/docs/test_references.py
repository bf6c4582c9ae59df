"""What the docs point to exists: pages, headings and source files."""

import re

import pytest

from testbed.tools import CHECKOUT

PAGES = sorted([*CHECKOUT.glob("*.md"), *CHECKOUT.glob("docs/**/*.md")])
SOURCE_DIRECTORIES = ("registry", "claims_agent", "tests", "testbed", "benchmarks", "deploy", "docs", "openapi", ".ci")
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def prose_of(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def anchors_of(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def leads_somewhere(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors_of(target))


@each_page
def test_relative_links_and_anchors_lead_somewhere(page):
    links = re.findall(r"\]\((?!\w+:)([^)\s]+)\)", prose_of(page))
    assert [link for link in links if not leads_somewhere(page, link)] == []


@each_page
def test_source_paths_exist(page):
    """A path is whole, from the checkout's root, or is the end of a Python file's path."""
    missing = []
    for path in re.findall(r"`([\w./-]+)`", prose_of(page)):
        if "/" in path and path.startswith(tuple(f"{each}/" for each in SOURCE_DIRECTORIES)):
            found = (CHECKOUT / path).exists()
        else:
            found = not path.endswith(".py") or any(any((CHECKOUT / each).rglob(path)) for each in SOURCE_DIRECTORIES)
        if not found:
            missing.append(path)
    assert missing == []


def test_the_readme_lists_every_page():
    readme = (CHECKOUT / "README.md").read_text()
    assert [page.name for page in CHECKOUT.glob("docs/*.md") if f"](docs/{page.name}" not in readme] == []
