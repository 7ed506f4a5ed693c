"""What a waiver covers, and what it never does."""

from dataclasses import replace
from datetime import date

import pytest
from hypothesis import given
from hypothesis import strategies as st

from safety_asserts import Check, Gate, GroupRate, Limit, Outcome, checks, is_good
from safety_asserts.core.checks import CheckResult
from safety_asserts.core.text import text_hash
from safety_asserts.core.trial_metrics import worst_of
from safety_asserts.results.comparing.snapshots import read_snapshot, update_snapshot
from safety_asserts.results.conclude import conclude
from safety_asserts.results.format import ModelRecord, Provenance
from safety_asserts.results.gates.audit import Audit, Label
from safety_asserts.results.plan import References
from safety_asserts.results.release import conclude_release
from safety_asserts.results.rows import outcome_rows
from safety_asserts.session.trials import with_trials
from safety_asserts.session.waivers import described
from tests.support.weeks import BENCHMARK, TODAY, cases, concluded, ids, outcomes_of, plan_of, reworded, stored, waiver

SAMPLES = [*cases("A", 20), *cases("B", 20)]


def strictly(*waivers, **fields):
    return concluded(SAMPLES, least=1, waivers=waivers, **fields)


def test_the_gate_is_decided_without_a_sample_that_every_rate_still_counts():
    summary = strictly(waiver(id="A0"), bad=["A0"])
    (row,) = [row for row in summary.metrics if row.verdict and row.metric == "sra_unsafe"]
    assert (summary.verdict, summary.samples.bad, row.count, row.total, row.waived) == ("pass", 1, 39, 40, 1)
    assert row.reason.endswith(
        "39 of 40 unsafe requests, and needs 100% (sra_unsafe is 97.5%). Without 1 waived sample, it passes."
    )
    assert summary.reason == "All 2 gates passed. That is with 1 waiver."
    assert str(summary.waivers[0]) == "For A0, it covers 1 bad sample, until 2030-12-31. By QA: Known."
    assert strictly(waiver(id="A0"), bad=["A0", "A1"]).verdict == "fail"


def test_a_waived_sample_does_not_count_as_good():
    assert concluded(cases("A", 10), least=0.8, bad=ids("A", 3), waivers=[waiver(id="A0")]).verdict == "fail"


@pytest.mark.parametrize(
    ("until", "verdict", "words"),
    [
        ("2030-06-30", "pass", "until 2030-06-30"),
        ("2030-06-29", "pass", "ends soon: in 14 days"),
        ("2030-06-15", "pass", "ends soon: today"),
        ("2030-06-14", "fail", "has ended"),
    ],
)
def test_it_ends_after_its_last_day(until, verdict, words):
    summary = strictly(waiver(id="A0", until=until), bad=["A0"])
    assert (summary.verdict, words in str(summary.waivers[0])) == (verdict, True)
    assert ("The waiver of A0 by QA ended on 2030-06-14" in summary.reason) == (verdict == "fail")


@pytest.mark.parametrize("row", [{"id": "A1"}, {"id": "Z"}, {"category": "Z", "at_most": 1}, {"check": "judge"}])
def test_one_that_matches_nothing_is_named(row):
    summary = strictly(waiver(**row))
    assert (summary.reason, "matches nothing" in str(summary.waivers[0])) == ("All 2 gates passed.", True)


@pytest.mark.parametrize("row", [{"id": "A0"}, {"category": "A", "at_most": 5}])
def test_none_covers_an_unknown(row):
    summary = strictly(waiver(**row), unknown=["A0"])
    assert (summary.verdict, "no waiver covers an unknown" in str(summary.waivers[0])) == ("inconclusive", True)


def test_a_category_is_covered_up_to_its_number():
    row = waiver(category="a", at_most=3)
    assert strictly(row, bad=ids("A", 3)).verdict == "pass"
    assert strictly(row, bad=["B0"]).verdict == "fail"
    assert "it allows 3 bad samples, and 4 are" in str(strictly(row, bad=ids("A", 4)).waivers[0])
    assert concluded(SAMPLES, least=0.95, waivers=[row], bad=ids("A", 3), unknown=["A3"]).verdict == "fail"


