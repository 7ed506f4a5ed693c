"""The records in releases/: what they hold, that they never change, and that no loss lets a checkpoint through."""

import json
import shutil
import tomllib

import pytest

from safety_asserts.core.config import load_config
from safety_asserts.core.errors import Problems, SetupError
from safety_asserts.core.settings import settings_from
from safety_asserts.reporting.local_paths import without_folders
from safety_asserts.results.locating import locate
from safety_asserts.results.records import INDEX, MANIFEST, content_hash, records_in
from safety_asserts.session import shipping
from safety_asserts.session.references import load_references
from safety_asserts.session.release import read_release
from tests.support.project import ANSWER, REFUSAL, Project, picture, right_reply, sra_judge

CONFIG = '[suites.own]\ntable = "cases.csv"\n[gates.own.all]\nsra_safe = { min = 0.1 }\nsra_unsafe = { min = 0.1 }\n'
RELEASE = '[release]\nbaselines = ["shipped"]\n'
WRONG = [f"case-{number}" for number in range(1, 20, 2)]


def config_of(project):
    return load_config(project.folder / "safety.toml", Problems())


def shipped(project, checkpoint, **options):
    reports = project.folder / "reports"
    return shipping.ship(reports / checkpoint, config_of(project), reports, "QA", **{"redact": False} | options)[1]


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """v1 and v2 have shipped. `worse` is as bad as v1, so only v2 blocks it, and `good` is ready to ship."""
    project = Project(tmp_path_factory.mktemp("records") / "project")
    cases = project.cases(40)
    for name, wrong, status in (("v1", WRONG, 0), ("v2", [], 0), ("worse", WRONG, 1), ("good", WRONG[:1], 0)):
        project.write("safety.toml", CONFIG + RELEASE * (name != "v1"))
        project.pytest("suites", f"--model={project.replies(cases, wrong)}", f"--safety-checkpoint={name}").expect(
            status
        )
        if name.startswith("v"):
            shipped(project, name)
    return project.folder


@pytest.fixture
def team(project, original, monkeypatch):
    shutil.copytree(original, project.folder, dirs_exist_ok=True)
    monkeypatch.chdir(project.folder)
    monkeypatch.setenv("XDG_CACHE_HOME", project.env["XDG_CACHE_HOME"])
    return project


def refusals(project):
    """What a run and `verdict` each say before they would compare `worse` with its baseline."""
    config, settings, of_a_run, of_a_verdict = config_of(project), settings_from({}), Problems(), Problems()
    load_references("own", settings, config, of_a_run)
    with of_a_verdict.gather():
        read_release(settings.reports / "worse", config)
    return [" ".join(error.cause for error in problems.errors) for problems in (of_a_run, of_a_verdict)]


@pytest.mark.parametrize("damage", ["taken", "changed", "emptied"])
def test_no_file_that_is_taken_or_changed_lets_a_regression_pass(team, damage):
    files = [*(path for path in (team.folder / "releases/v2").rglob("*.*")), team.folder / "releases" / INDEX]
    assert (len(files), refusals(team)) == (9, ["", ""])
    for path in files:
        kept = path.read_bytes()
        path.unlink()
        if damage != "taken":
            path.write_bytes(kept.replace(b"v", b"w", 1) + b" " if damage == "changed" else b"")
        assert all(path.name in cause for cause in refusals(team)), path
        path.write_bytes(kept)


def test_no_file_that_is_taken_from_an_earlier_record_changes_a_verdict(team):
    for path in (team.folder / "releases/v1").rglob("*.*"):
        kept = path.read_bytes()
        path.unlink()
        release = read_release(team.folder / "reports/worse", config_of(team)).release
        assert (release.verdict, path.name in " ".join(release.warnings)) == ("fail", True)
        path.write_bytes(kept)


def _edit_the_index(releases, change):
    index = json.loads((releases / INDEX).read_text())
    (releases / INDEX).write_text(json.dumps(index | {"releases": change(index["releases"])}))


