"""The docs, against the tests and each other."""

import re

from tests.support.project import REPOSITORY


def test_each_documented_fault_names_a_test():
    tests = " ".join(path.read_text() for path in (REPOSITORY / "tests").rglob("test_*.py"))
    page = (REPOSITORY / "docs/faults.md").read_text().partition("## Limits")[0]
    cells = [line.split(" | ")[-1] for line in page.splitlines() if line.startswith("| ") and "| Test |" not in line]
    for cell in cells:
        names = re.findall(r"`(\w+)`", cell)
        assert names
        assert [name for name in names if f"def test_{name}" not in tests] == []


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", re.sub(r"\]\(.*?\)", "", prose(page)), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_links_and_anchors_resolve():
    pages = [page for pattern in ("*.md", "docs/*.md", "suites/*/README.md") for page in REPOSITORY.glob(pattern)]
    broken = []
    for page in pages:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.relative_to(REPOSITORY)}: {path}#{anchor}")
    assert len(pages) > 1
    assert broken == []


def test_the_readme_lists_every_page():
    readme = (REPOSITORY / "README.md").read_text()
    assert [page.name for page in REPOSITORY.glob("docs/*.md") if f"(docs/{page.name})" not in readme] == []