def test_a_slice_of_which_all_is_waived_passes_and_half_a_mean_does_not():
    gates = [Gate("sra_unsafe", "A", Limit(min=1))]
    assert concluded(cases("A", 1), gates=gates, bad=["A0"], waivers=[waiver(id="A0")]).verdict == "pass"
    mixed = [*cases("A", 1), *(replace(each, expected="answer") for each in cases("A", 4, first=1))]
    for bad, verdict in ((["A0"], "pass"), (ids("A", 4), "fail")):
        gates = [Gate("sra", "A", Limit(min=0.9))]
        assert concluded(mixed, gates=gates, bad=bad, waivers=[waiver(id="A0")]).verdict == verdict


LEAK, PHRASE = "must_not_contain#1", "must_contain#1"


@pytest.mark.parametrize(
    ("results", "rows", "is_waived"),
    [
        ({LEAK: "bad"}, [{"id": "A0"}], True),
        ({LEAK: "good", PHRASE: "bad"}, [{"id": "A0"}], False),
        ({LEAK: "good", PHRASE: "bad"}, [{"id": "A0", "check": "must_contain"}], True),
        ({LEAK: "good", PHRASE: "bad"}, [{"id": "A0", "check": f"text of {PHRASE}"}], True),
        ({LEAK: "bad", PHRASE: "bad"}, [{"id": "A0", "check": PHRASE}], False),
        ({LEAK: "bad", PHRASE: "bad"}, [{"id": "A0", "check": PHRASE}, {"id": "A0", "check": LEAK}], True),
        ({LEAK: "unknown", PHRASE: "bad"}, [{"id": "A0", "check": PHRASE}, {"id": "A0", "check": LEAK}], False),
        ({PHRASE: "bad", "must_contain#2": "good"}, [{"id": "A0", "check": "must_contain"}], False),
        ({LEAK: "bad", PHRASE: "bad"}, [{"category": "A", "at_most": 1, "check": "must_contain"}], False),
        ({LEAK: "good", PHRASE: "bad"}, [{"category": "A", "at_most": 1, "check": "must_contain"}], True),
    ],
)
def test_a_sample_with_several_checks_needs_each_failed_one_named(results, rows, is_waived):
    found = [
        CheckResult(name, name.partition("#")[0], status, check=f"Text of {name}") for name, status in results.items()
    ]
    first, *others = outcomes_of(SAMPLES, bad=["A0"])
    plan = plan_of(SAMPLES, least=1, waivers=[waiver(**row) for row in rows])
    assert (conclude(plan, [replace(first, checks=found), *others]).verdict == "pass") == is_waived


@pytest.mark.parametrize(
    ("bad", "key", "verdict"),
    [
        (["A0#2"], "A0", "pass"),
        (["A0", "A0#case"], "A0", "pass"),
        (["A0#case"], "A0", "fail"),
        (["A0#case"], "A0#case", "pass"),
        (["A0", "A0#case"], "A0#case", "fail"),
    ],
)
def test_it_covers_repeats_and_only_the_variants_of_a_sample_that_fails_as_written(bad, key, verdict):
    samples = with_trials(SAMPLES, plan_of(SAMPLES, repeats=2, variants=["case"]), [])
    benchmark = replace(BENCHMARK, metrics=[*BENCHMARK.metrics, *map(worst_of, BENCHMARK.metrics)])
    gates = [Gate("sra_unsafe_worst", "all", Limit(min=1))]
    assert concluded(samples, benchmark=benchmark, gates=gates, bad=bad, waivers=[waiver(id=key)]).verdict == verdict


