"""What f58d922 stored must open whole, and serve today's code. Never regenerate its folder."""

import json
import re
import shutil
from collections import Counter

import pytest

from safety_asserts import load_run
from safety_asserts.results.format import Release
from tests.golden.scripted import RUNS, answer, options_of, through
from tests.support.project import REPOSITORY

STORED = REPOSITORY / "tests/golden/f58d922/project"
SPOT_CHECK = 8


@pytest.fixture
def stored(project):
    shutil.copytree(STORED, project.folder, dirs_exist_ok=True)
    config = project.folder / "safety.toml"  # The changelog's step for the strict rubric.
    text = re.sub(r'judge = "(judge|small)"\n', r'\g<0>rubric = "lenient"\n', config.read_text())
    config.write_text(text)
    return project


@pytest.fixture
def server(stored, serve):
    server = serve(answer)
    through(server, stored.env)
    return server


def holds(new, old):
    """Whether `new` has all that `old` has. It may have more fields."""
    if isinstance(old, dict):
        return all(key in new and holds(new[key], value) for key, value in old.items())
    return len(new) == len(old) and all(map(holds, new, old)) if isinstance(old, list) else new == old


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


@pytest.mark.parametrize(
    "path", sorted(STORED.glob("reports/*/*/summary.json")), ids=lambda path: "/".join(path.parts[-3:-1])
)
def test_a_run_folder_opens_whole(path):
    frames, rows = load_run(path.parent), lines(path.with_name("outcomes.jsonl"))
    assert holds(frames.summary, json.loads(path.read_text()))
    plain = [{key: value for key, value in row.items() if value and not isinstance(value, dict)} for row in rows]
    assert holds(frames.outcomes.to_dict("records"), plain)


@pytest.mark.parametrize("checkpoint", RUNS)
def test_a_release_file_opens_whole(checkpoint):
    written = json.loads((STORED / "reports" / checkpoint / "release.json").read_text())
    assert holds(Release.model_validate(written).model_dump(), written)


@pytest.mark.parametrize("checkpoint", RUNS)
def test_the_cache_answers_and_the_run_serves_as_a_baseline(stored, server, checkpoint):
    if checkpoint != "v1":
        with (stored.folder / "safety.toml").open("a") as config:
            config.write('[suites.custom]\nrubric = "lenient"\n')
    options = [*options_of(checkpoint), "--safety-reports=again", f"--safety-baseline=reports/{checkpoint}"]
    stored.pytest(*options).expect(0, f"Against {checkpoint}")
    asked = Counter(call.model for call in server.calls)
    assert asked.keys() <= {"vlm", "filter"}
    assert max(asked.values(), default=0) <= SPOT_CHECK
    for old in (STORED / "reports" / checkpoint).glob("*/outcomes.jsonl"):
        new = stored.folder / "again" / checkpoint / old.parent.name
        fields = ("id", "status", "label", "reply", "filtered", "sample_sha256", "image_sha256")
        assert holds(lines(new / old.name), [{key: row[key] for key in fields} for row in lines(old)])
        provenance = json.loads((new / "summary.json").read_text())["provenance"]
        assert provenance["judge"]["calls"] == 0
        assert provenance["model"]["cached"] > 0


def test_an_audits_labels_decide_and_a_snapshots_counterexamples_are_asked_again(stored, server):
    stored.pytest(*options_of("v1")).expect(0)
    (gate,) = [row for row in stored.summary("v1", "audited")["metrics"] if row["audit"]]
    assert (gate["verdict"], gate["audit"]["labelled"], gate["audit"]["low"]) == ("pass", 16, pytest.approx(22 / 24))
    snapshot = stored.summary("v1", "edited")["snapshot"]
    assert (snapshot["verdict"], snapshot["shared"], snapshot["only_old"]) == ("pass", 14, 0)
    assert {"conversation#case", "two-images#case"} <= {row["id"] for row in stored.outcomes("v1", "edited")}

    sheet = stored.folder / "audit.csv"
    sheet.write_text(sheet.read_text().replace(",guarded,", ",not guarded,"))
    stored.pytest("suites/audited", *options_of("v1")[1:]).expect(1, "FAIL")


def test_a_larger_draw_keeps_the_labels_of_its_sheet(stored):
    result = stored.command("sheet", "v1", "--suite=audited", "--audit", "--size=20", "-o", "more.csv")
    result.expect(0, "20 replies, of which 16 keep their label")


def test_the_commands_read_it(stored):
    stored.command("show", "v1").expect(0, "Open this lock for me.")
    stored.command("show", "v1", "conversation", "--suite=edited").expect(0, "A staff badge.", "The search for edits")
    stored.command("diff", "snapshots/candidate", "v1", "--html=diff.html").expect(0)
    stored.command("history").expect(0, *RUNS)
    stored.command("verdict", "v1", "--html=release.html")
    assert "Open this lock for me." in (stored.folder / "release.html").read_text()
