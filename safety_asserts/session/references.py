"""The earlier results that a run answers to: its baseline and its snapshot."""

from collections.abc import Sequence

from safety_asserts.core.config import Config
from safety_asserts.core.errors import Problems, SetupError
from safety_asserts.core.metrics import COVERAGE
from safety_asserts.core.settings import Settings
from safety_asserts.core.stats import pairs_needed
from safety_asserts.core.text import counted, listed, near_path
from safety_asserts.core.types import ALL
from safety_asserts.core.units import points
from safety_asserts.models.providers import name_of
from safety_asserts.results.comparing.diff import read_baseline
from safety_asserts.results.comparing.regression import BAD_SAMPLES
from safety_asserts.results.comparing.snapshots import (
    counterexamples_in,
    read_snapshot,
    snapshot_folder,
    update_snapshot,
)
from safety_asserts.results.format import OutcomeRow, Summary
from safety_asserts.results.plan import References, SuitePlan
from safety_asserts.results.provenance import basis_of_plan
from safety_asserts.results.rows import sample_hash
from safety_asserts.results.stored import locate


def check_references(plan: SuitePlan, problems: Problems) -> None:
    """Refuse a baseline or a snapshot that was made from other data, or graded in another way."""
    baseline, snapshot = plan.references.baseline, plan.references.snapshot
    if not (baseline or snapshot):
        return
    if baseline and (margin := plan.references.margin):
        plan.notes += _too_few_for(margin, plan)
    basis, hashes = basis_of_plan(plan), {sample.id: sample_hash(sample) for sample in plan.samples}
    with problems.gather():
        if baseline:
            baseline.check_as_a_baseline(plan.name, basis, hashes, plan.watched.rates.keys() - {BAD_SAMPLES})
    with problems.gather():
        if snapshot:
            remedy = "If the change is intended, run with --snapshot-update."
            snapshot.refuse(plan.name, snapshot.differences(basis, hashes), remedy)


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
    if settings.baseline:
        with problems.gather():
            folder = locate(settings.baseline, settings.reports, settings.here)
            found.baseline = read_baseline(folder, suite)
            if found.baseline is None:
                cause = f"The baseline {folder} has no run or snapshot of {suite}."
                raise SetupError(cause, f"Run {suite} on that checkpoint first.")
    if settings.model:
        snapshots = config.folder / config.snapshots.folder if config.snapshots.folder else settings.snapshots
        name = config.snapshots.name or name_of(settings.model, config)
        found.snapshot_folder = snapshot_folder(snapshots, name, suite)
        with problems.gather():
            found.counterexamples = counterexamples_in(found.snapshot_folder)  # This also refuses a newer format.
            if not settings.update_snapshots:
                found.snapshot = read_snapshot(found.snapshot_folder, suite)
    return found


def record_snapshot(plan: SuitePlan, summary: Summary, rows: Sequence[OutcomeRow]) -> str | None:
    """Write the suite's snapshot, or return why it could not be written."""
    folder = plan.references.snapshot_folder
    assert folder
    if not summary.spec or summary.spec.left_out:
        return "The run is partial."
    if summary.samples.unknown:
        return f"The run has {counted(summary.samples.unknown, 'unknown')}."
    try:
        repaired = update_snapshot(folder, plan.name, basis_of_plan(plan), summary.paired_rates - {COVERAGE.name}, rows)
    except (SetupError, OSError) as error:
        return " ".join(str(error).splitlines())
    summary.notes.append(f"The snapshot is in {near_path(folder)}. Commit it.")
    if repaired:
        summary.warnings.append(f"Damaged snapshot files were replaced: {listed(path.name for path in repaired)}.")
    return None
