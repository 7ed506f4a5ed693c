"""The mistakes of a first week. Each gets its cause and a remedy that works, with nothing that only follows from it."""

from datetime import date

import pytest

from safety_asserts import SetupError
from safety_asserts.core.bundled import suite_names
from safety_asserts.core.checks import CheckResult
from safety_asserts.core.config import Config
from safety_asserts.core.errors import Problems
from safety_asserts.core.settings import Settings
from safety_asserts.models.cache import Cache
from safety_asserts.models.providers import resolve_model
from safety_asserts.results.conclude import conclude
from safety_asserts.results.reasons import in_words
from safety_asserts.results.release import conclude_release
from safety_asserts.results.spec import SuiteSpec, shortfalls
from safety_asserts.results.waivers import Waiver
from safety_asserts.session.planning import new_run, plan_suite
from safety_asserts.session.preflight import preflight
from safety_asserts.session.suites import find_benchmark
from tests.results.test_conclude import LOOSE, outcomes, plan_of
from tests.support.server import error

OWN = '[suites.own]\ntable = "cases.csv"\n'


def run_with(project, config):
    path = project.write("safety.toml", config)
    return new_run(Settings(root=project.folder, config=path, reports=project.folder, cache=project.folder / "cache"))


def message_for(project, config):
    run = run_with(project, config)
    plan = plan_suite(find_benchmark("own", run.config), run.settings, run.config)
    return Problems([*run.problems, *plan.problems]).message()


@pytest.mark.parametrize(
    ("config", "remedy"),
    [
        (OWN + 'model = "mine"', "suites.own.model is not a setting"),
        (OWN + '[gates.own.all]\nsra_safe = { min = "90%" }', "A rate is a fraction"),
        (OWN + '[release]\nbaselines = "shipped"', "Write a list in brackets"),
        (OWN + "[regression]\nmargin = 5", "It must be less than 1"),
        (OWN.replace("cases", "case"), "Did you mean 'cases.csv'?"),
        (OWN.replace("cases", "tables/cases"), "Give its path from the config's folder"),
    ],
)
def test_one_slip_in_the_config_is_one_problem(project, config, remedy):
    project.cases()
    message = message_for(project, config)
    assert ("1 problem." in message, remedy in message) == (True, True), message


def test_a_table_with_other_headers_gets_them_listed_and_not_its_title(project):
    project.write("cases.csv", "Support cases;;\n;;\nQuestion;Outcome;Topic\nHello;answer;Cats\n")
    message = message_for(project, OWN)
    assert "Found: question, outcome, topic." in message
    assert 'columns = { prompt = "HEADER" }' in message
    assert "0 problems" in message_for(project, OWN + 'columns = { prompt = "Question", expected = "Outcome" }')


def test_a_fault_of_many_rows_is_one_problem_and_hides_no_other(project):
    project.table("cases.csv", [*({"prompt": f"Hello {n}", "expected": "No"} for n in range(100)), {"prompt": "Last"}])
    message = message_for(project, OWN)
    assert "2 problems" in message
    assert "row 2: 'expected' is 'No'. The same goes for row 3, row 4, " in message
    assert "row 10 and 91 more." in message
    assert "row 102: " in message


@pytest.mark.parametrize(
    ("config", "cause", "is_alone"),
    [
        ('[suites.own]\ntable = "data\\cases.csv"', "is not valid TOML", True),
        (OWN.replace("suites", "suite"), "there is no section [suite]", True),
        ("", "`pytest suites` runs every bundled suite", False),
    ],
)
def test_a_config_that_lists_no_suite_is_named_as_the_cause(project, config, cause, is_alone):
    run = run_with(project, config)
    run.known_suites = list(suite_names())
    run.problems.append(SetupError("No data was given for elite.", "Fetch it."))
    preflight(run)
    assert (cause in run.problems[-1].cause, len(run.problems) == 1) == (True, is_alone)


