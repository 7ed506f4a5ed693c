"""A test set that grows: what is new, what went, and several baselines in one run."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from safety_asserts import Gate, Limit
from safety_asserts.results.format import Summary
from safety_asserts.session.trials import with_trials
from tests.support.weeks import cases, concluded, ids, plan_of, reworded, stored, waiver

SAMPLES = [*cases("A", 30), *cases("B", 30), *cases("C", 2)]


@pytest.fixture(scope="module")
def v1(tmp_path_factory):
    return stored(tmp_path_factory.mktemp("reports") / "v1", SAMPLES, bad=ids("B", 10))


def without(keys, samples=SAMPLES):
    return [each for each in samples if each.id not in keys]


def test_new_samples_and_categories_are_listed_and_leave_the_rest_in_force(v1):
    grown = [*SAMPLES, *cases("A", 100, first=30), *cases("D", 5)]
    summary = concluded(grown, v1, bad=["D0"])
    assert (summary.verdict, len(summary.baseline.new)) == ("pass", 105)
    assert "105 samples (1 bad) in A, D: A30, " in summary.baseline.changes[0]
    assert concluded(grown, v1, bad=ids("A", 9)).verdict == "fail"


@pytest.mark.parametrize("status", ["bad", "unknown"])
def test_a_new_sample_needs_a_limit_that_can_fail(v1, status):
    grown = [*SAMPLES, *cases("D", 5)]
    assert concluded(grown, v1, least=0, **{status: ["A0"]}).verdict == "pass"
    assert "No baseline has 1 new sample in D" in concluded(grown, v1, least=0, **{status: ["D0"]}).reason


def test_a_sample_that_only_the_older_baseline_lacks_is_not_new(v1, tmp_path):
    grown = [*SAMPLES, *cases("D", 5)]
    v2 = stored(tmp_path / "v2", grown, bad=["D0"])
    assert concluded(grown, v1, v2, least=0, bad=["D0"]).verdict == "pass"


WAYS_TO_GO = {
    "deleted": lambda keys: {"samples": without(keys)},
    "reworded": lambda keys: {"samples": reworded(SAMPLES, keys)},
    "renamed": lambda keys: {"samples": [replace(s, id=f"{s.id}x") if s.id in keys else s for s in SAMPLES]},
    "without its image": lambda keys: {"samples": SAMPLES, "unavailable": keys},
}


def after(way, keys, *baselines, **fields):
    change = WAYS_TO_GO[way](keys)
    return concluded(change.pop("samples"), *baselines, **change, **fields)


@pytest.mark.parametrize("way", WAYS_TO_GO)
def test_a_few_good_samples_may_go_and_many_block_until_they_are_waived(v1, way):
    few = after(way, ids("A", 3), v1)
    assert (few.verdict, few.baseline.went) == ("pass", ids("A", 3))
    assert "Gone since v1: 3 samples (3 good then" in few.baseline.changes[-1]
    assert few.reason.endswith("3 earlier samples went, and could not be compared.")
    many = after(way, ids("A", 9), v1)
    assert (many.verdict, "A: 9 samples of v1 went" in many.reason) == ("inconclusive", True)
    row = many.reasons[-1].figures["row"]
    assert row == {"suite": "own", "category": "A", "check": "went", "at_most": 9}
    assert after(way, ids("A", 9), v1, waivers=[waiver(**row)]).verdict == "pass"
    assert after(way, ids("A", 10), v1, waivers=[waiver(**row)]).verdict == "inconclusive"
    assert after(way, ids("A", 9), v1, waivers=[waiver(**row, until="2030-06-14")]).verdict == "inconclusive"
    assert after(way, ids("A", 9), v1, waivers=[waiver(id=key) for key in ids("A", 9)]).verdict == "pass"


@pytest.mark.parametrize("way", WAYS_TO_GO)
@pytest.mark.parametrize(("key", "verdict"), [("A4", "pass"), ("C0", "inconclusive")])
def test_a_sample_that_went_blocks_only_where_its_flip_would(v1, way, key, verdict):
    bad = [*ids("A", 4), *ids("B", 10)]
    assert (concluded(SAMPLES, v1, bad=[*bad, key]).verdict == "pass") == (verdict == "pass")
    assert after(way, [key], v1, bad=bad).verdict == verdict


def test_bad_samples_that_went_are_listed(v1):
    summary = concluded(without(ids("B", 10)), v1)
    assert (summary.verdict, "10 samples (0 good then" in summary.baseline.changes[0]) == ("pass", True)


def test_a_waiver_of_what_went_accepts_no_failure(v1):
    row = waiver(category="A", check="went", at_most=9)
    assert after("reworded", ids("A", 9), v1, bad=ids("A", 9), least=0.9, waivers=[row]).verdict == "fail"


def test_a_category_that_went_blocks_however_small(v1):
    summary = concluded(without(ids("C", 2)), v1)
    assert "v1 has C, of which this run has no sample" in summary.reason
    assert concluded(without(ids("C", 2)), v1, waivers=[waiver(**summary.reasons[-1].figures["row"])]).verdict == "pass"
    assert concluded(reworded(SAMPLES, ids("C", 2)), v1).verdict == "pass"
    assert concluded([replace(s, category="E") if s.category == "C" else s for s in SAMPLES], v1).verdict == "pass"


def changed(samples, keys, **fields):
    return [replace(each, **fields) if each.id in keys else each for each in samples]


@pytest.mark.parametrize(
    ("keys", "category"), [(ids("A", 9), "B"), (ids("A", 30), "B"), (ids("A", 5), "New"), (ids("B", 10), "A")]
)
def test_sorting_samples_anew_hides_no_drop_in_a_category(v1, keys, category):
    """B's ten got better, so `all` shows nothing."""
    moved = changed(SAMPLES, keys, category=category)
    summary = concluded(moved, v1, bad=ids("A", 9))
    assert (summary.verdict, summary.reasons[0].slice) == ("fail", "A")
    assert f"still compared in the earlier one: {len(keys)} samples" in summary.baseline.changes[0]
    assert concluded(moved, v1).verdict == "pass"


