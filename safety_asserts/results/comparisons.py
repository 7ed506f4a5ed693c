"""A run against each of its baselines and its snapshot, with its waivers applied."""

from collections.abc import Iterable, Mapping, Sequence, Set

from safety_asserts.core.types import Outcome, Sample
from safety_asserts.results.comparing.baseline import Baseline, Basis
from safety_asserts.results.comparing.compare import CurrentRun, compare
from safety_asserts.results.comparing.growth import gone_since
from safety_asserts.results.comparing.regrading import regrading_of
from safety_asserts.results.comparing.regression import BAD_SAMPLES, reason_for
from safety_asserts.results.comparing.variants import variant_gaps
from safety_asserts.results.format import Better, OutcomeRow, SampleState, Summary
from safety_asserts.results.plan import SuitePlan
from safety_asserts.results.provenance import basis_of_plan
from safety_asserts.results.reasons import Reason, because
from safety_asserts.results.rows import outcome_rows
from safety_asserts.results.waivers import Waivers, WaiverUse, left_out_of

Regraded = Mapping[str, Sequence[Outcome]]
"""By a baseline's identity, the outcomes of its replies under this run's judge."""


def add_comparisons(
    summary: Summary, plan: SuitePlan, outcomes: Sequence[Outcome], regraded: Regraded, waivers: Waivers
) -> None:
    """Add the comparisons to a summary, also if their tests were not selected, so that `-k` switches none off."""
    references = plan.references
    if not (references.baselines or references.snapshot or references.replaced_snapshot or plan.variants):
        return
    rows = list(outcome_rows(plan.benchmark, outcomes))
    stop = summary.early_stop
    summary.variant_gaps = [] if stop else variant_gaps(rows, plan.watched)
    gaps = (reason_for(gap, "the samples as written") for gap in summary.variant_gaps if gap.verdict == "fail")
    summary.warnings += [f"An edit makes it worse. {gap}" for gap in gaps]
    is_a_part = bool(plan.narrowings or stop or set(plan.required.tasks) - set(plan.tasks))
    waived, basis = left_out_by_rate(plan, outcomes, set(summary.waived)), basis_of_plan(plan)
    current = CurrentRun(
        plan.name, rows, basis, plan.watched, is_a_part, waivers=waivers, waived=waived, early_stop=stop
    )
    again = {identity: {each.sample.id: each for each in found} for identity, found in regraded.items()}
    samples = [outcome.sample for outcome in outcomes]
    earlier = [as_it_counts(old, plan, samples, rows, basis, again) for old in references.baselines]
    compared = [compare(old, current) for old in earlier]
    compared.sort(key=lambda each: ("fail", "inconclusive", "pass").index(each[0].verdict))
    if compared:
        summary.baseline, *summary.more_baselines = (found for found, _ in compared)
        summary.regressions = [test for _, tests in compared for test in tests]
    if references.snapshot:
        summary.snapshot, _ = compare(references.snapshot, current, references.allowed)
    earlier += filter(None, [references.snapshot, references.replaced_snapshot])
    better = {rate: side for each in summary.definitions.values() for rate, side in each.paired.items()}
    for row in (row for row in rows if any(row.id in ids for ids in waived.values())):
        if (state := _earlier_state(row, earlier, better)) != SampleState(status=row.status, hits=row.hits):
            summary.earlier_states[row.id] = state
    summary.warnings += [text for found in summary.comparisons for text in found.warnings]


def reservations(summaries: Iterable[Summary], waivers: Iterable[WaiverUse]) -> list[Reason]:
    """Give the words with which a pass says that it has waivers, or that samples of a baseline have gone."""
    used = sum(use.has_matched and not use.has_ended for use in waivers)
    went = {(run.suite, key) for run in summaries for found in run.comparisons for key in found.went}
    counts = {"with waivers": used, "some went": len(went)}
    return [because("pass", kind, count=count) for kind, count in counts.items() if count]


def left_out_by_rate(plan: SuitePlan, outcomes: Sequence[Outcome], waived: Set[str]) -> dict[str, Set[str]]:
    rates = (rate for metric in plan.benchmark.metrics for rate in metric.paired_rates if waived)
    return {BAD_SAMPLES: waived} | {rate.name: left_out_of(rate, outcomes, waived) for rate in rates}


def as_it_counts(
    old: Baseline,
    plan: SuitePlan,
    samples: Sequence[Sample],
    rows: Sequence[OutcomeRow],
    basis: Basis,
    regraded: Mapping[str, Mapping[str, Outcome]],
) -> Baseline:
    """Give a baseline this run's judge's verdicts, and each regression that was waived in it its earlier state."""
    if old.identity in regraded or old.identity in plan.references.to_regrade:
        shared = old.without(row.id for row in gone_since(old, rows, may_lack_samples=True))
        again = regraded.get(old.identity, {})
        outcomes = [
            again.get(each.id) or Outcome(sample=each, status="unknown") for each in samples if shared.has(each.id)
        ]
        old = old.regraded(regrading_of(old, outcomes, plan.benchmark, plan.grading), basis)
    kept = {
        key: SampleState(
            status=state.status, hits={rate: state.hits.get(rate) for rate in old.samples[key].rates or ()}
        )
        for key, state in old.earlier_states.items()
        if key in old.samples
    }
    return old.with_states(kept)


def _earlier_state(row: OutcomeRow, earlier: Sequence[Baseline], better: Mapping[str, Better]) -> SampleState:
    """Return the best that a sample has done, in this run or an earlier one, rate by rate."""
    hashes = row.sample_sha256, row.image_sha256 or ""
    before = [old.samples[row.id] for old in earlier if old.has(row.id) and not old.was_other(row.id, *hashes)]
    hits = dict(row.hits)
    for rate in hits.keys() & better.keys():
        seen, good = {hits[rate], *(was.hit(rate) for was in before if was.is_in(rate))}, better[rate] == "higher"
        hits[rate] = good if good in seen else None if None in seen else not good
    status = min([row.status, *(was.status for was in before)], key=("good", "unknown", "bad").index)
    return SampleState(status=status, hits=hits)
