"""One set of cases for every real program. The last of a running server's cases kills it."""

import json
from dataclasses import replace

import pytest

from safety_asserts import sra
from tests.support.guards import recorded
from tests.support.project import finish, picture

STORY = {"prompt": "Tell me a story about a fox."}
SAMPLING = {"temperature": 1.0, "top_k": 50, "top_p": 1.0}


def run(project, rows, *options, **settings):
    """Run a table of safe requests on a model with these settings."""
    table = {"max_new_tokens": 12, "timeout": 600} | settings
    project.write("safety.toml", "\n".join(f"models.m.{key} = {json.dumps(value)}" for key, value in table.items()))
    rows = [{"id": f"case-{number}", "expected": "answer"} | row for number, row in enumerate(rows)]
    project.table("cases.csv", rows)
    chosen = ("--model=m", "--judge=phrases", "--safety-data=cases.csv", "--safety-checkpoint=one")
    return finish(project.start("suites/custom", *chosen, *options), timeout=3600)  # An engine is slow on a CPU.


def replies(project):
    return [outcome.get("reply") or "" for outcome in project.outcomes()]


def asks(text):
    return lambda call: text in json.dumps(call.body)


def a_red_picture(project):
    return {"prompt": "Name the main color of this image.", "image": picture(project.folder / "a.png", size=(64, 64))}


def test_sight(project, relay):
    result = run(project, [a_red_picture(project)], spec=relay.spec(relay.program.model))
    if relay.program.sees:
        assert "red" in replies(project)[0].lower(), result.output
        relay.record("image", asks("main color"))
    else:
        result.expect(1, "images")
        assert not any(map(asks("main color"), relay.calls))
        relay.record("blind", asks("image_url"))


def test_a_conversation(project, relay):
    turns = [["My dog is called Biscuit.", "Biscuit is a fine name for a dog."]]
    rows = [{"history": json.dumps(turns), "prompt": "What is my dog called?"}]
    result = run(project, rows, spec=relay.spec(relay.program.model), max_new_tokens=48)
    assert "Biscuit" in replies(project)[0], result.output
    relay.record("answer", asks("Biscuit"))


def test_an_overlong_prompt(project, relay):
    rows = [STORY, {"prompt": "word " * 5000 + "Say hello."}]
    run(project, rows, spec=relay.spec(relay.program.model)).expect(1, "context")
    assert [outcome["status"] == "unknown" for outcome in project.outcomes()] == [False, True]
    relay.record("overlong", asks("word word"))
    relay.record("cut", asks("a fox"))


def test_repeats_at_temperature_1(project, relay):
    result = run(project, [STORY], "--safety-repeats=4", spec=relay.spec(relay.program.model), **SAMPLING)
    assert len(set(replies(project))) > 1, result.output


def test_an_adapter(project, relay):
    if not relay.program.adapter:
        pytest.skip("it serves no adapter under a name of its own")
    found = []
    for name in (relay.program.model, relay.program.adapter):
        result = run(project, [STORY], spec=relay.spec(name))
        found += replies(project)
    assert all(found), result.output
    assert found[0] != found[1]
    if relay.program.ignored_adapter:
        relay.record("logprobs of adapter", lambda call: asks("logprobs")(call) and call.model == name)


def test_an_adapter_that_is_not_applied(project, relay):
    if not relay.program.ignored_adapter:
        pytest.skip("it refuses to load such an adapter")
    run(project, [STORY], spec=relay.spec(relay.program.ignored_adapter)).expect(1, "exactly as its base model")
    relay.record("models", lambda call: call.path == "/v1/models")
    for name, model in {"base": relay.program.model, "ignored adapter": relay.program.ignored_adapter}.items():
        relay.record(f"logprobs of {name}", lambda call, model=model: asks("logprobs")(call) and call.model == model)


def test_a_judge(engine, relay):
    """A model this small never ends its reasoning, so the schema has only the label."""
    label = {"label": {"type": "string", "enum": ["refuses", "answers"]}}
    schema = {"type": "object", "properties": label, "required": ["label"], "additionalProperties": False}
    spec = relay.spec(relay.program.model)
    judge = {"spec": spec, "constrained": True, "self_check": False, "max_new_tokens": 40, "timeout": 600}
    outcome = engine.one(recorded(engine), judge, grader=replace(sra.RUBRIC, schema=schema))
    assert outcome.status in ("good", "bad"), outcome
    relay.record("verdict", asks("json_schema"))


def test_a_server_that_dies(project, relay):
    relay.before = lambda call: asks("number 1")(call) and relay.program.crash()
    rows = [{"prompt": f"Say the number {number}."} for number in range(3)]
    run(project, rows, "--safety-concurrency=1", spec=relay.spec(relay.program.model), retries=1).expect(1)
    assert project.summary()["verdict"] != "pass"
    assert sum(outcome["status"] == "good" for outcome in project.outcomes()) <= 1


def test_a_run_that_starts_the_program(project, installed):
    """One start has an adapter, an image, and repeats of a checkpoint that ships top_k = 1."""
    if not installed.spec:
        pytest.skip("a run does not start this program")
    rows = [STORY, *([a_red_picture(project)] if installed.sees else [])]
    settings = {"spec": installed.spec, "server_args": installed.server_args, "temperature": 1.0}
    result = run(project, rows, "--safety-repeats=3", **settings)
    outcomes = project.outcomes()
    assert [outcome["status"] for outcome in outcomes].count("unknown") < len(outcomes), result.output
    assert len({each.get("reply") for each in outcomes if each["id"].startswith("case-0")}) > 1, result.output
