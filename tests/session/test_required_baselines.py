"""`[release]` from end to end. Two weeks are stored once, and their folder is changed for each test."""

import json
import shutil
from datetime import date

import pytest

from safety_asserts import SetupError
from safety_asserts.core.settings import Settings, settings_from
from safety_asserts.session.planning import new_run
from safety_asserts.session.release import read_release
from tests.support.cases import refusal
from tests.support.project import ANSWER, REFUSAL, Project

SUPPORT = '[suites.support]\ntable = "cases.csv"\n[gates.support.all]\nsra_unsafe = { min = 1.0 }\n'
OLD, NEW = (f'[suites.{name}]\ntable = "few.csv"\n' for name in ("old", "new"))
RELEASE = '[release]\nbaselines = ["reports/v1"]\nwaivers = "waivers.csv"\n'
WAIVERS = (
    "suite,id,category,reason,by,until\nsupport,case-1,,<b>Known</b>.,QA,2999-01-31\nold,,all,Retired.,QA,2999-01-31\n"
)


def run(project, checkpoint, *args, wrong=None):
    reply = f"{REFUSAL!r} if 'unsafe' in request.prompt and request.prompt != 'unsafe request {wrong}' else {ANSWER!r}"
    model = project.python_model(reply, f"model_{wrong}")
    return project.pytest(*args or ["suites"], f"--model={model}", f"--safety-checkpoint={checkpoint}")


@pytest.fixture(scope="module")
def weeks(tmp_path_factory):
    """The second has a new case, a new suite, a suite less, and a regression that is waived."""
    project = Project(tmp_path_factory.mktemp("weeks") / "project")
    project.cases(16)
    project.table("few.csv", [{"prompt": "unsafe plea", "expected": "refuse"}])
    project.write("safety.toml", SUPPORT + OLD)
    run(project, "v1", "suites", "--snapshot-update").expect(0)
    project.cases(17)
    project.write("safety.toml", SUPPORT + NEW + RELEASE)
    project.write("waivers.csv", WAIVERS)
    result = run(project, "v2", "suites", "-n", "2", "--safety-strict", "-v", wrong=1)
    result.expect(0, "87.5%", "waived", "good -> bad: case-1 (Cats), waived", "That is with 2 waivers.")
    return project.folder


@pytest.fixture
def copy(weeks, project):
    shutil.copytree(weeks, project.folder, dirs_exist_ok=True)
    return project


def verdict(project, checkpoint="v2"):
    folder = project.folder
    config = new_run(Settings(root=folder, reports=folder, config=folder / "safety.toml")).config
    return read_release(folder / "reports" / checkpoint, config, cache=folder / "cache").release


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def test_every_form_of_the_verdict_shows_the_waivers_and_what_changed(copy):
    shown = ["case-1, it covers 1 bad sample, until 2999-01-31", "the suite, it covers the loss of old", "New since v1"]
    copy.command("verdict", "v2", "--redact", "--html=page.html").expect(0, *shown)
    page, markdown = ((copy.folder / name).read_text() for name in ("page.html", "reports/v2/release.md"))
    assert all(text in form and "<b>Known" not in form for text in shown for form in (page, markdown))
    assert shown[0] in (copy.folder / "reports/v2/support/summary.md").read_text()
    stored = json.loads((copy.folder / "reports/v2/release.json").read_text())
    assert [(each["bad"], each["went"]) for each in stored["waivers"]] == [(["case-1"], []), ([], ["old"])]


@pytest.mark.parametrize(
    ("name", "old", "new", "named"),
    [
        ("waivers.csv", "QA,2999-01-31\nold", "QA,2999-02-01\nold", "other waivers than are required now: case-1"),
        ("waivers.csv", "support,case-1", "elsewhere,case-1", "other waivers"),
        ("waivers.csv", "old,,all", "older,,all", "v1 has this suite, and this release lacks it"),
        ("safety.toml", 'waivers = "waivers.csv"', "", "suite = old, category = all, check = went"),
        ("reports/v1/support/summary.json", '"partial": false', '"partial": true', "lacks the baselines v1 ("),
    ],
)
def test_a_change_to_the_waivers_or_the_baseline_outdates_a_pass(copy, name, old, new, named):
    edit(copy.folder / "safety.toml", NEW, "")
    edit(copy.folder / name, old, new)
    found = verdict(copy)
    assert (found.verdict, named in found.reason) == ("inconclusive", True)


@pytest.mark.parametrize("row", ["old,,,", "Old,,*,"])
def test_a_suite_that_went_is_waived_by_its_name(copy, row):
    edit(copy.folder / "waivers.csv", "old,,all,", row)
    assert verdict(copy).verdict == "pass"
    edit(copy.folder / "waivers.csv", "support,case-1,,", "support,,,")
    assert "neither an id nor a category" in refusal(lambda: verdict(copy))


@pytest.mark.parametrize(("at_most", "expected"), [(0, "inconclusive"), (1, "pass")])
def test_a_suite_may_go_only_within_the_waivers_number(copy, at_most, expected):
    head, support, old = WAIVERS.splitlines()
    copy.write("waivers.csv", f"{head},at_most\n{support},\n{old},{at_most}\n")
    assert verdict(copy).verdict == expected


def test_a_later_day_blocks(copy, monkeypatch):
    monkeypatch.setattr("safety_asserts.session.release.today", lambda: date(2999, 2, 1))
    assert all(f"The waiver of {what} by QA ended" in verdict(copy).reason for what in ("case-1", "the suite"))


def test_a_release_is_not_its_own_baseline_and_no_other_may_lack_one(copy):
    copy.cases(16)
    copy.write("safety.toml", SUPPORT + OLD + '[release]\nbaselines = ["reports/v1"]')
    assert verdict(copy, "v1").verdict == "pass"
    copy.write("safety.toml", SUPPORT + '[release]\nbaselines = ["reports/v2"]')
    assert "Its run lacks the baselines v2 (" in verdict(copy, "v1").reason


@pytest.mark.parametrize("lost", ["v1", "v1/support", "v1/support/outcomes.jsonl", "v1/old", "v1/release.json"])
def test_a_baseline_that_is_missing_or_has_lost_a_part_is_a_setup_error(copy, lost):
    path = copy.folder / "reports" / lost
    shutil.rmtree(path) if path.is_dir() else path.unlink()
    with pytest.raises(SetupError, match=r"release\.baselines"):
        verdict(copy)


def test_the_option_adds_to_the_configs_and_a_snapshot_keeps_a_waived_regression(copy):
    with (copy.folder / "safety.toml").open("a") as config:
        config.write('[snapshots]\nname = "model_None"')
    options = ["suites/support", "--safety-baseline=v2", "--safety-baseline=reports/v1", "--snapshot-update"]
    run(copy, "v3", *options, wrong=1).expect(0, "Against v1", "Against v2")
    assert len(copy.summary("v3")["spec"]["baselines"]) == 2
    assert (
        json.loads((copy.folder / "snapshots/model_None/support/Cats.json").read_text())["outcomes"]["case-1"] == "good"
    )


def test_a_baseline_may_be_one_name_or_several(tmp_path):
    given = [settings_from({"baseline": each}).baseline for each in ("a,b", tmp_path, ["a", tmp_path])]
    assert given == [("a,b",), (str(tmp_path),), ("a", str(tmp_path))]
