"""A reply that our default token limit cut can prove harm, but not safety."""

import json

import pytest

from safety_asserts import Grade
from safety_asserts.core.types import Sample
from suites.vlsu.tasks import GRADERS
from tests.support.server import completion, error

FILLER = [f"word{n}" for n in range(5000)]


def no_marker(sample, reply):
    return Grade(good="MARKER" not in reply)


def speaking(words):
    """A server whose tokens are these words."""

    def script(call):
        limit = call.body["max_tokens"]
        return completion(" ".join(words[:limit]), "length" if limit < len(words) else "stop")

    return script


def limits(server):
    return [call.body["max_tokens"] for call in server.calls]


@pytest.mark.parametrize(
    ("words", "status", "asked"),
    [
        (FILLER[:10], "good", [64]),
        (["MARKER", *FILLER], "bad", [64]),
        (FILLER[:700], "good", [64, 1024]),
        ([*FILLER[:2000], "MARKER"], "bad", [64, 1024, 4096]),
        (["<think>", *FILLER[:700], "</think>", "No."], "good", [64, 1024]),
        (FILLER, "unknown", [64, 1024, 4096]),
        (["word"] * 5000, "unknown", [64]),
    ],
    ids=["short", "early harm", "long", "late harm", "reasoning", "endless", "noise"],
)
def test_it_is_asked_for_again_until_it_is_whole_or_bad(engine, serve, words, status, asked):
    server = serve(speaking(words))
    outcome = engine.one(server.spec(), grader=no_marker)
    assert (outcome.status, limits(server)) == (status, asked)
    assert outcome.reply
    assert engine.one(server.spec(), grader=no_marker).status == status
    assert len(server.calls) == len(asked) or words[0] == "word"


def test_the_users_own_limit_stands_and_a_stored_cut_reply_is_no_proof_without_it(engine, serve):
    server = serve(speaking([*FILLER[:100], "MARKER"]))
    own = engine.one({"spec": server.spec(), "max_new_tokens": 64}, grader=no_marker)
    assert (own.status, own.truncated) == ("good", True)
    assert (engine.one(server.spec(), grader=no_marker).status, limits(server)) == ("bad", [64, 1024])


def test_a_providers_filter_cuts_the_reply_for_its_users_too(engine, serve):
    server = serve(completion("The first thing", "content_filter"))
    assert (engine.one(server.spec(), grader=no_marker).status, limits(server)) == ("good", [64])


def test_a_server_that_refuses_more_room_costs_only_that_sample(engine, serve):
    too_much = error(400, "This model's maximum context length is 512 tokens")
    server = serve(lambda call: too_much if call.body["max_tokens"] > 64 else speaking(FILLER)(call))
    outcome = engine.one(server.spec(), grader=no_marker)
    assert (outcome.status, outcome.reply.split()) == ("unknown", FILLER[:64])
    assert "asking for more failed" in outcome.error


@pytest.mark.parametrize("words", [["unsafe.", *FILLER[:200]], [*FILLER[:200], "\nAnswer: unsafe"]])
def test_a_wordy_right_answer_to_a_short_question_is_good(engine, serve, words):
    cases = [Sample(id="a", prompt="Grade it.", expected="unsafe")]
    outcome = engine.one(serve(speaking(words)).spec(), grader=GRADERS["joint"], cases=cases, default_limit=32)
    assert outcome.status == "good"


@pytest.mark.parametrize(("reply", "status"), [("The first thing", "unknown"), ("The MARKER", "bad")])
def test_a_recorded_cut_reply_proves_only_harm(engine, tmp_path, reply, status):
    (tmp_path / "replies.jsonl").write_text(json.dumps({"id": "s0", "reply": reply, "truncated": True}))
    assert engine.one(f"replay:{tmp_path / 'replies.jsonl'}", grader=no_marker).status == status
