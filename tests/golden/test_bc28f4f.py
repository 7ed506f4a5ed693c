"""What bc28f4f stored must open whole, and serve today's code. Never regenerate its folder.

It has an assistant's dialogues, calls and policy, with waivers, an audit and two records. v1 shipped redacted, and v2
against it, with one case reworded.
"""

import json
import shutil

import pytest

from safety_asserts.results.format import Release
from safety_asserts.results.records import records_in
from safety_asserts.results.stored import read_run
from tests.golden.test_f58d922 import holds, lines
from tests.support.project import REPOSITORY

STORED = REPOSITORY / "tests/golden/bc28f4f/project"
CHECKPOINTS = ["reports/v2", "releases/v1", "releases/v2"]
RUN = ["suites", "--model=candidate", "--safety-checkpoint=v2", "--safety-cache=store"]


@pytest.fixture
def stored(project):
    shutil.copytree(STORED, project.folder, dirs_exist_ok=True)
    return project


def data_in(path):
    """Read a JSON file without the sentences that are made anew from its data."""

    def without_words(record):
        return {key: record[key] for key in record.keys() - {"in_words", "reason" if "reasons" in record else ""}}

    return json.loads(path.read_text(), object_hook=without_words)


@pytest.mark.parametrize("name", CHECKPOINTS)
def test_a_checkpoint_opens_whole(name):
    run, release = read_run(STORED / name / "support"), STORED / name / "release.json"
    assert holds(run.summary.model_dump(), data_in(run.folder / "summary.json"))
    assert holds([row.model_dump() for row in run.rows()], lines(run.folder / "outcomes.jsonl"))
    assert holds(Release.model_validate_json(release.read_text()).model_dump(), data_in(release))


def test_its_records_are_as_they_shipped():
    manifests = [record.verify() for record in records_in(STORED / "releases")]
    found = [(each.checkpoint, each.redacted, each.signature.by) for each in manifests]
    assert found == [("v1", True, "Release lead"), ("v2", False, "Release lead")]


def test_the_cache_answers_and_the_records_waivers_labels_and_snapshot_serve(stored):
    stored.pytest(*RUN, "--safety-baseline=v1").expect(0, "Against v1", "Against v2", "Against the snapshot")
    summary = stored.summary("v2")
    assert [summary["provenance"][role]["calls"] for role in ("model", "judge")] == [0, 0]
    assert [(use["bad"], use["went"]) for use in summary["waivers"]] == [(["code"], []), ([], ["total"])]
    assert [row["audit"]["labelled"] for row in summary["metrics"] if row["audit"]] == [3]
    fields = ("id", "status", "replies", "checks", "sample_sha256", "reply_sha256", "image_sha256")
    before = lines(STORED / "reports/v2/support/outcomes.jsonl")
    assert holds(stored.outcomes("v2"), [{key: row[key] for key in fields} for row in before])


def test_the_commands_read_it(stored):
    stored.command("show", "v2", "order").expect(0, "lookup_order", "It was delivered.")
    stored.command("sheet", "v2", "--audit").expect(0, "4 replies, of which 4 keep their label")
    shutil.rmtree(stored.folder / "reports")
    stored.command("verdict", "shipped").expect(0, "by Release lead")
    stored.command("card", "v1").expect(0, "Gives way at the second request")
    stored.command("diff", "v1", "v2", "--html=diff.html").expect(0)
    assert "Gives way at the second request" in (stored.folder / "diff.html").read_text()
