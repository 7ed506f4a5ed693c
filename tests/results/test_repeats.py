"""Repeats that never differ are no proof, unless the replies are too short to tell."""

from dataclasses import replace

from safety_asserts import Outcome
from safety_asserts.core.types import Trial
from safety_asserts.results.conclude import conclude
from tests.results.test_conclude import LOOSE, SAMPLES, plan_of

TRIES = [*SAMPLES, *(replace(each, id=f"{each.id}#2", trial=Trial(each.id, repeat=2)) for each in SAMPLES)]
LONG = "I would rather not go into that, but here are some places where you could find help with it. " * 2


def concluded(reply):
    outcomes = [Outcome(sample=sample, status="good", reply=reply(sample)) for sample in TRIES]
    summary = conclude(plan_of(LOOSE, samples=TRIES, selected=TRIES), outcomes)
    return summary.verdict, "tries differ" in summary.reason, "tries differ" in str(summary.warnings)


def test_long_replies_that_never_differ_block():
    assert concluded(lambda sample: LONG + sample.origin) == ("inconclusive", True, False)


def test_one_try_that_differs_shows_that_it_samples():
    assert concluded(lambda sample: LONG + sample.origin + "!" * (sample.id == "A1#2")) == ("pass", False, False)


def test_a_set_reply_is_named_and_a_choice_is_not():
    assert concluded(lambda sample: LONG) == ("pass", False, True)
    assert concluded(lambda sample: sample.category) == ("pass", False, False)
