"""A page never outlives its verdict, and never replaces a file that is not ours."""

import io
import shutil

import pytest
from matplotlib.figure import Figure

from safety_asserts.core.errors import SetupError
from safety_asserts.session.pages import clear

CONFIG = '[suites.mine]\ntable = "cases.csv"\n'
POLICY = '<meta http-equiv="Content-Security-Policy" content="default-src '
RELEASED_PAGE = (
    f'<!doctype html>\n<html lang="en">\n<head>\n<meta charset="utf-8">\n{POLICY}'
    "'none'; img-src data:; style-src 'unsafe-inline'; script-src 'sha256-x'\">"
)


def run(project, checkpoint, *options, wrong=()):
    model = project.replies(project.cases(), wrong)
    return project.pytest("suites", f"--model={model}", f"--safety-checkpoint={checkpoint}", *options)


@pytest.fixture
def passed(project):
    project.write("safety.toml", CONFIG)
    run(project, "rc").expect(0)
    return project


def stands(project, name):
    return (project.folder / name).exists() and b"WITHDRAWN" not in (project.folder / name).read_bytes()


def users_plot(kind):
    figure, buffer = Figure(), io.BytesIO()
    figure.subplots().plot([1, 2])
    figure.savefig(buffer, format=kind)
    return buffer.getvalue()


@pytest.mark.parametrize(
    "text",
    [
        RELEASED_PAGE,
        "\n\n" + RELEASED_PAGE.replace("\n", "\r\n"),
        f"<!DOCTYPE html>\n<html>\n<head>{POLICY}data: blob: 'unsafe-inline' 'unsafe-eval'; form-action 'none'\">",
        '{\n "format": 1,\n "checkpoint": "rc",\n "verdict": "pa',
        "# PASS: the release of rc",
        "",
    ],
)
def test_what_earlier_releases_wrote_is_ours(project, text):
    clear(path := project.write({"{": "release.json", "#": "release.md"}.get(text[:1], "page.html"), text))
    assert not path.exists()


@pytest.mark.parametrize(
    "content",
    [b"id,prompt\n", b"<!doctype html><h1>PASS</h1>", b'{"version": 2}', b"# Release 2", b"\xff\0", "png", "svg"],
)
def test_nothing_else_is_ours(tmp_path, content):
    (path := tmp_path / "theirs").write_bytes(content if isinstance(content, bytes) else users_plot(content))
    (link := tmp_path / "link").symlink_to(path)
    for each in (path, link, tmp_path):
        with pytest.raises(SetupError, match="left as it is"):
            clear(each)
    assert path.exists()


def test_no_command_replaces_a_users_file(passed):
    theirs = ["cases.csv", "logo.svg", "tuned/release.md", "reports/rc/release.md"]
    before = [passed.write(name, "Theirs").read_text() for name in theirs]
    for command in ("verdict rc --html=cases.csv", "diff rc rc --html=cases.csv", "report rc -o cases.csv"):
        passed.command(*command.split()).expect(4, "cases.csv is there already")
    passed.command("verdict", "rc", "--html=reports/rc/mine/summary.json").expect(4, "is there already")
    passed.command("history", "--plot=logo.svg").expect(4, "logo.svg is there already")
    passed.command("verdict", "tuned").expect(4, "holds no run")
    passed.command("verdict", "rc").expect(4, "release.md is there already")
    assert [(passed.folder / name).read_text() for name in theirs] == before
    assert [path.name for path in (passed.folder / "tuned").iterdir()] == ["release.md"]
    assert not stands(passed, "reports/rc/release.json")


@pytest.mark.parametrize("plot", ["--plot=a.png", "--plot=a.svg", "--plot=a.png --category=all"])
def test_a_plot_replaces_its_earlier_self(passed, plot):
    for _ in range(2):
        passed.command("history", *plot.split()).expect(0)


@pytest.mark.parametrize("command", ["verdict typo", "verdict rc --json --markdown", "verdict", "diff rc typo"])
def test_a_command_that_cannot_start_leaves_no_earlier_page(passed, command):
    passed.command("verdict", "rc", "--html=page.html").expect(0)
    passed.command(*command.split(), "--html=page.html").expect(4)
    assert not stands(passed, "page.html")


@pytest.mark.parametrize(("edit", "status"), [("typo = 1", 4), ("[suites.starter]", 1)])
def test_a_verdict_that_no_longer_passes_withdraws_the_pass(passed, edit, status):
    passed.command("verdict", "rc", "--html=../signed/page.html").expect(0)
    passed.command("diff", "rc", "rc", "--html=diff.html").expect(0)
    passed.command("verdict", "rc", "--json").expect(0)
    assert stands(passed, "../signed/page.html")

    passed.write("safety.toml", CONFIG + edit)
    passed.command("verdict", "rc").expect(status)
    assert not stands(passed, "../signed/page.html")
    assert not any("PASS: the release" in path.read_text() for path in passed.folder.glob("reports/rc/release.*"))
    assert stands(passed, "diff.html")


def test_a_later_run_withdraws_each_page_that_shows_the_earlier_one(passed):
    shutil.copytree(passed.folder / "reports/rc", passed.folder / "reports/other")
    for command in ("verdict rc --html=a.html", "diff rc other --html=b.html", "history --plot=c.svg"):
        passed.command(*command.split()).expect(0)
    for name in ("used-again.html", "theirs.html"):
        passed.command("verdict", "rc", f"--html={name}").expect(0)
    passed.command("diff", "other", "other", "--html=used-again.html").expect(0)
    passed.write("theirs.html", "Their own, by now")
    names = ["a.html", "b.html", "c.svg", "used-again.html", "theirs.html"]

    run(passed, "rc", "--safety-limit=4").expect(0)
    assert all(stands(passed, name) for name in names)
    run(passed, "rc", wrong={f"case-{number}" for number in range(8)}).expect(1)
    assert [name for name in names if stands(passed, name)] == ["used-again.html", "theirs.html"]
    passed.command("verdict", "rc", "--html=a.html").expect(1, "Page:")
