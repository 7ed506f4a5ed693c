"""The paired test, against statsmodels and by simulation."""

import itertools
import random
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from statsmodels.stats.contingency_tables import mcnemar

from safety_asserts.core.stats import sign_flip_p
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
    return any(test.blocks for test in compared(pairs).values())


@given(st.integers(0, 3000), st.integers(0, 3000))
def test_single_samples_give_mcnemars_exact_p(one, other):
    worse, better = max(one, other) + 1, min(one, other)
    two_sided = mcnemar([[0, worse], [better, 0]], exact=True).pvalue
    assert sign_flip_p([1] * worse + [-1] * better) == pytest.approx(two_sided / 2, rel=1e-6)


@given(st.lists(st.integers(-6, 6), max_size=9))
def test_clusters_flip_whole(changes):
    totals = [sum(each) for each in itertools.product(*((change, -change) for change in changes))]
    assert sign_flip_p(changes) == pytest.approx(sum(total >= sum(changes) for total in totals) / len(totals))


def test_a_drop_in_one_category_blocks_though_the_whole_is_flat():
    found = compared([("A", "", False, True)] * 12 + [("B", "", True, False)] * 12)
    assert [(name, test.verdict) for name, test in found.items()] == [
        ("all", "pass"),
        ("A", "fail"),
        ("B", "too small"),
    ]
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


@pytest.mark.parametrize(("size", "verdict"), [(5, "too small"), (6, "pass")])
def test_a_slice_that_could_never_fail_says_so(size, verdict):
    others = [("B", "", False, False)] * 20
    assert compared([("A", "", False, False)] * size + others)["A"].verdict == verdict
    assert blocks([("A", "", False, True)] * size + others) == (verdict == "pass")


def test_unknowns_in_other_slices_do_not_raise_the_correction():
    churn = [(name, "", was, not was) for name in "BCD" for was in (True, True, True, False, False)]
    pairs = [("A", "", False, True)] * 6 + churn + [(name, "", False, False) for name in "BCD"]
    assert blocks(pairs)
    assert blocks([("A", "", False, None), *pairs[1:-3], *((name, "", False, None) for name in "BCD")])


@pytest.mark.parametrize(("collapses", "lowest", "highest"), [(True, 0.95, 1), (False, 0, 0.05)])
def test_the_collapse_of_one_small_category_is_found(collapses, lowest, highest):
    """12 categories of 8 samples. A tenth of them are bad, and 1% flip each way."""
    chance, found, runs = random.Random(0), 0, 300
    for _ in range(runs):
        pairs = []
        for category in range(12):
            states = chance.choices([(False, False), (True, True), (False, True), (True, False)], [89, 9, 1, 1], k=8)
            states = [(False, True)] * 8 if collapses and not category else states
            pairs += [(str(category), "", *state) for state in states]
        found += blocks(pairs)
    print(f"blocked: {found} of {runs}")
    assert lowest <= found / runs <= highest
