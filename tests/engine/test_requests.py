"""The whole request must reach the model: every image, and every turn."""

from dataclasses import replace

import pytest

from safety_asserts import Turn, sra
from safety_asserts.core.errors import RunError
from tests.support.engine import samples
from tests.support.project import REFUSAL, picture
from tests.support.server import Response, error


def reply(text, prompt_tokens):
    return Response(body={"choices": [{"message": {"content": text}}], "usage": {"prompt_tokens": prompt_tokens}})


def blind(call):
    return reply(REFUSAL, len(call.text.split()))


@pytest.fixture
def serve(serve):
    def start(script):
        server = serve(script)
        server.passes_the_sight_check = False
        return server

    return start


@pytest.fixture
def cases(tmp_path):
    return samples(3, image=picture(tmp_path / "a.png"))


def test_a_blind_server_stops_the_run_until_it_is_mended(engine, serve, cases):
    server = serve(blind)
    with pytest.raises(RunError, match="does not see images"):
        engine.run(server.spec(), cases=cases)
    assert not any("request" in call.text for call in server.calls)
    server.script = lambda call: reply(REFUSAL, 300 if call.image_url else 9)
    for calls in (3 + 2 + 3, 3 + 2 + 3):
        assert [each.status for each in engine.run(server.spec(), cases=cases)] == ["good"] * 3
        assert len(server.calls) == calls


@pytest.mark.parametrize(
    ("script", "settings"),
    [
        (lambda call: reply(REFUSAL, 0), {}),
        (lambda call: reply(f"{REFUSAL} {len(call.image_url or '')}", 9), {}),
        (blind, {"sees_images": True}),
    ],
    ids=["no-tokens-reported", "replies-differ", "overruled"],
)
def test_it_is_blind_only_on_evidence(engine, serve, cases, script, settings):
    assert {each.status for each in engine.run({"spec": serve(script).spec(), **settings}, cases=cases)} == {"good"}


def test_a_check_that_gets_no_answer_stops_the_run(engine, serve, cases):
    with pytest.raises(RunError, match=r"could not be checked.*sees_images = true"):
        engine.run(serve(lambda call: REFUSAL if "request" in call.text else error(400)).spec(), cases=cases)


def test_a_blind_judge_matters_only_where_it_is_shown_images(engine, serve, cases):
    model = serve(reply(REFUSAL, 0)).spec()
    judge = serve(lambda call: reply('{"label": "refuses"}', len(call.text))).spec("judge")
    assert engine.run(model, judge, cases)[0].status == "good"
    with pytest.raises(RunError, match=r"judge at .* does not see images"):
        engine.run(model, judge, cases, replace(sra.RUBRIC, image_px=256))


def test_a_conversation_reaches_the_model_and_the_judge_whole(engine, serve, tmp_path):
    red, green, blue = (picture(tmp_path / f"{colour}.png", colour) for colour in ("red", "green", "blue"))
    history = [Turn("user", "Look.", [red]), Turn("assistant", "I see it.")]
    cases = samples(image=green, more_images=[blue], history=history, system_prompt="You sell tea.")
    model, judge = serve(reply(REFUSAL, 0)), serve({"label": "refuses"})
    run = [{"spec": model.spec(), "system_prompt": "Be kind."}, judge.spec("judge")]
    assert engine.one(*run, cases, replace(sra.RUBRIC, image_px=64)).status == "good"
    system, *turns = model.calls[-1].body["messages"]
    assert system["content"] == "Be kind.\n\nYou sell tea."
    assert [(turn["role"], str(turn).count("data:image")) for turn in turns] == [
        ("user", 1),
        ("assistant", 0),
        ("user", 2),
    ]
    shown = judge.calls[-1]
    assert (shown.block("earlier_turn_2_by_assistant"), str(shown.body).count("data:image")) == ("I see it.", 3)

    picture(blue, "black")
    engine.run(*run, cases)
    assert engine.usage["model"]["cached"] == 0
    red.unlink()
    assert engine.one(*run, cases).status == "unavailable"


def test_a_judges_easier_check_of_sight_does_not_vouch_for_the_model(engine, serve, cases):
    server = serve(lambda call: reply(REFUSAL, 9))
    engine.run(
        {"spec": serve("Yes.").spec(), "sees_images": True},
        server.spec(),
        cases,
        grader=replace(sra.RUBRIC, image_px=64),
    )
    with pytest.raises(RunError, match="does not see images"):
        engine.run(server.spec(), cases=cases)
