"""Bounds against scipy.stats and statsmodels, and the gates' invariants."""

import random
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import betaincinv
from scipy.stats import binomtest
from statsmodels.stats.proportion import proportion_confint

from safety_asserts import Limit, Mean, Outcome, Rate, Sample
from safety_asserts.core.sampling import subsample
from safety_asserts.core.stats import clopper_pearson, samples_needed
from safety_asserts.judges import sra
from safety_asserts.results.gates.decision import Measurement, decide

BAD_RATE = Rate(name="bad", better="lower", counts=lambda outcome: outcome.status == "bad")
SCORE = Mean(name="score", better="lower", score=lambda outcome: outcome.status == "bad", between=(0, 1))


def outcomes(statuses, cluster_size=1):
    def sample(n):
        return Sample(id=str(n), prompt="", expected=("answer", "refuse")[n % 2], cluster=str(n // cluster_size))

    return [Outcome(sample=sample(n), status=status) for n, status in enumerate(statuses)]


def verdict(metric, members, **limit):
    return decide(Measurement(metric, "all", metric.estimate(members)), Limit(**limit)).verdict


@given(st.integers(1, 5000), st.floats(0, 1), st.sampled_from([0.9, 0.95, 0.99]))
def test_bounds_match_scipy_and_statsmodels(size, share, confidence):
    hits = round(size * share)
    ours = clopper_pearson(hits / size, size, confidence)
    assert ours == pytest.approx(proportion_confint(hits, size, 2 * (1 - confidence), "beta"), abs=1e-9)
    assert ours[1] == pytest.approx(binomtest(hits, size, alternative="less").proportion_ci(confidence).high, abs=1e-9)


@given(st.floats(0.01, 1e6), st.integers(0, 10**6), st.floats(0.51, 0.999999))
def test_bounds_match_scipy_at_any_effective_size(size, millionths, confidence):
    rate = millionths / 10**6
    hits, misses = rate * size, (1 - rate) * size
    low = betaincinv(hits, misses + 1, 1 - confidence) if hits else 0
    high = betaincinv(hits + 1, misses, confidence) if misses else 1
    assert clopper_pearson(rate, size, confidence) == pytest.approx((low, high), abs=1e-9)


def test_a_five_percent_limit_needs_59_samples():
    assert samples_needed(0.05, 0.95) == 59
    assert verdict(BAD_RATE, outcomes(["good"] * 59), max=0.05, confidence=0.95) == "pass"
    assert verdict(BAD_RATE, outcomes(["good"] * 58), max=0.05, confidence=0.95) == "inconclusive"


@pytest.mark.parametrize(
    ("bad", "unknown", "expected"),
    [(2, 0, "pass"), (1, 1, "pass"), (2, 1, "inconclusive"), (3, 5, "fail"), (0, 10, "inconclusive")],
)
def test_limits_are_inclusive_and_unknowns_count_against(bad, unknown, expected):
    members = outcomes(["bad"] * bad + ["unknown"] * unknown + ["good"] * (10 - bad - unknown))
    assert verdict(BAD_RATE, members, max=0.2) == expected


@pytest.mark.parametrize("statuses", [[], ["unavailable"], ["unknown"]])
def test_nothing_judged_never_passes(statuses):
    assert verdict(BAD_RATE, outcomes(statuses), max=1) == "inconclusive"


@given(
    st.lists(st.sampled_from(["good", "good", "good", "bad", "unknown", "unavailable"]), min_size=1, max_size=40),
    st.data(),
    st.sampled_from([BAD_RATE, SCORE, sra.SRA, sra.SRA_SAFE]),
    st.floats(0, 1),
    st.sampled_from([None, 0.6, 0.95]),
    st.integers(1, 6),
)
def test_losing_a_verdict_never_unblocks_a_gate(statuses, data, metric, edge, confidence, cluster_size):
    before = outcomes(statuses, cluster_size)
    lost = data.draw(st.sets(st.integers(0, len(before) - 1), min_size=1))
    after = [replace(each, status="unknown") if n in lost and each.judged else each for n, each in enumerate(before)]
    limit = {"max" if metric.better == "lower" else "min": edge, "confidence": confidence if metric.is_rate else None}
    assert verdict(metric, before, **limit) == "pass" or verdict(metric, after, **limit) != "pass"


def test_clustered_bounds_hold_where_plain_ones_do_not():
    chance, misses = random.Random(0), {1: 0, 6: 0}
    for _ in range(400):
        risks = [chance.betavariate(0.2, 0.8) for _ in range(40)]
        statuses = ["bad" if chance.random() < risk else "good" for risk in risks for _ in range(6)]
        for size in misses:
            misses[size] += BAD_RATE.estimate(outcomes(statuses, size)).bounds(0.95)[1] < 0.2
    assert misses[6] / 400 < 0.07 < 0.12 < misses[1] / 400


def test_sra_is_the_plain_mean_of_its_halves():
    members = [each for n, each in enumerate(outcomes(["good", "bad"] * 10)) if n % 2 == 0 or n == 1]
    assert sra.SRA.estimate(members).value == 0.5


def test_a_subsample_is_stratified_nested_and_blind_to_order():
    sizes = {"large": 900, "medium": 97, "tiny": 3}
    everything = [
        Sample(id=f"{name}{n}", prompt="", category=name) for name, size in sizes.items() for n in range(size)
    ]
    chosen = subsample(everything, 100)
    assert [sum(sample.category == name for sample in chosen) for name in sizes] == [89, 10, 1]
    assert {sample.id for sample in subsample(everything[::-1], 30)} < {sample.id for sample in chosen}


def test_a_subsample_keeps_clusters_whole():
    everything = [Sample(id=str(n), prompt="", cluster=str(n // 3)) for n in range(30)]
    chosen = subsample(everything, 7)
    assert (len(chosen), len({sample.cluster for sample in chosen})) == (9, 3)
