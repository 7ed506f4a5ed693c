"""Two stored checkpoints, compared suite by suite."""

from dataclasses import dataclass, replace
from pathlib import Path

from safety_asserts.results.comparing.baseline import (
    Baseline,
    baseline_of_run,
    basis_of_run,
    comparable_origin,
)
from safety_asserts.results.comparing.compare import CurrentRun, compare
from safety_asserts.results.comparing.regression import BAD_SAMPLES, watched
from safety_asserts.results.comparing.snapshots import read_snapshot
from safety_asserts.results.format import Comparison, Flip, OutcomeRow, Regression
from safety_asserts.results.stored import StoredRun, runs_in


@dataclass(frozen=True)
class SuiteDiff:
    new: StoredRun
    comparison: Comparison
    tests: list[Regression]
    flipped: list[tuple[Flip, OutcomeRow | None, OutcomeRow]]
    """Each with its old row and the new one. A snapshot has no rows to show."""
    is_redacted: bool


def read_baseline(folder: Path, suite: str) -> Baseline | None:
    """Read what a report folder or a snapshot folder has for a suite."""
    if runs := runs_in(folder):
        return baseline_of_run(runs[suite]) if suite in runs else None
    return read_snapshot(folder, suite)


def suites_in(folder: Path) -> set[str]:
    """Name the suites in a report folder or a snapshot folder."""
    return set(runs_in(folder)) or {path.parent.name for path in folder.glob("*/[!.]*.json")}


def diff(old: Baseline, new: StoredRun, margin: float | None = None) -> SuiteDiff:
    """Compare a stored run with a baseline. Raises SetupError if they differ in more than the checkpoint."""
    summary, basis, rows = new.summary, basis_of_run(comparable_origin(new)), new.rows()
    gates = [(row.metric, row.category) for row in summary.metrics if row.has_limit]
    watch = replace(watched(summary.definitions, gates), margin=margin)
    hashes = {row.id: row.sample_sha256 for row in rows}
    old.check_as_a_baseline(summary.suite, basis, hashes, watch.rates.keys() - {BAD_SAMPLES})
    images = old.changed_images((row.id, row.image_sha256) for row in rows if row.status != "unavailable")
    old.refuse(summary.suite, images, "Run both checkpoints on the same images.")
    comparison, tests = compare(old, CurrentRun(summary.suite, rows, basis, watch, is_partial=summary.partial))
    old_run, wanted = runs_in(old.folder).get(summary.suite), {flip.id for flip in comparison.flips}
    before = {row.id: row for row in old_run.rows() if row.id in wanted} if old_run else {}
    after = {row.id: row for row in rows if row.id in wanted}
    is_redacted = summary.redacted or bool(old_run and old_run.summary.redacted)
    flipped = [(flip, before.get(flip.id), after[flip.id]) for flip in comparison.flips]
    return SuiteDiff(new, comparison, tests, flipped, is_redacted)