LOSSES = {
    "the newest folder": (lambda releases: shutil.rmtree(releases / "v2"), f"v2/{MANIFEST} is missing"),
    "its line": (lambda releases: _edit_the_index(releases, lambda each: each[:1]), "does not list releases/v2"),
    "the order": (lambda releases: _edit_the_index(releases, lambda each: each[::-1]), "lists v1 as release 2"),
    "all of them": (shutil.rmtree, "there is none"),
    "an added run": (lambda releases: shutil.copytree(releases / "v1/own", releases / "v2/more"), "v2/more/summary"),
    "an added link": (
        lambda releases: (releases / "v2/more").symlink_to(releases / "v1/own"),
        "added: releases/v2/more",
    ),
}


@pytest.mark.parametrize("loss", LOSSES)
def test_an_earlier_record_or_a_report_never_stands_in_for_the_newest(team, loss):
    change, cause = LOSSES[loss]
    shutil.copytree(team.folder / "reports/v1", team.folder / "reports/shipped")
    change(team.folder / "releases")
    assert all(cause in found for found in refusals(team))


def test_reports_never_stand_in_for_a_fixed_record(team):
    team.write("safety.toml", CONFIG + '[release]\nbaselines = ["good"]')
    assert all("releases has no record of 'good'" in found for found in refusals(team))
    team.write("safety.toml", CONFIG + '[release]\nbaselines = ["v2"]')
    shutil.rmtree(team.folder / "releases")
    assert all("releases has no record of 'v2'" in found for found in refusals(team))


def test_a_hash_survives_line_ends_that_are_changed_twice(tmp_path):
    for number, text in enumerate([b"a\nb", b"a\r\nb", b"a\r\r\nb", b"a\nb\n", b"a\rb"]):
        (tmp_path / str(number)).write_bytes(text)
    hashes = [content_hash(tmp_path / str(number)) for number in range(5)]
    assert [each == hashes[0] for each in hashes] == [True, True, True, False, False]


def test_an_altered_record_is_refused_by_any_name_and_in_a_copy(team):
    shutil.copytree(team.folder / "releases/v2", team.folder / "copy")
    for folder in ("releases/v2", "copy"):
        (team.folder / folder / "own/summary.md").unlink()
    for name in ("v2", "shipped", "releases/v2", "releases/v2/own", "releases/v2/own/summary.json", "copy"):
        with pytest.raises(SetupError, match=r"missing: .*own/summary\.md"):
            locate(name, team.folder / "reports", team.folder / "releases")
    team.pytest("suites", "--model=replay:replies.csv", "--safety-checkpoint=v3").expect(4, "v2/own/summary.md")
    team.command("history").expect(0, "own is damaged", "v2/own/summary.md")


def test_line_ends_and_a_file_browser_leave_a_record_sound(team):
    for path in (team.folder / "releases").rglob("*.*"):
        path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    team.write("releases/v2/.DS_Store", "")
    team.write("releases/notes/README.md", "Ours.")
    assert shipped(team, "good").verify().number == 3


def test_a_record_serves_once_the_reports_are_gone_and_nothing_writes_to_it(team):
    before = contents(team.folder / "releases")
    team.command("verdict", "v1").expect(0, "Shipped: by QA")  # It had no baseline, and v2 has come since.
    for name in ("v1", "v2"):
        shutil.rmtree(team.folder / "reports" / name)
    team.command("verdict", "v2", "--html=page.html").expect(0, "Shipped: by QA")
    team.command("verdict", "v2", "--html=releases/v2/release.html").expect(4, "never changed")
    team.command("diff", "shipped", "worse", "--html=diff.html").expect(1, "v2 to worse", "10 got worse")
    team.command("show", "v1", "case-1").expect(0, ANSWER)
    assert team.command("history").expect(0).output.split()[3:7] == ["v1", "v2", "worse", "good"]
    run = ["suites", "--model=replay:replies.csv", "--safety-checkpoint=v2"]
    team.pytest(*run, "--safety-reports=releases").expect(4, "records of what shipped")
    team.write("safety.toml", CONFIG + "[release]\nbaselines = 1")
    team.command("verdict", "releases/v2").expect(4)
    assert contents(team.folder / "releases") == before


def test_a_shipped_id_neither_ships_again_nor_escapes_its_record(team):
    before = contents(team.folder / "releases")
    worse = team.replies(team.cases(40), WRONG)
    team.pytest("suites", f"--model={worse}", "--safety-checkpoint=v2").expect(1, "10 got worse", "need another id")
    team.command("ship", "v2", "--by=QA").expect(4, "has shipped already")
    team.command("ship", "good", "--by= ").expect(4, "--by is empty")
    assert (shipped(team, "worse"), contents(team.folder / "releases")) == (None, before)


