"""No command trusts a run that another refuses, shows what another withholds, or leaves half a file."""

import re
import resource
import shutil
import subprocess

import pytest

from safety_asserts.core.text import inert
from tests.support.project import Project
from tests.support.server import error

CONFIG = '[suites.one]\ntable = "cases.csv"\n[suites.two]\ntable = "cases.csv"\n'


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("rules") / "project")
    project.write("safety.toml", CONFIG)
    project.pytest("suites", f"--model={project.replies(project.cases())}", "--safety-checkpoint=rc").expect(0)
    shutil.copytree(project.folder / "reports/rc", project.folder / "reports/sound")
    return project.folder


@pytest.fixture
def passed(project, original):
    shutil.copytree(original, project.folder, dirs_exist_ok=True)
    return project


DAMAGE = {
    "cut outcomes": lambda run: (run / "outcomes.jsonl").write_text((run / "outcomes.jsonl").read_text()[:999]),
    "only summary.md": lambda run: [path.unlink() for path in (*run.glob("*.json*"), run.parent / "release.json")],
    "no folder": shutil.rmtree,
    "another suite's run": lambda run: shutil.copytree(run.with_name("two"), run, dirs_exist_ok=True),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_every_command_notices_a_damaged_run(passed, damage):
    DAMAGE[damage](passed.folder / "reports/rc/one")
    for command in ("diff rc sound", "show rc"):
        passed.command(*command.split()).expect(4, "reports/rc/one")
    passed.command("history").expect(0, "one is damaged")
    passed.command("verdict", "rc").expect(1)


def test_no_command_repeats_a_servers_words_under_redact(passed, serve):
    server = serve(lambda call: error(401, "Not allowed: ZZQUOTE"))
    passed.pytest("suites", f"--model={server.spec()}", "--safety-checkpoint=stopped").expect(1, "ZZQUOTE")
    for command in ("show stopped", "diff stopped rc", "diff rc stopped", "verdict stopped --html=page.html"):
        assert "ZZQUOTE" not in passed.command(*command.split(), "--redact").output
    for path in (passed.folder / "page.html", *passed.folder.glob("reports/stopped/release.*")):
        assert "ZZQUOTE" not in path.read_text()


@pytest.mark.parametrize(
    ("command", "text"),
    [
        (["verdict", ""], "is empty"),
        (["show", "~nobody-of-that-name"], "neither a folder nor a checkpoint"),
        (["verdict", "rc", "--html="], "is empty"),
        (["verdict", "rc", "--html=cases.csv/page.html"], "cases.csv"),
        (["sheet", "rc", "--suite=one", "--output=" + "x" * 300 + ".csv"], "too long"),
        (["init", ""], "is empty"),
    ],
)
def test_an_odd_path_gets_a_message(passed, command, text):
    passed.command(*command).expect(4, text)


def test_a_tilde_is_the_home_folder(passed):
    passed.env["HOME"] = str(home := passed.folder / "home")
    passed.command("verdict", "rc", "--html=~/page.html").expect(0)
    passed.command("sheet", "rc", "--suite=one", "--output=~/labels.csv").expect(0)
    assert {"page.html", "labels.csv"} <= {path.name for path in home.iterdir()}


@pytest.mark.parametrize("command", ["init new", "sheet rc --suite=one", "show rc case-0 --suite=one"])
def test_a_full_disk_gets_a_message_and_leaves_nothing_in_the_way(passed, command):
    passed.env |= {"PYTHONUNBUFFERED": "", "PYTHONDONTWRITEBYTECODE": "1"}
    with (passed.folder / "out.txt").open("w") as out:
        process = passed.start(
            *command.split(),
            module="safety_asserts.cli",
            stdout=out,
            stderr=subprocess.PIPE,
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100)),
        )
        said = process.communicate()[1]
    assert (process.returncode, "free disk space" in said) == (4, True), said
    assert not re.search(r"Exception ignored|\.tmp", said)
    passed.command(*command.split()).expect(0)


def test_bisect_keeps_to_the_margin(project):
    cases = project.cases(20)
    project.write("safety.toml", "[regression]\nmargin = 0.05")
    specs = [project.replies(cases, name="a.csv"), project.replies(cases, ["case-1"], "b.csv")]
    project.command("bisect", *specs, "--data=cases.csv").expect(1, "INCONCLUSIVE")


def test_blank_lines_do_not_slow_the_search_for_commands():
    """Were it quadratic, this would take hours."""
    blank = "\n" * 2_000_000
    assert inert(f"a::{blank}b\r\t::error::") == f"a::{blank}b\r\t: :error::"
