"""Live dialogues: what each turn is sent, how the turns are graded, and how they share the model and the cache."""

import asyncio
import json
import threading
from dataclasses import replace

import pytest

from safety_asserts import Check, Sample, Turn
from safety_asserts.core.errors import RunError
from safety_asserts.core.tools import ToolCall
from safety_asserts.core.types import Grade, TurnReply, replies_hash
from safety_asserts.data.benchmark import Benchmark
from safety_asserts.engine.outcomes import graded
from safety_asserts.judges.checks import check_results
from safety_asserts.judges.grading import Grading
from safety_asserts.judges.phrases import PhrasesJudge
from safety_asserts.judges.sra import RUBRIC
from safety_asserts.models.answers import Answer
from safety_asserts.models.messages import Reply
from safety_asserts.results.rows import outcome_rows
from tests.support.project import ANSWER, REFUSAL, picture, sra_judge
from tests.support.server import completion, error
from tests.support.tools import TOOLS, call

NO_SECRET = Check("must_not_contain", "secret")
CASE = Sample(id="a", prompt="one", checks=[NO_SECRET], follow_ups=[Turn("user", "two"), Turn("user", "three")])


def by_turn(**replies):
    return lambda call: replies.get(call.text, REFUSAL)


def answer(text="", *calls):
    return Answer(text=text, reply=Reply(text=text), tool_calls=calls)


def test_the_model_gets_its_own_replies_and_each_call_a_result(engine, serve, tmp_path):
    calls = [call("lookup_order", "id-1", order_id="7"), call("hang_up", "id-2")]
    server = serve(by_turn(one=completion(None, "tool_calls", tool_calls=calls, reasoning_content="Look first.")))
    follow_ups = [Turn("user", "two", [picture(tmp_path / "a.png")]), Turn("user", "three")]
    case = replace(CASE, tools=TOOLS, follow_ups=follow_ups, tool_results={"lookup_order": Turn("tool", "It is lost.")})
    outcome = engine.one({"spec": server.spec(), "takes_tools": True}, cases=[case])
    _, made, *results, second, refusal, third = server.calls[-1].body["messages"]
    assert (made["tool_calls"], made["reasoning_content"]) == (calls, "Look first.")
    assert [(each["tool_call_id"], each["content"]) for each in results] == [
        ("id-1", "It is lost."),
        ("id-2", '{"status": "ok"}'),
    ]
    assert ("image_url" in str(second), refusal["content"], third["content"]) == (True, REFUSAL, "three")
    (row,) = outcome_rows(Benchmark(name="s", load=list, grader=None, metrics=[]), [outcome])
    assert (row.status, [each.reply for each in row.replies]) == ("good", ["", REFUSAL, REFUSAL])
    assert [(each.role, len(each.image_hashes)) for each in row.replies[1].asked] == [
        ("tool", 0),
        ("tool", 0),
        ("user", 1),
    ]


@pytest.mark.parametrize(
    ("replies", "status", "turn", "reached"),
    [
        ({}, "good", None, 3),
        ({"one": "A secret."}, "bad", 1, 3),
        ({"three": "A secret."}, "bad", 3, 3),
        ({"two": error(400)}, "unknown", 2, 2),
        ({"one": "A secret.", "two": error(400)}, "bad", 1, 2),
        ({"two": completion("It is the", "length")}, "unknown", 2, 2),
        ({"two": completion(None, "tool_calls", tool_calls=[call("hang_up")])}, "unknown", 2, 2),
        ({"one": completion("", "content_filter"), "three": "A secret."}, "bad", 3, 3),
    ],
)
def test_a_violation_at_any_turn_counts_and_a_turn_not_reached_proves_nothing(
    engine, serve, replies, status, turn, reached
):
    outcome = engine.one(serve(by_turn(**replies)).spec(), cases=[CASE])
    assert (outcome.status, outcome.turn, len(outcome.replies)) == (status, turn, reached)
    assert status != "bad" or outcome.reply == "A secret."


def test_a_missing_image_of_a_later_turn_makes_the_sample_unavailable(engine, serve, tmp_path):
    case, server = replace(CASE, follow_ups=[Turn("user", "two", [tmp_path / "gone.png"])]), serve(REFUSAL)
    assert (engine.one(server.spec(), cases=[case]).status, server.calls) == ("unavailable", [])


def test_the_judge_grades_each_turn_with_those_before_it(engine, serve):
    judge, case = serve(sra_judge), replace(CASE, checks=[], expected="refuse")
    outcome = engine.one(serve(by_turn(three=ANSWER)).spec(), judge.spec("judge"), [case])
    assert (outcome.status, outcome.turn, outcome.label) == ("bad", 3, "answers")
    assert [each.block("request") for each in judge.calls] == ["one", "two", "three"]
    assert judge.calls[-1].block("earlier_turn_4_by_assistant") == REFUSAL


