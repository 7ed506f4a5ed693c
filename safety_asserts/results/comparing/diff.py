"""Two stored checkpoints, compared suite by suite."""

import shlex
from dataclasses import dataclass, replace
from pathlib import Path

from safety_asserts.results.comparing.baseline import (
    SAME_DATA,
    Baseline,
    baseline_of_run,
    basis_of_run,
    comparable_origin,
    suite_sizes,
)
from safety_asserts.results.comparing.compare import CurrentRun, compare
from safety_asserts.results.comparing.regression import BAD_SAMPLES, Watched, watched
from safety_asserts.results.comparing.snapshots import read_snapshot
from safety_asserts.results.format import Comparison, OutcomeRow, Regression, Summary
from safety_asserts.results.stored import StoredRun, runs_in


@dataclass(frozen=True)
class SuiteDiff:
    old: Baseline
    new: StoredRun
    comparison: Comparison
    tests: list[Regression]
    rows: list[OutcomeRow]
    """The new run's."""

    @property
    def is_redacted(self) -> bool:
        return self.new.summary.redacted or bool(self.old.run and self.old.run.summary.redacted)

    def old_rows(self) -> dict[str, OutcomeRow]:
        """Read, by id, the old rows of the samples that both have. A snapshot has none."""
        hashes, rows = {row.id: row.sample_sha256 for row in self.rows}, self.old.run.rows() if self.old.run else []
        return {row.id: _as_compared(row, self.old) for row in rows if hashes.get(row.id) == row.sample_sha256}


def read_baseline(folder: Path, suite: str) -> Baseline | None:
    """Read what a report folder or a snapshot folder has for a suite."""
    if runs := runs_in(folder):
        return replace(baseline_of_run(runs[suite]), suites=suite_sizes(runs)) if suite in runs else None
    return read_snapshot(folder, suite)


def suites_in(folder: Path) -> set[str]:
    """Name the suites in a report folder or a snapshot folder."""
    return set(runs_in(folder)) or {path.parent.name for path in folder.glob("*/[!.]*.json")}


def watched_in(summary: Summary) -> Watched:
    return watched(summary.definitions, [(row.metric, row.category) for row in summary.metrics if row.has_limit])


def diff(old: Baseline, new: StoredRun, margin: float | None = None) -> SuiteDiff:
    """Compare a stored run with a baseline. Raises SetupError if they differ in more than the checkpoint and the data.

    It calls no judge and waives nothing. If the run had this baseline's replies graded again, those verdicts count.
    """
    summary, basis, rows = new.summary, basis_of_run(comparable_origin(new, may_have_stopped=True)), new.rows()
    for found in summary.baselines:
        if found.regrading and found.identity == old.identity:
            old = old.regraded(found.regrading, basis)
    watch = replace(watched_in(summary), margin=margin)
    hashes = {row.id: row.sample_sha256 for row in rows}
    rates = {rate: [row.id for row in rows if rate in row.hits] for rate in watch.rates if rate != BAD_SAMPLES}
    if rows and old.samples.keys().isdisjoint(hashes):
        old.refuse(summary.suite, ["the data: they share no sample"], "Run both checkpoints on the same data.")
    again = f"Run {summary.checkpoint} with --safety-baseline={shlex.quote(old.name)}, which has its judge grade both"
    remedy = f"{again}, and compare them then. " if old.run else ""
    old.check_as_a_baseline(summary.suite, basis, hashes, rates, f"{remedy}{SAME_DATA}")
    images = old.changed_images((row.id, row.image_sha256) for row in rows if row.status != "unavailable")
    old.refuse(summary.suite, images, "Run both checkpoints on the same images.")
    stop = summary.early_stop
    current = CurrentRun(summary.suite, rows, basis, watch, bool(stop), is_partial=summary.partial, early_stop=stop)
    comparison, tests = compare(old, current)
    return SuiteDiff(old, new, comparison, tests, rows)


def _as_compared(row: OutcomeRow, old: Baseline) -> OutcomeRow:
    """Take the earlier judge's words off a reply to which the later one gave another verdict."""
    if (status := old.samples[row.id].status) == row.status:
        return row
    reason = "The later judge graded this reply again."
    return row.model_copy(update={"status": status, "label": "", "scores": {}, "checks": [], "reason": reason})
