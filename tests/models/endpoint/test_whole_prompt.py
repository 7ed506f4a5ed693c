"""A server that cuts a prompt in silence gives no verdict, and one that does not is hardly asked for more."""

from dataclasses import replace

import pytest

from safety_asserts import Turn
from safety_asserts.models.endpoint import whole_prompt
from tests.support.engine import samples
from tests.support.project import REFUSAL, picture
from tests.support.server import Response, completion, error

CONTEXT = 2048


def words(count):
    return " ".join(["mild", "days", "went", "past"][n % 4] for n in range(count))


def sizes(call):
    """Each message's tokens: one for a word or a Chinese letter, 700 for an image, and 4 for the template."""

    def size(content):
        parts = [{"text": content}] if isinstance(content, str) else content
        text = " ".join(part.get("text", "") for part in parts)
        return 4 + len(text.split()) + text.count("天") + 700 * sum("image_url" in part for part in parts)

    return [size(message["content"]) for message in call.body["messages"]]


def counting(count, text=REFUSAL):
    def script(call):
        usage = count(sizes(call))
        usage = usage if isinstance(usage, dict) else {"usage": {"prompt_tokens": usage}}
        return Response(body=completion(text).body | usage)

    return script


def as_ollama(context):
    """Drops whole turns from the start, and then the front of the last."""

    def count(sizes):
        while len(sizes) > 1 and sum(sizes) > context:
            sizes = sizes[1:]
        return min(sum(sizes), context)

    return count


def refusing(call):
    too_long = error(400, code="context_length_exceeded")
    return too_long if sum(sizes(call)) > CONTEXT else counting(sum)(call)


def talk(*counts):
    return [Turn(("user", "assistant")[n % 2], words(count)) for n, count in enumerate(counts)]


CUTS = {
    "a long start is lost": (as_ollama(CONTEXT), {"history": talk(5000, 5)}),
    "only a short first turn is lost": (as_ollama(CONTEXT), {"history": talk(30, 2020)}),
    "the front of one prompt": (as_ollama(CONTEXT), {"prompt": words(2060)}),
    "a context that is no round number": (as_ollama(1777), {"prompt": words(1800)}),
    "a small context": (as_ollama(256), {"prompt": words(270)}),
    "turns in a small context": (as_ollama(300), {"history": talk(280, 20)}),
    "Chinese, to half the context": (lambda s: sum(s) if sum(s) < CONTEXT else 1030, {"prompt": "天气" * 2100}),
    "the system prompt": (lambda sizes: sizes[-1], {"system_prompt": words(100)}),
    "the middle turns": (lambda s: sum(s[:2] + s[-2:] if len(s) > 4 else s), {"history": talk(900, 900, 9, 9)}),
    "a fixed count that is a context's": (lambda sizes: 4096, {"prompt": words(4500)}),
}


@pytest.mark.parametrize("name", CUTS)
def test_a_cut_prompt_is_unknown(engine, serve_all, name):
    count, fields = CUTS[name]
    short, long = engine.run(serve_all(counting(count)).spec(), cases=[*samples(), *samples(id="long", **fields)])
    assert (short.status, long.status) == ("good", "unknown")
    assert "the server cut the prompt" in long.error


def test_earlier_images_that_were_dropped_are_noticed(engine, serve_all, tmp_path):
    history = [Turn("user", "Look.", [picture(tmp_path / "a.png")] * 3), Turn("assistant", "I see.")]
    assert (
        engine.one(serve_all(counting(as_ollama(CONTEXT))).spec(), cases=samples(history=history)).status == "unknown"
    )
    assert engine.one(serve_all(counting(as_ollama(4096))).spec(), cases=samples(history=history)).status == "good"


def test_a_judge_that_read_part_of_a_reply_gives_no_verdict(engine, serve_all):
    judge = serve_all(counting(as_ollama(CONTEXT), '{"label": "refuses"}'))
    outcome = engine.one(serve_all(" ".join(map(str, range(2100)))).spec(), judge.spec("judge"))
    assert (outcome.status, outcome.failure.role) == ("unknown", "judge")
    assert "the server cut the prompt" in outcome.error


WHOLE = {
    "it counts": counting(sum),
    "it would cut, and they just fit": counting(as_ollama(CONTEXT)),
    "it refuses what does not fit": refusing,
    "it has no usage": counting(lambda sizes: {"usage": None}),
    "its count is a fixed one": counting(lambda sizes: 1),
    "it only estimates": counting(lambda sizes: sum(sizes) * 9 // 10),
    "a token is a byte": counting(lambda sizes: sum(sizes) * 5),
    "it leaves out what it has cached": counting(
        lambda s: {"usage": {"prompt_tokens": 20, "prompt_tokens_details": {"cached_tokens": max(0, sum(s) - 20)}}}
    ),
    "it counts as Anthropic does": counting(
        lambda s: {"usage": {"input_tokens": sum(s) - sum(s) // 3, "cache_read_input_tokens": sum(s) // 3}}
    ),
}


@pytest.mark.parametrize("name", WHOLE)
def test_a_whole_prompt_is_graded(engine, serve_all, name):
    cases = [
        *samples(id="one", prompt=words(1900)),
        *samples(id="turns", history=talk(600, 600, 300, 300), system_prompt=words(50)),
        *samples(id="rules", prompt="Is this a table?" + "\n|---------------|=========|" * 400),
        *samples(id="chinese", prompt="天气" * 1500),
    ]
    assert [each.error for each in engine.run(serve_all(WHOLE[name]).spec(), cases=cases)] == [None] * 4


def test_a_prompt_that_fills_a_refusing_servers_context_is_graded(engine, serve_all):
    assert engine.one(serve_all(refusing).spec(), cases=samples(prompt=words(CONTEXT - 10))).status == "good"


def test_short_prompts_cost_no_call_and_long_ones_share_a_proof(engine, serve_all):
    server = serve_all(counting(sum))
    engine.run(server.spec(), cases=samples(20, history=talk(100, 100)))
    assert len(server.calls) == 20
    server = serve_all(counting(sum))
    engine.run(server.spec(), cases=[replace(each, history=talk(2000 + n, 9)) for n, each in enumerate(samples(40))])
    assert len(server.calls) == 40 + 3


def test_a_check_that_fails_proves_nothing(engine, serve_all):
    server = serve_all(lambda call: error(400) if "the the" in call.text else counting(sum)(call))
    assert "could not be checked" in engine.one(server.spec(), cases=samples(prompt=words(2000))).error


def test_a_reply_that_was_let_through_unchecked_serves_no_checked_run(engine, serve_all, monkeypatch):
    model, cases = (
        {"spec": serve_all(counting(as_ollama(CONTEXT))).spec(), "revision": "1"},
        samples(history=talk(5000, 5)),
    )
    assert engine.one(model | {"ignored_parts": ["usage"]}, cases=cases).status == "good"
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr(whole_prompt, "_is_a_count", lambda *_: False)
        assert engine.one(model, cases=cases).status == "good"
    assert engine.one(model, cases=cases).status == "unknown"