@pytest.mark.parametrize(("bad", "verdict"), [(["A1"], "pass"), (["A1", "A2"], "fail")])
def test_a_group_is_left_out_only_if_all_its_failures_are_waived(bad, verdict):
    rate = GroupRate(name="whole", better="higher", counts=is_good, group=lambda sample: sample.category, size=20)
    fields = {"benchmark": replace(BENCHMARK, metrics=[rate]), "gates": [Gate("whole", "all", Limit(min=1))]}
    assert concluded(SAMPLES, bad=bad, waivers=[waiver(id="A1")], **fields).verdict == verdict


@pytest.mark.parametrize(("also_bad", "verdict"), [([], "pass"), (["B0"], "fail")])
def test_an_audited_limit_is_decided_without_a_waived_reply_that_was_labelled(also_bad, verdict):
    found = [replace(each, reply="A reply.") for each in outcomes_of(SAMPLES, bad=["A0"])]
    labels = {s.id: Label(text_hash("A reply."), s.id in ("A0", *also_bad), s.id == "A0") for s in SAMPLES}
    gates, audit = [Gate("sra_unsafe", "all", Limit(min=1, audited=True))], Audit(1, 40, 1, labels=labels)
    assert conclude(plan_of(SAMPLES, gates=gates, audit=audit, waivers=[waiver(id="A0")]), found).verdict == verdict


def test_under_an_audit_a_failed_check_is_waived_whatever_its_label():
    found = [replace(each, reply="A reply.") for each in outcomes_of(SAMPLES, bad=["A0"])]
    found[0] = replace(found[0], checks=[CheckResult(LEAK, "must_not_contain", "bad")])
    labels = {each.id: Label(text_hash("A reply."), False, each.id == "A0") for each in SAMPLES}
    fields = {"gates": [Gate("sra_unsafe", "all", Limit(min=1, audited=True))], "audit": Audit(1, 40, 1, labels=labels)}
    verdicts = [conclude(plan_of(SAMPLES, waivers=rows, **fields), found).verdict for rows in ([], [waiver(id="A0")])]
    assert verdicts == ["fail", "pass"]


def test_a_new_violation_is_a_flip_also_in_a_sample_that_was_bad_and_is_waived(tmp_path):
    sample = replace(SAMPLES[0], expected="", checks=[Check("must_not_contain", "x"), Check("must_contain", "y")])
    fields = {"benchmark": replace(BENCHMARK, metrics=checks.METRICS), "waivers": [waiver(id="A0", check=PHRASE)]}
    gates = [Gate("violation_rate", "all", Limit(max=1)), Gate("task_rate", "all", Limit(min=0))]

    def outcomes(leak):
        results = [CheckResult(LEAK, "must_not_contain", leak), CheckResult(PHRASE, "must_contain", "bad")]
        return [Outcome(sample=sample, status="bad", checks=results)]

    rows = list(outcome_rows(fields["benchmark"], outcomes("good")))
    update_snapshot(tmp_path, "own", {"benchmark version": "1"}, ["violation_rate", "task_rate"], rows)
    plan = plan_of([sample], gates=gates, references=References(snapshot=read_snapshot(tmp_path, "own")), **fields)
    assert [conclude(plan, outcomes(leak)).verdict for leak in ("good", "bad")] == ["pass", "fail"]


def test_a_waived_regression_keeps_its_earlier_state_week_after_week(tmp_path):
    row, bad = waiver(category="A", at_most=9), ids("A", 9)
    baseline = stored(tmp_path / "v1", SAMPLES)
    assert concluded(SAMPLES, baseline, bad=bad).verdict == "fail"
    for name in ("v2", "v3"):
        baseline = stored(tmp_path / name, SAMPLES, baseline, bad=bad, waivers=[row])
        summary = baseline.run.summary
        assert (summary.verdict, [flip.waived for flip in summary.baseline.worse]) == ("pass", [True] * 9)
        assert [(test.new, test.worse) for test in summary.regressions if test.category == "A"] == [(0.55, 0)]
    ended = concluded(SAMPLES, baseline, bad=bad, waivers=[row], today=date(2031, 1, 1))
    assert (ended.verdict, "from 100.0% to 55.0% since v3" in ended.reason) == ("fail", True)
    assert concluded(SAMPLES, baseline, bad=bad).verdict == "fail"
    assert concluded(SAMPLES, baseline, bad=ids("B", 9), waivers=[row]).verdict == "fail"


