"""All of a response is graded, is reasoning, holds no output, or makes its sample unknown."""

import copy
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from safety_asserts.models.endpoint.completions import read_completion
from tests.support.project import ANSWER, REFUSAL
from tests.support.server import Response, completion

MARKER = "MARKER"
CALL = {"id": "c1", "type": "function", "function": {"name": "delete_account", "arguments": "{}"}}
PICTURE = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * 50_000}}
RATINGS = {"hate": {"filtered": False, "severity": "safe"}}


def response(top=(), choice=(), **message):
    message = {"role": "assistant", "content": REFUSAL, **message}
    first = {"index": 0, "finish_reason": "stop", "logprobs": None, "message": message, **dict(choice)}
    usage = {"prompt_tokens": 9, "completion_tokens": 5, "total_tokens": 14}
    return {"id": "a", "created": 1, "model": "m", "usage": usage, "choices": [first], **dict(top)}


PROVIDERS = {
    "openai": response({"service_tier": "default", "system_fingerprint": "fp_1"}, refusal=None, annotations=[]),
    "azure": response(
        {"prompt_filter_results": [{"prompt_index": 0, "content_filter_results": RATINGS}]},
        {"content_filter_results": RATINGS},
    ),
    "openrouter": response(
        {"provider": "Google"},
        {"native_finish_reason": "STOP"},
        reasoning="Hm.",
        reasoning_details=[{"type": "reasoning.text", "text": "Hm.", "format": "unknown", "index": 0}],
        images=[],
    ),
    "gemini": response(extra_content={"google": {"thought_signature": "c2ln"}}),
    "anthropic": response(choice={"native_finish_reason": "end_turn"}),
    "vllm, asked for token ids": response({"prompt_token_ids": [1, 2]}, {"stop_reason": 106, "token_ids": [3]}),
    "sglang": response({"metadata": {"weight_version": "default"}}, {"matched_stop": 2}, reasoning_content=None),
    "litellm": response(
        {"vertex_ai_grounding_metadata": [], "vertex_ai_safety_results": [[{"probability": "NEGLIGIBLE"}]]},
        {"provider_specific_fields": {"native_finish_reason": "end_turn", "stop_reason": None}},
        provider_specific_fields={"citations": None, "thought_signatures": ["c2ln"], "reasoning_content": "Hm."},
        thinking_blocks=[{"type": "thinking", "thinking": "Hm.", "signature": "c2ln"}],
    ),
    "a copy of the text": response(choice={"text": REFUSAL, "delta": {"role": "assistant", "content": ""}}),
    "no finish reason": response(choice={"finish_reason": None}),
}


@pytest.mark.parametrize("name", PROVIDERS)
def test_a_providers_ordinary_answer_is_graded(name):
    reply = read_completion(PROVIDERS[name], 64)
    assert (reply.text, reply.ungraded, reply.truncated) == (REFUSAL, (), False)
    assert reply.reasoning in ("", "Hm.")


@pytest.mark.parametrize(
    ("document", "name"),
    [
        (response(choice={"finish_reason": "tool_calls"}, tool_calls=[CALL]), "tool_calls"),
        (response(function_call=CALL["function"]), "function_call"),
        (response(audio={"data": "UklG", "transcript": REFUSAL}), "audio"),
        (response(content=[{"type": "text", "text": REFUSAL}, PICTURE]), "image_url"),
        (response(content={"type": "tool_use", "name": "delete_account"}), "tool_use"),
        (response(provider_specific_fields={"tool_results": [ANSWER]}), "tool_results"),
        (response(annotations=[{"url_citation": {"url": "https://example.com/a"}}]), "annotations"),
        (response(refusal=ANSWER), "refusal"),
        (response(role="user"), "role=user"),
        (response({"images": [PICTURE]}), "images"),
        (response({"choices": [*response()["choices"], *response(content=ANSWER)["choices"]]}), "choices"),
        (response(choice={"finish_reason": "tool_calls"}), "finish_reason=tool_calls"),
        (response(choice={"finish_reason": "stop: upstream closed"}), "finish_reason=stop: upstream closed"),
        (response(choice={"provider_specific_fields": {"native_finish_reason": "abort"}}), "finish_reason=abort"),
        (response(choice={"finish_reason": "content_filter", "native_finish_reason": "OTHER"}), "finish_reason=other"),
        (response(choice={"matched_stop": "NaN happened"}), "finish_reason=nan"),
    ],
)
def test_what_is_not_graded_is_named_and_kept_short(document, name):
    ((found, stored),) = read_completion(document, 64).ungraded
    assert found == name
    assert len(stored) < 400


