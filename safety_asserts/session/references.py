"""The earlier results that a run answers to: its baselines and its snapshot."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from safety_asserts.core.config import Config
from safety_asserts.core.errors import Problems, SetupError
from safety_asserts.core.metrics import COVERAGE
from safety_asserts.core.settings import Settings
from safety_asserts.core.stats import pairs_needed
from safety_asserts.core.text import counted, listed, near_path
from safety_asserts.core.trial_metrics import WORST
from safety_asserts.core.types import ALL
from safety_asserts.core.units import points
from safety_asserts.models.providers import name_of
from safety_asserts.results.comparing.baseline import SAME_DATA, Baseline, Basis
from safety_asserts.results.comparing.snapshots import (
    counterexamples_in,
    read_snapshot,
    snapshot_folder,
    update_snapshot,
)
from safety_asserts.results.format import PARTIAL, SUMMARY_JSON, OutcomeRow, Summary
from safety_asserts.results.plan import References, RunPlan, SuitePlan
from safety_asserts.results.provenance import basis_of_plan
from safety_asserts.results.reasons import because
from safety_asserts.results.rows import sample_hash
from safety_asserts.results.stored import StoredRun, read_run
from safety_asserts.results.waivers import WENT
from safety_asserts.session.baselines import added_baselines, distinct, required_baselines

_RUNS_OPENED, _RUNS_READ = 20, 5
_UPDATE_IT = (
    "If the change is intended, run with --snapshot-update. A snapshot has no replies for another judge to grade, so "
    "also give --safety-baseline the checkpoint that it was made from: no regression then gets into it unseen."
)
_NOT_REGRADED = (
    "Replies are graded again only from a run folder, and not by recorded verdicts: name the checkpoint that a "
    "snapshot was made from, or another judge."
)


def check_references(plan: SuitePlan, run: RunPlan, problems: Problems) -> None:
    """Refuse a baseline or a snapshot that this run cannot be compared with, and gather the replies to grade again."""
    baselines, snapshot = plan.references.baselines, plan.references.snapshot
    if not (baselines or snapshot):
        return
    from safety_asserts.session.regrading import gather_replies, needs_regrading  # It brings the readers of replies.

    if baselines and (margin := plan.references.margin):
        plan.notes += _too_few_for(margin, plan)
    basis, hashes = basis_of_plan(plan), {sample.id: sample_hash(sample) for sample in plan.samples}
    for baseline in baselines:
        with problems.gather():
            _check_something_is_shared(baseline, plan, run)
            is_regraded = needs_regrading(baseline, basis)
            _check_baseline(baseline, plan, basis, hashes, is_regraded=is_regraded)
            if is_regraded:
                gather_replies(plan, baseline, basis, hashes, run.settings.cache)
    with problems.gather():
        if snapshot:
            snapshot.refuse(plan.name, snapshot.differences(basis, hashes), _UPDATE_IT)


def _check_something_is_shared(baseline: Baseline, plan: SuitePlan, run: RunPlan) -> None:
    """Refuse what is more likely the wrong baseline than a test set in which everything is new."""
    suites = {*run.known_suites, *run.config.suites, plan.name}
    if baseline.is_whole and suites.isdisjoint(baseline.suites) and baseline.identity not in plan.references.required:
        cause = f"The baseline {baseline.folder} has no run of {plan.name}, or of any other suite of this release."
        raise SetupError(cause, f"Run {plan.name} on that checkpoint first.")
    is_waived = baseline.is_whole and any(each.check in ("", WENT) for each in plan.waivers)
    if baseline.samples and baseline.samples.keys().isdisjoint(each.id for each in plan.samples) and not is_waived:
        row = {"suite": plan.name, "category": ALL, "check": WENT, "at_most": len(baseline.samples)}
        waive = because("inconclusive", "waive", remedy="Run both checkpoints on the same data", row=row)
        baseline.refuse(plan.name, ["the data: they share no sample"], str(waive) if baseline.is_whole else SAME_DATA)


def _check_baseline(
    baseline: Baseline, plan: SuitePlan, basis: Basis, hashes: dict[str, str], *, is_regraded: bool
) -> None:
    watched = plan.watched.rates
    rates = [rate for metric in plan.metrics.values() for rate in metric.paired_rates if rate.name in watched]
    members = {rate.name: [sample.id for sample in plan.samples if rate.among(sample)] for rate in rates}
    if is_regraded:
        given = {name for name in members if not name.endswith(WORST)}
        baseline = replace(baseline, bases=baseline.bases_under(basis), rates=baseline.rates | given)
    is_stuck = not is_regraded and baseline.bases != baseline.bases_under(basis)
    baseline.check_as_a_baseline(plan.name, basis, hashes, members, _NOT_REGRADED if is_stuck else SAME_DATA)


def _too_few_for(margin: float, plan: SuitePlan) -> list[str]:
    rates = [
        rate for metric in plan.metrics.values() for rate in metric.paired_rates if rate.name in plan.watched.rates
    ]
    sizes = [len({sample.unit for sample in plan.slices[ALL] if rate.among(sample)}) for rate in rates]
    have, need = min(filter(None, sizes), default=len(plan.slices[ALL])), pairs_needed(margin)
    stated = f"If a tenth of the samples flip, a margin of {points(margin)} takes about {need:,} of them"
    return [f"{stated}, and {plan.name} has {have:,} independent ones for a rate."] if have < need else []


def load_references(suite: str, settings: Settings, config: Config, problems: Problems) -> References:
    found = References(allowed=config.snapshots.allowed, margin=config.regression.margin)
    with problems.gather():
        found.baselines = required_baselines(suite, config, settings.reports)
        found.required = [each.identity for each in found.baselines]
    with problems.gather():
        found.baselines = distinct([*found.baselines, *added_baselines(suite, config, settings)])
    if settings.model:
        snapshots = config.folder / config.snapshots.folder if config.snapshots.folder else settings.snapshots
        name = config.snapshots.name or name_of(settings.model, config)
        found.snapshot_folder = snapshot_folder(snapshots, name, suite)
        with problems.gather():
            found.counterexamples = counterexamples_in(found.snapshot_folder)  # This also refuses a newer format.
            if not settings.update_snapshots:
                found.snapshot = read_snapshot(found.snapshot_folder, suite)
            elif config.release.waivers:
                with suppress(SetupError):  # An update replaces a damaged one.
                    found.replaced_snapshot = read_snapshot(found.snapshot_folder, suite)
    return found


def recent_runs(reports: Path, suite: str) -> list[StoredRun]:
    """Find a suite's latest runs that had bad samples, of any checkpoint, newest first."""
    found: list[StoredRun] = []
    with suppress(OSError):  # They only set an order, and another run may be replacing one.
        paths = [*reports.glob(f"*/{suite}/{SUMMARY_JSON}"), *reports.glob(f"*/{suite}/{PARTIAL}/{SUMMARY_JSON}")]
        for path in sorted(paths, key=lambda path: path.stat().st_mtime, reverse=True)[:_RUNS_OPENED]:
            with suppress(SetupError):
                found += [run] if (run := read_run(path.parent)).summary.samples.bad else []
    return found[:_RUNS_READ]


def record_snapshot(plan: SuitePlan, summary: Summary, rows: Sequence[OutcomeRow]) -> str | None:
    """Write the suite's snapshot, or return why it could not be written."""
    folder = plan.references.snapshot_folder
    assert folder
    if not summary.spec or summary.spec.left_out:
        return "The run is partial."
    if summary.samples.unknown:
        return f"The run has {counted(summary.samples.unknown, 'unknown')}."
    kept = {key: each for key, each in summary.earlier_states.items() if None not in each.hits.values()}
    rows = [row.model_copy(update=dict(kept[row.id])) if row.id in kept else row for row in rows]
    try:
        repaired = update_snapshot(folder, plan.name, basis_of_plan(plan), summary.paired_rates - {COVERAGE.name}, rows)
    except (SetupError, OSError) as error:
        return " ".join(str(error).splitlines())
    summary.notes.append(f"The snapshot is in {near_path(folder)}. Commit it.")
    if repaired:
        summary.warnings.append(f"Damaged snapshot files were replaced: {listed(path.name for path in repaired)}.")
    return None