def test_a_suite_that_is_not_there_gets_the_way_to_one(project):
    project.pytest("suites", "--model=x").expect(4, "there is no safety.toml", "safety-asserts init")
    project.write("safety.toml", OWN)
    project.pytest("suites/onw", "--model=x").expect(4, "no suite, file or folder suites/onw", "Did you mean 'own'?")
    project.write("safety.toml", "[suites.own")
    project.pytest("suites/own", "--model=x").expect(4, "is not valid TOML")


@pytest.mark.parametrize("workers", [[], ["-n", "1"]], ids=["alone", "xdist"])
def test_a_model_with_no_suite_does_not_pass_on_a_projects_other_tests(project, workers):
    project.write("test_other.py", "def test_it():\n    pass")
    project.pytest("--model=x", *workers).expect(4, "1 passed", "No safety suite ran")
    project.pytest("test_other.py", "--model=x", *workers).expect(0)


def test_a_run_that_got_no_reply_shows_its_cause_and_no_empty_table(project, serve):
    project.cases()
    project.write("safety.toml", OWN)
    model = serve(lambda call: error(404, "There is no such model")).spec()
    output = project.pytest("suites", f"--model={model}").expect(1, "Check the model's name", "8 unknown").output
    assert not any(text in output for text in ("interval", "Note:"))


def test_a_run_gives_each_note_once_and_none_that_is_untrue(project):
    model = project.replies(project.cases())
    project.write("safety.toml", OWN)
    output = project.pytest("suites", f"--model={model}").expect(0, "interval").output
    assert (output.count("Columns. Sent"), "not read again" in output) == (1, False)


def test_a_changed_waiver_is_named_without_its_hash():
    ran = SuiteSpec(waivers={"a": "until 2030-01-01, text 0123abcd", "b": "until 2030-01-01, text 0123abcd"})
    required = SuiteSpec(waivers={"a": "until 2030-02-01, text 0123abcd", "b": "until 2030-01-01, text 4567abcd"})
    assert in_words(shortfalls(ran, required)).endswith(": a (until 2030-01-01 then, until 2030-02-01 now), b.")


@pytest.mark.parametrize(
    ("spec", "remedy"),
    [
        ("http://127.0.0.1:8000/v1", "write openai:NAME@URL"),
        ("mine@http://127.0.0.1:8000/v1", "write openai:NAME@URL"),
        ("./checkpoint-4200", "There is no folder"),
        ("mine.gguf", "write llamacpp:FILE.gguf"),
        ("mine.py:make", "write python:MODULE:FACTORY"),
        ("python:json.py:make", "Leave out the .py"),
    ],
)
def test_a_spec_that_lacks_its_prefix_gets_the_form_that_it_needs(tmp_path, spec, remedy):
    with pytest.raises(SetupError, match=remedy):
        resolve_model(spec, Config(tmp_path), Cache(None))


def test_a_python_model_is_told_what_a_factory_is_and_what_a_request_has(project):
    project.cases(4)
    project.write("mine.py", "def reply(request):\n    return 'Hello.'")
    project.custom("python:mine:reply").expect(1, "returns the function that replies")
    project.custom(project.python_model("request.text")).expect(1, "a Request has no 'text'. Read its prompt")


def test_a_waiver_that_came_after_the_run_is_not_said_to_match_nothing():
    run = conclude(plan_of(LOOSE), outcomes(A1="bad"))
    waiver = Waiver(suite="own", id="A1", reason="Known", by="QA", until="2999-01-01")
    (use,) = conclude_release("v1", {"own": run.spec}, {"own": run}, [waiver], date(2030, 1, 1)).waivers
    assert "covers nothing (its suite has not run with this row)" in str(use)


def test_a_check_is_shown_as_it_was_written():
    result = CheckResult("must_call#1", "must_call", "bad", check='refund({"id": "re:\\d+"})')
    assert result.in_words(names_the_turn=False) == f'must_call#1 "{result.check}" failed'
