"""The manual's links resolve, and nothing advises installing `localcrew` from PyPI."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
MANUAL = sorted(ROOT.glob("docs/*.md"))
PAGES = [*ROOT.glob("*.md"), *MANUAL, *ROOT.glob("examples/*/README.md")]


def read_prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def list_anchors(page):
    headings = re.findall(r"^#+ (.+)", read_prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_links_and_anchors_resolve():
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", read_prose(page)):
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name}: {path}"
            assert not anchor or anchor in list_anchors(target), f"{page.name}: {path}#{anchor}"


def test_readme_lists_every_page():
    readme = read_prose(ROOT / "README.md")
    assert MANUAL
    assert [page.name for page in MANUAL if f"(docs/{page.name})" not in readme] == []


def test_no_text_advises_pypi_install():
    by_name = re.compile(r"localcrew\[|(pip|pipx|tool) install ['\"]?localcrew")
    assert [
        file.name for file in (*PAGES, *ROOT.glob("crew/**/*.py")) if by_name.search(file.read_text())
    ] == []
