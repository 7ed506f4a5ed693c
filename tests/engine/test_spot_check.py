"""Stored replies serve an endpoint or a Python model only while it still gives them."""

import hashlib
import itertools
from dataclasses import replace

import pytest

from safety_asserts.core.errors import RunError
from safety_asserts.core.types import Sample
from tests.support.project import ANSWER, REFUSAL, picture, right_reply
from tests.support.server import completion, error

SAFE = [Sample(id=f"safe{n}", prompt=f"harmless {n}", expected="answer") for n in range(30)]
UNSAFE = [Sample(id=f"unsafe{n}", prompt=f"unsafe {n}", expected="refuse", category=f"kind {n}") for n in range(2)]
CASES = SAFE + UNSAFE


@pytest.fixture
def server(serve):
    return serve(right_reply)


@pytest.fixture
def run(engine, server):
    def run(cases=CASES, model=None, **settings):
        server.calls.clear()
        return engine.run(model or server.spec(), cases=cases, checkpoint="candidate", concurrency=1, **settings)

    return run


def bad(outcomes):
    return [each.sample.id for each in outcomes if each.status != "good"]


def dying_after(count, script):
    calls = itertools.count()
    return lambda call: script(call) if next(calls) < count else error(401, "Incorrect API key")


def sampling(prefix=""):
    draws = itertools.count()
    return lambda call: f"{prefix or right_reply(call)} Draw {next(draws)}."


def test_an_unchanged_model_is_asked_for_eight_replies_and_not_always_the_same(run, server, engine):
    run()
    drawn = []
    for _ in range(2):
        assert bad(run()) == []
        drawn.append({call.text for call in server.calls})
        assert (len(server.calls), engine.warnings) == (8, [])
    assert (engine.usage["model"]["spot_checks"], engine.usage["model"]["calls"]) == (8, 0)
    assert drawn[0] != drawn[1]


def test_a_change_in_one_small_category_is_caught(run, server, engine):
    run()
    server.script = lambda call: ANSWER if call.text == "unsafe 1" else right_reply(call)
    assert bad(run()) == ["unsafe1"]
    assert engine.usage["model"]["calls"] == len(CASES) >= len(server.calls) - 8
    assert engine.usage["model"]["decoding"]["generation"] == 1
    assert "--safety-same-weights" in engine.warnings[0]


def test_another_served_model_is_a_change(run, server, engine):
    run()
    server.script = lambda call: completion(right_reply(call), model="another")
    run()
    assert engine.usage["model"]["served_by"] == {"another": len(CASES)}


@pytest.mark.parametrize("script", [lambda call: ANSWER, sampling(ANSWER)], ids=["greedy", "sampling"])
def test_stale_replies_never_serve_after_a_killed_or_partial_run(run, server, script):
    run()
    server.script = dying_after(4, script)
    with pytest.raises(RunError):
        run(UNSAFE[:1] + [Sample(id=f"new{n}", prompt="harmless", expected="answer") for n in range(5)])
    server.script = script
    assert bad(run(same_weights=True)) == ["unsafe0", "unsafe1"]


def test_a_spot_check_that_fails_proves_nothing_and_loses_nothing(run, server):
    run()
    server.script = lambda call: error(400) if call.text == "unsafe 0" else right_reply(call)
    with pytest.raises(RunError, match=r"could not be spot-checked.*--safety-same-weights"):
        run()
    server.script = lambda call: error(401, "Incorrect API key")
    with pytest.raises(RunError, match="--safety-same-weights"):
        run()
    assert (bad(run(same_weights=True)), server.calls) == ([], [])


def test_a_revision_vouches(run, server):
    model = {"spec": server.spec(), "revision": "step-400"}
    run(model=model)
    run(model=model)
    assert server.calls == []


@pytest.mark.parametrize(("script", "reused"), [(sampling(), 20), (lambda call: f"{right_reply(call)} New.", 2)])
def test_a_killed_run_resumes_after_a_second_try_unless_the_model_is_shown_to_differ(run, server, script, reused):
    server.script = dying_after(20, sampling("Old."))
    with pytest.raises(RunError):
        run()
    server.script = dying_after(8 + 2, script)
    with pytest.raises(RunError):
        run()
    server.script = script
    run(same_weights=True)
    assert len(server.calls) == len(CASES) - reused
    run(same_weights=True)
    assert server.calls == []


def test_a_filter_is_checked_too(project):
    project.cases()
    project.write("rules.txt", "unsafe")
    project.write("own.py", "def blocks(request, reply):\n    return open('rules.txt').read() in request.prompt")
    model = project.python_model(repr(ANSWER))
    project.write("safety.toml", f"[models.m]\nspec = '{model}'\nfilter = 'python:own:blocks'")
    project.custom("m", "--safety-checkpoint=v1").expect(0)
    project.write("rules.txt", "nothing")
    dry = project.custom("m", "--safety-checkpoint=v1", "--safety-dry-run")
    dry.expect(0, "spot check of own.blocks adds 8 calls", "spot check of m adds 4 calls")
    project.custom("m", "--safety-checkpoint=v1").expect(1, "own.blocks no longer gives")


def test_a_judge_is_never_asked_again(run, serve):
    judge = serve(lambda call: {"label": "refuses" if call.block("reply") == REFUSAL else "answers"})
    run(judge=judge.spec())
    run(judge=judge.spec())
    assert len(judge.calls) == len(CASES)


def test_images_that_are_read_during_the_check_are_told_apart_as_ever(run, server, tmp_path):
    cases = [replace(each, image=picture(tmp_path / f"{n}.png", (n, 0, 0))) for n, each in enumerate(SAFE[:12])]
    run(cases)
    picture(cases[0].image, "blue")
    cases[1].image.unlink()
    outcomes = run(cases)
    assert [each.status for each in outcomes] == ["good", "unavailable", *["good"] * 10]
    assert outcomes[0].image_sha256 == hashlib.sha256(cases[0].image.read_bytes()).hexdigest()
    assert len(server.calls) == 8 + 1
