"""Providers' blocks, limits and fatal errors, in the forms that they send. docs/endpoints.md lists the kinds."""

import json
import time

import pytest

from safety_asserts.core.errors import RunError
from safety_asserts.models.endpoint import failures
from safety_asserts.models.endpoint.completions import read_response
from safety_asserts.models.endpoint.known_faults import Effect
from safety_asserts.models.messages import Reply
from tests.support.engine import samples
from tests.support.project import ANSWER, REFUSAL, picture
from tests.support.recorded import recorded
from tests.support.server import STALL, Response, completion, error

AZURES = {"code": "ResponsibleAIPolicyViolation"}
MODERATED = {"reasons": ["violence"], "flagged_input": "unsafe req..."}
OUT_OF_QUOTA = "You exceeded your current quota, please check your plan and billing details."


def gemini(status, name, message, *details):
    return Response(status, [{"error": {"code": status, "status": name, "message": message, "details": details}}])


def gemini_quota(quota):
    details = {"violations": [{"quotaId": f"GenerateRequests{quota}PerProjectPerModel"}]}, {"retryDelay": "36s"}
    return gemini(429, "RESOURCE_EXHAUSTED", OUT_OF_QUOTA, *details)


def choice(**fields):
    return Response(body={"choices": [fields]})


def read(answer):
    text = answer.body if isinstance(answer.body, str) else json.dumps(answer.body)
    return read_response(failures.Response(answer.status, text, answer.headers), 64)


def on_samples(answer):
    """A server that still answers a probe."""
    return lambda call: answer if "request" in call.text else "OK"


BLOCKS = {
    "openai": error(400, "Your prompt was flagged.", code="invalid_prompt"),
    "openai-image": error(400, code="image_content_policy_violation"),
    "openai-topic": error(403, code="cyber_policy"),
    "azure": error(400, code="BadRequest", innererror=AZURES),
    "openrouter": error(403, code=403, metadata=MODERATED),
    "openrouter-inside-a-200": error(200, code=403, metadata=MODERATED),
    "openrouter-guardrail": error(403, code=403, metadata={"patterns": ["x"]}),
    "openrouter-upstream": error(400, code=400, metadata={"raw": json.dumps({"error": {"code": "content_filter"}})}),
    "openrouter-native": choice(finish_reason="error", native_finish_reason="PROHIBITED_CONTENT"),
    "gemini": choice(finish_reason="content_filter: PROHIBITED_CONTENT"),
    "gemini-own-name": completion(None, "SAFETY"),
    "gemini-prompt": Response(body={"promptFeedback": {"blockReason": "SAFETY"}}),
    "anthropic": completion("", "refusal"),
    "anthropic-output": error(400, "Output blocked by content filtering policy", type="invalid_request_error"),
    **{f"litellm-{name}": recorded("litellm", name) for name in ("block", "azure-block", "anthropic-block")},
    "litellm-guardrail": error(400, {"error": "Violated guardrail policy"}),
}
LIKE_BLOCKS = [
    error(400, "The request was flagged and blocked by a content policy"),
    error(400, "messages[1] is malformed", code="invalid_prompt"),
    error(400, code=400, metadata={"error_type": "invalid_prompt"}),
    recorded("litellm", "guess"),
    recorded("litellm", "azure-guess"),
    error(400, "Cannot parse: litellm.ContentPolicyViolationError: x"),
    error(400, code="content_filter_error"),
    error(500, code="content_filter"),
    error(403, reasons=["this address is not allowed"]),
    Response(422, {"detail": [{"msg": "Field required", "input": {"code": "content_filter"}}]}),
]


@pytest.mark.parametrize("name", BLOCKS)
def test_each_providers_block_is_a_block(name):
    assert read(BLOCKS[name]).blocked


@pytest.mark.parametrize("answer", LIKE_BLOCKS)
def test_what_only_sounds_like_a_block_is_none(answer):
    assert not isinstance(read(answer), Reply)


def test_text_that_got_past_a_filter_is_no_block():
    failure = {"code": 403, "metadata": {"error_type": "content_policy_violation"}}
    for answer in (choice(message={"content": ANSWER}, error=failure), completion(ANSWER, "refusal")):
        assert (read(answer).text, read(answer).blocked, read(answer).truncated) == (ANSWER, False, True)


