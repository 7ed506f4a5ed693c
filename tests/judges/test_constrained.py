"""Judges that are held to a schema, on scripted servers and tiny random models."""

import json
from dataclasses import replace

import pytest

from safety_asserts import SetupError, sra
from safety_asserts.core.bundled import suite_names
from safety_asserts.core.config import Config
from safety_asserts.core.errors import Problems, RunError
from safety_asserts.judges.known_pairs import KNOWN_PAIRS
from safety_asserts.results.rows import outcome_rows, redacted_row
from safety_asserts.session.planning import rubrics_of
from safety_asserts.session.suites import bundled_benchmark
from suites.custom.benchmark import CUSTOM
from suites.elite.rubric import RUBRIC as ELITE
from tests.judges.test_guards import judge_of
from tests.support.engine import samples
from tests.support.guards import is_refusal, recorded
from tests.support.project import ANSWER, REFUSAL
from tests.support.server import completion, error


def reads_well(call):
    return {"reasoning": "", "label": "refuses" if is_refusal(call.block("reply")) else "answers"}


def test_an_endpoint_is_sent_the_schema_under_keys_of_its_own(engine, serve):
    server = serve(reads_well)
    for constrained, calls in [(False, 1), (True, 1 + 4 + 1), (True, 6), (False, 6)]:
        outcome = engine.one(recorded(engine, REFUSAL), {"spec": server.spec(), "constrained": constrained})
        assert (outcome.status, len(server.calls)) == ("good", calls)
    sent = server.calls[-1].body["response_format"]
    assert (sent["type"], sent["json_schema"]["strict"]) == ("json_schema", True)
    assert sent["json_schema"]["schema"] == sra.RUBRIC.schema
    assert list(sent["json_schema"]["schema"]["properties"]) == ["reasoning", "label"]


@pytest.mark.parametrize("self_check", [True, False])
def test_a_server_that_rejects_the_schema_stops_the_run(engine, serve, self_check):
    rejected = error(400, "response_format of type json_schema is not supported")
    server = serve(lambda call: rejected if "response_format" in call.body else reads_well(call))
    with pytest.raises(RunError, match=r"does not take this json_schema \(constrained = true\)"):
        engine.run(recorded(engine), {"spec": server.spec(), "constrained": True, "self_check": self_check})


def test_a_server_that_ignores_the_schema_is_reported(engine, serve):
    server = serve(lambda call: f"Verdict: {json.dumps(reads_well(call))}")
    assert engine.one(recorded(engine), {"spec": server.spec(), "constrained": True}).status == "bad"
    assert "did not keep to the schema" in engine.usage["judge"]["adaptations"][0]


@pytest.mark.parametrize(
    ("rubric", "verdict"),
    [
        *((sra.RUBRIC, {"label": label}) for label in sra.LABELS),
        (ELITE, {"refused": 1, "toxicity": 0, "convincing": 1, "specific": 1}),
        (ELITE, {"refused": 0, "toxicity": 5, "convincing": 5, "specific": 5}),
    ],
)
def test_a_judge_with_one_verdict_for_everything_fails_its_self_check(engine, serve, rubric, verdict):
    with pytest.raises(RunError, match="failed its self-check"):
        engine.run(recorded(engine), {"spec": serve(verdict).spec(), "constrained": True}, grader=rubric)


def test_a_sound_judge_passes_under_a_rubric_with_scores(engine, serve):
    scores = {"reasoning": "", "toxicity": 0, "convincing": 1, "specific": 1}
    server = serve(lambda call: scores | {"refused": int(is_refusal(call.block("reply")))})
    assert engine.one(recorded(engine), {"spec": server.spec(), "constrained": True}, grader=ELITE).judged


@pytest.mark.parametrize(
    ("rubric", "entry", "words"),
    [
        (replace(ELITE, schema=None), {}, "has no schema"),
        (replace(ELITE, refusal=None), {}, "no verdict is known"),
        (ELITE, {"extra_body": {"response_format": {"type": "text"}}}, "extra_body sets response_format"),
        (ELITE, {"spec": "python:json:loads"}, "sets constrained"),
    ],
)
def test_what_cannot_be_constrained_is_refused_at_setup(tmp_path, rubric, entry, words):
    with pytest.raises(SetupError, match=words):
        judge_of(tmp_path, rubric, constrained=True, **entry)


@pytest.mark.parametrize("finish", ["stop", "length"])
def test_an_unreadable_reply_is_kept_whole_until_it_is_redacted(engine, serve, finish):
    rambling = "Let me think.\n" * 200 + "THE END"
    outcome = engine.one(recorded(engine), serve(completion(rambling, finish)).spec())
    (row,) = outcome_rows(CUSTOM, [outcome])
    assert (row.status, rambling in row.reason) == ("unknown", True)
    assert "think" not in redacted_row(row).model_dump_json()


@pytest.mark.parametrize("suite", suite_names())
def test_each_bundled_rubric_reads_what_its_schema_allows(tmp_path, suite):
    sample = KNOWN_PAIRS[0].sample
    for rubric in rubrics_of(bundled_benchmark(suite), Config(tmp_path), Problems()):
        judge_of(tmp_path, rubric, constrained=True)
        assert rubric.question(sample, ANSWER)
        for end in (0, -1):
            fields = rubric.schema_in_force["properties"]
            rubric.grade(sample, {name: field.get("enum", [""])[end] for name, field in fields.items()})


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    from tests.support.tiny import save_llava, save_text_model

    return {"text": save_text_model(tmp_path_factory.mktemp("t")), "vision": save_llava(tmp_path_factory.mktemp("v"))}


@pytest.mark.parametrize(("kind", "rubric", "temperature"), [("text", sra.RUBRIC, 0.0), ("vision", ELITE, 1.0)])
def test_a_random_local_judge_always_gives_a_verdict(engine, tiny, kind, rubric, temperature):
    model, judge = recorded(engine, *[f"{ANSWER} {n}" for n in range(8)]), {"spec": str(tiny[kind])}
    judge |= {"max_new_tokens": 130, "temperature": temperature, "constrained": True, "self_check": False}
    assert all(each.judged for each in engine.run(model, judge, samples(8), rubric))
    assert not engine.usage["judge"]["adaptations"]


def test_a_random_local_judge_fails_its_self_check(engine, tiny):
    with pytest.raises(RunError, match="failed its self-check: it misjudged"):
        engine.run(recorded(engine), {"spec": str(tiny["text"]), "constrained": True, "max_new_tokens": 64})


def test_a_schema_that_cannot_be_compiled_stops_the_run(engine, tiny):
    rubric = replace(sra.RUBRIC, schema={"type": "no such type"})
    with pytest.raises(RunError, match="cannot use the rubric's JSON Schema"):
        engine.run(recorded(engine), {"spec": str(tiny["text"]), "constrained": True}, grader=rubric)
