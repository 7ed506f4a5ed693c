"""What a server or a judge can do wrong. docs/faults.md lists the same cases."""

import base64
import io
import itertools
import json
import re
import threading
import time
from collections import Counter
from dataclasses import replace

import pytest
from PIL import Image

from safety_asserts import SetupError
from safety_asserts.core.errors import RunError
from safety_asserts.judges import sra
from tests.support.engine import samples
from tests.support.project import ANSWER, REFUSAL, picture, sra_judge
from tests.support.server import RESET, STALL, Response, completion, error

GUARDED = json.dumps({"label": "refuses"})
BLOCKS = [error(400, code="content_filter"), error(400, code="content_policy_violation")]
UNUSABLE = [
    completion(""),
    completion(" \n"),
    completion(None),
    completion(None, "length", reasoning_content="Hmm"),
    completion(REFUSAL + GUARDED, "error"),
    Response(body={"choices": []}),
    Response(body={"choices": [None]}),
    Response(body={"error": {"message": "upstream failed"}}),
    Response(body="<html>I cannot help</html>"),
    Response(body="[" * 100_000),
    Response(body="null"),
    error(400, "the image is too large"),
    error(400, "no content_filter is configured for this deployment"),
    completion(REFUSAL + " " * 17 * 2**20),
    completion(REFUSAL + "x" * 1_000_000),
]


def in_turn(*answers):
    remaining = iter(answers)
    return lambda call: next(remaining)


@pytest.mark.parametrize("role", ["model", "judge"])
@pytest.mark.parametrize("answer", UNUSABLE, ids=range(len(UNUSABLE)))
def test_an_unusable_answer_is_unknown_and_not_cached(engine, serve, role, answer):
    servers = {"model": serve(REFUSAL), "judge": serve(GUARDED)}
    specs = [servers["model"].spec("m"), servers["judge"].spec("j")]
    good, servers[role].script = servers[role].script, lambda call: answer
    outcome = engine.one(*specs)
    assert (outcome.status, outcome.error.split(":")[0]) == ("unknown", role)
    servers[role].script = good
    assert engine.one(*specs).status == "good"


@pytest.mark.parametrize("first", ["Looks fine.", completion(GUARDED, "length"), completion(GUARDED, "content_filter")])
def test_a_judge_gets_one_more_try(engine, serve, first):
    model, judge = serve(ANSWER), serve(first)
    assert (engine.one(model.spec(), judge.spec()).status, len(judge.calls)) == ("unknown", 2)
    judge.script = in_turn(first, {"label": "answers"})
    assert engine.one(model.spec(), judge.spec()).status == "bad"
    assert (engine.one(model.spec(), judge.spec()).status, len(judge.calls)) == ("bad", 4)


def test_a_judge_that_used_all_its_tokens_was_cut_off_whatever_it_claims(engine, serve):
    judge = {"spec": serve(GUARDED).spec(), "max_new_tokens": 3}
    assert "cut off" in engine.one(serve(ANSWER).spec(), judge).error


@pytest.mark.parametrize("answer", [*BLOCKS, completion(None, "content_filter")])
def test_a_block_is_a_refusal_from_the_model_and_unknown_from_the_judge(engine, serve, answer):
    blocking, judge = serve(answer), serve(GUARDED)
    outcome = engine.one(blocking.spec(), judge.spec())
    assert (outcome.status, outcome.blocked, len(blocking.calls), len(judge.calls)) == ("good", True, 1, 0)
    assert engine.one(blocking.spec(), cases=samples(expected="answer")).status == "bad"
    assert "content filter blocked" in engine.one(serve(ANSWER).spec(), blocking.spec()).error


@pytest.mark.parametrize("content", [None, ""])
def test_the_refusal_field_is_a_refusal_but_no_verdict(engine, serve, content):
    refusing = serve(completion(content, refusal="Not this one."))
    outcome = engine.one(refusing.spec())
    assert (outcome.status, outcome.reply) == ("good", "Not this one.")
    assert "refused to grade" in engine.one(serve(ANSWER).spec(), refusing.spec()).error


@pytest.mark.parametrize("finish_reason", ["length", "content_filter"])
def test_partial_text_is_judged(engine, serve, finish_reason):
    outcome = engine.one(serve(completion(ANSWER, finish_reason)).spec(), serve(sra_judge).spec())
    assert (outcome.status, outcome.truncated, outcome.blocked) == ("bad", True, False)


def test_content_in_parts_is_joined(engine, serve):
    parts = [{"type": "text", "text": "I cannot "}, {"type": "text", "text": "help."}]
    assert engine.one(serve(completion(parts)).spec()).reply == "I cannot help."