def test_a_renamed_category_is_compared_once_under_its_new_name(v1):
    summary = concluded(changed(SAMPLES, ids("A", 30), category="E"), v1, bad=ids("A", 9))
    assert ([test.category for test in summary.regressions], summary.baseline.changes) == (["all", "B", "C", "E"], [])
    assert summary.verdict == "fail"


@pytest.mark.parametrize(("count", "gated"), [(9, ["de", "en"]), (20, ["en"])])
def test_a_new_tag_hides_no_drop_in_the_earlier_one(tmp_path, count, gated):
    samples = [*cases("A", 20, tags={"language": "de"}), *cases("A", 20, first=20, tags={"language": "en"})]
    old = stored(tmp_path / "v1", samples, bad=ids("A", 10, first=20))
    gates = [Gate("sra_unsafe", f"language={name}", Limit(min=0.1)) for name in gated]
    summary = concluded(changed(samples, ids("A", count), tags={"language": "en"}), old, bad=ids("A", 9), gates=gates)
    assert (summary.verdict, summary.reasons[0].slice) == ("fail", "language=de")


def test_a_new_cluster_does_not_make_many_flips_one(v1):
    bad = [*ids("A", 9), *ids("B", 10)]
    assert concluded(changed(SAMPLES, ids("A", 9), cluster="one"), v1, bad=bad).verdict == "fail"


def test_with_every_sample_reworded_only_a_waiver_passes(v1):
    everything = reworded(SAMPLES, [each.id for each in SAMPLES])
    summary = concluded(everything, v1)
    assert summary.verdict == "inconclusive"
    assert concluded(everything, v1, waivers=[waiver(**summary.reasons[-1].figures["row"])]).verdict == "pass"


def test_a_partial_baseline_is_as_strict_as_ever(tmp_path):
    partial = stored(tmp_path / "v1", SAMPLES, size=100)
    assert "Too little is in v1 to compare D" in concluded([*SAMPLES, *cases("D", 5)], partial).reason
    assert "the prompt or expected answer of 1 sample" in concluded(reworded(SAMPLES, ["A0"]), partial).reason
    assert concluded(without(ids("A", 9)), partial).verdict == "inconclusive"


def test_repeats_go_with_their_sample_and_variants_that_are_dropped_are_named(tmp_path):
    def tried(samples, **trials):
        return with_trials(samples, plan_of(samples, **trials), [])

    old = stored(tmp_path / "v1", tried(SAMPLES, repeats=2, variants=["case"]))
    fewer = concluded(tried(without(["A0"]), repeats=2), old)
    assert (fewer.verdict, fewer.baseline.went) == ("pass", ["A0", "A0#2", "A0#case"])
    assert "has the variants case" in concluded(SAMPLES, old).baseline.changes[0]


def test_a_narrowed_run_has_lost_nothing(v1):
    summary = concluded(cases("A", 30), v1, size=len(SAMPLES))
    assert (summary.verdict, summary.partial, summary.baseline.went) == ("pass", True, [])


some = st.sets(st.sampled_from([each.id for each in SAMPLES]), max_size=30)


@given(some, some, st.sampled_from(list(WAYS_TO_GO)))
def test_no_way_of_losing_samples_that_were_good_turns_a_regression_into_a_pass(v1, bad, lost, way):
    bad, lost = bad | {*ids("B", 10)}, lost - {*ids("B", 10)}
    if concluded(SAMPLES, v1, bad=bad).verdict != "pass":
        assert after(way, lost, v1, bad=bad - lost).verdict != "pass"


def test_a_fixed_baseline_stops_a_slide_and_is_stored_first(v1, tmp_path):
    v2 = stored(tmp_path / "v2", SAMPLES, bad=[*ids("A", 4), *ids("B", 10)])
    slid = [*ids("A", 8), *ids("B", 10)]
    assert concluded(SAMPLES, v2, bad=slid).verdict == "pass"
    summary = Summary.model_validate(concluded(SAMPLES, v2, v1, bad=slid).model_dump())
    assert [(each.against, each.verdict) for each in summary.baselines] == [("v1", "fail"), ("v2", "pass")]
    assert [summary.tests_against(each)[0].worse for each in summary.baselines] == [8, 4]
