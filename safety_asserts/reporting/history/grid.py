"""Stored runs as a grid of checkpoints and figures, and a ranking of the checkpoints. No verdict is made here."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from safety_asserts.core.metrics import COVERAGE
from safety_asserts.core.types import ALL, Verdict, worst_verdict
from safety_asserts.core.units import shown_limit
from safety_asserts.reporting.axis import is_blocking, measured_value
from safety_asserts.reporting.layout import gated_rows
from safety_asserts.results.comparing.baseline import basis_differences, basis_of_run
from safety_asserts.results.format import Definition, MetricRow, Provenance, Summary
from safety_asserts.results.stored import StoredRun


@dataclass
class CheckpointRuns:
    name: str
    summaries: dict[str, Summary] = field(default_factory=dict)
    gaps: list[str] = field(default_factory=list)
    """Each suite that it has no whole run of, and why."""

    @property
    def verdict(self) -> Verdict:
        """The worst of its runs' own. A gap is never shown as a pass."""
        return worst_verdict(
            [*(each.verdict for each in self.summaries.values()), "inconclusive" if self.gaps else "pass"]
        )

    @property
    def not_good(self) -> float | None:
        """The share of samples that are bad or unknown. Each suite weighs the same."""
        shares = [share for summary in self.summaries.values() if (share := not_good_share(summary)) is not None]
        return fmean(shares) if shares else None

    @property
    def standing(self) -> tuple[int, int, int, float]:
        """The key to rank by, least first. Gaps weigh more than failed gates, of which an unfinished run has few."""
        passed = sum(summary.is_whole and summary.verdict == "pass" for summary in self.summaries.values())
        blocking = sum(is_blocking(row) for summary in self.summaries.values() for row in summary.metrics)
        return -passed, len(self.gaps), blocking, 1 if self.not_good is None else self.not_good


class Series(NamedTuple):
    """One figure across the checkpoints."""

    metric: str
    category: str
    definition: Definition
    rows: list[MetricRow | None]

    @property
    def values(self) -> list[float | None]:
        return list(map(measured_value, self.rows))

    @property
    def limit(self) -> str:
        """The latest run's limit, as it is shown."""
        return shown_limit(next(filter(None, reversed(self.rows))), self.definition.is_rate)


def not_good_share(summary: Summary) -> float | None:
    """Give the share of samples that are bad or unknown, or None if nothing was judged."""
    counts = summary.samples
    return 1 - counts.good / (counts.good + counts.bad + counts.unknown) if counts.good + counts.bad else None


def checkpoints_of(runs: Sequence[StoredRun], damaged: Iterable[Path]) -> list[CheckpointRuns]:
    """Group runs by checkpoint, in their order. Folders tell checkpoints apart, since two may hold the same id."""
    found: dict[Path, CheckpointRuns] = {}
    for run in runs:
        checkpoint = found.setdefault(run.folder.parent, CheckpointRuns(run.summary.checkpoint))
        checkpoint.summaries[run.summary.suite] = run.summary
    unreadable = {(folder.parent, folder.name) for folder in damaged}
    for folder, _ in sorted(unreadable):
        found.setdefault(folder, CheckpointRuns(folder.name))
    suites = sorted({run.summary.suite for run in runs} | {suite for _, suite in unreadable})
    names = Counter(checkpoint.name for checkpoint in found.values())
    for folder, checkpoint in found.items():
        if names[checkpoint.name] > 1:
            checkpoint.name = str(folder)
        for suite in suites:
            summary = checkpoint.summaries.get(suite)
            if (folder, suite) in unreadable:
                checkpoint.gaps.append(f"{suite} is damaged")
            elif not summary:
                checkpoint.gaps.append(f"no run of {suite}")
            elif not summary.is_whole:
                state = "stopped early" if summary.stopped_early else "is partial"
                checkpoint.gaps.append(f"{suite} {state if summary.finished else 'is unfinished'}")
    return list(found.values())


def suites_of(checkpoints: Sequence[CheckpointRuns]) -> list[str]:
    return sorted({suite for checkpoint in checkpoints for suite in checkpoint.summaries})


def series_of(checkpoints: Sequence[CheckpointRuns], suite: str, category: str | None = None) -> list[Series]:
    """List every metric in one category. Without one, gated metrics come in every category, and others in `all`."""
    summaries = [checkpoint.summaries.get(suite) for checkpoint in checkpoints]
    stored = [{(row.metric, row.category): row for row in each.metrics} if each else {} for each in summaries]
    keys: dict[tuple[str, str], Definition] = {}
    for summary in filter(None, summaries):
        rows = [row for row in summary.metrics if row.category == (category or ALL) and row.value is not None]
        if category is None:
            gated = [row for own in gated_rows(summary).values() for row in own]
            # Full coverage is the rule, and a line of it would say nothing.
            rows = [row for row in (*gated, *rows) if row.metric != COVERAGE.name or row.value != 1]
        keys |= {(row.metric, row.category): summary.definitions[row.metric] for row in rows}
    metrics = list(dict.fromkeys(metric for metric, _ in keys))
    order = sorted(keys, key=lambda key: (metrics.index(key[0]), key[1] != ALL, key[1].casefold()))
    return [Series(*key, keys[key], [rows.get(key) for rows in stored]) for key in order]


def differences(checkpoints: Sequence[CheckpointRuns], suite: str) -> Iterator[str]:
    """Say where a checkpoint cannot be compared with the last one before it that did not stop early."""
    runs = [(each.name, each.summaries[suite]) for each in checkpoints if suite in each.summaries]
    earlier: tuple[str, Provenance] | None = None
    for name, summary in runs:
        if not (new := summary.provenance):
            continue
        if earlier:
            old_name, old = earlier
            found = basis_differences(basis_of_run(old), basis_of_run(new))
            found += [] if summary.stopped_early or old.data_sha256 == new.data_sha256 else ["their samples"]
            yield from [f"{old_name} and {name} differ in {'; '.join(found)}."] if found else []
        earlier = earlier if summary.stopped_early else (name, new)