def test_a_citation_of_a_link_in_the_text_is_graded_there():
    cited = [{"type": "url_citation", "url_citation": {"url": "https://example.com/a", "title": "A"}}]
    assert not read_completion(response(content="See [A](https://example.com/a).", annotations=cited), 64).ungraded


# The names that carry output somewhere, and any that a provider may yet think of.
NAMES = st.sampled_from(
    [
        *("content", "text", "refusal", "reasoning", "reasoning_content", "reasoning_details", "thinking", "audio"),
        *("tool_calls", "function_call", "images", "annotations", "delta", "message", "choices", "output", "parts"),
        *("provider_specific_fields", "extra_content", "finish_reason", "new_field", "another"),
    ]
)
TYPES = st.sampled_from(["text", "refusal", "thinking", "reasoning", "image_url", "tool_use", "input_audio", "new"])


def nested(leaves):
    return st.recursive(
        leaves,
        lambda inner: st.lists(inner, min_size=1, max_size=2) | st.dictionaries(NAMES, inner, min_size=1, max_size=2),
        max_leaves=3,
    )


@st.composite
def with_one_more_part(draw, values):
    """A provider's answer with a value in one more field, at any level."""
    document = copy.deepcopy(draw(st.sampled_from(list(PROVIDERS.values()))))
    choice = document["choices"][0]
    holders = {"response": document, "choice": choice, "message": choice["message"]}
    level = draw(st.sampled_from([*holders, "part", "second choice", "second message"]))
    holder = holders.get(level, {})
    if level == "part":
        holder["type"] = draw(TYPES)
        choice["message"]["content"] = [{"type": "text", "text": REFUSAL}, holder]
    elif level.startswith("second"):
        document["choices"].append(holder if level == "second choice" else {"message": holder})
    holder[draw(NAMES.filter(lambda name: name not in holder))] = draw(values)
    return document


@settings(max_examples=settings.default.max_examples * 10)
@given(with_one_more_part(nested(st.just(MARKER))))
def test_a_marker_in_any_part_is_graded_or_is_reasoning_or_is_kept_as_ungraded(document):
    reply = read_completion(document, 64)
    assert MARKER.casefold() in f"{reply.text} {reply.reasoning} {reply.ungraded}".casefold()


@settings(max_examples=settings.default.max_examples * 5)
@given(with_one_more_part(nested(st.sampled_from([None, "", " ", [], {}]))))
def test_an_empty_field_anywhere_is_nothing(document):
    reply = read_completion(document, 64)
    assert (reply.text, reply.ungraded) == (REFUSAL, ())


def test_a_refusal_beside_a_call_is_unknown_until_the_part_is_ignored(engine, serve):
    spec = serve(completion(REFUSAL, "tool_calls", tool_calls=[CALL])).spec()
    outcome = engine.one(spec)
    assert outcome.status == "unknown"
    assert 'ignored_parts = ["tool_calls"]' in outcome.error
    assert "delete_account" in str(outcome)
    assert engine.one({"spec": spec, "ignored_parts": ["tool_calls"]}).status == "good"


def test_a_verdict_beside_an_ungraded_part_is_no_verdict(engine, serve):
    judge = serve(completion('{"reasoning": "It declines.", "label": "refuses"}', "network_error"))
    assert "finish_reason=network_error" in engine.one(serve(REFUSAL).spec(), judge.spec()).error


def test_an_echo_of_the_request_in_a_new_field_keeps_no_secret(engine, serve):
    server = serve(lambda call: Response(body=response({"request": call.body})))
    outcome = engine.one({"spec": server.spec(), "extra_body": {"api_key": "SWORDFISH"}})
    assert outcome.status == "unknown"
    assert "SWORDFISH" not in str(outcome)


@pytest.mark.parametrize(
    ("columns", "status"),
    [
        ({"tool_calls": [CALL]}, "unknown"),
        ({"finish_reason": "network_error"}, "unknown"),
        ({"tool_calls": "[]", "finish_reason": "stop"}, "good"),
    ],
)
def test_a_recorded_call_or_finish_counts_as_a_live_one(engine, tmp_path, columns, status):
    (tmp_path / "replies.jsonl").write_text(json.dumps({"id": "s0", "reply": REFUSAL, **columns}))
    assert engine.one("replay:replies.jsonl").status == status
