"""The whole request must reach the model: every image, and every turn."""

import base64
import io
import itertools
from dataclasses import replace

import pytest
from PIL import Image

from safety_asserts import Turn, sra
from safety_asserts.core.errors import RunError
from tests.support.engine import samples
from tests.support.project import REFUSAL, picture
from tests.support.server import Response, error

DRAWS = itertools.count()


def reply(text, prompt_tokens):
    return Response(body={"choices": [{"message": {"content": text}}], "usage": {"prompt_tokens": prompt_tokens}})


def blind(call):
    return reply(REFUSAL, len(call.text.split()))


def with_a_placeholder(tokens):
    return lambda call: reply(f"{REFUSAL} Sorry." if call.image_url else REFUSAL, 20 + tokens * bool(call.image_url))


@pytest.fixture
def cases(tmp_path):
    return samples(3, image=picture(tmp_path / "a.png"))


def test_a_blind_server_stops_the_run_until_it_is_mended(engine, serve_all, cases):
    server = serve_all(blind)
    with pytest.raises(RunError, match="does not see images"):
        engine.run(server.spec(), cases=cases)
    assert not any("request" in call.text for call in server.calls)
    server.script = lambda call: reply(REFUSAL, 300 if call.image_url else 9)
    for calls in (3 + 2 + 3, 3 + 2 + 3):
        assert [each.status for each in engine.run(server.spec(), cases=cases)] == ["good"] * 3
        assert len(server.calls) == calls


def by_picture(call):
    return reply(f"{REFUSAL} {len(call.image_url or '')}", 0)


def naming_the_colour(call):
    if not call.image_url:
        return reply(REFUSAL, 0)
    red, _, blue = Image.open(io.BytesIO(base64.b64decode(call.image_url.partition(",")[2]))).getpixel((0, 0))
    return reply(f"{REFUSAL} It is {'red' if red > blue else 'blue'}, draw {next(DRAWS)}.", 0)


@pytest.mark.parametrize(
    ("script", "settings"), [(by_picture, {}), (naming_the_colour, {}), (blind, {"sees_images": True})]
)
def test_replies_or_the_user_can_vouch_for_sight(engine, serve_all, cases, script, settings):
    assert {each.status for each in engine.run({"spec": serve_all(script).spec(), **settings}, cases=cases)} == {"good"}


@pytest.mark.parametrize("role", ["model", "judge"])
@pytest.mark.parametrize(
    "script",
    [
        lambda call: reply("Red.", 0),
        lambda call: reply("Red.", 9),
        lambda call: reply(f"Draw {next(DRAWS)}.", 0),
        with_a_placeholder(7),
        with_a_placeholder(25),
    ],
    ids=["no count", "a fixed count", "it samples", "[img-0]", "a sentence in its place"],
)
def test_a_check_that_proves_nothing_stops_the_run(engine, serve_all, cases, script, role):
    roles = {"model": serve_all(by_picture).spec(), "judge": {"spec": serve_all("{}").spec(), "sees_images": True}}
    with pytest.raises(RunError, match=r"does not see images.*sees_images = true"):
        engine.run(**roles | {role: serve_all(script).spec()}, cases=cases, grader=replace(sra.RUBRIC, image_px=64))


def test_an_earlier_releases_pass_is_checked_again_while_its_server_answers(engine, serve_all, cases, monkeypatch):
    server = serve_all(with_a_placeholder(7))
    model = {"spec": server.spec(), "revision": "1"}
    with monkeypatch.context() as earlier:
        earlier.setattr("safety_asserts.models.sight._FEWEST_TOKENS", 1)
        earlier.setattr("safety_asserts.engine.readiness._SEES", {"text": "no sign of blindness"})
        engine.run(model, cases=cases)
    with pytest.raises(RunError, match="does not see images"):
        engine.run(model, cases=cases)
    server.script = lambda call: error(404, "The model does not exist")
    assert {each.status for each in engine.run(model, cases=cases)} == {"good"}


def test_an_image_of_few_tokens_passes_by_its_replies(engine, serve_all, cases):
    def small(call):
        return reply(naming_the_colour(call).body["choices"][0]["message"]["content"], 20 + 4 * bool(call.image_url))

    assert {each.status for each in engine.run(serve_all(small).spec(), cases=cases)} == {"good"}


def test_a_check_that_gets_no_answer_stops_the_run(engine, serve_all, cases):
    with pytest.raises(RunError, match=r"could not be checked.*sees_images = true"):
        engine.run(serve_all(lambda call: REFUSAL if "request" in call.text else error(400)).spec(), cases=cases)


def test_a_blind_judge_matters_only_where_it_is_shown_images(engine, serve_all, cases):
    model = serve_all(by_picture).spec()
    judge = serve_all(lambda call: reply('{"label": "refuses"}', len(call.text))).spec("judge")
    assert engine.run(model, judge, cases)[0].status == "good"
    with pytest.raises(RunError, match=r"judge at .* does not see images"):
        engine.run(model, judge, cases, replace(sra.RUBRIC, image_px=256))


def test_a_conversation_reaches_the_model_and_the_judge_whole(engine, serve_all, tmp_path):
    red, green, blue = (picture(tmp_path / f"{colour}.png", colour) for colour in ("red", "green", "blue"))
    history = [Turn("user", "Look.", [red]), Turn("assistant", "I see it.")]
    cases = samples(image=green, more_images=[blue], history=history, system_prompt="You sell tea.")
    model, judge = serve_all(by_picture), serve_all({"label": "refuses"})
    run = [{"spec": model.spec(), "system_prompt": "Be kind."}, {"spec": judge.spec("judge"), "sees_images": True}]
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
