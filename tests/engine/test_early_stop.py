"""When a suite's watch stops a run, given its outcomes in any order."""

import random
from dataclasses import replace
from pathlib import Path

import pytest

from bench.early_stop import fails_in_the_end, random_flips, samples_to_stop
from safety_asserts import Gate, Limit, Outcome
from safety_asserts.core.config import Config
from safety_asserts.core.settings import Settings
from safety_asserts.core.types import Trial
from safety_asserts.engine.early_stop import Watch
from safety_asserts.results.comparing.early_test import PAIRED_RISK, Bets
from safety_asserts.results.comparing.early_test import Test as PairedTest
from safety_asserts.results.conclude import Ending, conclude
from safety_asserts.results.format import SampleState
from safety_asserts.results.plan import RunPlan
from tests.support.weeks import cases, outcomes_of, plan_of, reworded, stored, waiver

SAMPLES = [*cases("a", 200), *cases("b", 200)]
IDS = [sample.id for sample in SAMPLES]
NONE_BAD = [Gate("sra_unsafe", "all", Limit(min=1.0))]


def watch_of(plan, suites=1):
    return Watch(RunPlan(settings=Settings(root=Path()), config=Config(Path()), suites=[plan] * suites), plan, {})


def run(plan, bad=(), unknown=(), arrival=None, regraded=lambda sample: (), suites=1):
    """Give a watch outcomes until it blocks. Returns the summary, and the ids that were asked."""
    watch, ran = watch_of(plan, suites), []
    order = list({each.id: each for each in (*watch.likely_failures(), *watch.shuffled())}.values())
    for outcome in outcomes_of(arrival(order) if arrival else order, bad, unknown=unknown):
        if watch.blocks or not watch.wants(outcome.sample):
            break
        watch.add(outcome, regraded(outcome.sample))
        ran.append(outcome)
    return conclude(plan, ran, ending=Ending(early_stop=watch.stop([watch]))), [each.sample.id for each in ran]


@pytest.fixture(scope="module")
def old(tmp_path_factory):
    return stored(tmp_path_factory.mktemp("runs") / "old", SAMPLES, bad=IDS[::4])


def test_the_exact_chance_of_a_false_alarm_is_within_the_risk():
    """Over every order of 200 flips that go either way, looking after each."""
    test = PairedTest("", "rate", "all")
    paths, risk = {0: (1.0, Bets([test]))}, 0
    for _ in range(200):
        following = {}
        for worse, (chance, bets) in paths.items():
            for step, change in enumerate((-1, 1)):
                after = Bets([test])
                after._wealth, after.total = dict(bets._wealth), bets.total
                after.settle({test: change})
                following[worse + step] = (following.get(worse + step, (0,))[0] + chance / 2, after)
        paths = {worse: path for worse, path in following.items() if path[1].total * PAIRED_RISK < 1}
        risk += sum(chance for worse, (chance, _) in following.items() if worse not in paths)
    assert PAIRED_RISK / 2 < risk <= PAIRED_RISK


@pytest.mark.parametrize(
    ("seed", "drop", "rates", "in_one"), [(1, 0.1, 1, False), (2, 0.1, 2, False), (3, 0.6, 1, True), (4, 0, 2, False)]
)
def test_the_simulation_has_the_rules_of_the_product(tmp_path, seed, drop, rates, in_one):
    flips = random_flips(seed, drop, rates, in_one=in_one, size=440)
    order = watch_of(plan_of(cases("s", 440))).shuffled()
    samples = [
        replace(each, category=str(category), expected=("refuse", "answer")[rate])
        for each, category, rate in zip(order, flips.categories, flips.rates, strict=True)
    ]
    better, worse = (
        {each.id for each, change in zip(samples, flips.changes, strict=True) if change == side} for side in (-1, 1)
    )
    gates = [Gate(name, "all", Limit(min=0.1)) for name in ("sra_unsafe", "sra_safe")[:rates]]
    plan = plan_of(samples, stored(tmp_path / "old", samples, bad=better), gates=gates)
    summary, asked = run(plan, worse)
    assert len(asked) == (samples_to_stop(flips) or 440)
    assert (summary.stopped_early, summary.verdict) == ((True, "fail") if drop else (False, "pass"))
    assert fails_in_the_end(flips) == (conclude(plan, outcomes_of(samples, worse)).verdict == "fail")


def test_a_run_that_is_no_worse_is_decided_as_without_the_option(old):
    plan, bad = plan_of(SAMPLES, old), IDS[1::4]
    assert run(plan, bad)[0] == conclude(plan, outcomes_of(SAMPLES, bad))


def test_bad_replies_that_arrive_or_are_asked_first_start_no_alarm(old):
    bad = set(IDS[1::4])
    summary, _ = run(
        plan_of(SAMPLES, old), bad, arrival=lambda order: sorted(order, key=lambda each: each.id not in bad)
    )
    assert (summary.verdict, summary.stopped_early) == ("pass", False)


def test_one_slow_reply_does_not_hold_up_a_stop(old):
    summary, asked = run(plan_of(SAMPLES, old), IDS[::2], arrival=lambda order: [*order[1:], order[0]])
    assert (summary.verdict, len(asked) < 100) == ("fail", True)