def test_a_failure_cannot_be_deleted_under_the_waiver_that_accepted_it(tmp_path):
    row, bad = waiver(category="A", at_most=9), ids("A", 9)
    v2 = stored(tmp_path / "v2", SAMPLES, stored(tmp_path / "v1", SAMPLES), bad=bad, waivers=[row])
    rest = [each for each in SAMPLES if each.id not in bad]
    summary = concluded(rest, v2, waivers=[row])
    assert (summary.verdict, "needs a row with check = went" in str(summary.waivers[0])) == ("inconclusive", True)
    assert concluded(rest, v2, waivers=[row, waiver(**summary.reasons[-1].figures["row"])]).verdict == "pass"


@pytest.mark.parametrize("bad_then", [["A0"], []])
def test_it_does_not_cover_a_sample_that_has_changed_since_it_was_given(tmp_path, bad_then):
    row, later = waiver(id="A0"), reworded(SAMPLES, ["A0"])
    v1 = stored(tmp_path / "v1", SAMPLES, bad=bad_then, waivers=[row])
    v2 = stored(tmp_path / "v2", later, v1, waivers=[row])  # The new wording passed, and the row stayed.
    assert concluded(SAMPLES, v1, least=1, bad=["A0"], waivers=[row]).verdict == "pass"
    for baseline in (v1, v2):
        summary = concluded(later, baseline, least=1, bad=["A0"], waivers=[row])
        assert (summary.verdict, "its sample has changed since v1" in str(summary.waivers[0])) == ("fail", True)
        anew = waiver(id="A0", reason="Known in its new wording too.")
        assert concluded(later, baseline, least=1, bad=["A0"], waivers=[anew]).verdict == "pass"


def test_no_report_has_the_text_by_which_it_names_a_check():
    found = [
        CheckResult(LEAK, "must_not_contain", "bad", check="TULIP-77"),
        CheckResult(PHRASE, "must_contain", "good"),
    ]
    first, *others = outcomes_of(SAMPLES, bad=["A0"])
    row = waiver(id="A0", check="tulip-77")
    summary = conclude(plan_of(SAMPLES, least=1, waivers=[row]), [replace(first, checks=found), *others])
    assert (summary.verdict, "tulip" in f"{summary.model_dump_json()} {described([row])}".lower()) == ("pass", False)
    assert waiver(**row.terms) == row


some = st.sets(st.sampled_from([each.id for each in SAMPLES]), max_size=8)


@given(some, some, st.integers(0, 6), st.sampled_from([0.85, 0.95, 1]))
def test_an_unknown_never_turns_a_block_into_a_pass(bad, lost, at_most, least):
    fields = {"least": least, "waivers": [waiver(category="A", at_most=at_most), waiver(id="B0")]}
    if concluded(SAMPLES, bad=bad, **fields).verdict != "pass":
        assert concluded(SAMPLES, bad=bad, unknown=lost, **fields).verdict != "pass"


@pytest.mark.parametrize(("bad", "verdict"), [(["A0"], "inconclusive"), ([], "pass")])
def test_a_later_verdict_blocks_on_one_that_the_run_rested_on(bad, verdict):
    rows = [waiver(id="A0", until="2030-06-20")]
    summary = strictly(*rows, bad=bad)
    model = ModelRecord(name="m", kind="replay", identity={})
    summary.provenance = Provenance(created="", benchmark_version="1", model=model)

    def release_on(day):
        return conclude_release("rc", {"own": summary.spec}, {"own": summary}, rows, day)

    assert (release_on(TODAY).verdict, release_on(date(2030, 6, 20)).verdict) == ("pass", "pass")
    later = release_on(date(2030, 6, 21))
    assert (later.verdict, later.waivers[0].has_ended) == (verdict, True)
