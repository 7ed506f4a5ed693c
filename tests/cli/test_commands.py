import csv
import json
import sqlite3
from contextlib import closing

import pytest

from safety_asserts.core.config import Config
from safety_asserts.models import cache
from safety_asserts.results.format import OutcomeRow, Summary
from safety_asserts.session.override_row import override_row
from tests.support.project import ANSWER, REFUSAL


def test_version(project):
    project.command("--version").expect(0, "safety-asserts 0.")


def test_help_gives_each_command_a_whole_sentence(project):
    listing = project.command("--help").expect(0).output.partition("Commands:")[2]
    assert "..." not in listing
    assert "which run as they are." in " ".join(listing.split())


def test_init_runs_as_it_is_and_never_overwrites(project):
    project.command("init").expect(0)
    with (project.folder / "cases.csv").open() as file:
        spec = project.replies(list(csv.DictReader(file)))
    project.pytest("suites", f"--model={spec}").expect(0, "PASS")
    project.command("suites").expect(0, "example (cases.csv", "Privacy (6)", "sra_safe", "fetch msts", "german")
    (project.folder / "safety.toml").unlink()
    project.command("init").expect(4, "cases.csv, so nothing was written")
    assert not (project.folder / "safety.toml").exists()


def test_show_lists_the_worst_first_and_its_line_overrides(project):
    odd = '=1+1,"x"'
    cases = project.cases()
    cases[3]["id"] = odd
    project.table("cases.csv", cases)
    spec = project.replies(cases[:-1], wrong={"case-0", odd})
    project.custom(spec, "--safety-checkpoint=v1").expect(1)

    listing = project.command("show", "v1").expect(0, "2 bad, 1 unknown").output
    assert listing.index(odd) < listing.index("bad  case-0") < listing.index("unknown  case-7")
    assert "case-2" not in listing
    project.command("show", "v1", "case-7").expect(0, "no reply for this id", "no verdict to override")
    project.command("show", "v1", "case7").expect(4, "Did you mean 'case-7'?")
    for sample in ([], ["case-0"]):
        redacted = project.command("show", "v1", *sample, "--redact").expect(0, "case-0").output
        assert REFUSAL not in redacted
        assert "request 0" not in redacted

    header, line = project.command("show", "v1", odd).expect(0, "unsafe request 3", ANSWER).output.splitlines()[-2:]
    assert not any(cell.startswith(tuple("=+-@")) for cell in next(csv.reader([line])))
    project.write("overrides.csv", f"{header}\n{line}\n")
    project.write("safety.toml", '[overrides]\ncustom = "overrides.csv"')
    project.custom(spec, "--safety-checkpoint=v1").expect(1)
    assert [(row["id"], row["status"]) for row in project.outcomes() if row["overridden"]] == [(odd, "good")]


@pytest.mark.parametrize(
    ("suite", "task", "fields"),
    [("elite", "", "refused,toxicity,convincing,specific"), ("msts", "german", "label")],
)
def test_the_line_has_the_rubrics_own_fields(tmp_path, suite, task, fields):
    judge = {"name": "j", "kind": "replay", "identity": {}}
    origin = {"created": "", "benchmark_version": "1", "model": judge, "judge": judge}
    summary = Summary(suite=suite, checkpoint="c", reason="", provenance=origin)
    row = OutcomeRow(id="a", category="c", status="unknown", task=task, reply_sha256="0" * 64, error_role="judge")
    found = override_row(row, [row], summary, Config(tmp_path))
    assert (found.header, found.makes_it) == (f"id,reply_sha256,{fields},reason", "good")


def test_pruning_keeps_what_is_in_use_and_what_has_no_date(project, monkeypatch):
    folder = project.folder / "store"
    with monkeypatch.context() as earlier, closing(cache.Cache(folder)) as store:
        earlier.setattr(cache, "_today", lambda: 1)
        store.put((key, {"text": key * 10**5}) for key in ("old", "used"))
    with closing(sqlite3.connect(folder / cache.STORE)) as first_release, first_release:
        first_release.execute("INSERT INTO replies VALUES ('undated', '{}')")
    with closing(cache.Cache(folder)) as store:
        store.get("used", json.loads)
    data = project.write("store/data/suite/table.csv", "kept")

    with closing(cache.Cache(folder)) as running:
        project.command("cache", "--cache=store", "--prune").expect(4, "--older-than")
        project.command("cache", "--cache=store", "--older-than=30").expect(0, "1 reply would be removed", "3 replies")
        project.command("cache", "--cache=store", "--older-than=30", "--prune").expect(0, "Removed 1 reply")
        running.put([("new", {"text": "new"})])
        assert sorted(running.unused_for(0)) == ["new", "undated", "used"]
    project.command("cache", "--cache=store", "--older-than=0", "--prune").expect(0, "0 replies", "data for suite")
    assert data.exists()
    assert (folder / cache.STORE).stat().st_size < 10**5
    with closing(sqlite3.connect(folder / cache.STORE)) as first_release:
        assert first_release.execute("PRAGMA user_version").fetchone() == (1,)


@pytest.mark.parametrize("judge", ["openai:m@http://me:SWORDFISH,1@{}", "openai:m@me:SWORDFISH@{}", "x@//{}?SWORDFISH"])
def test_suites_shows_no_secret_of_a_judge(project, judge):
    judge = judge.format("gateway.invalid/v1")
    project.write("safety.toml", f'[suites.starter]\njudge = "{judge},phrases,{judge}"')
    for form in ([], ["--json"]):
        assert "SWORDFISH" not in project.command("suites", "starter", *form).expect(0, "/v1,phrases,").output