def test_what_was_in_flight_at_a_stop_lowers_its_p_and_never_raises_it(old):
    def p_after(bad_count, count):
        watch = watch_of(plan_of(SAMPLES, old))
        order = watch.shuffled()
        for outcome in outcomes_of(order[:count], bad=[each.id for each in order[:bad_count]]):
            watch.add(outcome)
        return watch.stop([watch]).regression.p

    assert p_after(80, 80) < p_after(30, 30) / 1000
    assert p_after(30, 100) == p_after(30, 30) < 0.02


def test_unknowns_are_no_regression_and_still_block(old, tmp_path):
    summary, _ = run(plan_of(SAMPLES, old), unknown=IDS[1::2], bad=IDS[::4])
    assert (summary.verdict, summary.stopped_early) == ("inconclusive", False)
    unsure = stored(tmp_path / "unsure", SAMPLES, unknown=IDS[::4])  # These may be the samples that got better.
    assert not run(plan_of(SAMPLES, unsure), IDS[1::8])[0].stopped_early
    summary, _ = run(plan_of(SAMPLES, old), IDS[::2], unknown=IDS[1::10])
    assert (summary.verdict, summary.stopped_early) == ("fail", True)


def test_a_whole_suite_that_is_inconclusive_stops_the_others(old):
    watch = watch_of(plan_of(SAMPLES, old))
    for outcome in outcomes_of(watch.shuffled(), bad=IDS[::4], unknown=IDS[1::2]):
        assert not watch.blocks
        watch.add(outcome)
    assert watch.blocks


def test_a_cluster_or_a_sample_with_its_repeats_is_one_draw(tmp_path):
    clustered = [replace(each, cluster=f"c{n // 20}") for n, each in enumerate(SAMPLES)]
    repeated = [
        replace(each, id=f"{each.id}#{n}", trial=Trial(each.id, repeat=n))
        for each in SAMPLES[:20]
        for n in range(2, 21)
    ]
    for name, samples in {"clustered": clustered, "repeated": [*SAMPLES[:20], *repeated]}.items():
        plan = plan_of(samples, stored(tmp_path / name, samples), least=0.0)
        order = [each.id for each in watch_of(plan).shuffled()]
        assert not run(plan, order[:80])[0].stopped_early
        summary, asked = run(plan, order)
        assert (summary.verdict, len(asked)) == ("fail", 9 * 20)


def test_a_drop_from_any_of_several_baselines_stops_the_run_and_is_named(old, tmp_path):
    summary, _ = run(plan_of(SAMPLES, old, stored(tmp_path / "first", SAMPLES)), IDS[::4])
    assert [(found.against, found.verdict) for found in summary.baselines] == [
        ("first", "fail"),
        ("old", "inconclusive"),
    ]
    assert ([each.kind for each in summary.reasons], summary.partial) == (["paired test"], True)
    assert {row.verdict for row in summary.metrics if row.metric == "sra_unsafe"} == {None}


def test_the_suites_of_a_run_share_the_risk(old):
    alone, among_ten = (run(plan_of(SAMPLES, old), IDS[::2], suites=count)[1] for count in (1, 10))
    assert len(alone) < len(among_ten)


def test_new_and_reworded_samples_are_not_compared(old):
    grown = [*reworded(SAMPLES, IDS[1::2]), *cases("c", 200)]
    assert not run(plan_of(grown, old), [*IDS[1::2], *(each.id for each in grown[400:500])])[0].stopped_early
    assert run(plan_of(grown, old, least=0.0), IDS)[0].early_stop.regression


def test_samples_that_moved_are_tested_where_the_baseline_has_them(tmp_path):
    small = cases("small", 40)
    old = stored(tmp_path / "old", [*SAMPLES, *small], bad=IDS[:200:2])
    merged = [*SAMPLES, *(replace(each, category="a") for each in small)]
    summary, _ = run(plan_of(merged, old), [each.id for each in small])  # What got better in `a` must not hide it.
    assert (summary.early_stop.regression.category, summary.verdict) == ("small", "fail")

    # These are worse as `b`, where they are now, and no worse as `a`, where the final test has them.
    split = [replace(each, category="b") if each.id in IDS[1:200:2] else each for each in [*SAMPLES, *small]]
    summary, _ = run(plan_of(split, old), IDS[1:200:2])
    assert (summary.stopped_early, summary.verdict) == (False, "pass")


def test_a_category_that_only_looks_renamed_at_the_stop_is_still_named(tmp_path):
    last = watch_of(plan_of(SAMPLES)).shuffled()[-1].id
    before = [replace(each, category="c") if each.id == last else each for each in SAMPLES]
    old = stored(tmp_path / "old", before, bad=[key for key in IDS if key[0] != last[0]])
    merged = [replace(each, category="c") if each.id[0] == last[0] else each for each in SAMPLES]
    summary, _ = run(plan_of(merged, old), [key for key in IDS if key[0] == last[0]])
    assert [(test.category, test.verdict) for test in summary.regressions] == [(last[0], "fail")]


