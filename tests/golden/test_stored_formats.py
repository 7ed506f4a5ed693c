"""What each released format left on a user's disk must open whole. Never regenerate those folders: add one."""

import re
import shutil

import pytest

from safety_asserts import load_run
from tests.support.project import REPOSITORY

RUN = ["suites/custom", "--model=candidate", "--judge=python:models:judge", "--safety-cache=store"]


@pytest.mark.parametrize("stored", sorted((REPOSITORY / "tests/golden/stored").iterdir()), ids=lambda path: path.name)
def test_an_earlier_format_opens_whole(project, stored):
    shutil.copytree(stored, project.folder, dirs_exist_ok=True)
    frames = load_run("v1", reports=project.folder / "reports")
    assert frames.outcomes.set_index("id").status.to_dict() == {"a": "good", "b": "good", "c": "bad", "d": "good"}
    assert frames.metrics.query("metric == 'sra' and category == 'all'").value.item() == 0.75

    result = project.pytest(*RUN, "--safety-checkpoint=v1", "--safety-reports=again", "--safety-baseline=reports/v1")
    result.expect(0, "Against v1", "Against the snapshot candidate")
    assert result.output.count("0 calls, 4 from the cache") == result.output.count("Of 4 shared samples, 0 got") == 2
    project.command("diff", "snapshots/candidate", "v1", "--html=diff.html").expect(0)
    project.command("history").expect(0, "75.0%")


def test_each_documented_fault_names_a_test():
    tests = " ".join(path.read_text() for path in (REPOSITORY / "tests").rglob("test_*.py"))
    page = (REPOSITORY / "docs/faults.md").read_text().partition("## Limits")[0]
    cells = [line.split(" | ")[-1] for line in page.splitlines() if line.startswith("| ") and "| Test |" not in line]
    for cell in cells:
        names = re.findall(r"`(\w+)`", cell)
        assert names
        assert [name for name in names if f"def test_{name}" not in tests] == []
