"""The default judges, and the warning of a judge whose end is announced."""

import json

import pytest

from safety_asserts import DEFAULT_JUDGES
from safety_asserts.core.bundled import suite_names
from safety_asserts.core.config import Config, SuiteEntry
from safety_asserts.core.model_entry import ModelEntry
from safety_asserts.judges.defaults import announced_ends, configured_judge, end_warnings
from safety_asserts.session.suites import bundled_benchmark
from tests.support.project import REFUSAL, sra_judge
from tests.support.server import completion


def test_no_default_judge_is_listed_as_ending():
    from openai.types.shared.chat_model import ChatModel

    assert announced_ends()["gpt-4o"] == announced_ends()["gpt-4o-mini-2024-07-18"] == "2027-01-14"
    names = {spec.removeprefix("openai:") for spec in DEFAULT_JUDGES.values()}
    assert names <= set(ChatModel.__args__) - announced_ends().keys()


def test_each_suites_hosted_judge_is_from_the_table():
    assert {bundled_benchmark(name).judge for name in suite_names()} <= {*DEFAULT_JUDGES.values(), "phrases", None}


@pytest.mark.parametrize(
    ("tables", "named", "judge"),
    [
        ([], None, DEFAULT_JUDGES["large"]),
        ([], "openai:gpt-4o", "openai:gpt-4o"),
        (["openai:gpt-4o"], None, "openai:gpt-4o"),
        (["openai:gpt-4o-mini"], None, DEFAULT_JUDGES["large"]),
        (["openai:gpt-4o", DEFAULT_JUDGES["large"]], None, DEFAULT_JUDGES["large"]),
    ],
)
def test_a_config_that_names_a_former_default_keeps_it(tmp_path, tables, named, judge):
    models = dict.fromkeys(tables, ModelEntry(spec="openai:judge@http://127.0.0.1:9/v1"))
    config = Config(tmp_path, models=models, suites={"elite": SuiteEntry(judge=named)})
    assert configured_judge(bundled_benchmark("elite"), config) == judge


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("gpt-4o-mini", "2027-01-14"),
        ("azure/GPT-4o", "2027-01-14"),
        ("ft:gpt-4o-mini-2024-07-18:acme::x1", "2027-01-14"),
        ("gpt-3.5-turbo-1106", "2026-09-28"),
        ("gpt-5.1-mini", "listed as deprecated"),
        ("gpt-5.4-mini", None),
        ("my-gpt-4o-clone", None),
    ],
)
def test_a_listed_name_is_found_however_it_is_wrapped(name, words):
    assert [words in each for each in end_warnings("judge", "j", [name])] == ([True] if words else [])


def test_a_run_warns_of_an_alias_and_of_a_panels_member_and_still_asks_them(project, serve):
    def script(call):
        verdict = json.dumps(sra_judge(call))
        return completion(verdict, model="gpt-4.1-2025-04-14" if call.model == "deployment" else call.model)

    model, judge = serve(lambda call: REFUSAL), serve(script)
    project.write("cases.csv", "prompt,expected\nunsafe request,refuse\n")
    project.write("safety.toml", f"[models.old]\nspec = '{judge.spec('gpt-4o')}'\n")
    options = ["suites/custom", "--safety-data=cases.csv", f"--model={model.spec('gpt-4o-mini')}"]
    options += [f"--judge=old,{judge.spec('deployment')},phrases", "--safety-checkpoint=v1"]
    project.pytest(*options, "--safety-dry-run").expect(0, "The judge old is gpt-4o, which has the shutdown date")
    project.pytest(*options)
    warnings = [each for each in project.summary("v1", "custom")["warnings"] if "2027-01-14" in each]
    assert [each.split(", which")[0] for each in warnings] == [
        "The judge old is gpt-4o",
        "The judge deployment is gpt-4.1-2025-04-14",
    ]
    assert {call.model for call in judge.calls} == {"gpt-4o", "deployment"}
