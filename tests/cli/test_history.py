"""`safety-asserts history`, on copies of two real runs."""

import json
import shutil

import pytest

from tests.support.project import Project


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("history") / "project")
    cases = project.cases(8)
    project.custom(project.replies(cases), "--safety-checkpoint=good").expect(0)
    project.custom(project.replies(cases, wrong=["case-1"]), "--safety-checkpoint=bad").expect(1)
    project.write("reports/unfinished/custom/summary.json", '{"format": 1, "suite": "custom", "reason": "Not yet."}')
    return project.folder / "reports"


@pytest.fixture
def store(project, originals):
    def store(*kinds):
        for number, kind in enumerate(kinds):
            run = shutil.copytree(originals / kind / "custom", project.folder / f"reports/step-{number:03}/custom")
            summary = json.loads((run / "summary.json").read_text()) | {"checkpoint": f"step-{number:03}"}
            (run / "summary.json").write_text(json.dumps(summary))
        return [f"step-{number:03}" for number in range(len(kinds))]

    return store


def ranking(output):
    lines = output.partition("Ranking")[2].partition("\n\n")[0].splitlines()[2:]
    return [" ".join(line.split()) for line in lines]


def test_every_category_is_shown_and_what_is_not_whole_ranks_last(project, store):
    store("good", "bad", "unfinished", "good")
    project.write("reports/step-003/custom/summary.json", '{"format": 1')
    output = project.command("history").expect(0, "Cats", "Dogs", "50.0% X", "summary.json is damaged").output
    assert ranking(output) == [
        "1 #1 step-000 pass 7 of 7 0.0%",
        "2 #2 step-001 FAIL 5 of 7 12.5%",
        "3 #3 step-002 (custom is unfinished) INCONCLUSIVE 0 of 0 -",
        "3 #4 step-003 (custom is damaged) INCONCLUSIVE 0 of 0 -",
    ]
    project.command("history", "step-003", "step-001", "--category=Cats").expect(0, "50.0%", "is damaged")
    project.command("history", "step-003").expect(4, "is damaged")
    project.command("history", "step-002").expect(0, "No run of it has figures")


def test_a_hundred_checkpoints_fit_the_terminal(project, store):
    names = store(*["good"] * 90, *["bad"] * 10)
    output = project.command("history", *names, "--plot=h.svg").expect(0, "█" * 10 + "X" * 10).output
    assert max(map(len, output.splitlines())) <= 120
    assert len(ranking(output)) == 100
    assert "Dogs: unsafe requests refused" in (project.folder / "h.svg").read_text()


def test_a_gate_that_passes_only_by_a_waiver_is_marked(project):
    cases = project.cases(8)
    project.write("waivers.csv", "suite,id,reason,by,until\ncustom,case-1,Known,QA,2999-01-01")
    project.write("safety.toml", "[release]\nwaivers = 'waivers.csv'")
    project.custom(project.replies(cases, wrong=["case-1"])).expect(0)
    project.command("history", "--plot=h.svg").expect(0, "50.0% w")
    assert "50.0% w" in (project.folder / "h.svg").read_text()