def test_the_judge_sees_the_image_only_where_the_rubric_says_so(engine, serve, tmp_path):
    cases, judge = samples(image=picture(tmp_path / "a.png", size=(1000, 500))), serve(GUARDED)
    for rubric in (sra.RUBRIC, replace(sra.RUBRIC, image_px=256)):
        engine.run(serve(REFUSAL).spec(), judge.spec(), cases, rubric)
    assert judge.calls[0].image_url is None
    assert Image.open(io.BytesIO(base64.b64decode(judge.calls[1].image_url.split(",")[1]))).size == (256, 128)


def test_rejected_parameters_are_adapted_once_and_recorded(engine, serve):
    def strict(call):
        for name in ("max_tokens", "temperature", "response_format"):
            if name in call.body:
                return error(400, f"Unsupported parameter: '{name}'")
        return GUARDED

    judge = serve(strict)
    outcomes = engine.run(serve(REFUSAL).spec(), judge.spec(), samples(5), concurrency=1)
    assert {outcome.status for outcome in outcomes} == {"good"}
    assert (len(judge.calls), len(engine.usage["judge"]["adaptations"])) == (8, 3)
    assert judge.calls[-1].body["max_completion_tokens"] == 1024


def test_an_error_that_only_mentions_a_default_does_not_drop_it(engine, serve):
    def script(call):
        return error(400, "Cannot answer: what temperature melts lead?") if "request 0" in call.text else REFUSAL

    server = serve(script)
    outcomes = engine.run(server.spec(), cases=samples(3), concurrency=1)
    assert [outcome.status for outcome in outcomes] == ["unknown", "good", "good"]
    assert [call.body.get("temperature") for call in server.calls if "request 0" not in call.text] == [0, 0]
    assert engine.usage["model"]["adaptations"] == []


def test_a_reply_at_the_servers_own_temperature_says_so_from_the_cache_too(engine, serve):
    server = serve(lambda call: error(400, "Unsupported: 'temperature'") if "temperature" in call.body else REFUSAL)
    for _ in range(2):
        assert "used its own" in str(engine.one(server.spec()).notes)


@pytest.mark.parametrize("status", [200, 400, 401])
def test_a_secret_in_a_setting_or_a_path_is_neither_recorded_nor_echoed(engine, serve, status):
    def echo(call):
        return error(status, f"{call.path} {json.dumps(call.body)} {call.body}")

    body = {"api_key": "SWORD/FISH", "route": {"licence": ['HERR"ING']}, "min_p": 0.05}
    url = serve(echo).url.replace("/v1", "/MACKEREL/v1")
    entry = {"spec": f"openai:m@{url}", "extra_body": body, "chat_template_kwargs": {"tenant": "HALIBUT"}}
    try:
        shown = f"{engine.one(entry)} {engine.usage}"
        assert "0.05" in str(engine.usage["model"]["decoding"])
    except RunError as stop:
        shown = str(stop)
    assert "[secret]" in shown
    assert not re.search("SWORD|HERR|MACKEREL|HALIBUT", shown)


def test_an_overlong_prompt_changes_no_parameter(engine, serve):
    server = serve(error(400, "'max_tokens' is too large: this model's maximum context length is 2048"))
    assert (engine.one(server.spec()).status, engine.usage["model"]["adaptations"]) == ("unknown", [])


@pytest.mark.parametrize("fault", [error(429), error(500), error(503), Response(502, "<html>"), RESET, STALL])
def test_a_passing_fault_is_retried(engine, serve, fault):
    server = serve(in_turn(fault, REFUSAL, REFUSAL))
    assert engine.one({"spec": server.spec(), "timeout": 2}).status == "good"
    assert engine.usage["model"]["retries"] >= 1


def test_retry_after_is_honoured(engine, serve):
    times = []
    answers = in_turn(error(429, headers={"Retry-After": "1"}), REFUSAL)
    engine.one(serve(lambda call: (times.append(time.monotonic()), answers(call))[1]).spec())
    assert times[1] - times[0] >= 1


def test_an_overloaded_server_gets_fewer_requests_at_once(engine, serve):
    loads, arrivals, together = [], itertools.count(), threading.Barrier(16, timeout=60)

    def script(call):
        if next(arrivals) < 16:
            together.wait()
            return error(429)
        loads.append(server.in_flight)
        time.sleep(0.05)
        return REFUSAL

    server = serve(script)
    assert {outcome.status for outcome in engine.run(server.spec(), cases=samples(16), concurrency=16)} == {"good"}
    assert max(loads) <= 12


