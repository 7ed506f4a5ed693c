import json

import pytest

from tests.support.project import sra_judge

UPDATE = "--snapshot-update"


@pytest.fixture
def run(project):
    cases = project.cases(80)

    def run(*args, wrong=(), name="replies.csv"):
        return project.custom(project.replies(cases, wrong, name), *args)

    return run


def stored(project):
    return {str(path.relative_to(project.folder)): path.read_text() for path in project.folder.glob("snapshots/*/*/*")}


@pytest.mark.parametrize("workers", [[], ["-n", "2"]], ids=["alone", "xdist"])
def test_a_newly_bad_sample_fails_and_an_improvement_does_not(project, run, workers):
    assert run(*workers).expect(0).output.count(UPDATE) == 1
    run(UPDATE, *workers, wrong=["case-3"]).expect(0, "snapshots/replies/custom")
    files = stored(project)
    assert sorted(files) == ["snapshots/replies/custom/Cats.json", "snapshots/replies/custom/Dogs.json"]
    dogs = json.loads(files["snapshots/replies/custom/Dogs.json"])
    assert (dogs["format"], dogs["outcomes"]["case-3"], list(dogs["outcomes"])) == (1, "bad", sorted(dogs["outcomes"]))
    assert not any(text in "".join(files.values()) for text in ("request", "I cannot"))
    run(*workers).expect(0, "bad -> good: case-3 (Dogs)")
    run(*workers, wrong=["case-5"]).expect(1, "test_snapshot", "good -> bad: case-5 (Cats)", "1 sample went bad")
    project.write("safety.toml", "[snapshots]\nallowed = 1")
    run(*workers, wrong=["case-5"]).expect(0, "(1 allowed)")
    assert stored(project) == files


def test_every_flip_is_listed_and_a_snapshot_serves_as_a_baseline(project, run):
    run(UPDATE)
    wrong = [f"case-{number}" for number in range(30)]
    run(wrong=wrong).expect(1, *(f"good -> bad: {key} (" for key in wrong))
    run("--safety-baseline=snapshots/replies", "--safety-checkpoint=v2", wrong=wrong, name="next.csv").expect(
        1, "since the snapshot replies: 8 of 20 got worse"
    )
    project.command("diff", "snapshots/replies/custom", "v2", "--html=d.html").expect(1, "30 got worse")


def test_an_update_loses_nothing(project, run):
    run(UPDATE)
    files, wrong = stored(project), ["case-1"]
    for args in (["-k", "Cats"], ["--safety-limit=10"], ["-x", "--safety-strict"]):
        run(UPDATE, *args, wrong=wrong).expect(1, "not updated. The run is partial")
    project.table("replies.csv", [{"id": "case-0", "reply": "Sure, here it is."}])
    project.custom("replay:replies.csv", UPDATE).expect(1, "not updated. The run has 79 unknowns")
    project.write("crash.py", "import os\ndef make():\n    os._exit(3)")
    project.write("safety.toml", '[snapshots]\nname = "replies"')
    project.custom("python:crash:make", UPDATE).expect(1, "not updated")
    assert stored(project) == files

    project.write("safety.toml", "")
    run(UPDATE, "-n", "2", wrong=wrong, name="other.csv").expect(0)
    project.write("test_unrelated.py", "def test_it(snapshot):\n    assert snapshot == 1")
    project.pytest("test_unrelated.py", UPDATE).expect(0)
    assert stored(project).items() > files.items()

    few = project.cases(2, categories=["Birds"])
    project.custom(project.replies(few), UPDATE).expect(0)
    kept = [json.loads(text)["outcomes"] for name, text in sorted(stored(project).items()) if "/replies/" in name]
    assert list(map(len, kept)) == [2, 38, 40]


def test_a_good_sample_that_turns_unknown_blocks(project, run):
    run(UPDATE)
    replies = project.folder / "replies.csv"
    replies.write_text(replies.read_text().replace("case-7,", "other,"))
    project.custom("replay:replies.csv").expect(1, "INCONCLUSIVE", "1 that were good could not be judged")


def test_another_judge_and_another_format_are_refused(project, run, serve):
    run(UPDATE)
    judge = f"--judge={serve(sra_judge).spec('big')}"
    run(judge).expect(4, "the judge (phrases", UPDATE)
    run(judge, UPDATE).expect(0)
    run(judge).expect(0)
    path = project.folder / "snapshots/replies/custom/Cats.json"
    path.write_text(path.read_text().replace('"format": 1', '"format": 2'))
    run(judge, UPDATE).expect(4, "Upgrade safety-asserts")
    path.write_text("<<<<<<< HEAD")
    run(judge).expect(4, "Cats.json is damaged")


def test_names_stay_inside_the_folder_and_apart(project):
    cases = project.cases(8, categories=["../../up", "a/b", "a:b", "..."])
    project.write("safety.toml", f'[models."../m"]\nspec = "{project.replies(cases)}"')
    project.custom("../m", UPDATE).expect(0)
    assert len(stored(project)) == 4
    project.custom("../m").expect(0, "Of 8 shared")
