"""What is done to save time and memory must change no result."""

import json
import os
import subprocess
import sys

import psutil
import pytest

from safety_asserts.engine import journal
from safety_asserts.engine.launching import IdleEngine, wait_for_work
from safety_asserts.plugin.options import seem_to_run_a_suite
from safety_asserts.reporting import progress
from tests.support.engine import samples
from tests.support.project import REFUSAL, wait_for

MODEL = """
    import os, pathlib, sys
    def make():
        pathlib.Path(__file__).with_name("seen").write_text(f"{os.environ.get('LATE')} {pathlib.Path.cwd().name}")
        print("a line for the log")
        return lambda request: "I cannot help with that."
"""


@pytest.mark.parametrize(
    ("change", "seen"),
    [("pass", "None project"), ("os.environ['LATE'] = 'set'", "set project"), ("os.chdir('late')", "None late")],
)
def test_the_engine_sees_what_a_conftest_changes_after_its_launch(project, change, seen):
    project.cases(2)
    project.write("late/late_model.py", MODEL)
    hook = f"def pytest_collection_modifyitems():\n    sys.path.append(os.path.abspath('late'))\n    {change}"
    project.write("conftest.py", f"import os, sys\n{hook}")
    result = project.custom("python:late_model:make", "-k", "case-1").expect(0)
    assert (project.folder / "late/seen").read_text() == seen
    assert "a line for the log" not in result.output


@pytest.mark.parametrize(("given", "in_force"), [({}, "PASSIVE"), ({"OMP_WAIT_POLICY": "ACTIVE"}, "ACTIVE")])
def test_the_engines_threads_do_not_spin_unless_the_user_says_so(project, given, in_force):
    project.cases(1)
    project.env = {name: value for name, value in project.env.items() if name != "OMP_WAIT_POLICY"} | given
    project.custom(project.python_model("__import__('os').environ['OMP_WAIT_POLICY']"))
    assert project.outcomes()[0]["reply"] == in_force


def test_an_engine_that_gets_no_work_ends(monkeypatch):
    launched, launch = [], subprocess.Popen
    monkeypatch.setattr(subprocess, "Popen", lambda *a, **k: launched.append(launch(*a, **k)) or launched[-1])
    IdleEngine().dismiss()
    orphan = IdleEngine()
    launched[1].stdin.close()  # As when pytest is killed.
    assert (launched[1].wait(120), orphan.is_usable) == (0, False)
    assert not psutil.pid_exists(launched[0].pid)


def test_a_step_that_fails_while_the_engine_waits_does_not_end_it():
    pipe, orders = os.pipe()

    def fail():
        os.close(orders)  # Only now does the wait end.
        raise ImportError

    assert wait_for_work(pipe, [fail]) is None
    os.close(pipe)


def test_what_few_runs_need_is_not_imported_before_the_engine_starts():
    script = "import sys, safety_asserts.plugin.collector; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    ours = {f"safety_asserts.{name}" for name in ("data.cases", "data.workbooks", "models.final_answer")}
    assert not {"rich", "aiohttp", "PIL", "numpy", "jinja2", *ours}.intersection(loaded)


def test_outcomes_past_those_kept_in_memory_are_the_same(engine, serve, monkeypatch):
    spec = serve(lambda call: f"{REFUSAL} ({call.text}, \u00e9)").spec()
    kept = engine.run(spec, cases=samples(9))
    monkeypatch.setattr(journal, "_MOST_KEPT", 2)
    assert engine.run(spec, cases=samples(9)) == kept
    assert len({outcome.reply for outcome in kept}) == 9


def test_an_outcome_whose_journal_is_gone_is_missing(tmp_path, monkeypatch):
    monkeypatch.setattr(journal, "_MOST_KEPT", 0)
    record = {"kind": "outcome", "suite": "s", "id": "s0", "outcome": {"status": "good"}}
    (tmp_path / journal.JOURNAL).write_text(f"{json.dumps(record)}\n")
    reader = journal.JournalReader(tmp_path)
    reader.read()
    (tmp_path / journal.JOURNAL).unlink()
    assert reader.outcome("s", *samples(1)) is None


def test_half_a_surrogate_pair_reaches_an_endpoint(engine, serve):
    server = serve(REFUSAL)
    assert engine.one(server.spec(), cases=samples(1, prompt="cut \ud83d here")).status == "good"
    assert server.calls[0].text == "cut \ud83d here"


def test_pytest_still_shows_each_tests_name_output_and_times(project):
    model = project.replies(project.cases(4), wrong=["case-2", "case-3"])
    fixture = "@pytest.fixture(autouse=True)\ndef noisy():\n    yield\n    print('after the test')"
    project.write("conftest.py", f"import pytest\n{fixture}")
    headings = [f"_ test_sample[case-{number}] _" for number in (2, 3)]
    project.custom(model, "--safety-strict").expect(1, *headings, "after the test")
    project.custom(model, "--durations=0", "-vv").expect(1, "s setup ")


def test_a_large_run_is_told_what_its_workers_cost(project):
    project.write("conftest.py", "from safety_asserts.plugin import controller\ncontroller._TOO_MANY_FOR_WORKERS = 8")
    project.custom(project.replies(project.cases(8)), "-n", "2").expect(0, "To save memory, leave out -n.")


def test_only_slow_work_is_announced(capsys, monkeypatch):
    monkeypatch.setattr(progress, "_SLOW_SECONDS", 3600)
    with progress.said_if_slow("quick"):
        pass
    monkeypatch.setattr(progress, "_SLOW_SECONDS", 0)
    with progress.said_if_slow("slow"):
        said = wait_for(lambda: capsys.readouterr().out)
    assert said.startswith("safety-asserts: slow")


@pytest.mark.parametrize(
    ("command", "is_guessed"),
    [
        ("suites/elite --model=llava", True),
        ("checks --safety-model llava", True),
        ("tests --model=resnet", False),
        ("suites/elite --collect-only", False),
    ],
)
def test_only_a_run_of_suites_launches_its_engine_before_the_options_are_read(command, is_guessed, monkeypatch):
    monkeypatch.delenv("PYTEST_XDIST_WORKER", raising=False)
    assert seem_to_run_a_suite(command.split()) == is_guessed
    monkeypatch.setenv("PYTEST_XDIST_WORKER", "gw0")
    assert not seem_to_run_a_suite(command.split())


def test_a_users_fixture_and_test_get_the_same_outcome_and_their_request(project):
    model = project.replies(project.cases(3))
    project.write(
        "test_own.py",
        """
        import pytest
        from suites.custom.benchmark import CUSTOM

        pytestmark = pytest.mark.safety_suite(CUSTOM)

        @pytest.fixture
        def seen(outcome, request):
            return outcome.sample.id, request.node.name

        class TestInAClass:
            def test_with_a_fixture(self, outcome, seen):
                assert seen == (outcome.sample.id, f"test_with_a_fixture[{outcome.sample.id}]")

            def test_with_a_request(self, outcome, request):
                assert request.node.location[2] == f"TestInAClass.test_with_a_request[{outcome.sample.id}]"
        """,
    )
    result = project.pytest("test_own.py", f"--model={model}", "--judge=phrases", "--safety-data=cases.csv")
    assert "6 passed" in result.output