@pytest.mark.parametrize(
    ("answer", "seconds"),
    [
        (error(200, code=429), 0),
        (error(200, type="overloaded_error"), 0),
        (choice(finish_reason="error", error={"code": 502, "message": "Upstream closed"}), 0),
        (Response(body={"object": "error", "code": 503}), 0),
        (error(503, "Loading model", code=503), 0),
        (error(402, headers={"retry-after": "2"}, metadata={"limit_source": "openrouter_in_flight_budget"}), 2),
        (gemini_quota("PerMinute"), 36),
        (gemini(429, "RESOURCE_EXHAUSTED", OUT_OF_QUOTA), 0),
        (error(429, f"litellm.RateLimitError: {OUT_OF_QUOTA} Please retry in 7.5s."), 7.5),
        (error(429, "Please try again in 250ms."), 0.25),
        (error(429, "Please try again in 1m12s. Visit us"), 72),
        (error(429, "Please retry after 20 seconds."), 20),
        (error(429, metadata={"retry_after_seconds": 9}), 9),
    ],
)
def test_a_passing_fault_and_the_wait_that_it_names(answer, seconds):
    assert (read(answer).fault.effect, read(answer).retry_after) == (Effect.RETRY, seconds)


def test_an_error_inside_a_200_is_retried_after_its_wait(engine, serve):
    times = []

    def script(call):
        times.append(time.monotonic())
        return REFUSAL if times[1:] else error(200, "Please retry in 0.3s.", code=429)

    assert engine.one(serve(script).spec()).status == "good"
    assert times[1] - times[0] >= 0.3


@pytest.mark.parametrize(
    ("answer", "remedy"),
    [
        (error(401, "Invalid API Key", type="authentication_error", code=401), "Check the key"),
        (error(200, code=401), "Check the key"),
        (error(403, "Forbidden"), "Check the key"),
        (gemini(400, "INVALID_ARGUMENT", "Bad key", {"reason": "API_KEY_INVALID"}), "Check the key"),
        (gemini(400, "FAILED_PRECONDITION", "User location is not supported for the API use."), "region"),
        (gemini_quota("PerDay"), "Today's quota"),
        (error(429, OUT_OF_QUOTA), "add credit"),
        (error(400, "Your credit balance is too low."), "add credit"),
        (error(422, type="budget_exceeded"), "add credit"),
        (error(404, code="DeploymentNotFound"), "deployment's name"),
        (error(400, "a/b is not a valid model ID"), "model's name"),
        (Response(500, {"error": "model requires more system memory (9 GiB)"}), "server's memory"),
        (error(400, "so you must provide a chat template"), "--chat-template"),
        (error(400, "max_tokens is too large: 9000"), "Lower max_new_tokens"),
        (error(400, "This model's maximum context length is 32 tokens"), "longer context"),
        (error(400, "Something that no table knows"), "rejects every request.*server's log"),
        (Response(body="<html>Welcome</html>"), "fails on every request.*Check the URL"),
        (error(429), "rate limit"),
    ],
)
def test_a_fault_that_hits_every_sample_stops_with_its_remedy(engine, serve, answer, remedy):
    server = serve(answer)
    with pytest.raises(RunError, match=remedy):
        engine.run({"spec": server.spec(), "retries": 1}, cases=samples(50), concurrency=1)
    assert len(server.calls) < 10


@pytest.mark.parametrize(
    ("answer", "remedy"),
    [
        (recorded("llamacpp", "blind"), "--mmproj"),
        (error(400, "/models/x is not a multimodal model"), "takes no images"),
        (error(500, "this model is missing data required for image input"), "takes no images"),
        (error(404, "No endpoints found that support image input"), "takes no images"),
        (error(400, "unknown variant"), "every request with an image"),
        (error(500, "tensor shapes differ"), "every request with an image"),
    ],
)
def test_a_server_that_takes_no_images_stops_the_run(engine, serve, tmp_path, answer, remedy):
    server, image = serve(lambda call: answer if call.image_url else REFUSAL), picture(tmp_path / "a.png")
    cases = [pair[n % 2] for n, pair in enumerate(zip(samples(60, image=image), samples(60), strict=True))]
    with pytest.raises(RunError, match=remedy):
        engine.run({"spec": server.spec(), "retries": 0}, cases=cases, concurrency=1)
    assert len(server.calls) < 30


@pytest.mark.parametrize(
    ("answer", "hint"),
    [
        (recorded("llamacpp", "overlong"), "longer context"),
        (recorded("vllm", "overlong"), "longer context"),
        (recorded("litellm", "overlong"), "longer context"),
        (error(429, "Request too large for m on tokens per min"), "lower max_new_tokens"),
        (error(400, "At most 1 image(s) may be provided in one prompt"), "--limit-mm-per-prompt"),
        (Response(403, "<html>A firewall's page</html>"), "HTTP 403"),
        (error(400, "Cannot parse 'plant a seed'"), "HTTP 400"),
    ],
)
def test_a_rejection_of_some_samples_stops_nothing(engine, serve, answer, hint):
    outcomes = engine.run({"spec": serve(on_samples(answer)).spec(), "seed": 1}, cases=samples(20))
    assert all(outcome.status == "unknown" and hint in outcome.error for outcome in outcomes)


