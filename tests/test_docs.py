"""The docs, against the tests."""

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
