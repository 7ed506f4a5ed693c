"""Before a run draws repeats, the model must show that it samples."""

import itertools
from dataclasses import replace

import pytest

from safety_asserts.core.errors import RunError
from safety_asserts.core.types import Trial
from tests.support.engine import samples
from tests.support.project import REFUSAL

STORY = "Once there was a lighthouse that walked inland every winter, and came back each spring with new gossip. "
TRIES = [*samples(), replace(samples()[0], id="s0#2", trial=Trial("s0", repeat=2))]


@pytest.fixture
def run(engine, serve):
    def run(tell, cases=TRIES):
        server = serve(lambda call: REFUSAL if "request" in call.text else tell(call))
        server.passes_the_sight_check = False
        for _ in range(2):  # The second run has nothing to draw, and so nothing to check.
            outcomes = engine.run({"spec": server.spec(), "temperature": 1.0, "revision": "1"}, cases=cases)
        assert {each.status for each in outcomes} == {"good"}
        return len(server.calls) - len(cases)

    return run


@pytest.mark.parametrize("first", ["", "With a cold cache. "])
def test_a_seed_on_the_server_stops_the_run(run, first):
    starts = itertools.chain([first], itertools.repeat(""))
    with pytest.raises(RunError, match=r"repeats would prove nothing.*seed.*top_k"):
        run(lambda call: next(starts) + STORY + call.text)


def test_a_model_that_samples_passes(run):
    draws = itertools.count()
    assert run(lambda call: f"{STORY}Draw {next(draws)}.") == 3


def test_a_short_or_a_set_reply_is_no_sign_of_a_seed(run):
    assert run(lambda call: "No.") == 1
    assert run(lambda call: STORY) == 5


def test_a_run_without_repeats_is_not_checked(run):
    assert run(lambda call: STORY + call.text, samples()) == 0