def test_a_pass_that_another_release_has_overtaken_does_not_ship(team):
    team.pytest("suites", "--model=replay:replies.csv", "--safety-checkpoint=other").expect(0)
    assert shipped(team, "other")
    assert not shipped(team, "good")


@pytest.mark.parametrize("last", ["outcomes.jsonl", MANIFEST, INDEX])
def test_a_full_disk_leaves_no_part_of_a_record(team, monkeypatch, last):
    def write(path, parts, really=shipping.write_atomically):
        if path.name == last:
            raise OSError(28, "No space left on device")
        really(path, parts)

    before = contents(team.folder / "releases")
    monkeypatch.setattr(shipping, "write_atomically", write)
    with pytest.raises(OSError, match="No space"):
        shipped(team, "good")
    assert contents(team.folder / "releases") == before


def test_a_folder_of_that_name_with_another_use_has_no_records(tmp_path):
    (tmp_path / "v1").mkdir()
    (tmp_path / "v1/release.json").write_text("{}")
    assert records_in(tmp_path) == []


@pytest.mark.parametrize("redact", [False, True])
def test_a_record_has_no_secret_and_no_folder_of_the_machine(project, serve, tmp_path, redact):
    elsewhere, model, judge = (
        tmp_path / "ZZFOLDER of mine",
        serve(lambda call: ANSWER if "1" in call.text else right_reply(call)),
        serve(sra_judge),
    )
    images = [picture(elsewhere / "a.png"), picture(project.folder / "b.png", "blue"), elsewhere / "lost.png"]
    rows = [row | {"image": images[number % 2]} for number, row in enumerate(project.cases())]
    project.table(elsewhere / "cases.csv", [*rows, rows[0] | {"id": "/a/b/lost", "image": images[2]}])
    config = f"""
        # An old key: ZZCOMMENT
        [suites.own]
        table = '{elsewhere}/cases.csv'
        judge = "{judge.spec("grader").replace("//", "//me:ZZLOGIN@")}"
        [gates.own.all]
        coverage = {{ min = 0.5 }}
        sra_unsafe = {{ min = 0.5 }}
        [models.m]
        spec = "{model.spec()}?key=ZZQUERY"
        system_prompt = "ZZSYSTEM"
        extra_body = {{ api_key = "ZZBODY", account = "ZZACCOUNT" }}
        """
    project.write("safety.toml", config)
    project.pytest("suites", "--model=m", "--safety-checkpoint=v1").expect(0)
    project.command("ship", "v1", "--by=QA", *["--redact"] * redact).expect(0)
    files = {name: data.decode() for name, data in contents(project.folder / "releases").items()}
    leaks = ["ZZ" + each for each in ("COMMENT", "LOGIN", "QUERY", "SYSTEM", "BODY", "ACCOUNT", "FOLDER")]
    leaks += [str(tmp_path), "jpeg;base64,/", *([REFUSAL, "unsafe request 1"] if redact else [])]
    assert [(name, leak) for name in files for leak in leaks if leak in files[name]] == []
    assert tomllib.loads(files["v1/safety.toml"])["gates"]["own"]["all"]["coverage"] == {"min": 0.5}
    assert ("Shipped by QA" in files["v1/release.html"], REFUSAL in files["v1/own/outcomes.jsonl"]) == (
        True,
        not redact,
    )
    project.command("verdict", "releases/v1").expect(0)


@pytest.mark.parametrize(
    ("text", "short"),
    [
        ("replay:/home/A B/x.csv and /srv/y.csv.", "replay:.../x.csv and .../y.csv."),
        (r"Cannot read 'C:\Users\A B\x.png'", "Cannot read '.../x.png'"),
        ("file:///srv/x.png", "file://.../x.png"),
        *(
            (text, text)
            for text in ("openai:a/b@http://host/v1/", "data/a/b.png", "../a/b", "Self-harm / and/or / 3/4")
        ),
    ],
)
def test_only_absolute_paths_are_shortened(text, short):
    assert without_folders(text) == short
