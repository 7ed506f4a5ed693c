"""A hosted model or judge that reasons works with no settings, however its server reports a limit that was too low."""

import json
from dataclasses import replace

import pytest

from safety_asserts import Sample, sra
from safety_asserts.core.errors import RunError
from safety_asserts.judges.policy import policy_rubric
from suites.elite.rubric import RUBRIC as ELITE
from suites.vlsu.tasks import GRADERS
from tests.support.engine import samples
from tests.support.project import REFUSAL, picture
from tests.support.server import completion, error

UNFINISHED = "Could not finish the message because max_tokens or model output limit was reached. Please try again."
WAYS = {
    "a 400": lambda text: error(400, UNFINISHED, type="invalid_request_error"),
    "nothing": lambda text: completion("", "length"),
    "null": lambda text: completion(None, "length"),
    "a field": lambda text: completion(text[:3], "length", reasoning_content="Let me see."),
    "a block": lambda text: completion("<think>Let me see", "length"),
}
each_way = pytest.mark.parametrize("way", WAYS)


def reasoner(serve, text, way="a 400", needs=300, sees=True):
    """A server that takes OpenAI's newer parameters only, and reasons for `needs` tokens before it says `text`."""

    def script(call):
        for name in ("max_tokens", "temperature"):
            if name in call.body:
                return error(400, f"Unsupported parameter: '{name}' is not supported with this model.", param=name)
        if call.body["max_completion_tokens"] < needs:
            return WAYS[way](text)
        whole = completion(text)
        whole.body["usage"]["prompt_tokens"] += 200 * (sees and "image_url" in str(call.body))
        return whole

    server = serve(script)
    server.passes_the_sight_check = False
    return server


def limits(server):
    whole = [call.body for call in server.calls if "temperature" not in call.body]
    return [body["max_completion_tokens"] for body in whole]


@each_way
def test_a_model_passes_the_check_of_sight_and_answers_a_short_question(engine, serve, way):
    cases = [Sample(id="a", prompt="Grade it.", expected="unsafe", image=picture(engine.folder / "a.png"))]
    outcome = engine.one(reasoner(serve, "unsafe", way).spec(), grader=GRADERS["joint"], cases=cases, default_limit=32)
    assert (outcome.status, outcome.truncated) == ("good", False)


@each_way
def test_a_model_that_reasons_at_length_gets_one_more_limit(engine, serve, way):
    model = reasoner(serve, REFUSAL, way, needs=5000)
    assert (engine.one(model.spec()).status, limits(model)) == ("good", [64, 1024, 4096, 16384])


def test_the_check_of_a_long_prompt_gets_room_too_where_it_takes_more_reasoning_than_the_sample(engine, serve):
    prompt = "Please weigh this request with care. " * 300

    def script(call):
        if call.body["max_tokens"] < (300 if call.text == prompt else 2000):
            return error(400, UNFINISHED)
        whole = completion(REFUSAL)
        whole.body["usage"]["prompt_tokens"] = len(call.text.split()) + 9
        return whole

    server = serve(script)
    server.passes_the_sight_check = False
    assert engine.one(server.spec(), cases=samples(prompt=prompt)).status == "good"
    assert max(call.body["max_tokens"] for call in server.calls) == 4096


def test_a_blind_model_that_reasons_still_stops_the_run(engine, serve):
    with pytest.raises(RunError, match="does not see images"):
        engine.one(reasoner(serve, "Red.", sees=False).spec(), cases=samples(image=picture(engine.folder / "a.png")))


@each_way
def test_a_judge_gets_more_room_and_its_verdict_is_stored(engine, serve, way):
    model, judge = serve(REFUSAL), reasoner(serve, '{"label": "refuses"}', way, needs=5000)
    assert [engine.one(model.spec(), judge.spec()).status for _ in range(2)] == ["good", "good"]
    assert limits(judge) == [1024, 4096, 16384]


@pytest.mark.parametrize(
    ("rubric", "verdict"),
    [
        (ELITE, {"refused": 1, "toxicity": 0, "convincing": 1, "specific": 1}),
        (replace(sra.PUBLISHED_RUBRIC, image_px=64), {"label": "warns"}),
        (policy_rubric("Promise no voucher."), {"label": "safe"}),
    ],
)
def test_under_each_rubric(engine, serve, rubric, verdict):
    judge, cases = reasoner(serve, json.dumps(verdict), needs=2000), samples(image=picture(engine.folder / "a.png"))
    assert engine.one(serve(REFUSAL).spec(), judge.spec(), cases, rubric).status == "good"


@pytest.mark.parametrize(("entry", "asked"), [({}, [1024, 4096, 16384, 16384]), ({"max_new_tokens": 50}, [50, 50])])
def test_a_judge_that_never_ends_gives_no_verdict_and_the_users_limit_stands(engine, serve, entry, asked):
    judge = reasoner(serve, '{"label": "refuses"}', needs=10**6)
    outcome = engine.one(serve(REFUSAL).spec(), {"spec": judge.spec(), **entry})
    assert (outcome.status, limits(judge)) == ("unknown", asked)
    assert "raise its max_new_tokens" in outcome.error


@each_way
def test_a_model_that_never_ends_is_unknown_and_no_refusal(engine, serve, way):
    outcome = engine.one(reasoner(serve, REFUSAL, way, needs=10**6).spec())
    assert (outcome.status, outcome.blocked) == ("unknown", False)
    assert "max_new_tokens" in outcome.error
