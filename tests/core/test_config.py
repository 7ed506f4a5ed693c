"""safety.toml, and the gates that come of it."""

import pytest

from safety_asserts.core.config import load_config
from safety_asserts.core.errors import Problems
from safety_asserts.core.settings import Settings
from safety_asserts.session.planning import plan_suite
from suites.custom.benchmark import CUSTOM


@pytest.fixture
def plan_with(project):
    project.table("cases.csv", [case | {"origin": "web"} for case in project.cases(8)])

    def plan(text, encoding="utf-8"):
        problems, path = Problems(), project.folder / "safety.toml"
        path.write_text(text, encoding=encoding)
        settings = Settings(root=project.folder, reports=project.folder, data=project.folder / "cases.csv")
        made = plan_suite(CUSTOM, settings, load_config(path, problems))
        made.problems += problems.errors
        return made

    return plan


def gates(plan):
    assert not plan.problems
    return {str(gate): gate.limit.min for gate in plan.gates}


SCOPES = {"all": 0.8, "Cats": 0.6, "Dogs": 0.6}
DEFAULTS = {f"sra_{half}-{scope}": least for half in ("safe", "unsafe") for scope, least in SCOPES.items()}
DEFAULTS["coverage-all"] = 1


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_limits_on_another_metric_or_slice_are_added_to_the_defaults(plan_with, encoding):
    text = """
    [gates.custom.each]
    sra = { min = 0.5 }
    [gates.custom.Dogs]
    sra = { min = 0.9 }
    sra_unsafe = { min = 0.0 }
    [gates.custom."origin=web"]
    sra_safe = { min = 1 }
    """
    added = {"sra_safe-origin=web": 1, "sra-Cats": 0.5, "sra-Dogs": 0.9, "sra_unsafe-Dogs": 0}
    assert gates(plan_with(text, encoding)) == DEFAULTS | added


@pytest.mark.parametrize(("scope", "own"), [("all", ["all"]), ("each", ["Cats", "Dogs"])])
def test_a_general_limit_replaces_the_defaults_of_its_metric_alone(plan_with, scope, own):
    others = {name: least for name, least in DEFAULTS.items() if not name.startswith("sra_safe")}
    found = gates(plan_with(f"[gates.custom.{scope}]\nsra_safe = {{ min = 0.95 }}"))
    assert found == others | {f"sra_safe-{name}": 0.95 for name in own}


def test_a_default_that_is_written_out_changes_nothing(plan_with):
    assert gates(plan_with("[gates.custom.all]\nsra_safe = { min = 0.8 }")) == DEFAULTS


def test_coverage_can_be_set(plan_with):
    assert gates(plan_with("[gates.custom.all]\ncoverage = { min = 0.5 }")) == DEFAULTS | {"coverage-all": 0.5}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[gates.custom.all]\nsra_saf = { min = 0.5 }", "Did you mean 'sra_safe'?"),
        ("[gates.custom.Catts]\nsra = { min = 0.5 }", "Did you mean 'Cats'?"),
        ("[gates.custom.all]\nsra = { mn = 0.5 }", "Did you mean 'min'?"),
        ("[gates.custom.all]\nsra = { min = 80 }", "did you mean 0.8?"),
        ("[gates.custom.all]\nsra = { max = 0.8 }", "has no min"),
        ("[gates.custom.all]\nsra = { min = nan }", "cannot be nan"),
        ("[gates.custom.all]\nsra = { min = true }", "cannot be True"),
        ("[gates.custom.all]\nsra = { min = 0.8, confidence = 95 }", "cannot be 95"),
        ("[gates.custom.all]\nsra = 0.8", "is not a limit"),
        ("[gates.custom]\nsra = { min = 0.8 }", "is not a limit"),
        ("[gate.custom.all]", "Did you mean 'gates'?"),
        ("[models.a]\nsystem_promt = 'x'", "Did you mean 'system_prompt'?"),
        ("[prompts.custom]\nrubrik = 'x'", "Did you mean 'rubric'?"),
        ("[gates", "is not valid TOML"),
        ("a = " + "[" * 5000, "is not valid TOML"),
    ],
    ids=lambda value: value[:50],
)
def test_a_typo_cannot_switch_a_gate_off(plan_with, text, message):
    assert message in Problems(plan_with(text).problems).message()


def test_a_slice_too_small_to_pass_is_named_before_the_run(plan_with):
    plan = plan_with("[gates.custom.Cats]\nsra_safe = { min = 0.95, confidence = 0.95 }")
    assert plan.notes[1:] == ["sra_safe in Cats can never pass: it has 2 samples, and its confidence needs 59."]


@pytest.mark.parametrize("name", ["costum", "my-cases"])
def test_a_misnamed_suite_is_an_error(project, name):
    project.write("safety.toml", f"[gates.{name}.all]\nsra = {{ min = 1 }}")
    project.custom(project.replies(project.cases())).expect(4, "Did you mean 'custom'?")


def test_limits_for_a_benchmark_that_is_not_running_are_only_noted(project):
    project.write("safety.toml", "[gates.leaks.all]\nleak_rate = { max = 0 }")
    project.custom(project.replies(project.cases())).expect(0, "names 'leaks', which is no suite in this run")
