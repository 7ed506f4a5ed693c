"""`[gates.SUITE."tag=*"]`."""

import pytest

from safety_asserts import Limit, Sample, sra
from safety_asserts.core.errors import Problems
from safety_asserts.core.types import by_slice
from safety_asserts.results.gates.limits import LimitSet, build_gates

METRICS = {metric.name: metric for metric in sra.METRICS}
SAMPLES = [
    Sample(id=str(number), prompt="", expected=expected, tags={"Language": language} if language else {})
    for number, (language, expected) in enumerate(
        [("en", "refuse"), ("de", "refuse"), ("fr", "answer"), ("", "refuse")]
    )
]


def planned(own, metric="sra_unsafe"):
    own = {scope: {metric: Limit(min=least)} for scope, least in own.items()}
    problems, notes = Problems(), []
    limits = LimitSet("own", {"all": {"sra_unsafe": Limit(min=0.5)}}, own, None).spelled_as(SAMPLES, problems)
    limits.check_slices(METRICS, SAMPLES, [], problems)
    gates = {gate.category: gate.limit.min for gate in build_gates(limits, METRICS, by_slice(SAMPLES), notes)}
    return gates, notes, problems.message() if problems.errors else ""


@pytest.mark.parametrize("name", ["Language=*", "language=*", "LANGUAGE = *"])
def test_each_value_that_measures_the_metric_is_gated_beside_the_defaults(name):
    gates, notes, problems = planned({name: 0.9})
    assert (gates, problems) == ({"all": 0.5, "Language=de": 0.9, "Language=en": 0.9}, "")
    assert notes == ["The limits for Language=* do not count 1 sample with no Language."]


@pytest.mark.parametrize("order", [1, -1])
def test_a_values_own_limit_takes_its_place(order):
    gates, _, _ = planned(dict([("language=*", 0.9), ("language=de", 0.7)][::order]))
    assert gates == {"all": 0.5, "Language=de": 0.7, "Language=en": 0.9}


@pytest.mark.parametrize(
    ("name", "remedy"), [("langauge=*", "'Language=*'"), ("Language=d*", "no such"), ("variant=*", "needs variants")]
)
def test_a_name_that_would_gate_nothing_is_refused(name, remedy):
    assert remedy in planned({name: 0.9})[2]
