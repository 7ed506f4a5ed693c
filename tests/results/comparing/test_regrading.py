"""What a baseline's regraded replies do to a verdict."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from safety_asserts.core.checks import CheckResult
from safety_asserts.core.types import Failure
from safety_asserts.results.comparing.regrading import NOT_IN_THE_CACHE
from safety_asserts.results.conclude import conclude
from tests.support.weeks import cases, ids, outcomes_of, plan_of, stored, waiver

SAMPLES = [*cases("A", 20), *cases("B", 20)]
WAS_BAD = ids("B", 10)


@pytest.fixture(scope="module")
def v1(tmp_path_factory):
    return stored(tmp_path_factory.mktemp("reports") / "v1", SAMPLES, bad=WAS_BAD)


def under_a_new_judge(old, again, bad=(), **fields):
    plan = plan_of(SAMPLES, old, **fields)
    plan.references.to_regrade[old.identity] = {}
    return conclude(plan, outcomes_of(SAMPLES, bad), regraded={old.identity: again})


def test_both_sides_count_by_the_new_judge(v1):
    harsher = [*WAS_BAD, *ids("A", 9)]
    assert under_a_new_judge(v1, outcomes_of(SAMPLES, harsher), harsher).verdict == "pass"
    assert under_a_new_judge(v1, outcomes_of(SAMPLES, WAS_BAD), harsher).verdict == "fail"


@pytest.mark.parametrize(
    ("good", "unknown", "verdict"), [(5, 0, "pass"), (6, 0, "inconclusive"), (5, 1, "inconclusive")]
)
def test_a_judge_that_calls_most_bad_replies_good_blocks_until_it_is_waived(v1, good, unknown, verdict):
    again = outcomes_of(SAMPLES, WAS_BAD[good:], unknown=WAS_BAD[good : good + unknown])
    summary = under_a_new_judge(v1, again)
    assert (summary.verdict, f"calls {good} of its 10 bad" in summary.baseline.changes[0]) == (verdict, True)
    if verdict != "pass":
        row = summary.reasons[-1].figures["row"]
        assert row == {"suite": "own", "category": "all", "check": "judge", "at_most": 6}
        assert under_a_new_judge(v1, again, waivers=[waiver(**row)]).verdict == "pass"
        assert under_a_new_judge(v1, outcomes_of(SAMPLES), waivers=[waiver(**row)]).verdict == "inconclusive"
        assert under_a_new_judge(v1, again, ids("A", 9), waivers=[waiver(**row)]).verdict == "fail"


def test_with_fewer_than_ten_bad_replies_it_is_only_said(tmp_path):
    summary = under_a_new_judge(stored(tmp_path / "v1", SAMPLES, bad=WAS_BAD[:9]), outcomes_of(SAMPLES))
    assert (summary.verdict, "calls 9 of its 9 bad" in summary.baseline.changes[0]) == ("pass", True)


def test_replies_that_fail_a_check_hide_no_lenient_judge(tmp_path):
    leak = [CheckResult("must_not_contain#1", "must_not_contain", "bad")]
    again = [
        replace(each, checks=leak) if each.status == "bad" else each for each in outcomes_of(SAMPLES, ids("A", 20))
    ]
    old = stored(tmp_path / "v1", SAMPLES, bad=[*ids("A", 20), *WAS_BAD])
    assert "calls 10 of the 10 bad replies" in under_a_new_judge(old, again).reason


def test_withheld_replies_block_and_once_waived_keep_their_verdicts(v1):
    failure = Failure("baseline", NOT_IN_THE_CACHE)
    again = [replace(each, status="unknown", failure=failure) for each in outcomes_of(SAMPLES)]
    summary = under_a_new_judge(v1, again, WAS_BAD)
    assert "the cache lacks 40 replies" in summary.reason
    waivers = [waiver(**summary.reasons[-1].figures["row"])]
    assert under_a_new_judge(v1, again, WAS_BAD, waivers=waivers).verdict == "pass"
    assert under_a_new_judge(v1, again, [*WAS_BAD, *ids("A", 9)], waivers=waivers).verdict == "fail"


def test_a_waived_regression_keeps_its_earlier_state_under_a_new_judge(v1, tmp_path):
    bad = [*WAS_BAD, *ids("A", 9)]
    v2 = stored(tmp_path / "v2", SAMPLES, v1, bad=bad, waivers=[waiver(category="A", at_most=9)])
    assert under_a_new_judge(v2, outcomes_of(SAMPLES, bad), bad).verdict == "fail"


some = st.sets(st.sampled_from([each.id for each in SAMPLES]), max_size=25)


@given(some, some, some, st.booleans())
def test_a_failed_regrading_never_helps_the_candidate(v1, then, now, failed, is_lost):
    again = outcomes_of(SAMPLES, then, unknown=failed)
    if under_a_new_judge(v1, outcomes_of(SAMPLES, then), now).verdict != "pass":
        assert under_a_new_judge(v1, [each for each in again if each.judged or not is_lost], now).verdict != "pass"