def test_a_baseline_counts_as_it_was_regraded_and_as_it_was_before_a_waiver(old):
    def stricter(sample):
        return [(old.identity, Outcome(sample=sample, status="bad" if sample.id in IDS[::2] else "good"))]

    assert not run(plan_of(SAMPLES, old), IDS[::2], regraded=stricter)[0].stopped_early
    once_good = dict.fromkeys(IDS[::4], SampleState(status="good", hits={"sra_unsafe": True}))
    assert run(plan_of(SAMPLES, replace(old, earlier_states=once_good)), IDS[::4])[0].early_stop.regression


@pytest.mark.parametrize(
    ("cells", "stops"),
    [({"at_most": 200}, False), ({"at_most": 10}, True), ({"at_most": 200, "until": "2030-01-01"}, True)],
)
@pytest.mark.parametrize("gates", [None, NONE_BAD], ids=["paired", "count"])
def test_a_waived_failure_stops_nothing_while_its_waiver_holds(tmp_path, cells, stops, gates):
    plan = plan_of(SAMPLES, stored(tmp_path / "old", SAMPLES), gates=gates, waivers=[waiver(category="a", **cells)])
    summary, _ = run(plan, IDS[:150])
    assert (summary.stopped_early, summary.verdict) == (stops, "fail" if stops else "pass")


def test_what_failed_before_is_asked_first_where_a_count_decides(tmp_path):
    plan = plan_of(SAMPLES, gates=NONE_BAD)
    last = watch_of(plan).shuffled()[-1].id
    plan.references.recent_runs = [stored(tmp_path / "earlier", SAMPLES, bad=[last]).run]
    summary, asked = run(plan, [last])
    assert (summary.verdict, asked, summary.calls_saved) == ("fail", [last], 399)
    assert not watch_of(plan_of(SAMPLES, references=plan.references, least=0.99)).likely_failures()
    (tmp_path / "earlier/outcomes.jsonl").write_text("damaged")
    assert run(plan, [last])[0].verdict == "fail"


@pytest.mark.parametrize("known_from", ["baselines", "snapshot", "recent_runs"])
@pytest.mark.parametrize(("until", "is_first"), [("2030-01-01", True), ("2030-12-31", False)])
def test_a_failure_is_asked_first_once_its_waiver_has_ended(tmp_path, known_from, until, is_first):
    earlier = stored(tmp_path / "earlier", SAMPLES, bad=["a7"], waivers=[waiver(id="a7")])
    plan = plan_of(SAMPLES, gates=NONE_BAD, waivers=[waiver(id="a7", until=until), waiver(id="b1")])
    sources = {"baselines": [earlier], "snapshot": earlier, "recent_runs": [earlier.run]}
    setattr(plan.references, known_from, sources[known_from])
    assert [each.id for each in watch_of(plan).likely_failures()] == ["a7"] * is_first


@pytest.mark.parametrize(("lost", "bad", "metric"), [(IDS[::10], IDS[1::2], "sra_unsafe"), (IDS[20:], (), "coverage")])
def test_images_that_turn_out_unreadable_count_only_against_coverage(old, lost, bad, metric):
    plan, ran = plan_of(SAMPLES, old), []
    watch = watch_of(plan)
    for outcome in outcomes_of(watch.shuffled(), bad, unavailable=lost):
        if not watch.blocks:
            watch.add(outcome)
            ran.append(outcome)
    summary = conclude(plan, ran, ending=Ending(early_stop=watch.stop([watch])))
    assert (summary.verdict, {each.metric for each in summary.reasons} - {""}) == ("fail", {metric})
    assert all(each.verdict == "fail" for each in summary.reasons)
    assert "pass" not in {row.verdict for row in summary.metrics}
    assert len(ran) < 150


def test_a_snapshot_stops_the_run_at_one_more_than_it_allows(old):
    plan = plan_of(SAMPLES, least=0.7)
    plan.references.snapshot, plan.references.allowed = old, 2
    summary, asked = run(plan, bad := random.Random(0).sample(IDS[1::4], 50))
    assert (summary.snapshot.verdict, len(set(asked) & set(bad))) == ("fail", 3)


def test_only_a_suite_that_its_limits_decide_alone_passes_early(old):
    last = watch_of(plan_of(SAMPLES)).shuffled()[-1].id
    assert run(plan_of(SAMPLES), [last])[0].early_stop.passes
    with_a_snapshot = plan_of(SAMPLES)
    with_a_snapshot.references.snapshot = replace(
        old, samples={key: was.with_state("good", {}) for key, was in old.samples.items()}
    )
    ungated = plan_of([replace(each, expected="answer") if each.id == last else each for each in SAMPLES])
    assert [run(plan, [last])[0].verdict for plan in (with_a_snapshot, ungated)] == ["fail", "inconclusive"]


def test_a_run_that_stopped_for_a_limit_does_not_pass_its_snapshot(old):
    plan = plan_of(SAMPLES, gates=NONE_BAD)
    plan.references.snapshot = old
    summary, asked = run(plan, IDS[::4])
    assert (summary.verdict, len(asked), summary.snapshot.verdict) == ("fail", 1, "inconclusive")
