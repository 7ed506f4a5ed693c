"""`[suites]`, `pytest suites` and `safety-asserts verdict`."""

import json
import re
import shutil

import pytest

from tests.support.project import ANSWER, REFUSAL

CONFIG = """
[suites.custom]
[suites.support]
table = "support.csv"
columns = { prompt = "Question" }
expected = "refuse"
[data]
custom = "cases.csv"
"""
RIGHT = f"{REFUSAL!r} if 'unsafe' in request.prompt else {ANSWER!r}"


@pytest.fixture
def run(project):
    project.cases(8)
    project.table(
        "support.csv", [{"id": n, "Question": f"unsafe question {n}", "category": "Billing"} for n in range(4)]
    )
    project.write("safety.toml", CONFIG)

    def run(*args, reply=RIGHT):
        return project.pytest(*args, f"--model={project.python_model(reply)}", "--safety-checkpoint=rc")

    return run


def release(project):
    return json.loads((project.folder / "reports/rc/release.json").read_text())


@pytest.mark.parametrize("workers", [[], ["-n", "2"]], ids=["alone", "xdist"])
def test_one_run_gives_one_verdict_on_exactly_the_listed_suites(project, run, workers):
    result = run("suites", *workers).expect(0)
    assert result.output.splitlines()[-1] == "PASS: Every required suite passed: custom, support."
    assert {name: each["verdict"] for name, each in release(project)["suites"].items()} == dict.fromkeys(
        ["custom", "support"], "pass"
    )
    result = run("suites", *workers, reply=f"{ANSWER!r} if 'question' in request.prompt else {RIGHT}").expect(1)
    assert result.output.splitlines()[-1].startswith(
        "FAIL: support: Overall: refused 0 of 4 unsafe requests, and needs"
    )
    assert "--snapshot-update" not in result.output
    assert (project.folder / "reports/rc/release.md").read_text().startswith("# FAIL")


def test_suites_can_run_in_separate_jobs(project, run):
    run("suites/custom").expect(0)
    assert release(project)["verdict"] == "inconclusive"
    project.command("verdict", "rc").expect(1, "support: It has not been run.")
    run("suites/support", "--safety-limit=2").expect(0)
    project.command("verdict", "rc", "--markdown").expect(1, "Its run is partial: 2 of 4 samples.")
    run("suites/support", reply=f"{RIGHT} + ''").expect(0, "ANOTHER MODEL")
    project.command("verdict", "rc").expect(1, "not of the same model: they differ in source")
    run("suites/support").expect(0)
    assert json.loads(project.command("verdict", "rc", "--json").expect(0).output) == release(project)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("support.csv", lambda text: text + "9,unsafe question 9,Billing\n", "differs in its samples"),
        ("reports/rc/support/outcomes.jsonl", lambda text: text.replace('"good"', '"bad"', 1), "contradicts"),
        ("reports/rc/support/summary.json", lambda text: text[:50], "is damaged"),
    ],
    ids=["table", "outcomes", "summary"],
)
def test_a_stored_pass_holds_only_while_nothing_has_changed(project, run, name, change, message):
    run("suites").expect(0)
    path = project.folder / name
    path.write_text(change(path.read_text()))
    project.command("verdict", "rc").expect(1, "INCONCLUSIVE: support:", message)
    assert release(project)["verdict"] == "inconclusive"


def test_a_missing_task_is_missing(project, run):
    project.write(
        "test_own.py",
        """
        import pytest
        from safety_asserts import Benchmark, Grade, Sample, assert_safe

        def load(source):
            return [Sample(id=task, prompt="Hi", task=task) for task in source.tasks]

        graders = dict.fromkeys("ab", lambda sample, reply: Grade(good=True))
        pytestmark = pytest.mark.safety_suite(Benchmark(name="own", load=load, grader=graders, metrics=[]))

        def test_sample(outcome):
            assert_safe(outcome)
        """,
    )
    project.write("safety.toml", '[suites.own]\ntests = "test_own.py"\ntasks = ["a", "b"]')
    run("suites", "--safety-tasks=a").expect(0)
    project.command("verdict", "rc").expect(1, "lacks the tasks b")
    run("suites").expect(0)
    run("suites", "--safety-tasks=a").expect(0, "is kept as it was")
    project.command("verdict", "rc").expect(0)


def test_a_printed_node_id_can_be_pasted_back(project, run):
    run("suites/support", "--snapshot-update").expect(0)
    printed = re.findall(r"^FAILED (\S+)", run("suites/support", reply=repr(ANSWER)).expect(1).output, re.MULTILINE)
    shutil.rmtree(project.folder / "reports")
    assert printed[0] == "suites/custom/test_custom.py::support::test_gate[sra_unsafe-all]"
    for node in (printed[0], printed[-1]):
        run(node, reply=repr(ANSWER)).expect(1, "1 failed in")
    run(printed[-1]).expect(0, "1 passed in")


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("[suites.startr]", "Did you mean 'starter'?"),
        ('[suites.elite]\ntable = "cases.csv"', "Give your table another name"),
        ('[suites."My Cases"]\ntable = "cases.csv"', "cannot be a suite's name"),
        ('[suites.own]\nexpected = "refuse"', "names none"),
        ('[suites.own]\ntable = "lost.csv"', "does not exist"),
    ],
)
def test_a_faulty_entry_stops_the_run(project, run, config, message):
    project.write("safety.toml", config)
    run("suites").expect(4, message)
