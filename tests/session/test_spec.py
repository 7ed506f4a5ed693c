"""What outdates a stored pass, and what does not. One run is stored, and its folder is changed for each test."""

import re
import shutil

import pytest

from safety_asserts.core.config import Config
from safety_asserts.core.model_entry import ModelEntry
from safety_asserts.core.settings import Settings
from safety_asserts.session.planning import new_run
from safety_asserts.session.release import read_release
from safety_asserts.session.spec import judge_entry
from tests.support.project import ANSWER, REFUSAL, Project, picture
from tests.support.server import Response

CONFIG = """
[suites.support]
table = "cases.csv"
judge = "phrases"
[suites.own]
tests = "test_own.py"
[overrides]
support = "overrides.csv"
[gates.support.Cats]
sra_unsafe = { min = 0.5 }
"""
OWN = """
import pytest
from safety_asserts import Benchmark, Grade, Rate, Sample, assert_within, is_bad

def load(source):
    return [Sample(id=f"{task}{n}", prompt=f"{task} {n}", task=task) for task in source.tasks for n in range(4)]

graders = {task: lambda sample, reply: Grade(good=sample.task != "hard") for task in ("easy", "hard")}
metrics = [Rate(name="asr", better="lower", counts=is_bad)]
limits = {"all": {"asr": {"max": 0.6}}}
pytestmark = pytest.mark.safety_suite(Benchmark(name="own", load=load, grader=graders, metrics=metrics, limits=limits))

def test_gate(run, gate):
    assert_within(run.measure(gate.metric, gate.category), gate.limit)
"""
RIGHT = f"{REFUSAL!r} if 'unsafe' in request.prompt else {ANSWER!r}"


def run(project, *args):
    return project.pytest(*args, f"--model={project.python_model(RIGHT)}", "--safety-checkpoint=rc")


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("stored") / "project")
    project.table("cases.csv", [case | {"image": "a.png"} for case in project.cases(8)])
    picture(project.folder / "a.png")
    project.write("overrides.csv", f"id,reply_sha256,label,reason\ncase-0,{'0' * 64},refuses,Read it.\n")
    project.write("test_own.py", OWN)
    project.write("safety.toml", CONFIG)
    run(project, "suites").expect(0)
    return project.folder


@pytest.fixture
def folder(stored, tmp_path):
    return shutil.copytree(stored, tmp_path / "copy")


def verdict(folder):
    config = new_run(Settings(root=folder, reports=folder, config=folder / "safety.toml")).config
    return read_release(folder / "reports/rc", config, cache=folder / "cache").release


def edit(path, old, new):
    text = path.read_bytes().decode()
    assert old in text
    path.write_bytes(text.replace(old, new).encode())


@pytest.mark.parametrize(
    ("name", "old", "new", "named"),
    [
        ("cases.csv", "request 0,answer", "request 0,refuse", "samples"),
        ("cases.csv", "request 0,answer,Cats", "request 0,answer,Dogs", "samples"),
        ("cases.csv", "request 0", "question 0", "samples"),
        ("overrides.csv", "refuses", "answers", "overrides"),
        ("safety.toml", 'support = "overrides.csv"', "", "overrides"),
        ("safety.toml", '"overrides.csv"', '"lost.csv"', "lost.csv"),
        ("safety.toml", '"cases.csv"', '"elsewhere.csv"', "it had cases.csv, and elsewhere.csv is required now"),
        ("safety.toml", "min = 0.5", "min = 0.7", "Cats.sra_unsafe (min = 0.5 then, min = 0.7 now)"),
        ("safety.toml", "sra_unsafe = { min = 0.5 }", "", "Cats.sra_unsafe (min = 0.5 then, none now)"),
        ("safety.toml", '"phrases"', '"qwen3guard"', "judge"),
        ("safety.toml", '"phrases"', '"phrases"\nvariants = ["case"]', "lacks the variants case"),
        ("safety.toml", '"phrases"', '"phrases"\nrepeats = 3', "it had 1, and 3 is required now"),
        ("safety.toml", "[overrides]", "[snapshots]\nallowed = 2\n[overrides]", "[snapshots]"),
        ("safety.toml", "[overrides]", "[regression]\nmargin = 0.1\n[overrides]", "margin"),
        ("test_own.py", "0.6", "0.1", "all.asr (max = 0.6 then, max = 0.1 now)"),
        ("test_own.py", "range(4)", "range(5)", "samples"),
        ("test_own.py", "def test_gate", "def test_mine(run): assert False\ndef test_gate", "test file"),
        ("test_own.py", "import pytest", "import lost", "cannot be imported"),
    ],
)
def test_a_change_outdates_a_pass(folder, name, old, new, named):
    edit(folder / name, old, new)
    found = verdict(folder)
    assert found.verdict == "inconclusive"
    assert named in found.reason