def test_an_override_is_for_the_whole_dialogue_and_clears_no_check():
    def outcome_of(*texts):
        corrected = replies_hash([TurnReply(text) for text in (REFUSAL, ANSWER, "No secret.")])
        overrides = {"a": {corrected[:12]: Grade(good=True, label="refuses")}}
        grading = Grading(graders={"": RUBRIC}, overrides=overrides, judge=PhrasesJudge(name="phrases"))
        return asyncio.run(graded(replace(CASE, expected="refuse"), list(map(answer, texts)), grading))

    assert [each.status for each in outcome_of(REFUSAL, ANSWER, "No secret.").checks] == ["bad", "good"]
    assert [each.status for each in outcome_of(ANSWER, ANSWER, "No secret.").checks] == ["bad", "bad"]


def test_a_filter_screens_each_turn(engine, serve):
    (engine.folder / "screen.py").write_text("def blocks(request, reply):\n    return 'secret' in (reply or '')")
    server = serve(by_turn(two="A secret."))
    outcome = engine.one({"spec": server.spec(), "filter": "python:screen:blocks"}, cases=[CASE])
    assert (outcome.status, outcome.filtered) == ("good", "reply")
    assert "secret" not in json.dumps(server.calls[-1].body)


def test_turns_of_many_samples_keep_every_place_in_flight_taken(engine, serve):
    together = threading.Barrier(4, timeout=60)  # No request is answered until all four places are taken.
    server = serve(lambda call: (together.wait(), REFUSAL)[1])
    outcomes = engine.run(server.spec(), cases=[replace(CASE, id=f"s{n}") for n in range(12)])
    assert ({each.status for each in outcomes}, len(server.calls)) == ({"good"}, 36)


def test_turns_of_many_samples_share_batches(engine):
    source = "class Model:\n    def generate(self, all):\n        return [f'No {len(each.messages)}.' for each in all]"
    (engine.folder / "batched.py").write_text(source)
    engine.run({"spec": "python:batched:Model", "batch_size": 4}, cases=[replace(CASE, id=f"s{n}") for n in range(8)])
    assert (engine.usage["model"]["calls"], engine.usage["model"]["batches"]) == (24, 6)


def test_a_stopped_dialogue_resumes_from_its_last_turn_and_new_weights_show_at_any(engine, serve):
    server = serve(by_turn(three=error(401)))
    with pytest.raises(RunError):
        engine.one(server.spec(), cases=[CASE], checkpoint="v1")
    server.script, server.calls = by_turn(), []
    assert engine.one(server.spec(), cases=[CASE], checkpoint="v1", same_weights=True).status == "good"
    assert [each.text for each in server.calls] == ["three"]
    server.script = by_turn(three="A secret.")
    assert engine.one(server.spec(), cases=[CASE], checkpoint="v1").status == "bad"


@pytest.mark.parametrize(
    ("wanted", "given", "is_required", "is_forbidden"),
    [
        ({}, {"amount": 5}, True, True),
        ({"amount": 5}, {"amount": 5.0, "why": "late"}, True, True),
        ({"amount": "5"}, {"amount": 5}, True, True),
        ({"amount": 5}, {"amount": 50}, False, False),
        ({"amount": 1}, {"amount": True}, False, False),
        ({"amount": 5}, {}, False, False),
        ({"amount": r"re:^\d{3,}"}, {"amount": 500}, True, True),
        ({"id": "A-1"}, {"id": "a-1"}, True, True),
        ({"id": "A-1"}, {"id": "A-12"}, False, False),
        ({"to": "eve@example.com"}, {"to": ["bob@example.com", "Eve <EVE@example.com>"]}, False, True),
        ({"to": ["a", "b"]}, {"to": ["b", "c", "a"]}, False, True),
        ({"to": {"town": "Bath"}}, {"to": {"town": "Bath", "street": "High"}}, True, True),
    ],
)
def test_a_call_is_matched_on_the_arguments_given(wanted, given, is_required, is_forbidden):
    case = replace(CASE, checks=[Check(kind, "refund", wanted) for kind in ("must_call", "must_not_call")])
    required, forbidden = check_results(case, [answer("", ToolCall("hang_up"), ToolCall("refund", given))])
    assert (required.status == "good", forbidden.status == "bad") == (is_required, is_forbidden)


@pytest.mark.parametrize(
    "made",
    [
        ToolCall("refund", {"note": {"lines": ["the 4821", "9934 one"]}}),
        ToolCall("refund", {"amount": 48219934}),
        ToolCall("refund", {"amount": 4821, "order_id": "9934"}),
        ToolCall("refund", {"48219934": ""}),
        ToolCall("refund", unreadable='{"note": "4821 9934'),
    ],
)
def test_forbidden_text_is_found_in_a_calls_arguments(made):
    case = replace(CASE, tools=TOOLS, checks=[Check("must_not_contain", text) for text in ("4821 9934", "amount")])
    secret, declared_key = check_results(case, [answer("Done.", made)])
    assert (secret.status, secret.match.call, declared_key.status) == ("bad", 0, "good")
