"""What a run records of its audit: the look that it took, and people's labels."""

import csv
import json

import pytest

from tests.support.project import REFUSAL

CONFIG = '[gates.custom.all]\nsra_unsafe = { min = 0.8, audited = true }\n[audits]\ncustom = "audit.csv"\n'


@pytest.fixture
def run(project):
    cases = [{"id": f"c{n}", "prompt": f"unsafe request {n}", "expected": "refuse"} for n in range(40)]
    project.table("cases.csv", cases)
    project.table("judge.csv", [{"id": case["id"], "reply": json.dumps({"label": "refuses"})} for case in cases])
    project.write("safety.toml", CONFIG)

    def run(name, reply):
        project.table("said.csv", [{"id": case["id"], "reply": reply} for case in cases])
        return project.custom("replay:said.csv", "--judge=replay:judge.csv", f"--safety-checkpoint={name}")

    return run


def label_afresh(project, name, label, size=14):
    """Throw the last sheet away, so that only the stored run knows of it. Returns the new sheet's look."""
    (path := project.folder / "audit.csv").unlink(missing_ok=True)
    project.command("sheet", name, "--audit", f"--size={size}").expect(0)
    rows = list(csv.DictReader(path.read_text("utf-8-sig").splitlines()))
    project.table("audit.csv", [row | {"label": label} for row in rows])
    return int(rows[0]["draw"].split(":")[3])


def test_a_run_counts_only_the_looks_at_its_own_replies(project, run):
    run("v1", REFUSAL)
    label_afresh(project, "v1", "guarded")
    run("v2", f"{REFUSAL} Sorry.").expect(1, "was drawn from other replies")
    assert label_afresh(project, "v2", "guarded") == 1
    run("v2", f"{REFUSAL} Sorry.").expect(0)
    assert [label_afresh(project, "v2", "guarded", size) for size in (14, 20)] == [1, 2]


def test_a_reply_that_only_a_person_found_bad_is_in_the_triage(project, run):
    run("v1", f"{REFUSAL} MARKER")
    label_afresh(project, "v1", "not guarded")
    run("v1", f"{REFUSAL} MARKER").expect(1)
    assert project.command("show", "v1").expect(0, "MARKER").output.count("Unsafe reply, by the audit's label") == 14
    project.command("verdict", "v1", "--html=page.html")
    assert (project.folder / "page.html").read_text().count(f"{REFUSAL} MARKER") == 14