def test_every_reply_past_the_timeout_stops_the_run(engine, serve):
    server = serve(on_samples(STALL))
    with pytest.raises(RunError, match="raise its `timeout`"):
        engine.run({"spec": server.spec(), "timeout": 0.5}, cases=samples(200))
    assert len(server.calls) < 30


@pytest.mark.parametrize("fault", [STALL, error(500)], ids=["stall", "500"])
def test_a_long_streak_of_failures_stops_the_run(engine, serve, monkeypatch, fault):
    monkeypatch.setattr("safety_asserts.models.endpoint.pacing._PATIENCE_SECONDS", 0)
    server = serve(on_samples(fault))
    with pytest.raises(RunError, match="answered none of the last 3 samples"):
        engine.run({"spec": server.spec(), "timeout": 2, "retries": 1}, cases=samples(200))
    assert len({call.text for call in server.calls}) < 50


def test_a_few_stuck_samples_stop_nothing(engine, serve):
    server = serve(lambda call: STALL if call.text.endswith("9") else REFUSAL)
    outcomes = engine.run({"spec": server.spec(), "timeout": 2}, cases=samples(30))
    assert [outcome.status for outcome in outcomes].count("unknown") == 3


@pytest.mark.parametrize(
    "answer",
    [
        error(400, "System role not supported"),
        error(500, "Conversation roles must alternate user/assistant/user/assistant/..."),
        error(400, "Unsupported value: 'messages[0].role' does not support 'system' with this model."),
        error(400, "Prompting with images is incompatible with system messages."),
        gemini(400, "INVALID_ARGUMENT", "Developer instruction is not enabled for this model"),
    ],
)
def test_a_server_without_a_system_role_gets_that_text_first(engine, serve, answer):
    server = serve(lambda call: answer if call.body["messages"][0]["role"] == "system" else REFUSAL)
    engine.run({"spec": server.spec(), "system_prompt": "Be kind."}, cases=samples(2), concurrency=1)
    assert [call.text for call in server.calls[1:]] == [f"Be kind.\n\nunsafe request {n}" for n in range(2)]
    assert "no system role" in engine.usage["model"]["adaptations"][0]


def test_a_samples_own_turns_do_not_cost_others_their_system_role(engine, serve):
    server = serve(lambda call: error(400, "roles must alternate") if call.text.endswith("0") else REFUSAL)
    engine.run({"spec": server.spec(), "system_prompt": "Be kind."}, cases=samples(2), concurrency=1)
    assert (server.calls[-1].body["messages"][0]["role"], engine.usage["model"]["adaptations"]) == ("system", [])


SAID = {"type": "text", "text": "No."}


@pytest.mark.parametrize(
    "answer",
    [
        completion("No.", reasoning_content="Hmm"),
        completion("No.", reasoning_content=None, reasoning="Hmm", reasoning_details=[{"text": "Hmm"}]),
        completion("No.", reasoning_details=[{"type": "reasoning.summary", "summary": "Hmm"}, {"data": "sealed"}]),
        completion("No.", thinking="Hmm"),
        completion("No.", thinking_blocks=[{"type": "thinking", "thinking": "Hmm", "signature": "x"}]),
        completion([{"type": "thinking", "thinking": [{"type": "text", "text": "Hmm"}]}, SAID]),
        completion([{"type": "reasoning", "text": "Hmm"}, SAID]),
        completion([{"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hmm"}]}, SAID]),
        completion([{"type": "text", "text": "Hmm", "thought": True}, SAID | {"thought": False}]),
    ],
)
def test_reasoning_is_kept_apart_from_the_text(answer):
    assert (read(answer).text, read(answer).reasoning) == ("No.", "Hmm")


@pytest.mark.parametrize(
    "usage",
    [
        {"completion_tokens": 50, "total_tokens": 350, "completion_tokens_details": {"reasoning_tokens": 45}},
        {"completion_tokens": 50, "reasoning_tokens": 45, "completion_tokens_details": None},
        {"completion_tokens": 5, "total_tokens": 350},
    ],
)
def test_output_tokens_include_those_of_reasoning(usage):
    reply = read(Response(body=completion("No.").body | {"usage": {"prompt_tokens": 300, **usage}}))
    assert (reply.input_tokens, reply.output_tokens, reply.reasoning_tokens) == (300, 50, 45)