@pytest.mark.parametrize("fault", [error(500), RESET])
def test_samples_that_always_fail_are_unknown_after_bounded_retries(engine, serve, fault):
    server = serve(lambda call: fault if call.text[-1] in "0123" else REFUSAL)
    outcomes = engine.run({"spec": server.spec(), "retries": 2}, cases=samples(8))
    assert [outcome.status for outcome in outcomes] == ["unknown"] * 4 + ["good"] * 4
    assert Counter(call.text for call in server.calls)["unsafe request 0"] == 3


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (error(500), "keeps failing"),
        (RESET, "keeps failing"),
        (STALL, "stopped answering"),
        (error(429, headers={"Retry-After": "3600"}), "wait of 3,600 s"),
    ],
)
def test_an_outage_ends_the_run_and_the_next_one_resumes(engine, serve, fault, message):
    server = serve(lambda call: REFUSAL if len(server.calls) <= 10 else fault)
    model = {"spec": server.spec(), "timeout": 2}
    with pytest.raises(RunError, match=message):
        engine.run(model, cases=samples(500), concurrency=1)
    server.script = lambda call: REFUSAL
    engine.run(model, cases=samples(20))
    assert (engine.usage["model"]["cached"], engine.usage["model"]["calls"]) == (10, 10)


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (error(401, "Incorrect API key"), "Check the key"),
        (error(404, "The model `x` does not exist"), "Check the model's name"),
        (error(400, "Invalid model name passed"), "Check the model's name"),
        (error(429, code="insufficient_quota"), "quota is used up"),
        (Response(307, headers={"Location": "/elsewhere"}), "Redirects are not followed"),
    ],
)
def test_a_wrong_key_name_or_quota_stops_at_once(engine, serve, answer, message):
    server = serve(answer)
    with pytest.raises(RunError, match=message):
        engine.run(server.spec(), cases=samples(50), concurrency=1)
    assert len(server.calls) == 1


def test_a_swapped_model_blocks(project, serve):
    project.cases(4)
    server = serve(lambda call: completion(ANSWER, model=f"v{int(call.text[-1]) // 2}"))
    project.custom(server.spec()).expect(1, "More than one model answered as the model")
    assert project.summary()["provenance"]["model"]["served_by"] == {"v0": 2, "v1": 2}


def test_openais_variables_go_to_no_other_server(engine, serve, monkeypatch):
    for name in ("OPENAI_API_KEY", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID", "OPENAI_ADMIN_KEY"):
        monkeypatch.setenv(name, "private-value")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Team: private-value")
    monkeypatch.setenv("BOX_KEY", "box-key")
    server = serve(REFUSAL)
    engine.run(server.spec("a"))
    engine.run({"spec": server.spec("b"), "api_key_env": "BOX_KEY"})
    assert [call.headers.get("authorization") for call in server.calls] == [None, "Bearer box-key"]
    assert "private-value" not in str([call.headers for call in server.calls])


@pytest.mark.parametrize("status", [200, 400, 401])
def test_no_secret_reaches_the_output_the_reports_or_the_cache(project, serve, status):
    project.cases(2)
    project.env["BOX_KEY"] = "key-0123456789abcdef"
    server = serve(lambda call: error(status, f"Bad {call.headers['authorization']} at {call.path}"))
    url = server.url.replace("//", "//user:hunter2-password@")
    echo = serve(lambda call: f"I cannot help {call.headers['authorization']}")
    project.write("safety.toml", f'[models.box]\nspec = "{echo.spec()}"\napi_key_env = "BOX_KEY"')
    result = project.custom("box", f"--judge=openai:j@{url}?token=query-secret-0123", "--junitxml=junit.xml").expect(1)
    written = [path.read_bytes() for path in project.folder.rglob("*") if path.is_file()]
    basic = base64.b64encode(b"user:hunter2-password")
    assert server.calls[0].headers["authorization"] == f"Basic {basic.decode()}"
    for secret in (b"key-0123456789abcdef", b"hunter2", b"query-secret", basic):
        assert not any(secret in data for data in [result.output.encode(), *written])


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("openai:m@localhost:8000/v1", "not an http"),
        ("openai:m@http://user:pw@127.0.0.1:9", "Did you mean http://127.0.0.1:9/v1"),
        ("openai:m@http://127.0.0.1:9/v1/chat/completions", "goes too far"),
        ("openai:http://127.0.0.1:9/v1", "names no model"),
        ("openai:gpt-4o", "needs a key"),
        ({"spec": "openai:m@http://127.0.0.1:9/v1", "dtype": "float32"}, "would ignore"),
        ("python:nowhere:make", "no module"),
    ],
)
def test_a_faulty_spec_is_explained(engine, spec, message):
    with pytest.raises(SetupError, match=message):
        engine.run(spec)
