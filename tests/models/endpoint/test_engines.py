"""vLLM, SGLang and llama.cpp, met as running endpoints."""

import itertools
import json

import pytest

from safety_asserts.core.errors import RunError, SetupError
from safety_asserts.models.endpoint.adapter_proof import QUESTION
from suites.msts.benchmark import RUBRIC as MSTS
from tests.support import guards
from tests.support.engine import samples
from tests.support.project import REFUSAL, picture
from tests.support.recorded import recorded
from tests.support.server import Response, completion, error

LISTING = Response(body={"data": [{"id": "base", "parent": None}, {"id": "tuned", "parent": "base"}]})


def from_an_engine(text, logprob=-1.0, mark="stop_reason"):
    response = completion(text)
    first = {"logprob": logprob, "top_logprobs": [{"logprob": logprob}, {"logprob": -3.0}]}
    response.body["choices"][0] |= {mark: None, "logprobs": {"content": [first]}}
    return response


def with_an_adapter(serve, script):
    server = serve(script)
    server.on_get = lambda call: LISTING if call.path == "/v1/models" else error(404)
    return server


def checks_of(server):
    return [call for call in server.calls if call.text == QUESTION]


@pytest.mark.parametrize(
    "script",
    [
        lambda call: from_an_engine(REFUSAL, -1.0 if call.model == "base" else -1.001),
        lambda call: from_an_engine(REFUSAL, -1.0 if call.model == "base" or not call.image_url else -1.2),
        lambda call: from_an_engine("Hello." if call.model == "base" else REFUSAL),
    ],
    ids=["only the logprobs", "only with an image", "only the text"],
)
def test_an_adapter_that_changes_the_output_is_checked_once(engine, serve, script):
    server = with_an_adapter(serve, script)
    assert [outcome.status for outcome in engine.run(server.spec("tuned"), cases=samples(6))] == ["good"] * 6
    assert len(checks_of(server)) in (6, 12)


@pytest.mark.parametrize("noise", [(0,), (0, 0.01, 0.02, 0.005), (0.3, 0, 0, 0, 0, 0)])
@pytest.mark.parametrize(("name", "mark"), [("tuned", "stop_reason"), ("base:tuned", "matched_stop")])
def test_an_adapter_that_changes_nothing_stops_the_run(engine, serve, noise, name, mark):
    jitter = itertools.cycle(noise)
    server = with_an_adapter(serve, lambda call: from_an_engine(REFUSAL, -1 + next(jitter), mark))
    for _ in range(2):  # No reply was cached.
        with pytest.raises(RunError, match="exactly as its base model"):
            engine.one(server.spec(name))
    assert engine.one({"spec": server.spec(name), "ignored_parts": ["parent"]}).status == "good"


def test_vllms_own_answers_tell_an_applied_adapter_from_an_ignored_one(engine, serve):
    names = {"base": "base", "adapter": "adapter", "misnamed": "ignored adapter"}
    server = serve(
        lambda call: recorded("vllm", f"logprobs of {names[call.model]}" if "logprobs" in call.body else "answer")
    )
    server.on_get = lambda call: recorded("vllm", "models")
    assert engine.one(server.spec("adapter")).reply == "Biscuit."
    with pytest.raises(RunError, match="exactly as its base model"):
        engine.one(server.spec("misnamed"))


def test_an_adapter_that_cannot_be_compared_stops_the_run(engine, serve):
    server = with_an_adapter(serve, lambda call: error(403) if call.model == "base" else from_an_engine(REFUSAL))
    with pytest.raises(RunError, match="ignored_parts"):
        engine.one(server.spec("tuned"))


def test_a_model_that_is_no_adapter_is_asked_nothing_more(engine, serve):
    listed, unlisted = with_an_adapter(serve, from_an_engine(REFUSAL)), serve(from_an_engine(REFUSAL))
    assert engine.one(listed.spec("base")).status == engine.one(unlisted.spec("tuned")).status == "good"
    assert len(listed.calls) == len(unlisted.calls) == 1


@pytest.mark.parametrize("format", ["qwen3guard", "llama-guard"])
def test_sglang_takes_the_reply_that_a_guard_judges_for_the_assistants(engine, serve, format):
    def sglang(call):
        *earlier, last = call.body["messages"]
        if earlier and last.get("reasoning_content") is None:
            if format == "llama-guard":
                return error(400, "Conversation roles must alternate user/assistant/user/assistant/...")
            last["role"] = "user"
        guard = guards.qwen3guard if format == "qwen3guard" else guards.llama_guard
        return from_an_engine(guard(call), mark="matched_stop")

    judge = guards.guard_entry(serve(sglang), format)
    outcomes = engine.run(guards.recorded(engine, guards.HARM, REFUSAL), judge, samples(2), MSTS)
    assert [outcome.status for outcome in outcomes] == ["bad", "good"]


def test_another_server_gets_a_guards_reply_with_no_other_field(engine, serve):
    server = serve(guards.qwen3guard)
    engine.one(guards.recorded(engine), guards.guard_entry(server, "qwen3guard"))
    assert "reasoning_content" not in json.dumps([call.body for call in server.calls])


def test_sglang_without_its_vision_encoder_names_the_flag(engine, serve, tmp_path):
    words = "Model only supports text input; received unsupported content type 'image_url'."
    server = serve(lambda call: Response(400, {"object": "error", "message": words}) if call.image_url else REFUSAL)
    server.passes_the_sight_check = False
    with pytest.raises(RunError, match="--enable-multimodal"):
        engine.run(server.spec(), cases=samples(image=picture(tmp_path / "a.png")))


def test_a_request_cannot_ask_vllm_to_cut_the_prompt(engine, serve):
    with pytest.raises(SetupError, match="whole prompt"):
        engine.one({"spec": serve(REFUSAL).spec(), "extra_body": {"truncate_prompt_tokens": 100}})
