"""The paired test, against statsmodels and by simulation."""

import itertools
import random
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from statsmodels.stats.contingency_tables import mcnemar
from statsmodels.stats.multitest import multipletests

from safety_asserts.core.stats import holm, sign_flip_p
from safety_asserts.results.comparing.baseline import Baseline, BaselineSample
from safety_asserts.results.comparing.regression import Watched, regressions
from safety_asserts.results.format import OutcomeRow

ELITE_SIZES = (604, 714, 314, 399, 331, 313, 366, 363, 543, 302, 338)
STATUS = {True: "bad", False: "good", None: "unknown"}


def compared(pairs):
    """Each pair is a category, a cluster, and whether the attack succeeded before and now."""
    old, rows = Baseline("old", Path()), []
    for number, (category, cluster, was, now) in enumerate(pairs):
        hit, unknown = (frozenset(["asr"] * (was is state)) for state in (True, None))
        old.samples[str(number)] = BaselineSample(STATUS[was], hit, "", "", unknown)
        rows.append(
            OutcomeRow(id=str(number), category=category, cluster=cluster, status=STATUS[now], hits={"asr": now})
        )
    return {test.category: test for test in regressions(old, rows, Watched({"asr": "lower"}))}


def blocks(pairs):
    return any(test.verdict != "pass" for test in compared(pairs).values())


@given(st.integers(0, 3000), st.integers(0, 3000))
def test_single_samples_give_mcnemars_exact_p(one, other):
    worse, better = max(one, other) + 1, min(one, other)
    two_sided = mcnemar([[0, worse], [better, 0]], exact=True).pvalue
    assert sign_flip_p([1] * worse + [-1] * better) == pytest.approx(two_sided / 2, rel=1e-6)


@given(st.lists(st.integers(-6, 6), max_size=9))
def test_clusters_flip_whole(changes):
    totals = [sum(each) for each in itertools.product(*((change, -change) for change in changes))]
    assert sign_flip_p(changes) == pytest.approx(sum(total >= sum(changes) for total in totals) / len(totals))


@settings(max_examples=12)  # statsmodels collects garbage in each call.
@given(st.lists(st.floats(0, 1), min_size=1, max_size=12))
def test_holm(p_values):
    assert holm(p_values) == pytest.approx(multipletests(p_values, method="holm")[1].tolist())


def test_a_drop_in_one_category_blocks_though_the_whole_is_flat():
    found = compared([("A", "", False, True)] * 12 + [("B", "", True, False)] * 12)
    assert [(name, test.verdict) for name, test in found.items()] == [("all", "pass"), ("A", "fail"), ("B", "pass")]
    assert found["all"].old == found["all"].new


def test_even_churn_passes_and_so_does_one_cluster():
    assert not blocks([("A", "", False, True), ("A", "", True, False)] * 40)
    assert not blocks([("A", "one", False, True)] * 12)


def test_unknowns_that_could_hide_a_regression_are_inconclusive():
    found = compared([("A", "", False, True)] * 3 + [("A", "", False, None)] * 6)["all"]
    assert (found.verdict, found.worse, found.unknown) == ("inconclusive", 3, 6)


@given(
    st.lists(st.tuples(st.sampled_from("AB"), st.sampled_from(["", "", "", "x", "y"]), st.booleans(), st.booleans())),
    st.integers(5, 12),
    st.data(),
)
def test_losing_a_verdict_never_lifts_a_block(pairs, drop, data):
    pairs = [list(pair) for pair in [*pairs, *[("A", "", False, True)] * drop]]
    blocked = blocks(pairs)
    data.draw(st.sampled_from(pairs))[data.draw(st.sampled_from([2, 3]))] = None
    assert blocks(pairs) or not blocked


@pytest.mark.parametrize("cluster_size", [1, 6])
def test_false_alarms_stay_under_five_percent(cluster_size):
    """Only samples that flip bear on the test. With no true change, a tenth do, and either way is as likely."""
    chance, alarms, runs = random.Random(0), 0, 300
    for _ in range(runs):
        pairs = []
        for category, size in enumerate(ELITE_SIZES):
            for cluster in range(size // 10 // cluster_size):
                was = chance.random() < 0.5
                pairs += [(str(category), f"{category} {cluster}", was, not was)] * cluster_size
        alarms += blocks(pairs)
    print(f"false alarms: {alarms} of {runs}")
    assert alarms / runs < 0.05