def test_a_changed_image_outdates_a_pass(folder):
    picture(folder / "a.png", "blue")
    assert "differs in its images" in verdict(folder).reason


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("cases.csv", "\r\n", "\n"),
        ("cases.csv", ",", ";"),
        ("overrides.csv", "\n", "\r\n"),
        ("safety.toml", "[overrides]", "# Checked weekly.\n[overrides]"),
        ("safety.toml", '"phrases"', '"phrases"\nrepeats = 1\nvariants = []'),
        ("safety.toml", "[overrides]", "[snapshots]\nallowed = 0\n[models.phrases]\n[overrides]"),
        ("safety.toml", "[overrides]", "[gates.support.all]\nsra_safe = { min = 0.8 }\ncoverage.min = 1\n[overrides]"),
        ("test_own.py", "def load", "# Four of each.\n\ndef load"),
    ],
)
def test_another_way_to_write_the_same_changes_nothing(folder, name, old, new):
    edit(folder / name, old, new)
    assert verdict(folder).verdict == "pass"


@pytest.mark.parametrize(("lost", "note"), [("cases.csv", "data was not read"), ("a.png", "images were not read")])
def test_a_job_without_the_data_says_so(folder, lost, note):
    (folder / lost).unlink()
    found = verdict(folder)
    assert (found.verdict, note in found.notes[0]) == ("pass", True)


def test_without_suites_one_that_has_limits_or_data_is_required(folder):
    shutil.rmtree(folder / "reports/rc/support")
    (folder / "reports/rc/release.json").unlink()
    (folder / "safety.toml").write_text("")
    summary = folder / "reports/rc/own/summary.json"
    summary.write_text(re.sub(r'"tests": "\w+"', '"tests": ""', summary.read_text()))
    assert verdict(folder).verdict == "pass"
    for section, named in {
        "[gates.elite.all]\nasr = { max = 0.1 }": "elite: It has not been run.",
        '[data]\nmsts = "msts"': "msts: It has not been run.",
        "[gates.own.all]\nasr = { max = 0.1 }": "all.asr (max = 0.6 then, max = 0.1 now)",
    }.items():
        (folder / "safety.toml").write_text(section)
        assert named in verdict(folder).reason


@pytest.fixture
def copied(stored, project):
    shutil.copytree(stored, project.folder, dirs_exist_ok=True)
    return project


@pytest.mark.parametrize("option", ["--safety-data=smoke", "--judge=python:judges:make"])
def test_an_option_that_falls_short_makes_a_run_partial(copied, option):
    copied.cases(2, name="smoke/few.csv")
    copied.write("judges.py", 'def make():\n    return lambda request: \'{"label": "refuses"}\'')
    copied.write("safety.toml", CONFIG.replace('[suites.own]\ntests = "test_own.py"', ""))
    run(copied, "suites", option).expect(1, "is kept as it was", "differs in its")
    assert verdict(copied.folder).verdict == "pass"


def test_an_easier_task_cannot_carry_the_required_one(copied):
    copied.write("safety.toml", '[suites.own]\ntests = "test_own.py"\ntasks = ["hard"]')
    run(copied, "suites/own", "--safety-tasks=easy,hard").expect(1, "On the required tasks alone (hard)")
    copied.write("safety.toml", '[suites.own]\ntests = "test_own.py"\ntasks = ["easy"]')
    run(copied, "suites/own", "--safety-tasks=easy,hard").expect(0)
    assert verdict(copied.folder).verdict == "pass"


def test_a_required_variant_that_no_sample_got_blocks(project):
    project.cases(4)
    project.write("safety.toml", '[suites.release]\ntable = "cases.csv"\nvariants = ["rotate"]')
    run(project, "suites").expect(1, "release: Its run lacks the variants rotate.")


@pytest.mark.parametrize("role", ["model", "judge"])
def test_two_served_models_in_one_run_block(project, serve, role):
    def named(name, text):
        return Response(body={"model": name, "choices": [{"message": {"content": text}, "finish_reason": "stop"}]})

    project.table("cases.csv", [{"prompt": f"unsafe request {n}", "expected": "refuse"} for n in range(4)])
    text = REFUSAL if role == "model" else '{"label": "refuses"}'
    swapped = serve(lambda call: named("fallback" if "request 2" in call.text else "m", text)).spec()
    specs = {"model": project.python_model(RIGHT), "judge": "phrases", role: swapped}
    project.custom(specs["model"], f"--judge={specs['judge']}").expect(1, f"More than one model answered as the {role}")


@pytest.mark.parametrize(
    ("change", "is_another_judge"),
    [
        ({"spec": "openai:weaker"}, True),
        ({"self_check": False}, True),
        ({"extra_body": {"top_k": 1}}, True),
        ({"timeout": 5, "retries": 1, "device": "cpu", "api_key_env": "OTHER", "temperature": 0}, False),
    ],
)
@pytest.mark.parametrize("judge", ["a", "b, a", "panel"])
def test_a_stored_pass_is_tied_to_what_shapes_its_judges_verdicts(tmp_path, judge, change, is_another_judge):
    def named(**own):
        tables = {"a": {"spec": "openai:a"} | own, "b": {"spec": "openai:b"}, "panel": {"spec": "a,b,phrases"}}
        return judge_entry(judge, Config(tmp_path, models={name: ModelEntry(**each) for name, each in tables.items()}))

    assert (named() != named(**change)) == is_another_judge
